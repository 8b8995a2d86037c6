"""Verdicts on a job's stops: a posterior's, unless it fails or the data contradict it."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...core.checks import verdicts
from ...core.checks.risk import Risk, estimate_risk
from ...core.checks.units import units_matter
from ...core.checks.verdicts import Judgement, unjudgeable
from ...core.levels import BAND
from ...core.linalg.matrices import Array
from ...core.path.driver import Path
from ...model.posteriors.losses import divergences_of, losses_of, obstacle_to_judging
from ...model.priors.frame import rows_of
from ...model.priors.prior import Values
from ...model.problem.reading import Reading
from ...results.labels import table
from ..shared.job import Job
from .posteriors import Posteriors, has_reference

_MOST_JUDGED = 300  # Iterates: more than a plot can show.
_NO_PRIOR = "no prior of ours suits pixels or cells well enough to judge them"
_CONTRADICTED = "the data find an iterate good that the posterior takes to be poor"
_MIXED_UNITS = "the predictors' units differ too much for one scale, so standardise them"


class Judged(NamedTuple):
    """One judgement a stop."""

    judgements: list[Judgement]
    attrs: dict[str, Any]
    curve: xr.Dataset | None = None


def judged(
    job: Job, path: Path, both: Posteriors, truth: Values | None, rng: np.random.Generator
) -> Judged:
    judge, is_reference = both.judge, both.judge is not both.own
    reading, unknown = job.reading, [Judgement()] * len(path.stops)
    if obstacle := unjudgeable(job.problem.likelihood):
        return Judged(unknown, {"message": obstacle})
    iterates = path.thinned(_MOST_JUDGED)
    numbers = [int(each.iteration) for each in iterates]
    columns = [numbers.index(stop.iteration) for stop in path.stops.values()]
    divergences = divergences_of(reading, iterates, rng)
    risk = estimate_risk(job.problem, job.settings.method, path, iterates, divergences, rng)
    reason, known, otherwise = obstacle_to_judging(reading), {}, "ok"
    if truth is not None and not reason:
        known["true"] = losses_of(reading, iterates, [truth], rng)[0, :-1]
    attrs: dict[str, Any] = {"checked_against": risk.name if risk else "nothing"}
    if judge is not None and not reason:
        losses = losses_of(reading, iterates, list(rows_of(judge.values)), rng)
        ess, reason = verdicts.soundness(judge, losses)
        # Residuals in a wrong basin look like overdispersion, and the data alone see no other.
        if not reason and risk and verdicts.judge_path(losses, risk.dispersion)[1]:
            otherwise = "off_path"
        reason = reason or _objection(risk, losses[:, :-1])
        if not reason and risk and is_reference and _units_matter(reading):
            reason = _MIXED_UNITS
        if not reason:
            curve = table(verdicts.error_curve(losses[:, :-1]) | known, iteration=numbers)
            judgements = [verdicts.judge(losses, column, ess) for column in columns]
            return Judged(judgements, attrs, curve.assign_attrs(probability=BAND))
    reason = reason or ("no posterior could be drawn" if has_reference(job) else _NO_PRIOR)
    if risk is None:
        return Judged(unknown, {"message": f"No posterior can judge: {reason}. Pass posterior=."})
    curve = table({"excess": risk.excess, "excess_se": risk.errors} | known, iteration=numbers)
    attrs |= {"judge": risk.name, "reason": reason, "dispersion": risk.dispersion}
    return Judged(
        [verdicts.judge_by_risk(risk, column, otherwise) for column in columns], attrs, curve
    )


def _units_matter(reading: Reading) -> bool:
    return units_matter(reading.problem, reading.problems.scaled, reading.marginal_fit)


def _objection(risk: Risk | None, losses: Array) -> str | None:
    """What the data have against a posterior with those ``losses``."""
    if risk is not None and risk.is_misfit:
        return f"the data vary {risk.dispersion:.2g} times as much as the model allows"
    return _CONTRADICTED if risk and verdicts.contradicts(risk, losses) else None
