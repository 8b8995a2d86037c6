"""What the score at a state says of the rest of the flow."""

from typing import Any

import numpy as np

from ...linalg.matrices import TINY
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method
from ..rule import lacking_likelihood

NOTABLE_GAIN = 2.0  # In deviance + 2 df: what one more useless parameter would cost.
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
    if not method.uses_curvature(problem) or lacking_likelihood(problem):
        return True
    score = state.components
    if score.values.size == 0:
        return True
    low, high = np.log(_LATER_RANGE / np.array([score.values.max(), score.values.min()]))
    later = np.exp(np.arange(low, high + _LATER_STEP, _LATER_STEP))[:, None]
    fall = score.quadratic_form(lambda values: (-np.expm1(-2 * later * values) / values).T)
    cost = state.curvature.trace(lambda v: -2 * np.exp(-state.time * v) * np.expm1(-later * v))
    return np.max(fall / problem.dispersion - cost, axis=-1) <= NOTABLE_GAIN
