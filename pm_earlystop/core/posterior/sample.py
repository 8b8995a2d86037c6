"""Draws of some quantities, summarised under one set of importance weights after another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..levels import BAND_LEVELS
from ..linalg.matrices import Array, batches
from .draws import MOST_PARETO_K, array_stats
from .weights import effective_size, most_pareto_k, smoothed

_LEAST_EFFICIENCY = 0.25  # Weights that keep a smaller share of the draws give way to a refit.
_CONSTANT = 1e-9  # A log density that varies by less is constant but for rounding.
_NUDGE = 0.99  # ArviZ's powers for the local sensitivity are this and its inverse.
_BATCH_ENTRIES = 200_000  # Draws of as many quantities as stay in cache.


class Weights(NamedTuple):
    values: Array
    pareto_k: float
    efficiency: float
    """The share of the draws' worth that they keep, or zero if they cannot be trusted."""

    @property
    def usable(self) -> bool:
        return self.efficiency >= _LEAST_EFFICIENCY


def weights_for(log_ratios: Array, repeats: Array) -> Weights:
    """Smoothed weights. Draws with the same label in ``repeats`` are one, as far as they go."""
    log_ratios = np.nan_to_num(
        np.broadcast_to(log_ratios, repeats.shape), nan=-np.inf, neginf=-np.inf
    )
    if np.ptp(log_ratios) < _CONSTANT:
        return Weights(np.full(repeats.size, 1 / repeats.size), 0.0, 1.0)
    _, first, which = np.unique(repeats, return_index=True, return_inverse=True)
    shares, pareto_k = smoothed(log_ratios[first])
    weights = shares[which] / shares[which].sum()
    heavy = not pareto_k <= MOST_PARETO_K and pareto_k > most_pareto_k(weights)
    return Weights(weights, pareto_k, 0.0 if heavy else effective_size(weights) / weights.size)


class Sample:
    """``values`` has a row a draw. Draws in different ``clusters`` are independent."""

    def __init__(self, values: Array, clusters: Array) -> None:
        self.values, self.clusters = np.asfortranarray(values), clusters

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.values.T, axis=1).astype(np.int32)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """The plain means, each draw's squared distances from them, and its signs."""
        center = self.values.mean(axis=0)
        return center, (self.values - center) ** 2, 1.0 * (self.values > 0)

    def quantiles(self, weights: Array, levels: Array) -> Array:
        """At ``levels``, which has a row for each quantity."""
        found = np.empty(levels.shape)
        for part in batches(len(levels), max(_BATCH_ENTRIES // weights.size, 1)):
            order = self._order[part]
            below = np.cumsum(weights[order], axis=1)
            ranks = [np.count_nonzero(below < each[:, None], axis=1) for each in levels[part].T]
            draws = np.take_along_axis(order, np.minimum(ranks, weights.size - 1).T, axis=1)
            found[part] = np.take_along_axis(self.values.T[part], draws, axis=1)
        return found

    def summary(self, weights: Array) -> dict[str, Array]:
        """Each quantity's mean, sd, central interval and chance of being positive."""
        mean = weights @ self.values
        lower, upper = self.quantiles(weights, np.tile(BAND_LEVELS, (mean.size, 1))).T
        center, squares, signs = self._moments
        sd = np.sqrt(np.maximum(weights @ squares - (mean - center) ** 2, 0.0))
        positive = np.clip(weights @ signs, 0, 1)
        return {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "p_positive": positive}

    def errors(self, weights: Array, summary: dict[str, Array]) -> dict[str, Array]:
        """The Monte Carlo errors of a `summary`. The interval's is that of its worse end."""
        sums = sparse.csr_array((weights, (self.clusters, np.arange(weights.size))))

        def error(terms: Array) -> Array:
            return np.asarray(np.linalg.norm(sums @ (terms - weights @ terms), axis=0))

        ends = []
        for level, end in zip(BAND_LEVELS, ("lower", "upper"), strict=True):
            levels = level + np.outer(error(1.0 * (self.values <= summary[end])), [-1, 1])
            ends.append(np.ptp(self.quantiles(weights, levels), axis=1) / 2)
        errors = error(self.values), np.maximum(*ends), error(self._moments[2])
        return dict(zip(("mean_mcse", "interval_mcse", "p_positive_mcse"), errors, strict=True))

    def power_sensitivity(self, log_density: Array) -> Array:
        """What ``arviz.psense`` computes for each quantity, and zero where either is constant."""
        result, varies = np.zeros(self.values.shape[1]), np.ptp(self.values, axis=0) > 0
        if np.ptp(log_density) > _CONSTANT and varies.any():
            powers = _NUDGE, 1 / _NUDGE
            weights = [smoothed((power - 1) * log_density)[0][None] for power in powers]
            sense = array_stats().power_scale_sense
            result[varies] = [sense(x[None], *weights, *powers) for x in self.values.T[varies]]
        return result
