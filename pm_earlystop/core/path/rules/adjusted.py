"""The default rule, and the five criteria among which it picks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...problem.linear_gaussian import LinearGaussian
from ...problem.problem import Problem
from ...problem.state import Iterate, State
from ..driver import run
from ..method import Method
from ..methods.flow import GradientFlow
from ..rule import LeastLoss, MetAtMaximum, Rule, Watch, lacking_likelihood
from .outlook import at_a_bound, nothing_left, residual_ratio
from .validation import Holdout

_ROWS_A_DIRECTION = 20  # With more, no row has the leverage to be fitted well and predicted badly.
_VETO = 2.0  # Nats of leave-one-out loss: a smaller gain is within its noise.
_SETTLING = 3  # Iterates that a loss is given to turn, since the first few may swing.


@dataclass(frozen=True)
class AdjustedChiSquared(Rule):
    """Stop when the residual that is left to fit looks like noise (``"chi2_adjusted"``).

    With the score ``g`` in the eigenbasis of the information, time ``t`` and
    dispersion ``φ``, two things must hold. The residual is at its expected size,

        Σ g^2 / (1 + t λ) <= φ Σ λ exp(-t λ) / (1 + t λ),

    and no later time is predicted to lower deviance/``φ`` + 2 df by more than 2.
    On class labels, the first condition is also met when the leave-one-out loss fails to
    improve while time triples, and the stop is the iterate of least such loss. On a Gaussian
    linear model with fewer than 20 rows a direction, the stop goes back to the iterate of least
    exact leave-one-out loss if that is better by more than 2 nats.

    Those levels hold for the flow and for gradient ascent. Any other method stops at its iterate
    nearest in prediction to the flow's stop, but SGD on 5,000 rows or more stops by holdout.
    EM stops at the least deviance + 2 df, with the
    degrees of freedom from a derivative carried along the iteration. A result names the
    way that was taken in ``stops["criterion"]``.

    Examples
    --------
    >>> AdjustedChiSquared()
    AdjustedChiSquared()
    """

    name = "chi2_adjusted"
    batches = True

    def obstacle(self, problem: Problem) -> str | None:
        return lacking_likelihood(problem)

    def suited(self, problem: Problem, method: Method) -> Rule:
        """Holdout stands in where there is no likelihood, or no curvature to be had."""
        return Holdout() if self.obstacle(problem) or method.is_blind(problem) else self

    def watch(self, problem: Problem, method: Method) -> Watch:
        """The criterion that suits the problem and the method."""
        if problem.geometry.default_rule == LeastRisk.criterion:
            return LeastRisk(self, problem, method)
        if method.replaces_flow(problem):
            return Holdout().watch(problem, method)
        if not method.follows_flow:
            path = run(problem, GradientFlow(), {"flow": self}, record=False)
            if path.reached["flow"]:
                return NearestToFlow(self, problem, method, path.stops["flow"])
        if problem.likelihood.single_trial:
            return GuardedResidual(self, problem, method)
        exact_loo = isinstance(problem, LinearGaussian) and problem.has_exact_loo
        rows = problem.likelihood.rows
        if exact_loo and problem.start.curvature.rank >= rows / _ROWS_A_DIRECTION:
            return VetoedResidual(self, problem, method)
        return Residual(self, problem, method)


class Residual(MetAtMaximum):
    """Stop where the residual is at its expected size, and nothing is left to gain."""

    criterion = "residual"

    def fires(self, state: State) -> Any:
        small = residual_ratio(state, self.problem.dispersion) <= 1
        if not np.any(small):
            return small | at_a_bound(self.problem, state)
        return small & nothing_left(self.problem, self.method, state)

    def stats(self, state: State) -> dict[str, Any]:
        return {"chi2_adjusted_ratio": residual_ratio(state, self.problem.dispersion)}


class VetoedResidual(Residual):
    """`Residual`, going back to the least exact leave-one-out loss if that is clearly better.

    Rows of high leverage, as in spectra, can be fitted well and predicted badly.
    """

    criterion = "vetoed_residual"

    def __init__(self, rule: Rule, problem: Problem, method: Method) -> None:
        super().__init__(rule, problem, method)
        self.best = LeastLoss(rule, problem, method)

    def update(self, state: State) -> None:
        waiting = ~self.done
        self.best.update(state)
        super().update(state)
        if np.any(fired := waiting & self.done):
            vetoed = fired & (state.loo_loss > self.best.least + _VETO)
            self.stop = self.stop.moved(vetoed, self.best.stop)


class GuardedResidual(LeastLoss):
    """The least leave-one-out loss, once the residual is small or that loss has stopped falling.

    Nearly separable labels keep the residual above its level far too long.
    """

    criterion = "guarded_residual"

    def may_halt(self, state: State, stale: Any) -> Any:
        ripe = stale or residual_ratio(state, self.problem.dispersion) <= 1
        return ripe and nothing_left(self.problem, self.method, state)

    def stats(self, state: State) -> dict[str, Any]:
        return {"chi2_adjusted_ratio": residual_ratio(state, self.problem.dispersion)}


class LeastRisk(LeastLoss):
    """The least deviance + 2 df, for states that carry their own degrees of freedom."""

    criterion = "least_risk"
    patience = 1.6  # That estimate of the risk is smooth, so a short wait shows its least.

    def may_halt(self, state: State, stale: Any) -> Any:
        settled = stale and state.iteration > _SETTLING
        return settled and not self.method.expects_more(self.problem, state)


class NearestToFlow(LeastLoss):
    """The iterate nearest in prediction to the flow's stop.

    Conjugate gradients leave a score that swings from step to step, so no level suits it.
    """

    criterion, label = "nearest_to_flow", "distance_from_flow"

    def __init__(self, rule: Rule, problem: Problem, method: Method, flow_stop: Iterate) -> None:
        super().__init__(rule, problem, method)
        self.goal, self.uses_df = problem.restore(flow_stop), False

    def due(self, state: State) -> bool:
        return True

    def loss(self, state: State) -> Any:
        return state.likelihood.divergence(self.goal.eta[None], state.eta[None])[0, 0]

    def may_halt(self, state: State, stale: Any) -> Any:
        beyond = state.loglik >= self.goal.loglik or state.time >= self.patience * self.goal.time
        return beyond and state.iteration >= self.stop.iteration + _SETTLING
