"""Importance weights: smoothing and resampling."""

import warnings

import numpy as np
from scipy import special

from ..linalg.matrices import Array
from .draws import MOST_PARETO_K, array_stats

_LEAST_WEIGHTS = 25  # Pareto k comes from the top fifth, and needs five points.
_EQUAL = 1e-6  # Log weights within this range are equal but for the error of the fits.
_BOUNDED = 3  # Weights under this multiple of their mean have a finite variance.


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
