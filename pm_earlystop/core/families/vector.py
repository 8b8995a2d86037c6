"""Families whose rows have a vector of predictors, held on the last axis."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ..linalg.matrices import BELOW_ONE, TINY, Array
from .base import LEAST_LEFT, ExponentialFamily, Family, OutOfTrials, half_squared_distances
from .continuous import HALF_LOG_2PI
from .counts import Binomial


@dataclass(frozen=True)
class VectorFamily(Family):
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def weight(self, eta: Array) -> Array:
        root = self.root(eta)
        return np.asarray(root.mT @ root)

    def leave_out(self, y: Array, eta: Array, variance: Array) -> Array:
        kept = (1 + LEAST_LEFT) * np.eye(self.width) - variance @ self.weight(eta)
        shift = np.linalg.solve(kept, variance @ self.score(y, eta)[..., None])
        return np.asarray(eta - shift[..., 0])


@dataclass(frozen=True)
class Multinomial(OutOfTrials, VectorFamily, ExponentialFamily):
    """The predictors are log-probabilities up to a constant. One trial is categorical."""

    trials: Array

    discrete = True

    @property
    def freedom(self) -> int:
        return self.width - 1

    def _log_choose(self, y: Array) -> Any:
        if self.single_trial:
            return 0.0
        return special.gammaln(self.trials + 1) - special.gammaln(y + 1).sum(axis=-1)

    def log_density(self, y: Array, eta: Array) -> Array:
        return np.asarray(np.sum(y * special.log_softmax(eta, -1), -1) + self._log_choose(y))

    def score(self, y: Array, eta: Array) -> Array:
        return y - self.mean(eta)

    def root(self, eta: Array) -> Array:
        spread = np.eye(self.width) - special.softmax(eta, -1)[..., None, :]
        return np.asarray(np.sqrt(self.mean(eta))[..., None] * spread)

    def mean(self, eta: Array) -> Array:
        return np.asarray(self.trials[:, None] * special.softmax(eta, -1))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return rng.multinomial(self.trials.astype(int), special.softmax(eta, -1)).astype(float)

    def saturated(self, y: Array) -> Array:
        shares = y / np.maximum(self.trials, 1)[:, None]
        return np.asarray(special.xlogy(y, shares).sum(axis=-1) + self._log_choose(y))

    def chi2(self, y: Array, eta: Array) -> Array:
        mean = self.mean(eta)
        return np.asarray(np.sum((y - mean) ** 2 / np.maximum(mean, TINY), axis=-1))

    def expected_deviance(self, eta: Array) -> Array:
        mean = self.mean(eta)
        total = -special.xlogy(mean, mean)
        if not self.single_trial:
            logit = special.logit(special.softmax(eta, -1).clip(TINY, BELOW_ONE))
            counts, probabilities = Binomial(self.trials[:, None]).nodes(logit)
            total += np.sum(probabilities * special.xlogy(counts, counts), axis=0)
        return np.asarray(2 * total.sum(axis=-1))

    def canonical(self, eta: Array) -> tuple[Array, Array]:
        return eta, self.trials * special.logsumexp(eta, axis=-1)


@dataclass(frozen=True)
class MvNormal(VectorFamily):
    """The predictors are the mean. ``whitener`` is the inverse Cholesky factor of the covariance.

    It is one matrix for all rows, or one a row.
    """

    whitener: Array

    quadratic = True

    @property
    def freedom(self) -> int:
        return self.width

    def log_density(self, y: Array, eta: Array) -> Array:
        return np.asarray(self.saturated(y) - 0.5 * self.chi2(y, eta))

    def score(self, y: Array, eta: Array) -> Array:
        return np.asarray(np.matvec(self.whitener.mT, np.matvec(self.whitener, y - eta)))

    def root(self, eta: Array) -> Array:
        return np.broadcast_to(self.whitener, (*eta.shape, self.width))

    def mean(self, eta: Array) -> Array:
        return eta

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(eta.shape)
        return np.asarray(eta + np.matvec(np.linalg.inv(self.whitener), noise))

    def saturated(self, y: Array) -> Array:
        log_root = np.log(np.diagonal(self.whitener, axis1=-2, axis2=-1)).sum(axis=-1)
        return np.broadcast_to(log_root - self.width * HALF_LOG_2PI, y.shape[:-1])

    def chi2(self, y: Array, eta: Array) -> Array:
        return np.asarray(np.sum(np.matvec(self.whitener, y - eta) ** 2, axis=-1))

    def expected_deviance(self, eta: Array) -> Array:
        return np.full(eta.shape[:-1], float(self.width))

    def divergence(self, truths: Array, fits: Array) -> Array:
        center = truths.mean(axis=0)
        white = (np.matvec(self.whitener, each - center) for each in (truths, fits))
        return half_squared_distances(*(each.reshape(len(each), -1) for each in white))

    def take(self, rows: Array) -> Self:
        return self if self.whitener.ndim == 2 else replace(self, whitener=self.whitener[rows])
