"""Families of counts."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy
from scipy import special

from ..linalg.matrices import TINY, Array
from .base import ExponentialFamily, OutOfTrials, expectation

_MOST_RATE = 1e17  # NumPy's Poisson sampler refuses a mean near the largest integer.
_LOG_MEANS = np.r_[-30:-6:0.1, -6:5.005:0.005]  # Below, no deviance; above, its expansion holds.
_MOST_COUNT = 260  # Nine standard deviations above the largest of those means.


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


@dataclass(frozen=True)
class _Counts(ExponentialFamily):
    discrete = True

    def log_density(self, y: Array, eta: Array) -> Array:
        return np.asarray(self.kernel(y, eta) + self.constant(y))


@dataclass(frozen=True)
class Binomial(OutOfTrials, _Counts):
    """The predictor is the logit of the success probability. One trial is Bernoulli."""

    trials: Any

    def constant(self, y: Array) -> Any:
        if np.all(self.trials == 1):
            return 0.0
        return -np.log1p(self.trials) - special.betaln(y + 1, self.trials - y + 1)

    def kernel(self, y: Array, eta: Array) -> Array:
        tail = np.log1p(np.exp(-np.abs(eta)))
        return np.asarray((y - self.trials * (eta > 0)) * eta - self.trials * tail)

    def score(self, y: Array, eta: Array) -> Array:
        return y - self.mean(eta)

    def weight(self, eta: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return np.asarray(self.trials * odds / (1 + odds) ** 2)

    def mean(self, eta: Array) -> Array:
        # In place and through NumPy's vectorised exp: several times faster than special.expit.
        result = np.negative(eta)
        np.exp(result, out=result)
        result += 1
        return np.divide(self.trials, result, out=result)

    def variance(self, eta: Array) -> Array:
        return self.weight(eta)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(np.asarray(self.trials, int), special.expit(eta)).astype(float)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.binom, (self.trials, special.expit(eta))

    def saturated(self, y: Array) -> Array:
        if self.single_trial:
            return np.zeros(y.shape)
        share = y / np.maximum(self.trials, 1)
        entropy = special.xlogy(y, share) + special.xlog1py(self.trials - y, -share)
        return np.asarray(entropy + self.constant(y))

    def expected_deviance(self, eta: Array) -> Array:
        if self.single_trial:
            return np.asarray(2 * (self.trials * softplus(eta) - self.mean(eta) * eta))
        # Counting the rarer result keeps the quadrature's fine end where the mass is.
        return super().expected_deviance(-np.abs(eta))

    def nodes(self, eta: Array, lower: Any = -np.inf, upper: Any = np.inf) -> tuple[Array, Array]:
        return super().nodes(eta, lower, np.minimum(upper, self.trials))

    def canonical(self, eta: Array) -> tuple[Array, Array]:
        return eta, self.trials * softplus(eta)


@dataclass(frozen=True)
class Poisson(_Counts):
    """The predictor is the log of the mean."""

    may_be_overdispersed = True

    def kernel(self, y: Array, eta: Array) -> Array:
        return np.asarray(y * eta - np.exp(eta))

    def constant(self, y: Array) -> Any:
        return -special.gammaln(y + 1)

    def score(self, y: Array, eta: Array) -> Array:
        return y - np.exp(eta)

    def weight(self, eta: Array) -> Array:
        return np.exp(eta)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def variance(self, eta: Array) -> Array:
        return np.exp(eta)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(np.exp(eta), _MOST_RATE)).astype(float)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.poisson, (np.exp(eta),)

    def saturated(self, y: Array) -> Array:
        return np.asarray(special.xlogy(y, y) - y - special.gammaln(y + 1))

    def expected_deviance(self, eta: Array) -> Array:
        tabulated = np.interp(eta, _LOG_MEANS, _poisson_deviances(), left=0.0)
        return np.where(eta < _LOG_MEANS[-1], tabulated, 1 + np.exp(-eta) / 6)

    def canonical(self, eta: Array) -> tuple[Array, Array]:
        return eta, np.exp(eta)


@cache
def _poisson_deviances() -> Array:
    """The expected deviance at each of the `_LOG_MEANS`, by direct summation over counts."""
    counts, family = np.arange(float(_MOST_COUNT))[:, None], Poisson()
    mass = np.exp(family.log_density(counts, _LOG_MEANS))
    return expectation(family.deviance(counts, _LOG_MEANS), mass)


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """The predictor is the log of the mean; the variance is ``mean + mean**2 / alpha``."""

    alpha: Any

    def kernel(self, y: Array, eta: Array) -> Array:
        odds = eta - np.log(self.alpha)
        return np.asarray(y * odds - (y + self.alpha) * softplus(odds))

    def constant(self, y: Array) -> Any:
        return -special.betaln(y + 1, self.alpha) - np.log(y + self.alpha)

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray((y - np.exp(eta)) / (1 + np.exp(eta) / self.alpha))

    def weight(self, eta: Array) -> Array:
        return np.asarray(1 / (np.exp(-eta) + 1 / self.alpha))

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def variance(self, eta: Array) -> Array:
        return np.asarray(np.exp(eta) + np.exp(2 * eta) / self.alpha)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        rate = rng.gamma(self.alpha, np.exp(eta) / self.alpha)
        return rng.poisson(np.minimum(rate, _MOST_RATE)).astype(float)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.nbinom, (self.alpha, 1 / (1 + np.exp(eta) / self.alpha))

    def saturated(self, y: Array) -> Array:
        return self.log_density(y, np.log(np.maximum(y, TINY)))

    def canonical(self, eta: Array) -> tuple[Array, Array]:
        odds = eta - np.log(self.alpha)
        return -softplus(-odds), self.alpha * softplus(odds)
