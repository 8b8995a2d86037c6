"""Families of real-valued outcomes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy
from scipy import special

from ..linalg.matrices import BELOW_ONE, TINY, Array
from .base import ExponentialFamily, Family, expectation

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)
_CORNER = 0.1  # Of a Laplace scale. It moves a quantile by less than half its standard error.


@dataclass(frozen=True)
class Normal(Family):
    """The predictor is the mean."""

    sigma: Any

    quadratic = True

    def log_density(self, y: Array, eta: Array) -> Array:
        return np.asarray(self.saturated(y) - 0.5 * self.chi2(y, eta))

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray((y - eta) / self.sigma**2)

    def weight(self, eta: Array) -> Array:
        return np.broadcast_to(self.sigma**-2.0, eta.shape)

    def mean(self, eta: Array) -> Array:
        return eta

    def variance(self, eta: Array) -> Array:
        return np.broadcast_to(self.sigma**2, eta.shape)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(eta + self.sigma * rng.standard_normal(eta.shape))

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.norm, (eta, self.sigma)

    def saturated(self, y: Array) -> Array:
        return np.broadcast_to(-np.log(self.sigma) - HALF_LOG_2PI, y.shape)

    def chi2(self, y: Array, eta: Array) -> Array:
        return np.asarray(((y - eta) / self.sigma) ** 2)

    def deviance(self, y: Array, eta: Array) -> Array:
        return self.chi2(y, eta)

    def expected_deviance(self, eta: Array) -> Array:
        return np.ones(eta.shape)


@dataclass(frozen=True)
class LogNormal(Normal):
    """The predictor is the mean of ``log y``, and chi-squared is taken on that scale."""

    def score(self, y: Array, eta: Array) -> Array:
        return super().score(np.log(y), eta)

    def mean(self, eta: Array) -> Array:
        return np.asarray(np.exp(eta + self.sigma**2 / 2))

    def variance(self, eta: Array) -> Array:
        return np.asarray(np.expm1(self.sigma**2) * self.mean(eta) ** 2)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.exp(super().sample(eta, rng))

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.lognorm, (self.sigma, 0.0, np.exp(eta))

    def saturated(self, y: Array) -> Array:
        return np.asarray(super().saturated(y) - np.log(y))

    def chi2(self, y: Array, eta: Array) -> Array:
        return super().chi2(np.log(y), eta)


@dataclass(frozen=True)
class StudentT(Family):
    """The predictor is the location."""

    nu: Any
    sigma: Any

    has_chi2 = False

    def log_density(self, y: Array, eta: Array) -> Array:
        squares = ((y - eta) / self.sigma) ** 2
        return np.asarray(self.saturated(y) - (self.nu + 1) / 2 * np.log1p(squares / self.nu))

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray((self.nu + 1) * (y - eta) / (self.nu * self.sigma**2 + (y - eta) ** 2))

    def weight(self, eta: Array) -> Array:
        return np.broadcast_to((self.nu + 1) / (self.nu + 3) / self.sigma**2, eta.shape)

    def mean(self, eta: Array) -> Array:
        return eta

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(eta + self.sigma * rng.standard_t(self.nu, eta.shape))

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.t, (self.nu, eta, self.sigma)

    def saturated(self, y: Array) -> Array:
        peak = -special.betaln(0.5, self.nu / 2) - np.log(np.sqrt(self.nu) * self.sigma)
        return np.broadcast_to(peak, y.shape)

    def expected_deviance(self, eta: Array) -> Array:
        gap = special.digamma((self.nu + 1) / 2) - special.digamma(self.nu / 2)
        return np.broadcast_to((self.nu + 1) * gap, eta.shape)


@dataclass(frozen=True)
class AsymmetricLaplace(Family):
    """The predictor is the mode, a quantile. ``kappa`` 1 is the Laplace distribution.

    The density's corner is rounded over ``1 / rate`` times ``corner``, so that it has a gradient.
    """

    rate: Any
    kappa: Any
    corner: float = _CORNER

    has_chi2 = False

    def unrounded(self) -> Self:
        return replace(self, corner=TINY)

    def _distance(self, residual: Array) -> Array:
        return np.asarray(np.sqrt(residual * residual + (self.corner**2 + TINY)))

    def _slopes(self) -> tuple[Any, Any]:
        return (self.kappa + 1 / self.kappa) / 2, (self.kappa - 1 / self.kappa) / 2

    def log_density(self, y: Array, eta: Array) -> Array:
        (even, odd), residual = self._slopes(), self.rate * (y - eta)
        return np.asarray(self.saturated(y) - even * self._distance(residual) - odd * residual)

    def score(self, y: Array, eta: Array) -> Array:
        (even, odd), residual = self._slopes(), self.rate * (y - eta)
        return np.asarray(self.rate * (even * residual / self._distance(residual) + odd))

    def weight(self, eta: Array) -> Array:
        return np.broadcast_to(self.rate**2, eta.shape)

    def mean(self, eta: Array) -> Array:
        """The location, which is what quantile regression predicts."""
        return eta

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        up, down = rng.exponential(size=(2, *eta.shape))
        return np.asarray(eta + (up / self.kappa - down * self.kappa) / self.rate)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.laplace_asymmetric, (self.kappa, eta, 1 / self.rate)

    def saturated(self, y: Array) -> Array:
        return np.broadcast_to(np.log(self.rate / (self.kappa + 1 / self.kappa)), y.shape)

    def expected_deviance(self, eta: Array) -> Array:
        return np.full(eta.shape, 2.0)


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """The predictor is the log of the mean. Shape 1 is the exponential distribution."""

    alpha: Any

    def log_density(self, y: Array, eta: Array) -> Array:
        alpha = self.alpha
        constant = alpha * np.log(alpha) - special.gammaln(alpha) + special.xlogy(alpha - 1, y)
        return np.asarray(constant - alpha * (eta + y * np.exp(-eta)))

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray(self.alpha * (y * np.exp(-eta) - 1))

    def weight(self, eta: Array) -> Array:
        return np.broadcast_to(self.alpha, eta.shape)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def variance(self, eta: Array) -> Array:
        return np.asarray(np.exp(2 * eta) / self.alpha)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(self.alpha, np.exp(eta) / self.alpha), TINY)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.gamma, (self.alpha, 0.0, np.exp(eta) / self.alpha)

    def saturated(self, y: Array) -> Array:
        return self.log_density(y, np.log(np.maximum(y, TINY)))

    def expected_deviance(self, eta: Array) -> Array:
        gap = np.log(self.alpha) - special.digamma(self.alpha)
        return np.broadcast_to(2 * self.alpha * gap, eta.shape)

    def canonical(self, eta: Array) -> tuple[Array, Array]:
        return -self.alpha * np.exp(-eta), self.alpha * eta


@dataclass(frozen=True)
class Beta(Family):
    """The predictor is the logit of the mean, and ``kappa`` is the sum of the two shapes."""

    kappa: Any

    def _shapes(self, eta: Array) -> tuple[Array, Array]:
        return self.kappa * special.expit(eta), self.kappa * special.expit(-eta)

    def log_density(self, y: Array, eta: Array) -> Array:
        a, b = self._shapes(eta)
        return np.asarray((a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b))

    def score(self, y: Array, eta: Array) -> Array:
        a, b = self._shapes(eta)
        residual = special.logit(y) - special.digamma(a) + special.digamma(b)
        return np.asarray(a * b / self.kappa * residual)

    def weight(self, eta: Array) -> Array:
        a, b = self._shapes(eta)
        return np.asarray((a * b / self.kappa) ** 2 * (special.zeta(2, a) + special.zeta(2, b)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.expit(eta))

    def variance(self, eta: Array) -> Array:
        return np.asarray(special.expit(eta) * special.expit(-eta) / (1 + self.kappa))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.clip(rng.beta(*self._shapes(eta)), TINY, BELOW_ONE)

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.beta, self._shapes(eta)

    def saturated(self, y: Array) -> Array:
        """The log-density where the score nearly vanishes, by digamma(a) ~ log(a - 1/2)."""
        mean = (y * np.maximum(self.kappa - 1, 0) + 0.5) / np.maximum(self.kappa, 1)
        return self.log_density(y, special.logit(mean))

    def expected_deviance(self, eta: Array) -> Array:
        values, probabilities = self.nodes(eta)
        deviance = self.deviance(values.clip(TINY, BELOW_ONE), eta)
        return expectation(deviance, probabilities)

    def divergence(self, truths: Array, fits: Array) -> Array:
        (a, b), (fit_a, fit_b) = self._shapes(truths), self._shapes(fits)
        logit = special.digamma(a) - special.digamma(b)
        own = np.sum(a * logit - special.betaln(a, b), axis=1, keepdims=True)
        return np.asarray(own - logit @ fit_a.T + special.betaln(fit_a, fit_b).sum(axis=1))


@dataclass(frozen=True)
class LogScale(Family):
    """Student-t outcomes about a known ``center``, whose predictor is the log of their scale.

    With an infinite ``nu`` they are normal. An outcome at the centre has no best scale, so there
    is no deviance.
    """

    center: Any
    nu: Any = np.inf

    has_chi2 = has_deviance = False

    @property
    def _standard(self) -> Family:
        return Normal(1.0) if np.all(np.isinf(self.nu)) else StudentT(self.nu, 1.0)

    def log_density(self, y: Array, eta: Array) -> Array:
        z = (y - self.center) * np.exp(-eta)
        return np.asarray(self._standard.log_density(z, np.zeros(())) - eta)

    def score(self, y: Array, eta: Array) -> Array:
        z = (y - self.center) * np.exp(-eta)
        return np.asarray(z * self._standard.score(z, np.zeros(())) - 1)

    def weight(self, eta: Array) -> Array:
        return np.broadcast_to(2 / (1 + 3 / self.nu), eta.shape)

    def mean(self, eta: Array) -> Array:
        return np.broadcast_to(self.center, eta.shape)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.center + np.exp(eta) * self._standard.sample(0 * eta, rng))

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        return scipy.stats.t, (self.nu, self.center, np.exp(eta))
