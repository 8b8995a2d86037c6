"""Importance weights: smoothing, resampling, summaries and power-scaling."""

import warnings

import numpy as np
from scipy import special

from ..levels import BAND_LEVELS
from ..linalg.matrices import Array
from .draws import MOST_PARETO_K, array_stats

_LEAST_WEIGHTS = 25  # Pareto k comes from the top fifth, and needs five points.
_EQUAL = 1e-6  # Log weights within this range are equal but for the error of the fits.
_BOUNDED = 3  # Weights under this multiple of their mean have a finite variance.
_CONSTANT = 1e-9  # A log density that varies by less is constant but for rounding.
_NUDGE = 0.99  # ArviZ's powers for the local sensitivity are this and its inverse.
_LEAST_EFFICIENCY = 0.1  # Reweighting that keeps a smaller share of the draws gives way to a refit.


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """Pareto-smoothed weights that sum to one, and the Pareto k of their tail."""
    finite = np.isfinite(log_weights)
    weights, spread = np.zeros(log_weights.size), log_weights[finite]
    if spread.size < _LEAST_WEIGHTS:
        return special.softmax(np.nan_to_num(log_weights)), np.inf
    if np.ptp(spread) < _EQUAL:
        weights[finite] = 1 / spread.size
        return weights, 0.0
    try:
        with warnings.catch_warnings(action="ignore"):
            spread, pareto_k = array_stats().psislw(-spread)
    except ValueError:
        pareto_k = 0.0  # The largest weights are all equal, so they have no tail.
    weights[finite] = special.softmax(spread)
    return weights, float(pareto_k)


def most_pareto_k(weights: Array) -> float:
    """The limit on k. A few weights far below the rest look like a heavy tail, but are harmless."""
    count = np.count_nonzero(weights)
    return np.inf if count >= _LEAST_WEIGHTS and weights.max() * count < _BOUNDED else MOST_PARETO_K


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, in random order."""
    levels = (np.arange(count) + rng.random()) / count
    return rng.permutation(np.searchsorted(np.cumsum(weights), levels).clip(0, weights.size - 1))


def effective_size(weights: Array) -> float:
    return float(1 / np.sum(weights**2))


def describe(samples: Array, weights: Array) -> dict[str, Array]:
    """The weighted mean, sd and central interval of each column."""
    mean, order = weights @ samples, np.argsort(samples, axis=0)
    levels = np.cumsum(weights[order], 0) - weights[order] / 2
    columns = zip(levels.T, np.take_along_axis(samples, order, 0).T, strict=True)
    lower, upper = np.transpose([np.interp(BAND_LEVELS, *column) for column in columns])
    sd = np.sqrt(weights @ (samples - mean) ** 2)
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper}


def power_weights(log_density: Array, power: float, dominant: bool) -> tuple[Array | None, float]:
    """The weights that raise one factor to ``power``, or None if they would fail, and Pareto k."""
    weights, pareto_k = smoothed((power - 1) * log_density)
    # With its dominant factor at a power of one half, a normal's weights have no variance.
    unbounded = dominant and power <= 0.5 and np.ptp(log_density) > _CONSTANT
    wasteful = effective_size(weights) < _LEAST_EFFICIENCY * weights.size
    heavy = pareto_k > most_pareto_k(weights)
    return None if unbounded or wasteful or heavy else weights, pareto_k


def local_sensitivity(samples: Array, log_density: Array) -> Array:
    """What ``arviz.psense`` computes for each column, and zero where either is constant."""
    result, varies = np.zeros(samples.shape[1]), np.ptp(samples, axis=0) > 0
    if np.ptp(log_density) > _CONSTANT and varies.any():
        lower, upper = (smoothed((power - 1) * log_density)[0] for power in (_NUDGE, 1 / _NUDGE))
        sense, weights = array_stats().power_scale_sense, (lower[None], upper[None])
        result[varies] = [sense(x[None], *weights, _NUDGE, 1 / _NUDGE) for x in samples.T[varies]]
    return result
