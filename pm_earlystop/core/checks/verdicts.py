"""Judging stops, with posterior draws in the place of the truth or by an estimate of risk."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..families.base import half_squared_distances
from ..levels import (
    BAND_LEVELS,
    CONVINCED,
    COSTLY,
    LEAST_REGRET,
    NOTABLE_EXCESS,
    OFF_PATH,
    TOLERATED,
)
from ..linalg.matrices import TINY, Array, batches
from ..posterior.draws import Posterior, mixing
from ..problem.likelihood import Likelihood
from ..problem.problem import Problem
from ..problem.state import Iterate, State
from .risk import Risk

_ROUNDING = 1e-12  # Of a loss, which decides nothing where the least is zero.
_LOSS_ROWS = 30_000  # Beyond this many, the loss is summed over a random subset and scaled up.
_BATCH = 250  # Truths whose predictors are held at once.
_CONTRADICTING, _SHOWN = 1.5, 0.5  # Standard errors: to overrule a posterior, and to fault a stop.
_SHARE_OF_LEAST = 0.2  # Of the least error, by which a stop must also exceed that.
_SLIGHT = 2.0  # Nats: what two useless parameters would cost.


class Judgement(NamedTuple):
    regret: float = np.nan
    regret_mcse: float = np.nan
    excess: float = np.nan
    excess_se: float = np.nan
    share_poor: float = np.nan
    path_regret: float = np.nan
    verdict: str = "unknown"


def unjudgeable(likelihood: Likelihood) -> str | None:
    """Why no loss can be measured under ``likelihood``, if none can."""
    if not all(block.family.calibrated for block in likelihood.blocks):
        return "A pseudo-likelihood defines no error to judge a stop by. Use its holdout loss."
    return None


def _sampled_rows(problem: Problem, rng: np.random.Generator) -> tuple[Likelihood, Array, float]:
    """A likelihood of few enough rows, their places in the predictor, and the factor to all."""
    likelihood, places = problem.likelihood, np.arange(problem.likelihood.size)
    if likelihood.rows > _LOSS_ROWS:
        likelihood, places = likelihood.take(rng.choice(likelihood.rows, _LOSS_ROWS, replace=False))
    return likelihood, places[: likelihood.data_size], problem.likelihood.rows / likelihood.rows


def losses_under(
    problem: Problem, iterates: list[Iterate], truths: Iterable[Array], rng: np.random.Generator
) -> Array:
    """Under each true predictor (rows), the loss of each iterate and then of the truths' mean."""
    likelihood, places, factor = _sampled_rows(problem, rng)
    fits = [problem.predictor(each.fitted, each.position)[places] for each in iterates]
    rows = np.stack([truth[places] for truth in truths])
    every = np.stack([*fits, rows.mean(axis=0)])
    parts = [likelihood.divergence(rows[part], every) for part in batches(len(rows), _BATCH)]
    return factor * np.concatenate(parts)


def quadratic_losses(center: State, fits: Iterate, truths: Iterate) -> Array:
    """The same to second order, by the information at ``center``, which needs no rows."""
    info = center.information

    def whitened(points: Iterate) -> Array:
        fitted, positions = points.fitted - center.fitted, points.position - center.position
        own = (fitted + positions @ info.coupling.T) @ info.fitted @ info.fitted_root
        return np.hstack([own, center.curvature.apply(np.sqrt, positions)])

    rows = whitened(truths)
    return np.maximum(half_squared_distances(rows, np.vstack([whitened(fits), rows.mean(0)])), 0.0)


def soundness(posterior: Posterior, losses: Array) -> tuple[float, str | None]:
    """The effective number of the ``losses``, and why they cannot be trusted if they cannot.

    Chains in modes that differ only by labels or signs disagree on parameters, but not on these.
    """
    if posterior.failure and "r_hat" in posterior.diagnostics:
        seen = mixing(losses.reshape(posterior.chains, -1, losses.shape[1]))
        posterior = replace(posterior, diagnostics=posterior.diagnostics | seen)
    reason = posterior.failure and f"the posterior cannot be trusted, since {posterior.failure}"
    return min(posterior.diagnostics["ess"], posterior.count) or 1, reason


def error_curve(losses: Array) -> dict[str, Array]:
    """The mean and band of the losses, which have a row a draw and a column an iterate."""
    lower, upper = np.quantile(losses, BAND_LEVELS, axis=0)
    return {"mean": losses.mean(axis=0), "lower": lower, "upper": upper}


def judge_path(losses: Array, dispersion: float = 1.0) -> tuple[float, bool]:
    """The path's regret, and whether no iterate is good, from the ``losses`` that `judge` takes."""
    mean = np.maximum(losses.mean(axis=0), TINY)
    least, attainable = mean[:-1].min(), mean.min()
    regret = least / attainable
    return regret, regret > OFF_PATH and least - attainable > NOTABLE_EXCESS * max(dispersion, 1.0)


def judge(losses: Array, column: int, effective_draws: float) -> Judgement:
    """Judge the iterate in ``column``. The last column is for the posterior's own prediction."""
    (path_regret, off_path), losses = judge_path(losses), losses[:, :-1]
    mean = losses.mean(axis=0)
    best = int(np.argmin(mean))
    least = max(mean[best], TINY)
    regret = max(mean[column], TINY) / least
    error = np.std(losses[:, column] - regret * losses[:, best]) / least / np.sqrt(effective_draws)
    poor = losses[:, column] > TOLERATED * losses.min(axis=1) + _ROUNDING
    verdict = "ok"
    costly = regret > TOLERATED and mean[column] - least > COSTLY
    if costly or (poor.mean() > CONVINCED and regret > LEAST_REGRET):
        verdict = "early" if column < best else "late"
    elif off_path:
        verdict = "off_path"
    return Judgement(regret, error, mean[column] - least, np.nan, poor.mean(), path_regret, verdict)


def contradicts(risk: Risk, losses: Array) -> bool:
    """Whether the data find an iterate good that a posterior's ``losses`` make clearly worse."""
    mean = losses.mean(axis=0)
    best = int(np.argmin(mean))
    expected, seen = mean - mean[best], risk.values - risk.values[best]
    clear = expected - seen > np.maximum(_CONTRADICTING * risk.errors_from(best), _SLIGHT)
    matters = (seen < -NOTABLE_EXCESS) | ((seen < _SLIGHT) & (expected > _SLIGHT))
    return bool(np.any(clear & matters & risk.is_quadratic_from(best)))


def judge_by_risk(risk: Risk, column: int, otherwise: str = "ok") -> Judgement:
    """Judge the iterate in ``column`` from the data alone, which give no ratio."""
    excess, error = risk.excess[column], risk.errors[column]
    poor = excess > max(_SHOWN * error, _SHARE_OF_LEAST * risk.least, _SLIGHT)
    verdict = ("early" if column < risk.best else "late") if poor else otherwise
    return Judgement(excess=excess, excess_se=error, verdict=verdict)
