"""The default rule: chi-squared on the residual directions that the model can still fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...linalg.matrices import TINY
from ...problem.problem import Problem
from ...problem.state import State
from ..driver import run
from ..methods import GradientFlow, Method
from ..rule import LeastLoss, Stop, Watch
from .discrepancy import lacking
from .fixed import MetAtMaximum


@dataclass(frozen=True)
class AdjustedChiSquared:
    r"""Stop when the residual that is left to fit looks like noise (``"chi2_adjusted"``).

    With the score ``g`` in the eigenbasis of the information, time ``t`` and
    dispersion ``φ``, two things must hold. The residual is at its expected size,

        Σ g^2 / (1 + t λ) <= φ Σ λ exp(-t λ) / (1 + t λ),
        \phi \sum_i \lambda_i e^{-t\lambda_i} / (1 + t\lambda_i),

    and no later time is predicted to lower deviance/``φ`` + 2 df by more than 2.
    On class labels, the first condition is also met when the leave-one-out loss fails to
    improve while time triples, and the stop is the iterate of least such loss. On a Gaussian
    linear model with fewer than 20 rows a direction, the stop goes back to the iterate of least
    exact leave-one-out loss if that is better by more than 2 nats.

    Those levels hold for the flow and for gradient ascent. Any other method stops at its iterate
    nearest in prediction to the flow's stop. EM stops at the least deviance + 2 df, with the
    degrees of freedom from a derivative carried along the iteration.

    Examples
    --------
    >>> AdjustedChiSquared()
    AdjustedChiSquared()
    """

    name = "chi2_adjusted"

    def obstacle(self, problem: Problem) -> str | None:
        return lacking(problem, "calibrated", "likelihood behind it")

    def reached(self, state: State) -> Any:
        expected_size = residual_ratio(state) <= 1
        return expected_size & nothing_left(state) if np.any(expected_size) else expected_size

    def watch(self, problem: Problem, method: Method) -> Watch:
        likelihood, form = problem.likelihood, problem.closed_form
        if problem.entropic:
            return _LeastRisk(self, problem)
        if not getattr(method, "follows_flow", False):
            path = run(problem, GradientFlow(), {"flow": self}, record=False)
            if path.reached["flow"]:
                return _Nearest(self, problem, path.stops["flow"])
        if likelihood.single_trial:
            return _Guarded(self, problem)
        if (
            form is not None
            and form.has_exact_loo
            and problem.start.curvature.rank >= likelihood.rows / 20
        ):
            return _Vetoed(self, problem)
        return _Plain(self, problem)


def residual_ratio(state: State) -> Any:
    """The fittable residual's chi-squared over its expected level."""
    time = state.time
    observed = state.components.quadratic_form(lambda values: 1 / (1 + time * values))
    expected = state.curvature.trace(lambda v: v * np.exp(-time * v) / (1 + time * v))
    return observed / max(state.problem.dispersion * expected, TINY)


def nothing_left(state: State) -> Any:
    """Whether no later time is predicted to lower deviance / dispersion + 2 df by more than 2."""
    if not state.inspectable or lacking(state.problem, "calibrated", ""):
        return True
    modes, curvature = state.components, state.curvature
    if modes.values.size == 0:
        return True
    low, high = np.log([0.1 / modes.values.max(), 10 / modes.values.min()])
    later = np.exp(np.arange(low, high + 0.5, 0.5))[:, None]
    fall = modes.quadratic_form(lambda values: (-np.expm1(-2 * later * values) / values).T)
    cost = curvature.trace(lambda v: -2 * np.exp(-state.time * v) * np.expm1(-later * v))
    return np.max(fall / state.problem.dispersion - cost, axis=-1) <= 2


def _ratio_stats(state: State) -> dict[str, Any]:
    return {"chi2_adjusted_ratio": residual_ratio(state)}


class _Plain(MetAtMaximum):
    def stats(self, state: State) -> dict[str, Any]:
        return _ratio_stats(state)


class _LeastSoFar(LeastLoss):
    def loss(self, state: State) -> Any:
        return state.loo_loss

    def may_halt(self, state: State, stale: Any) -> Any:
        return False


class _Vetoed(_Plain):
    """Rows of high leverage, as in spectra, can be fitted well and predicted badly."""

    def __init__(self, rule: Any, problem: Problem) -> None:
        super().__init__(rule, problem)
        self.best = _LeastSoFar(rule, problem)

    def update(self, state: State) -> None:
        waiting = ~self.done
        self.best.update(state)
        super().update(state)
        if np.any(fired := waiting & self.done):
            self.stop = self.stop.moved(
                fired & (state.loo_loss > self.best.least + 2), self.best.stop
            )


class _Guarded(_LeastSoFar):
    """Nearly separable labels keep the residual above its level far too long."""

    def may_halt(self, state: State, stale: Any) -> Any:
        return (stale or residual_ratio(state) <= 1) and nothing_left(state)

    def stats(self, state: State) -> dict[str, Any]:
        return _ratio_stats(state)


class _LeastRisk(_LeastSoFar):
    label = "loo_loss"
    patience = 1.6

    def may_halt(self, state: State, stale: Any) -> Any:
        return stale and state.iteration > 3


class _Nearest(LeastLoss):
    """Conjugate gradients leave a score that swings from step to step, so no level suits it."""

    label = "distance_from_flow"

    def __init__(self, rule: Any, problem: Problem, target: Stop) -> None:
        super().__init__(rule, problem)
        self.target = problem.predictor(target.fitted, target.position)
        self.loglik, self.time = problem.likelihood.loglik(self.target), target.time

    def due(self, state: State) -> bool:
        return True

    def loss(self, state: State) -> Any:
        return state.problem.likelihood.divergence(self.target[None], state.eta[None])[0, 0]

    def may_halt(self, state: State, stale: Any) -> Any:
        beyond = state.loglik >= self.loglik or state.time >= 3 * self.time
        return beyond and state.iteration >= self.stop.iteration + 3
