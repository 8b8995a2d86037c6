"""What every family provides, with the defaults that follow from its distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from ..linalg.matrices import TINY, Array

LEAST_LEFT = 1e-10  # Of a row's information once it is left out, where it alone fits itself.
_SCORES, _SCORE_WEIGHTS = special.roots_hermitenorm(20)  # Exact for moments far above the fourth.
_TAIL = 1e-12  # SciPy's quantiles lose their digits beyond this level.
_COUNT_NODES = 96  # Every count, for means up to about 25. Beyond, the mass is smooth.
_SDS_BELOW, _SDS_ABOVE = 8, 10  # The range of counts that holds all the mass but rounding,
_DECAYS, _SPARE_COUNTS = 15, 5  # with more for a geometric tail and for a tiny mean.


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of an outcome ``y`` given its predictor ``eta``.

    Fields are the held parameters, as scalars or with one entry a row. Methods
    broadcast over leading axes of ``y`` and ``eta``.
    """

    discrete = False
    has_chi2 = True
    has_deviance = True
    has_sampler = True
    calibrated = True
    """Whether the score's variance is the information, as the default rule assumes."""
    quadratic = False
    """Whether the log-density is quadratic in the predictor."""
    shape: ClassVar[Any] = ()
    """The shape of one row's predictor."""
    single_trial: ClassVar[Any] = False
    """Whether outcomes are class labels, which a predictor can separate."""
    may_be_overdispersed: ClassVar[Any] = False
    """Whether outcomes are counts with no parameter for their spread."""
    freedom: ClassVar[Any] = 1
    """One row's expected chi-squared."""

    @abstractmethod
    def log_density(self, y: Array, eta: Array) -> Array: ...

    def kernel(self, y: Array, eta: Array) -> Array:
        """The log-density less its `constant`, where leaving that out saves time."""
        return self.log_density(y, eta)

    def constant(self, y: Array) -> Any:
        return 0.0

    @abstractmethod
    def score(self, y: Array, eta: Array) -> Array:
        """The derivative of the log-density in the predictor."""

    @abstractmethod
    def weight(self, eta: Array) -> Array:
        """The Fisher information about the predictor."""

    def root(self, eta: Array) -> Array:
        """``R`` such that ``R'R`` is the weight."""
        return np.sqrt(self.weight(eta))

    def mean(self, eta: Array) -> Array:
        values, probabilities = self.nodes(eta)
        return np.asarray(np.sum(probabilities * values, axis=0))

    def variance(self, eta: Array) -> Array:
        values, probabilities = self.nodes(eta)
        return np.asarray(np.sum(probabilities * (values - self.mean(eta)) ** 2, axis=0))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def distribution(self, eta: Array) -> tuple[Any, tuple[Any, ...]]:
        """The SciPy distribution and its arguments, for tail areas and quantiles."""
        raise NotImplementedError

    def log_below(self, eta: Array, bound: Any) -> Array:
        """The log of the chance of an outcome up to ``bound``."""
        law, arguments = self.distribution(eta)
        return np.asarray(law.logcdf(bound, *arguments))

    def log_above(self, eta: Array, bound: Any) -> Array:
        """The log of the chance of an outcome beyond ``bound``."""
        law, arguments = self.distribution(eta)
        return np.asarray(law.logsf(bound, *arguments))

    def saturated(self, y: Array) -> Array:
        """The log-density when the predictor fits ``y`` exactly."""
        raise NotImplementedError

    def chi2(self, y: Array, eta: Array) -> Array:
        return np.asarray((y - self.mean(eta)) ** 2 / np.maximum(self.variance(eta), TINY))

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (self.saturated(y) - self.log_density(y, eta))

    def expected_deviance(self, eta: Array) -> Array:
        values, probabilities = self.nodes(eta)
        return expectation(self.deviance(values, eta), probabilities)

    def nodes(self, eta: Array, lower: Any = -np.inf, upper: Any = np.inf) -> tuple[Array, Array]:
        """Quadrature over outcomes given that they lie in [lower, upper], on a new first axis."""
        law, arguments = self.distribution(eta)
        column = (-1,) + (1,) * eta.ndim
        if not self.discrete:
            levels = special.ndtr(_SCORES).reshape(column).clip(_TAIL, 1 - _TAIL)
            values = quantile_between(law, arguments, lower, upper, levels)
            return values, (_SCORE_WEIGHTS / _SCORE_WEIGHTS.sum()).reshape(column)
        mean, spread = self.mean(eta), np.sqrt(self.variance(eta))
        first = np.clip(np.floor(mean - _SDS_BELOW * spread), np.maximum(lower, 0), upper)
        reach = _SDS_ABOVE * spread + _DECAYS * spread**2 / mean + _SPARE_COUNTS
        last = np.minimum(np.maximum(mean, first) + reach, upper)
        count = int(min(_COUNT_NODES, np.nanmax(last - first) + 2))
        steps = np.arange(count).reshape(column)
        # Whole numbers near the low end, where skewed counts pile up, then a widening stride.
        stretch = np.maximum(last - first - count, 0) * (steps / max(count - 1, 1)) ** 3
        values = first + steps + np.round(stretch)
        stride = np.gradient(values, axis=0)
        mass = np.where(values <= upper, np.exp(self.log_density(values, eta)) * stride, 0.0)
        mass = np.nan_to_num(mass)
        return values, mass / np.maximum(mass.sum(axis=0), TINY)

    def divergence(self, truths: Array, fits: Array) -> Array:
        """Kullback-Leibler divergence of each fit from each truth, summed over rows.

        This default is the second-order expansion at the truth.
        """
        center = truths.mean(axis=0)
        weight = np.stack([np.broadcast_to(self.weight(t), t.shape) for t in truths])
        truths, fits = truths - center, fits - center
        own = np.sum(weight * truths**2, axis=1, keepdims=True)
        return np.asarray(0.5 * (own - 2 * (weight * truths) @ fits.T + weight @ fits.T**2))

    def leave_out(self, y: Array, eta: Array, variance: Array) -> Array:
        """One Newton step to the predictor that each row would get from the other rows."""
        kept = np.maximum(1 - variance * self.weight(eta), LEAST_LEFT)
        return np.asarray(eta - variance * self.score(y, eta) / kept)

    def unrounded(self) -> Self:
        """The same with its corners as sharp as in PyMC's log-density."""
        inner = {f.name: v for f in fields(self) if isinstance(v := getattr(self, f.name), Family)}
        return replace(self, **{name: each.unrounded() for name, each in inner.items()})

    def take(self, rows: Array) -> Self:
        changes = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Family):
                changes[field.name] = value.take(rows)
            elif np.ndim(value):
                changes[field.name] = value[rows]
        return replace(self, **changes)


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """A family whose log-density is linear in ``y``, so that divergences are exact products."""

    @abstractmethod
    def canonical(self, eta: Array) -> tuple[Array, Array]:
        """The natural parameter and the log-partition function."""

    def divergence(self, truths: Array, fits: Array) -> Array:
        mean = self.mean(truths).reshape(len(truths), -1)
        natural, partition = self.canonical(truths)
        own = np.sum(mean * natural.reshape(mean.shape), axis=1) - partition.sum(axis=1)
        natural, partition = self.canonical(fits)
        cross = mean @ natural.reshape(len(fits), -1).T - partition.sum(axis=1)
        return np.asarray(own[:, None] - cross)


