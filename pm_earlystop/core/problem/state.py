"""A point on a path, with everything a method or rule may ask about it computed on demand."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..linalg.matrices import Array, Matrix, times
from ..linalg.spectrum import Components, Filter
from .curvature import Curvature, Eigen
from .information import Information
from .predictors import Jacobian

if TYPE_CHECKING:
    from .problem import Problem


def flow_gain(time: float) -> Filter:
    """How far the flow moves per unit of score in ``time``: ``(1 - exp(-t λ)) / λ``."""
    return lambda values: -np.expm1(-time * values) / values


class State:
    """An iterate.

    Attributes
    ----------
    iteration, time
        Its number, and the sum of the steps that led to it.
    position
        The shrunk coordinates, whitened by the metric. Zero is the start.
    fitted
        The fitted coordinates, at their maximum given ``position``.
    eta
        The predictor.
    """

    inspectable = True
    """Whether the curvature here is worth what it costs, and means what the flow's would."""

    def __init__(
        self,
        problem: "Problem",
        position: Array,
        fitted: Array,
        eta: Array,
        iteration: int = 0,
        time: float = 0.0,
        nearby: Curvature | None = None,
    ) -> None:
        self.problem, self.iteration, self.time = problem, iteration, time
        self.position, self.fitted, self.eta = position, fitted, eta
        self.nearby = nearby
        """The latest curvature computed on the way here, reused while it still holds."""

    @cached_property
    def loglik(self) -> Any:
        return self.problem.likelihood.loglik(self.eta)

    @cached_property
    def chi2(self) -> Any:
        """Pearson's chi-squared, or NaN for outcomes that have none."""
        return self.problem.likelihood.chi2(self.eta)

    @cached_property
    def deviance(self) -> Any:
        return 2 * (self.problem.likelihood.saturated - self.loglik)

    @cached_property
    def expected_deviance(self) -> Any:
        return self.problem.likelihood.expected_deviance(self.eta)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.problem.predictor.jacobian(self.fitted, self.position)

    @cached_property
    def score(self) -> Array:
        """The gradient of the log-likelihood in ``position``."""
        residual = self.problem.likelihood.score(self.eta)
        score = times(self.jacobian.shrunk.T, residual)
        if self.nearby is not None:
            # Cancels what is left of the fitted coordinates' score, to first order.
            score = score - (residual @ self.jacobian.fitted) @ self.nearby.information.coupling
        return score

    @cached_property
    def root(self) -> Matrix:
        problem = self.problem
        return problem.constant_root if problem.quadratic else problem.likelihood.root(self.eta)

    @cached_property
    def information(self) -> Information:
        if self.problem.quadratic and self is not self.problem.start:
            return self.problem.start.information
        return Information(self.jacobian, self.root)

    @cached_property
    def curvature(self) -> Curvature:
        self.nearby = self.problem.curvature(self)
        return self.nearby

    @cached_property
    def components(self) -> Components:
        """The score in the eigenbasis of the information."""
        return self.curvature.components(self.score, 100 * self.time if self.time > 0 else np.inf)

    @cached_property
    def decrement(self) -> Any:
        """Twice the log-likelihood that a Newton step expects to gain."""
        return self.components.quadratic_form(np.reciprocal)

    def remaining(self, values: Array) -> Array:
        """The share of each eigendirection that is not yet fitted."""
        return np.exp(-self.time * values)

    @cached_property
    def df(self) -> Any:
        """Effective degrees of freedom, fitted coordinates included."""
        shrunk = self.curvature.trace(lambda values: 1 - self.remaining(values))
        return self.problem.predictor.n_fitted + shrunk

    def leave_one_out(self, gain: Filter) -> Any:
        """The log-likelihood of each row when left out, summed; ``gain`` is the fit's filter."""
        likelihood, curvature = self.problem.likelihood, self.curvature
        if likelihood.scalar:
            variances = [part for _, part in likelihood.split(curvature.row_variances(gain))]
        else:
            variances = [
                np.einsum("mia,mib->iab", part, part) if b.family.shape else np.sum(part**2, 0)
                for b, part in likelihood.split(curvature.row_factor(gain).T)
            ]
        return sum(
            b.family.log_density(b.y, b.family.leave_out(b.y, part, variance)).sum(axis=-1)
            for (b, part), variance in zip(likelihood.split(self.eta), variances, strict=True)
        )

    @cached_property
    def loo_loss(self) -> Any:
        """The negative of the approximate leave-one-out log-likelihood."""
        return -self.leave_one_out(flow_gain(self.time))

    @cached_property
    def ending(self) -> str | None:
        """``"converged"`` at a maximum, ``"diverged"`` where there is none, else None."""
        problem = self.problem
        if np.any(self.decrement > max(1e-10, 1e-13 * problem.likelihood.rows, self._tolerance)):
            return None
        if not problem.quadratic and self._flattened:
            return "diverged"
        return "converged" if np.all(self.decrement <= self._tolerance) else None

    @cached_property
    def _tolerance(self) -> float:
        """A decrement that cannot be told from zero, given the rounding of the predictor."""
        start = self.problem.start
        if self.problem.quadratic and self is not start:
            return start._tolerance
        size = np.abs(self.eta) + np.abs(np.dot(self.fitted, self.jacobian.fitted.T))
        scaled = self.root * size if self.root.ndim == 1 else times(abs(self.root), size)
        rounding = 1e-29 * np.sum(scaled**2, axis=-1).max() + 1e-26 * size.shape[-1]
        return float(1e-14 * min(1.0, np.min(start.decrement)) + rounding)

    @property
    def _flattened(self) -> bool:
        """Whether the score vanished because the curvature did, with the maximum still far off."""
        start = self.problem.start
        if isinstance(self.curvature, Eigen) and self.curvature.rank < start.curvature.rank:
            return True
        step = self.components.apply(np.reciprocal)
        return bool(step @ start.information(step) > 1e-3)

    def improves_on(self, before: "State", expected: float = 0.0) -> bool:
        """Whether the step from ``before`` gained a fair part of the ``expected`` log-likelihood.

        Near a maximum the gain drowns in rounding, and the slope along the step decides.
        """
        gain = self.loglik - before.loglik
        noise = 1e-11 * (1 + abs(before.loglik))
        if not np.isfinite(gain) or gain < -noise:
            return False
        if gain > noise or expected > 10 * noise:
            return bool(gain >= 0.25 * expected and np.isfinite(self.score).all())
        step = self.position - before.position
        return bool(self.score @ step >= -0.6 * (before.score @ step))
