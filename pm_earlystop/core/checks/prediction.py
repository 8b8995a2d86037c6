"""How well a posterior predicts rows that it has not seen."""

import warnings

import numpy as np
from scipy import special

from ..families.base import LEAST_LEFT
from ..linalg.matrices import Array, evenly_spaced
from ..linalg.spectrum import ridge_gain
from ..posterior.draws import MOST_PARETO_K, array_stats
from ..problem.likelihood import Likelihood
from ..problem.state import State

_TAME = 0.1  # Log weights of a smaller variance need no smoothing.
_MOST_DOUBTFUL = 0.05  # The share of rows that may have too high a Pareto k.
_LEAST_ROWS, _MOST_SMOOTHED = 10, 2000  # For a standard error, and for smoothing to take a second.


def can_leave_out(likelihood: Likelihood) -> bool:
    calibrated = all(block.family.calibrated for block in likelihood.blocks)
    return calibrated and not likelihood.is_joint and likelihood.rows >= _LEAST_ROWS


def smoothed_rows(likelihood: Likelihood) -> Array:
    """The rows that `LeftOut` takes: of very many, evenly spaced ones stand for all."""
    return evenly_spaced(likelihood.rows, min(likelihood.rows, _MOST_SMOOTHED))


def elpd_by_laplace(mode: State, variance: float) -> Array:
    """Each row's log predictive density when left out. It is exact on a Gaussian linear model."""
    parts, terms = mode.likelihood.split(mode.eta), []
    for (block, eta), own in zip(parts, mode.row_variances(ridge_gain(variance)), strict=True):
        family, weight = block.family, block.family.weight(eta)
        fall = family.score(block.y, eta) * (eta - family.leave_out(block.y, eta, own))
        kept = (
            np.linalg.det(np.eye(block.width) - own @ weight) if family.shape else 1 - own * weight
        )
        loss = fall.reshape(block.rows, -1).sum(axis=1) - np.log(np.maximum(kept, LEAST_LEFT))
        terms.append(family.log_density(block.y, eta) - loss / 2)
    return np.concatenate(terms)


class LeftOut:
    """Leave-one-out by importance weights, from the log-likelihoods of draws in rows."""

    def __init__(self, pointwise: Array) -> None:
        log_weights, pareto_k = special.log_softmax(-pointwise, axis=0), np.zeros(0)
        if (wild := pointwise.var(axis=0) > _TAME).any():
            try:
                with warnings.catch_warnings(action="ignore"):
                    smoothed, pareto_k = array_stats().psislw(pointwise.T[wild])
                log_weights[:, wild] = smoothed.T
            except ValueError:
                pareto_k = np.full(wild.size, np.inf)  # Draws that repeat leave no tail to smooth.
        self.is_sound = bool(np.sum(pareto_k > MOST_PARETO_K) <= _MOST_DOUBTFUL * wild.size)
        self._weights, self._tops = np.exp(log_weights), pointwise.max(axis=0)
        self._densities = np.exp(log_weights + pointwise - self._tops)

    def elpd(self, weights: Array) -> Array:
        """Each row's, with the draws under further ``weights``, or NaN if Pareto k forbids."""
        found = self._tops + np.log(weights @ self._densities / (weights @ self._weights))
        return np.asarray(found if self.is_sound else np.nan * found)