@dataclass(frozen=True)
class LogDensity(Family):
    """Rows known only by their log-density, which is then the predictor itself.

    Their information comes from the predictor's Hessian, not from a weight.
    """

    has_chi2 = has_deviance = has_sampler = False

    def log_density(self, y: Array, eta: Array) -> Array:
        return eta

    def score(self, y: Array, eta: Array) -> Array:
        return np.ones_like(eta)

    def weight(self, eta: Array) -> Array:
        return np.zeros_like(eta)

    def divergence(self, truths: Array, fits: Array) -> Array:
        """Half the variance of the log-ratio over rows, which is the divergence to second order."""
        center = truths.mean(axis=0)
        return half_squared_distances(truths - center, fits - center)


def half_squared_distances(first: Array, second: Array) -> Array:
    own = np.sum(first**2, axis=1, keepdims=True)
    return np.asarray(0.5 * (own - 2 * first @ second.T + np.sum(second**2, axis=1)))


def expectation(values: Array, probabilities: Array) -> Array:
    return np.asarray(np.sum(np.where(probabilities > 0, probabilities * values, 0.0), axis=0))


def quantile_between(
    law: Any, arguments: tuple[Any, ...], lower: Any, upper: Any, levels: Array
) -> Array:
    """Quantiles of ``law`` restricted to (lower, upper], computed in the more accurate tail."""
    below, through = law.cdf(lower, *arguments), law.cdf(upper, *arguments)
    values = law.ppf(below + levels * (through - below), *arguments)
    if np.any(below > 0.5):
        above, beyond = law.sf(lower, *arguments), law.sf(upper, *arguments)
        from_above = law.isf(above - levels * (above - beyond), *arguments)
        values = np.where(below > 0.5, from_above, values)
    return np.asarray(values)


class OutOfTrials(Family):
    """Counts out of a known number of trials. A single trial fixes its own variance."""

    trials: Any

    @property
    def single_trial(self) -> bool:
        return bool(np.all(self.trials <= 1))

    @property
    def may_be_overdispersed(self) -> bool:
        return not self.single_trial
