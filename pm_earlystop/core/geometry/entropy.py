"""The geometry of positive quantities, in which the centred prior is an entropy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from ..families.links import Pearson
from ..linalg.line_search import backtrack
from ..linalg.matrices import TINY, Array, Matrix, scale_columns, times
from ..problem.likelihood import Likelihood
from ..problem.predictors import Affine, Jacobian, Predictor
from ..problem.problem import Geometry, Problem
from ..problem.state import State

_TINY = 1e-100  # Fourier transforms leave errors of either sign where the mean is zero.
_LEAST_PIXEL = 1e-200  # Keeps the logarithm of a pixel that a mode drives to zero.
_UNSEEN = 1e-10  # Of the largest column sum: a smaller one is an FFT's rounding.
_SCALE_RANGE = (0.1, 30.0)  # From a hundredth of one EM step's time to about a thousand steps'.
_FLAT_VARIANCE = 1e12  # Stands in for no prior, under which Newton's system is singular.
_SETTLED = 1e-9  # The relative change in a step of EM at which it has converged.
_DIFFERENCE = 1e-6  # The relative step that gives a row's curvature from its score.
_MOST_STEPS = 200  # Newton steps to a mode. Pixels that head for zero take dozens.
_HALVINGS = 30  # The inexact step is of no use at a billionth of its length.
_CG = {"rtol": 0.03, "maxiter": 300}  # A rough solve: the metric changes at every step anyway.
_TOLERANCE, _TOLERANCE_PIXELS = 1e-12, 100  # On the decrement, growing with the size beyond that.
_CONVERGED = 1e-6  # A pixel's share of the decrement, if rounding ends the search first.
_ROUNDING = 1e-13  # Of the log posterior.
_DEEPEST_FALL = 6  # Of a pixel's log in one step, since climbing back is slow.


@dataclass(frozen=True)
class _Mean(Affine):
    """``operator @ position`` plus a background, and at least ``floor``."""

    floor: float

    @cached_property
    def _has_background(self) -> bool:
        return bool(self.offset.any())

    def __call__(self, fitted: Array, position: Array) -> Array:
        eta = times(self.slopes.shrunk, position)
        if self._has_background:
            eta += self.offset
        return np.maximum(eta, self.floor, out=eta)


@dataclass(frozen=True, eq=False)
class Entropy(Geometry):
    """The geometry of EM: positions are non-negative, unwhitened, and start at ``center``.

    Scale ``s`` means ``log p = -sum(c * (x log(x / center) - x + center)) / s²``, where ``c``
    holds the column sums of the ``operator`` that maps positions to means.
    """

    center: Array
    operator: Matrix = None

    name = "entropy"

    def problem(self, predictor: Predictor, likelihood: Likelihood, seed: int = 0) -> Problem:
        assert isinstance(predictor, Affine)
        mean = _Mean(predictor.offset, predictor.slopes, -np.inf if likelihood.quadratic else _TINY)
        return Problem(mean, likelihood, Entropy(self.center, predictor.slopes.shrunk), seed)

    def origin(self, problem: Problem) -> State:
        return problem.unprofiled(EntropicState, self.center, geometry=self)

    @cached_property
    def weights(self) -> Array:
        """The prior's ``c``. An unseen pixel gets the mean, so that its prior is proper."""
        sums = times(self.operator.T, np.ones(self.operator.shape[0]))
        seen = sums > _UNSEEN * sums.max()
        return sums if seen.all() else np.where(seen, sums, sums[seen].mean())

    def penalty(self, problem: Problem, position: Array) -> Any:
        return special.kl_div(position, self.center) @ self.weights

    def stable_step(self, start: State) -> float:
        """Half a step of EM."""
        return 0.5

    def unit_variance(self, start: State) -> float:
        """The variance at which the best known direction is half fitted. For counts it is 1."""
        return 1 / start.curvature.largest if start.likelihood.quadratic else 1.0

    def scale_range(self, start: State) -> tuple[float, float]:
        low, high = np.multiply(_SCALE_RANGE, np.sqrt(self.unit_variance(start)))
        return low, high

    def squared_distance(self, problem: Problem, mode: State, position: Array) -> float:
        """The distance in square roots, which stay meaningful where an image is near zero."""
        gap = 2 * np.sqrt(self.weights) * (np.sqrt(position) - np.sqrt(mode.position))
        eta = mode.predictor(mode.fitted, position)
        divergence = mode.likelihood.divergence(mode.eta[None], eta[None])[0, 0]
        return float(2 * divergence + gap @ gap / mode.time)

    def constrained(self, problem: Problem) -> Problem:
        """The problem under chi-squared, whose modes have the most entropy at their level."""
        blocks = problem.likelihood.blocks
        swapped = (b if b.family.quadratic else replace(b, family=Pearson()) for b in blocks)
        return problem.with_outcomes(Likelihood(swapped))

    def mode(self, problem: Problem, near: State, variance: float) -> tuple[State, bool]:
        """Newton steps in the local metric, by conjugate gradients, applied multiplicatively."""
        state, variance, size = near, min(variance, _FLAT_VARIANCE), self.center.size
        here = problem.log_posterior(state, variance)

        def attempt(length: float) -> tuple[State, float] | None:
            # Growth is linear, as Newton's model has it; a fall is exponential, to stay positive.
            change = length * relative
            factor = np.where(change > 0, 1 + change, np.exp(np.clip(change, -_DEEPEST_FALL, 0)))
            moved = problem.state(np.maximum(state.position * factor, _LEAST_PIXEL))
            there = problem.log_posterior(moved, variance)
            return (moved, there) if there > here - _ROUNDING * abs(here) else None

        for _ in range(_MOST_STEPS):
            relative, decrement = self._newton_step(state, variance)
            if not decrement > _TOLERANCE * max(1.0, size / _TOLERANCE_PIXELS) ** 2:
                return state, bool(np.isfinite(decrement))
            if (accepted := backtrack(attempt, halvings=_HALVINGS)) is None:
                break
            state, here = accepted[0]
        return state, bool(decrement < _CONVERGED * size)

    def _newton_step(self, state: State, variance: float) -> tuple[Array, float]:
        """The step as a share of each element, and its decrement."""
        assert isinstance(state, EntropicState)
        unit, rows = state.unit, state.observed_weights
        pull = self.weights * np.log(np.maximum(state.position, TINY) / self.center)
        gradient = state.score - unit * pull / variance

        def precision(vector: Array) -> Array:
            moved = rows * times(self.operator, unit * vector)
            return np.asarray(unit * times(self.operator.T, moved) + vector / variance)

        step, _ = cg(LinearOperator((unit.size,) * 2, precision, dtype=float), gradient, **_CG)
        return step / np.maximum(unit * self.weights, TINY), gradient @ step


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EntropicState(State):
    """A state whose score and information are whitened by the local metric, ``position / c``."""

    geometry: Entropy

    @cached_property
    def unit(self) -> Array:
        return np.sqrt(self.position / self.geometry.weights)

    @cached_property
    def gradient(self) -> Array:
        """The gradient of the log-likelihood on the natural scale."""
        return times(self.geometry.operator.T, self.likelihood.score(self.eta))

    @cached_property
    def growth(self) -> Array:
        """The share by which a full step of EM changes each element."""
        return np.asarray(self.gradient / self.geometry.weights)

    @cached_property
    def score(self) -> Array:
        return np.asarray(self.unit * self.gradient)

    @cached_property
    def jacobian(self) -> Jacobian:
        slopes = scale_columns(self.geometry.operator, self.unit)
        return Jacobian(np.zeros((self.eta.size, 0)), slopes)

    @property
    def observed_weights(self) -> Array:
        """Minus the second derivative of each row's log-density."""
        likelihood, eta = self.likelihood, self.eta
        if likelihood.quadratic:
            return np.asarray(likelihood.root(eta) ** 2)
        fall = likelihood.score(eta) - likelihood.score(eta * (1 + _DIFFERENCE))
        return fall / (_DIFFERENCE * eta)

    @cached_property
    def ending(self) -> str | None:
        if self.growth.max() > _SETTLED:
            return None
        settled = self.position @ self.growth**2 <= _SETTLED**2 * self.position.sum()
        return "converged" if settled else None
