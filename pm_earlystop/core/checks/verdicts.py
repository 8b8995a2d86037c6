"""Judging stops with posterior draws in the place of the truth."""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

import numpy as np

from ..families.base import half_squared_distances
from ..levels import BAND_LEVELS, CONVINCED, LEAST_REGRET, TOLERATED
from ..linalg.matrices import TINY, Array
from ..problem.likelihood import Likelihood
from ..problem.problem import Problem
from ..problem.state import Iterate, State

_ROUNDING = 1e-12  # Of a loss, which decides nothing where the least is zero.
_LOSS_ROWS = 30_000  # Beyond this many, the loss is summed over a random subset and scaled up.
_BATCH = 250  # Truths whose predictors are held at once.


class Judgement(NamedTuple):
    regret: float = np.nan
    regret_mcse: float = np.nan
    excess: float = np.nan
    share_poor: float = np.nan
    verdict: str = "unknown"


def unjudgeable(likelihood: Likelihood) -> str | None:
    """Why no loss can be measured under ``likelihood``, if none can."""
    if not all(block.family.calibrated for block in likelihood.blocks):
        return "A pseudo-likelihood defines no error to judge a stop by. Use its holdout loss."
    return None


def losses_under(
    problem: Problem, iterates: list[Iterate], truths: Iterable[Array], rng: np.random.Generator
) -> Array:
    """The loss of each iterate (columns) under each true predictor (rows)."""
    likelihood, places = problem.likelihood, np.arange(problem.likelihood.size)
    if likelihood.rows > _LOSS_ROWS:
        likelihood, places = likelihood.take(rng.choice(likelihood.rows, _LOSS_ROWS, replace=False))
    fits = np.stack([problem.predictor(each.fitted, each.position)[places] for each in iterates])
    groups = batched((truth[places] for truth in truths), _BATCH)
    losses = np.concatenate([likelihood.divergence(np.stack(group), fits) for group in groups])
    return np.asarray(losses * problem.likelihood.rows / likelihood.rows)


def quadratic_losses(center: State, iterates: list[Iterate], truths: Iterate) -> Array:
    """The same to second order, by the information at ``center``, which needs no rows."""
    info = center.information

    def whitened(fitted: Array, positions: Array) -> Array:
        fitted, positions = fitted - center.fitted, positions - center.position
        own = (fitted + positions @ info.coupling.T) @ info.fitted @ info.fitted_root
        return np.hstack([own, center.curvature.apply(np.sqrt, positions)])

    fits = (
        np.stack(each) for each in zip(*((i.fitted, i.position) for i in iterates), strict=True)
    )
    distances = half_squared_distances(whitened(truths.fitted, truths.position), whitened(*fits))
    return np.maximum(distances, 0.0)


def error_curve(losses: Array) -> dict[str, Array]:
    """The mean and band of the losses, which have a row a draw and a column an iterate."""
    lower, upper = np.quantile(losses, BAND_LEVELS, axis=0)
    return {"mean": losses.mean(axis=0), "lower": lower, "upper": upper}


def judge(losses: Array, column: int, effective_draws: float) -> Judgement:
    """Judge the iterate in ``column``."""
    mean = losses.mean(axis=0)
    best = int(np.argmin(mean))
    least = max(mean[best], TINY)
    regret = max(mean[column], TINY) / least
    error = np.std(losses[:, column] - regret * losses[:, best]) / least / np.sqrt(effective_draws)
    poor = losses[:, column] > TOLERATED * losses.min(axis=1) + _ROUNDING
    verdict = "ok"
    if poor.mean() > CONVINCED and regret > LEAST_REGRET:
        verdict = "early" if np.mean(losses[poor].argmin(axis=1) > column) > 0.5 else "late"
    return Judgement(regret, error, mean[column] - mean[best], poor.mean(), verdict)
