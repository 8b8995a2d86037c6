"""Zero-inflated, censored and truncated versions of a scalar family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..linalg.matrices import TINY, Array
from .base import expectation, quantile_between
from .links import Wrapper, of_base

_DIFFERENCE = 1e-4  # In standard errors: truncation and rounding both leave some eight digits.


@dataclass(frozen=True)
class ZeroInflated(Wrapper):
    """``base`` with probability ``psi``, else zero."""

    psi: Any

    has_chi2 = False

    def _zero(self, eta: Array) -> tuple[Array, Array]:
        """The chance of a zero, and the part of it that comes from ``base``."""
        from_base = self.psi * np.exp(self.base.log_density(np.zeros(eta.shape), eta))
        return np.maximum(1 - self.psi + from_base, TINY), from_base

    def log_density(self, y: Array, eta: Array) -> Array:
        positive = np.log(self.psi) + self.base.log_density(y, eta)
        return np.where(y == 0, np.log(self._zero(eta)[0]), positive)

    def score(self, y: Array, eta: Array) -> Array:
        zero, from_base = self._zero(eta)
        return np.asarray(self.base.score(y, eta) * np.where(y == 0, from_base / zero, 1.0))

    def weight(self, eta: Array) -> Array:
        zero, from_base = self._zero(eta)
        lost = from_base * (1 - from_base / zero) * self.base.score(np.zeros(eta.shape), eta) ** 2
        return np.maximum(self.psi * self.base.weight(eta) - lost, 0.0)

    def mean(self, eta: Array) -> Array:
        return np.asarray(self.psi * self.base.mean(eta))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.base.sample(eta, rng) * (rng.random(eta.shape) < self.psi))

    def saturated(self, y: Array) -> Array:
        return np.where(y == 0, 0.0, np.log(self.psi) + self.base.saturated(y))

    def expected_deviance(self, eta: Array) -> Array:
        zero, from_base = self._zero(eta)
        at_zero = from_base * self.base.deviance(np.zeros(eta.shape), eta)
        positive = self.psi * self.base.expected_deviance(eta) - at_zero
        return np.asarray(positive - 2 * zero * np.log(zero))


@dataclass(frozen=True)
class Bounded(Wrapper):
    lower: Any
    upper: Any

    def _slope(self, log_probability: Any, eta: Array) -> Array:
        """Differentiate a tail area, for which SciPy has no derivative, by central differences."""
        step = _DIFFERENCE / np.sqrt(np.maximum(self.base.weight(eta), self.discrete))
        slope = (log_probability(eta + step) - log_probability(eta - step)) / (2 * step)
        return np.where(np.isfinite(slope), slope, 0.0)

    def weight(self, eta: Array) -> Array:
        values, probabilities = self.nodes(eta)
        return expectation(self.score(values, eta) ** 2, probabilities)


@dataclass(frozen=True)
class Censored(Bounded):
    """A family whose outcomes beyond a bound are recorded at the bound."""

    has_chi2 = False

    def _log_below(self, eta: Array) -> Array:
        return self.base.log_below(eta, self.lower)

    def _log_above(self, eta: Array) -> Array:
        return self.base.log_above(eta, self.upper - self.discrete)

    def _by_side(self, y: Array, below: Any, inside: Array, above: Any) -> Array:
        return np.where(y <= self.lower, below, np.where(y >= self.upper, above, inside))

    def log_density(self, y: Array, eta: Array) -> Array:
        inside = self.base.log_density(y, eta)
        return self._by_side(y, self._log_below(eta), inside, self._log_above(eta))

    def score(self, y: Array, eta: Array) -> Array:
        below, above = self._slope(self._log_below, eta), self._slope(self._log_above, eta)
        return self._by_side(y, below, self.base.score(y, eta), above)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(np.clip(self.base.sample(eta, rng), self.lower, self.upper))

    def saturated(self, y: Array) -> Array:
        return self._by_side(y, 0.0, self.base.saturated(y), 0.0)

    def nodes(self, eta: Array, lower: Any = -np.inf, upper: Any = np.inf) -> tuple[Array, Array]:
        between = self.lower + self.discrete, self.upper - self.discrete
        values, probabilities = self.base.nodes(eta, *between)
        tails = np.exp([self._log_below(eta), self._log_above(eta)])
        ends = np.stack([np.broadcast_to(end, eta.shape) for end in (self.lower, self.upper)])
        inside = probabilities * np.maximum(1 - tails.sum(axis=0), 0.0) * np.isfinite(values)
        values = np.concatenate([ends, values])
        return np.where(np.isfinite(values), values, 0.0), np.concatenate([tails, inside])


@dataclass(frozen=True)
class Truncated(Bounded):
    """A family of which only outcomes between the bounds are ever recorded."""

    may_be_overdispersed = of_base("may_be_overdispersed")

    def _log_mass(self, eta: Array) -> Array:
        return self._log_between(eta, self.lower - self.discrete, self.upper)

    def _log_between(self, eta: Array, lower: Any, upper: Any) -> Array:
        below, through = self.base.log_below(eta, lower), self.base.log_below(eta, upper)
        above, beyond = self.base.log_above(eta, lower), self.base.log_above(eta, upper)
        from_above = above + np.log(-np.expm1(beyond - above))
        mass = np.where(below > above, from_above, through + np.log(-np.expm1(below - through)))
        return np.where(lower < upper, mass, -np.inf)

    def log_below(self, eta: Array, bound: Any) -> Array:
        inside = self._log_between(eta, self.lower - self.discrete, np.minimum(bound, self.upper))
        return np.asarray(inside - self._log_mass(eta))

    def log_above(self, eta: Array, bound: Any) -> Array:
        inside = self._log_between(eta, np.maximum(bound, self.lower - self.discrete), self.upper)
        return np.asarray(inside - self._log_mass(eta))

    def log_density(self, y: Array, eta: Array) -> Array:
        return self.base.log_density(y, eta) - self._log_mass(eta)

    def score(self, y: Array, eta: Array) -> Array:
        return self.base.score(y, eta) - self._slope(self._log_mass, eta)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        law, arguments = self.base.distribution(eta)
        levels = rng.random(eta.shape)
        return quantile_between(law, arguments, self.lower - self.discrete, self.upper, levels)

    def saturated(self, y: Array) -> Array:
        """The saturated log-density of ``base``, since this one's is unbounded at the bounds."""
        return self.base.saturated(y)

    def nodes(self, eta: Array, lower: Any = -np.inf, upper: Any = np.inf) -> tuple[Array, Array]:
        return self.base.nodes(eta, np.maximum(lower, self.lower), np.minimum(upper, self.upper))
