"""A problem whose position is a non-negative vector, on its natural scale."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..linalg.matrices import Array, Matrix, scale_columns, times
from ..problem.curvature import Curvature
from ..problem.predictors import Affine, Jacobian
from ..problem.problem import Problem
from ..problem.state import State


@dataclass(frozen=True, eq=False)
class EntropicProblem(Problem):
    """The mean is ``operator @ position`` plus a background, and the start is ``origin``.

    Scale ``s`` means ``log p = -sum(c * (x log(x / origin) - x + origin)) / s²``, where ``c``
    holds the operator's column sums.
    """

    origin: Array = field(default_factory=lambda: np.ones(0))

    entropic = True

    @cached_property
    def quadratic(self) -> bool:
        return False

    @cached_property
    def dispersion(self) -> float:
        return 1.0

    @property
    def operator(self) -> Matrix:
        assert isinstance(self.predictor, Affine)
        return self.predictor.slopes.shrunk

    @cached_property
    def column_sums(self) -> Array:
        """Zero for a pixel that no observation sees."""
        sums = times(self.operator.T, np.ones(self.likelihood.size))
        return np.where(sums > 1e-10 * sums.max(), sums, 0.0)

    @cached_property
    def weights(self) -> Array:
        """The prior's ``c``. An unseen pixel gets the mean, so that its prior is proper."""
        sums = self.column_sums
        return sums if sums.all() else np.where(sums > 0, sums, sums[sums > 0].mean())

    @cached_property
    def start(self) -> "EntropicState":
        return self.state(self.origin)

    def stable_step(self) -> float:
        return 0.5

    @cached_property
    def _background(self) -> Array | None:
        assert isinstance(self.predictor, Affine)
        return self.predictor.offset if self.predictor.offset.any() else None

    def mean(self, position: Array) -> Array:
        eta = times(self.operator, position)
        if self._background is not None:
            eta += self._background
        # Fourier transforms leave rounding errors of either sign where the mean is zero.
        return eta if self.likelihood.quadratic else np.maximum(eta, 1e-100, out=eta)

    def state(
        self, position: Array, near: State | None = None, iteration: int = 0, time: float = 0.0
    ) -> "EntropicState":
        return EntropicState(self, position, np.zeros(0), self.mean(position), iteration, time)

    def restore(self, stop: Any, nearby: Curvature | None = None) -> State:
        return self.state(stop.position, None, stop.iteration, stop.time)

    def bend(self, eta: Array) -> Array:
        """Minus the second derivative of each row's log-density, by differences of its score."""
        if self.likelihood.quadratic:
            return np.asarray(self.likelihood.root(eta) ** 2)
        return (self.likelihood.score(eta) - self.likelihood.score(eta * (1 + 1e-6))) / (1e-6 * eta)

    def penalty(self, position: Array) -> Any:
        return special.kl_div(position, self.origin) @ self.weights


class EntropicState(State):
    """Its score and information are whitened by the local metric, ``position / c``."""

    problem: EntropicProblem
    inspectable = False

    degrees: Callable[["EntropicState"], float] | None = None
    """Set by a method that can measure its own degrees of freedom."""

    @cached_property
    def unit(self) -> Array:
        return np.sqrt(self.position / self.problem.weights)

    @cached_property
    def gradient(self) -> Array:
        """Of the log-likelihood, on the natural scale."""
        return times(self.problem.operator.T, self.problem.likelihood.score(self.eta))

    @cached_property
    def growth(self) -> Array:
        """The share by which a full step of EM changes each element."""
        return np.asarray(self.gradient / self.problem.weights)

    @cached_property
    def score(self) -> Array:
        return np.asarray(self.unit * self.gradient)

    @cached_property
    def jacobian(self) -> Jacobian:
        return Jacobian(
            np.zeros((self.eta.size, 0)), scale_columns(self.problem.operator, self.unit)
        )

    @cached_property
    def df(self) -> Any:
        return np.nan if self.degrees is None else self.degrees(self)

    @cached_property
    def loo_loss(self) -> Any:
        """To first order, leaving each count out costs the degrees of freedom."""
        return self.df - self.loglik

    @cached_property
    def ending(self) -> str | None:
        if self.growth.max() > 1e-9:
            return None
        return (
            "converged" if self.position @ self.growth**2 <= 1e-18 * self.position.sum() else None
        )
