"""The default rule: chi-squared on the residual directions that the model can still fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..methods import Method
from ..problem import Problem
from ..state import State
from ..watch import LeastLoss, Watch
from .fixed import MetAtMaximum


@dataclass(frozen=True)
class AdjustedChiSquared:
    r"""Stop when the residual that is left to fit looks like noise (``"chi2_adjusted"``).

    With the score :math:`g` in the eigenbasis of the information, time :math:`t` and
    dispersion :math:`\phi`, two things must hold. The residual is at its expected size,

    .. math:: \sum_i g_i^2 / (1 + t\lambda_i) \le \phi \sum_i \lambda_i e^{-t\lambda_i} / (1 + t\lambda_i),

    and no later time is predicted to lower deviance/:math:`\phi` + 2 df by more than 2.
    On class labels, the first condition is also met when the leave-one-out loss fails to
    improve while time triples, and the stop is the iterate of least such loss.

    Examples
    --------
    >>> AdjustedChiSquared()
    AdjustedChiSquared()
    """

    name = "chi2_adjusted"

    def reached(self, state: State) -> Any:
        expected_size = residual_ratio(state) <= 1
        return expected_size & nothing_left(state) if np.any(expected_size) else expected_size

    def watch(self, problem: Problem, method: Method) -> Watch:
        return (_Guarded if problem.likelihood.single_trial else _Plain)(self, problem)


def residual_ratio(state: State) -> Any:
    """The fittable residual's chi-squared over its expected level."""
    time = state.time
    observed = state.modes.form(lambda values: 1 / (1 + time * values))
    expected = state.curvature.trace(lambda v: v * np.exp(-time * v) / (1 + time * v))
    return observed / max(state.problem.dispersion * expected, 1e-300)


def nothing_left(state: State) -> Any:
    """Whether no later time is predicted to lower deviance / dispersion + 2 df by more than 2."""
    modes, curvature = state.modes, state.curvature
    if modes.values.size == 0:
        return True
    low, high = np.log([0.1 / modes.values.max(), 10 / modes.values.min()])
    later = np.exp(np.arange(low, high + 0.5, 0.5))[:, None]
    fall = modes.form(lambda values: (-np.expm1(-2 * later * values) / values).T)
    cost = curvature.trace(lambda v: -2 * np.exp(-state.time * v) * np.expm1(-later * v))
    return np.max(fall / state.problem.dispersion - cost, axis=-1) <= 2


def _ratio_stats(state: State) -> dict[str, Any]:
    return {"chi2_adjusted_ratio": residual_ratio(state)}


class _Plain(MetAtMaximum):
    def stats(self, state: State) -> dict[str, Any]:
        return _ratio_stats(state)


class _Guarded(LeastLoss):
    """Nearly separable labels keep the residual above its level far too long."""

    def loss(self, state: State) -> Any:
        return state.loo_loss

    def may_halt(self, state: State, stale: Any) -> Any:
        return (stale or residual_ratio(state) <= 1) and nothing_left(state)

    def stats(self, state: State) -> dict[str, Any]:
        return _ratio_stats(state)
