"""The marginal posterior of the held values and of a common scale for the other priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import Array, units
from ..linalg.spectrum import eigensystem
from ..problem.information import Information
from ..problem.linear_gaussian import Quadratic
from ..problem.policies import curvature_policy
from ..problem.problem import Problem
from ..problem.state import Iterate, State
from .newton import EXACT_MODE, Conditional, fitted_volume, laplace

BREAKDOWNS = (ModelError, np.linalg.LinAlgError, RuntimeError)
"""What is raised at hyperparameters where the model has no density."""


class Hyperparameters(Protocol):
    """A family of problems indexed by the held values, on their unconstrained scale."""

    @property
    def scaled(self) -> Array:
        """Which shrunk coordinates take the common scale. The others stay at scale 1."""

    @property
    def noise_only(self) -> bool:
        """Whether the held values do no more than multiply a Gaussian linear model's noise."""

    def problem(self, held: Array) -> Problem: ...

    def log_prior(self, held: Array) -> float: ...

    def noise(self, held: Array) -> float:
        """The multiple of the noise at these held values, where `noise_only`."""


@dataclass(frozen=True)
class ScalePrior:
    """The hyperprior on the log scale that is uniform in the degrees of freedom of a spectrum."""

    values: Array
    counts: Array

    def __call__(self, log_scale: Any) -> Any:
        signal = np.exp(2 * np.asarray(log_scale))[..., None] * self.values
        return np.log(2 / (signal + 2 + 1 / signal) @ self.counts / self.counts.sum())

    @property
    def range(self) -> tuple[float, float]:
        """The log scales at which the best and the worst known direction are half fitted."""
        return -0.5 * np.log(self.values.max()), -0.5 * np.log(self.values.min())

    def grid(self, below: float, above: float, count: int) -> Array:
        """Log scales from so far below its range to so far above."""
        return np.linspace(self.range[0] - below, self.range[1] + above, count)


@dataclass(frozen=True, eq=False)
class Marginal:
    """A density over ``(held values, log scale)``; the last is absent if nothing takes it."""

    hyper: Hyperparameters
    anchor: Array
    base: Problem
    """The problem at the held values ``anchor``."""
    given_scale_prior: ScalePrior | None = None

    @cached_property
    def has_scale(self) -> bool:
        return bool(self.hyper.scaled.any())

    @cached_property
    def scale_prior(self) -> ScalePrior:
        """The scale's hyperprior: by default from the coordinates that take it, at the anchor."""
        if self.given_scale_prior is not None:
            return self.given_scale_prior
        scaled, start = self.hyper.scaled, self.base.start
        curvature = start.curvature
        if not scaled.all():
            own = Information(
                start.jacobian.columns(np.flatnonzero(scaled)), start.information.root
            )
            curvature = curvature_policy(own.jacobian.shrunk).decompose(own, start.seed)
        if curvature.values.size == 0:
            return ScalePrior(np.ones(1), np.ones(1))
        return ScalePrior(curvature.values, curvature.counts)

    def split(self, point: Array) -> tuple[Array, float]:
        return (point[:-1], float(np.exp(point[-1]))) if self.has_scale else (point, 1.0)

    def log_prior(self, point: Array) -> float:
        own = self.hyper.log_prior(self.split(point)[0])
        return own + float(self.scale_prior(point[-1])) if self.has_scale else own

    def conditional(
        self, held: Array, scale: float, warm: Iterate | None = None, tolerance: float = EXACT_MODE
    ) -> Conditional:
        problem = self.base if np.array_equal(held, self.anchor) else self.hyper.problem(held)
        return laplace(problem, np.where(self.hyper.scaled, scale, 1.0), warm, tolerance)

    def direct_evidence(self, held: Array, scale: float) -> float | None:
        """The log evidence, where it can be had without searching for a mode."""
        if scale > 0 or not self.hyper.scaled.all():
            return None
        start = self.hyper.problem(held).start
        return float(start.loglik + fitted_volume(start))


class GaussianMarginal(Marginal):
    """The same density in closed form, when at most the noise of a linear model is held.

    The priors of exempt coordinates count as rows, so away from the anchor they follow the noise.
    """

    base: Quadratic

    def ratio(self, held: Array) -> float:
        """The noise at ``held`` over the noise at the anchor."""
        return self.hyper.noise(held) / self._anchor_noise if held.size else 1.0

    @cached_property
    def _anchor_noise(self) -> float:
        return self.hyper.noise(self.anchor)

    @cached_property
    def freedom(self) -> int:
        return self.base.likelihood.size - self.base.predictor.n_fitted

    def direct_evidence(self, held: Array, scale: float) -> float:
        ratio = np.float64(self.ratio(held))
        squares, log_det = np.array([self.base.start.squares]), np.zeros(1)
        if scale > 0:
            squares, log_det = self.base.misfit(np.array([scale / ratio]))
        return float(-self.freedom * np.log(ratio) - (log_det[0] + squares[0] / ratio**2) / 2)


def marginal(hyper: Hyperparameters, anchor: Array, base: Problem | None = None) -> Marginal:
    """The kind of `Marginal` that suits ``hyper``."""
    closed = hyper.noise_only and hyper.scaled.all() and hyper.scaled.any()
    return (GaussianMarginal if closed else Marginal)(hyper, anchor, base or hyper.problem(anchor))


class Walk:
    """One search's view of a `Marginal`, in which each fit starts from that search's last."""

    def __init__(self, density: Marginal, warm: Iterate | None = None) -> None:
        self.density, self.warm = density, warm

    def conditional(self, held: Array, scale: float, tolerance: float = EXACT_MODE) -> Conditional:
        fit = self.density.conditional(held, scale, self.warm, tolerance)
        self.warm = fit.mode
        return fit

    def log_evidence(self, held: Array, scale: float, tolerance: float = EXACT_MODE) -> float:
        direct = self.density.direct_evidence(held, scale)
        return self.conditional(held, scale, tolerance).log_evidence if direct is None else direct

    def __call__(self, point: Array, tolerance: float = EXACT_MODE) -> float:
        """The log density."""
        split, log_prior = self.density.split, self.density.log_prior
        return finite(lambda: self.log_evidence(*split(point), tolerance) + log_prior(point))


def finite(evaluate: Callable[[], float]) -> float:
    """A log density, or minus infinity where the model breaks down."""
    try:
        value = float(evaluate())
    except BREAKDOWNS:
        return -np.inf
    return value if np.isfinite(value) else -np.inf


def marginalized(
    state: State, score: Array, block: Array, widths: Array
) -> tuple[Array, Array, Array]:
    """A block's eigensystem and score, with the rest integrated out under priors of ``widths``."""
    info, widths = state.information, np.where(np.isin(np.arange(score.size), block), 0.0, widths)
    rows = info(units(block, info.size))
    matrix, pull = rows[:, block], score[block]
    if widths.any():
        others = Information(info.jacobian.rescaled(widths), info.root)
        policy = curvature_policy(others.jacobian.shrunk)
        solved = policy.factorize(policy.decompose(others, state.seed), 1.0).solve(rows * widths)
        matrix, pull = matrix - solved @ (rows * widths).T, pull - solved @ (score * widths)
    real = np.diag(matrix) > 0
    return *eigensystem((matrix + matrix.T) / 2 * np.outer(real, real)), pull
