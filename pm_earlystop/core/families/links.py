"""Families seen through another link, or raised to a power."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ..linalg.matrices import BELOW_ONE, ROOT_TINY, Array
from .base import Family
from .counts import Poisson, softplus

_LOG_RATES = (-700, 100)  # Within these, a rate neither underflows nor overflows when squared.
_HALVINGS = 60  # They shrink any step to rounding.

type Conversion = Callable[[Array], tuple[Array, Array]]
"""From a linked predictor to the family's own predictor, with the derivative."""


def _probit(x: Array) -> tuple[Array, Array]:
    above, below = special.log_ndtr(x), special.log_ndtr(-x)
    return above - below, np.exp(-(x**2) / 2 - above - below) / np.sqrt(2 * np.pi)


def _cloglog(x: Array) -> tuple[Array, Array]:
    rate = np.exp(np.clip(x, *_LOG_RATES))
    probability = -np.expm1(-rate)
    return np.log(probability) + rate, rate / probability


def _probability(x: Array) -> tuple[Array, Array]:
    x = np.where((x < 0) | (x > 1), np.nan, x.clip(ROOT_TINY, BELOW_ONE))
    return special.logit(x), 1 / (x * (1 - x))


def _log_probability(x: Array) -> tuple[Array, Array]:
    return x - np.log(-np.expm1(x)), -1 / np.expm1(x)


def _mean(x: Array) -> tuple[Array, Array]:
    x = np.where(x < 0, np.nan, np.maximum(x, ROOT_TINY))
    return np.log(x), 1 / x


def _inverse_mean(x: Array) -> tuple[Array, Array]:
    return -np.log(x), -1 / x


def _softplus(x: Array) -> tuple[Array, Array]:
    mean = np.maximum(softplus(x), ROOT_TINY)
    return np.log(mean), special.expit(x) / mean


CONVERSIONS: dict[tuple[str, str], Conversion] = {
    ("logit", "probit"): _probit,
    ("logit", "cloglog"): _cloglog,
    ("logit", "identity"): _probability,
    ("logit", "log"): _log_probability,
    ("log", "identity"): _mean,
    ("log", "inverse"): _inverse_mean,
    ("log", "softplus"): _softplus,
}
"""Keyed by the family's own link, then by the link that the model uses."""


def of_base(trait: str) -> Any:
    return property(lambda family: getattr(family.base, trait))


@dataclass(frozen=True)
class Wrapper(Family):
    """A family that modifies another and keeps its traits."""

    base: Family

    discrete = of_base("discrete")


@dataclass(frozen=True)
class Linked(Wrapper):
    """``base`` seen through another link."""

    convert: Conversion

    has_chi2, single_trial = of_base("has_chi2"), of_base("single_trial")
    has_deviance, may_be_overdispersed = of_base("has_deviance"), of_base("may_be_overdispersed")

    def _own(self, eta: Array) -> Array:
        return self.convert(eta)[0]

    def log_density(self, y: Array, eta: Array) -> Array:
        return self.base.log_density(y, self._own(eta))

    def score(self, y: Array, eta: Array) -> Array:
        own, slope = self.convert(eta)
        return np.asarray(self.base.score(y, own) * slope)

    def weight(self, eta: Array) -> Array:
        own, slope = self.convert(eta)
        return np.asarray(self.base.weight(own) * slope**2)

    def mean(self, eta: Array) -> Array:
        return self.base.mean(self._own(eta))

    def variance(self, eta: Array) -> Array:
        return self.base.variance(self._own(eta))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return self.base.sample(self._own(eta), rng)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return self.base.distribution(self._own(eta))

    def saturated(self, y: Array) -> Array:
        return self.base.saturated(y)

    def expected_deviance(self, eta: Array) -> Array:
        return self.base.expected_deviance(self._own(eta))

    def divergence(self, truths: Array, fits: Array) -> Array:
        return self.base.divergence(self._own(truths), self._own(fits))

    def leave_out(self, y: Array, eta: Array, variance: Array) -> Array:
        """A step that leaves the link's range is halved until it stays inside."""
        moved = super().leave_out(y, eta, variance)
        for _ in range(_HALVINGS):
            outside = ~np.isfinite(self._own(moved))
            if not outside.any():
                break
            moved = np.where(outside, (moved + eta) / 2, moved)
        return moved


@dataclass(frozen=True)
class Intensity(Linked):
    """Poisson counts whose predictor is the mean, without the detour through its logarithm."""

    base: Family = Poisson()  # noqa: RUF009
    convert: Conversion = _mean

    def kernel(self, y: Array, eta: Array) -> Array:
        result = eta + ROOT_TINY
        result = y * np.log(result, out=result)
        return np.subtract(result, eta, out=result)

    def constant(self, y: Array) -> Any:
        return self.base.constant(y)

    def score(self, y: Array, eta: Array) -> Array:
        result = y / (eta + ROOT_TINY)
        return np.subtract(result, 1, out=result)

    def mean(self, eta: Array) -> Array:
        return eta

    def variance(self, eta: Array) -> Array:
        return eta

    def chi2(self, y: Array, eta: Array) -> Array:
        result = y - eta
        result *= result
        return np.divide(result, eta if eta.min() > 0 else eta + ROOT_TINY, out=result)


@dataclass(frozen=True)
class Pearson(Intensity):
    """Minus half of Pearson's chi-squared in the place of the Poisson log-density."""

    def log_density(self, y: Array, eta: Array) -> Array:
        return -0.5 * self.chi2(y, eta)

    kernel = log_density

    def constant(self, y: Array) -> Any:
        return 0.0

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray(((y / np.maximum(eta, ROOT_TINY)) ** 2 - 1) / 2)


@dataclass(frozen=True)
class Tempered(Wrapper):
    """The likelihood of ``base`` raised to a power. It is no distribution, and only fitted."""

    power: float

    quadratic, shape = of_base("quadratic"), of_base("shape")

    def log_density(self, y: Array, eta: Array) -> Array:
        return self.power * self.base.log_density(y, eta)

    def score(self, y: Array, eta: Array) -> Array:
        return self.power * self.base.score(y, eta)

    def weight(self, eta: Array) -> Array:
        return self.power * self.base.weight(eta)

    def root(self, eta: Array) -> Array:
        return np.asarray(np.sqrt(self.power) * self.base.root(eta))
