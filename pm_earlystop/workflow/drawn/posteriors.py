"""A job's two posteriors: that of the model as written, and the one that judges its stops."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from ...core.errors import ModelError
from ...core.posterior import UnreachableError, draw_posterior
from ...core.posterior.chains import Given, SamplingError
from ...core.posterior.draws import Posterior
from ...model.geometries.entropy import is_image_model
from ...model.posteriors.chains import read_chains
from ...model.posteriors.targets import OwnTarget, ReferenceTarget
from ...model.problem.reading import Reading
from ...model.reader import read
from ...model.starts.basins import MARGIN
from ..shared.job import Job
from ..shared.runtime import progress, seed_for

_DEAR = 'Your model\'s posterior was left out for cost. Pass posterior="nuts", or your own draws.'
_IMPROPER = "Your model has no posterior: more elements have flat priors than there are rows."


@dataclass(frozen=True)
class Posteriors:
    """What a study drew."""

    own: Posterior | None
    judge: Posterior | None
    """It may be ``own``. There is none where no prior of ours suits, as for images."""
    absence: str = ""
    """Why there is no ``own``."""


def draws_from(target: OwnTarget, given: Any, draws: int | None, rng: Any) -> Posterior:
    """`affordable_draws`, or NUTS if nothing cheaper will do, whatever that costs."""
    found = affordable_draws(target, given, draws, rng)
    return found or cast(Posterior, affordable_draws(target, "nuts", draws, rng))


def affordable_draws(
    target: OwnTarget, given: Any, draws: int | None, rng: Any
) -> Posterior | None:
    """The ``given`` draws, or draws from ``target`` by the route that ``given`` names, if any."""
    if given is not None and not isinstance(given, str):
        given = Given(read_chains(target.reading.variables, given))
    bar = partial(progress, "Drawing from the posterior", None, target.progressbar)
    return draw_posterior(target, given, draws, np.random.default_rng(rng), bar)


def has_reference(job: Job) -> bool:
    """Whether the centred model with a free scale can judge. Pixels are too unlike its prior."""
    return job.problem.geometry.name != "entropy" and not is_image_model(job.reading.variables)


def _is_sparse(job: Job) -> bool:
    """The model as written then judges, since no common normal scale suits its effects."""
    return job.problem.geometry.name == "sparse"


def reference_posterior(
    job: Job, given: Any, draws: int | None, seed: int, source: Posterior | None = None
) -> Posterior | None:
    target: OwnTarget = ReferenceTarget(job.reading, job.progressbar, source=source)
    if _is_sparse(job):
        target = OwnTarget(job.reading, job.progressbar)
    return affordable_draws(target, given, draws, seed_for(seed, "reference"))


def posteriors(job: Job, given: Any, draws: int | None, seed: int) -> Posteriors:
    """Both posteriors. Which model judges is decided before anything is drawn."""
    if not isinstance(given, str | None):
        own = draws_from(OwnTarget(job.reading, job.progressbar), given, draws, seed)
        return Posteriors(own, own)
    reading = without_start(job)
    target = OwnTarget(reading, job.progressbar)
    judges = _is_sparse(job) or not job.reading.problems.scaled.any()
    try:
        found, absence = _as_written(target, given, draws, seed)
    except UnreachableError:
        if judges:
            raise
        # The route may still serve the reference, whose priors are normal.
        found, absence = _as_written(target, None, draws, seed)
    if not has_reference(job):
        return Posteriors(found, None, absence)
    if judges or _is_stranded(job, reading):
        return Posteriors(found, found, absence)
    source = found if found and not found.failure else None
    try:
        return Posteriors(found, reference_posterior(job, given, draws, seed, source), absence)
    except SamplingError:
        return Posteriors(found, None, absence)


def _as_written(
    target: OwnTarget, route: str | None, draws: int | None, seed: int
) -> tuple[Posterior | None, str]:
    """The posterior, or else why there is none."""
    priors, likelihood = target.reading.variables.priors, target.problem.likelihood
    flat = (priors[name] for name in target.reading.roles.moving if priors[name].flat)
    size = sum(prior.size for prior in flat if prior.free.transform is None)
    if (
        target.problem.affine
        and target.problem.geometry.name == "normal"
        and size > likelihood.data_size
    ):
        return None, _IMPROPER
    try:
        own = affordable_draws(target, route, draws, seed_for(seed, "posterior"))
    except SamplingError as error:
        if route is not None:
            raise
        return None, str(error)
    # Failed weights leave a few draws many times over.
    if own is None or (route is None and own.failure and "pareto_k" in own.diagnostics):
        return None, _DEAR
    return own, ""


def without_start(job: Job) -> Reading:
    """The reading from the default start, since the model as written knows of no other."""
    reading, variables = job.reading, job.reading.variables
    matters = variables.given is not None and (variables.start or reading.roles.curved)
    if not matters or job.problem.geometry.name != "normal":
        return reading
    options: Any = {
        "held": variables.fixed,
        "potentials": variables.sides,
        "seed": job.settings.seed,
    }
    try:
        default = read(reading.graph, "normal", **options)
    except ModelError:
        return reading
    return default if default.graph.free.keys() == reading.graph.free.keys() else reading


def _is_stranded(job: Job, default: Reading) -> bool:
    """Whether the start leads to a clearly worse basin, which a prior centred there would share."""
    if default is job.reading or not job.reading.roles.curved:
        return False
    own, best = (each.marginal_fit.state.data_loglik for each in (job.reading, default))
    return bool(best > own + MARGIN)
