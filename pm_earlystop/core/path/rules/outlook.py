"""What the score at a state says of the rest of the flow."""

from typing import Any, cast

import numpy as np

from ...families.base import LogDensity
from ...linalg.matrices import TINY
from ...linalg.spectrum import ridge_gain
from ...problem.curvature import Eigen
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method
from ..rule import lacking_likelihood

NOTABLE_GAIN = 2.0  # In deviance + 2 df: what one more useless parameter would cost.
_PLATEAU = 4.0  # The same for a mode, which may differ from the best iterate by a little anyway.
_SLOWED = 1.0  # In deviance: a path that gains less while time grows e-fold may be at a bound.
_LATER_RANGE = (0.1, 10.0)  # Times 1 / λ: from when a direction starts to move until it is fitted.
_LATER_STEP = 0.5  # In the log of the time. No filter changes faster than that resolves.


def residual_ratio(state: State, dispersion: float) -> Any:
    """The chi-squared of the residual that can still be fitted, over its expected level."""
    time = state.time
    observed = state.components.quadratic_form(lambda values: 1 / (1 + time * values))
    expected = state.curvature.trace(lambda v: v * np.exp(-time * v) / (1 + time * v))
    return observed / max(dispersion * expected, TINY)


def nothing_left(problem: Problem, method: Method, state: State) -> Any:
    """Whether no later time is predicted to lower deviance / dispersion + 2 df notably."""
    if method.is_noisy or not method.uses_curvature(problem) or lacking_likelihood(problem):
        return not method.expects_more(problem, state)
    score = state.components
    if score.values.size == 0:
        return True
    low, high = np.log(_LATER_RANGE / np.maximum([score.values.max(), score.values.min()], TINY))
    later = np.exp(np.arange(low, high + _LATER_STEP, _LATER_STEP))[:, None]
    fall = score.quadratic_form(lambda values: (-np.expm1(-2 * later * values) / values).T)
    price = 2 * _noise_per_direction(state)
    cost = state.curvature.trace(lambda v: -price * np.exp(-state.time * v) * np.expm1(-later * v))
    nothing = np.max(fall / problem.dispersion - cost, axis=-1) <= NOTABLE_GAIN
    quadratic_enough = problem.affine and problem.likelihood.has_chi2
    if quadratic_enough:
        return nothing
    return not _on_a_plateau(problem, state) if nothing else at_a_bound(problem, state)


def at_a_bound(problem: Problem, state: State) -> bool:
    """Whether the score promises a gain that is not there, and what is there is only noise.

    A parameter that the data press against its bound keeps its score's ratio to its information
    for ever, though the likelihood has nearly stopped rising.
    """
    if problem.affine or state.time < problem.stable_step():
        return False
    if 2 * state.time * (state.score @ state.score) > _SLOWED or (top := problem.maximum) is None:
        return False
    left = 2 * (top.loglik - state.loglik)
    unfitted = state.curvature.rank + state.fitted.size - state.df
    spent = left <= _SLOWED + unfitted * problem.dispersion
    return bool(
        spent and state.decrement > 2 * left + _SLOWED and not _on_a_plateau(problem, state)
    )


def _noise_per_direction(state: State) -> Any:
    """The score's variance over the information, as in Takeuchi's criterion, and at least 1.

    They differ for a log-density, whose observed information may vanish in rows that still pull.
    """
    curvature, likelihood = state.curvature, state.likelihood
    by_row = isinstance(curvature, Eigen) and curvature.has_rows and not likelihood.is_joint
    if not (by_row and all(isinstance(each.family, LogDensity) for each in likelihood.blocks)):
        return 1.0
    return np.maximum(np.sum(cast(Eigen, curvature).rows ** 2, axis=0) / curvature.values, 1.0)


def _on_a_plateau(problem: Problem, state: State) -> bool:
    """Whether the mode at scale 1 is notably better, though the score here shows no sign of it.

    Far from the data, a heavy-tailed or non-linear likelihood can be nearly level.
    """
    mode = problem.own_mode
    df = mode.fitted.size + mode.curvature.trace(lambda values: values * ridge_gain(1.0)(values))
    gain = 2 * (mode.loglik - state.loglik) / problem.dispersion - 2 * max(df - state.df, 0.0)
    return bool(gain > _PLATEAU)
