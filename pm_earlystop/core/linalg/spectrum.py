"""Eigendecompositions that keep small eigenvalues accurate, and functions of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .matrices import ROOT_TINY, TINY, Array

type Filter = Callable[[Array], Array]
"""A function of eigenvalues."""

RANK_TOLERANCE = 1e-13  # Of the largest eigenvalue: a few hundred roundings.
_ROOT_TOLERANCE = 1e-14  # The same for a small matrix with a unit diagonal, which rounds less.
_WELL_CONDITIONED = 1e-8  # Above this ratio of extreme eigenvalues, the least has eight digits.
_SIMILAR_UNITS = 30  # Columns within this factor of each other lose under three digits.


def flow_gain(time: float) -> Filter:
    """How far the flow moves per unit of score in ``time``: ``(1 - exp(-t λ)) / λ``."""
    return lambda values: -np.expm1(-time * values) / values


def ridge_gain(variance: float) -> Filter:
    """How far the mode lies per unit of score at the start: ``1 / (λ + 1 / s²)``."""
    return lambda values: 1 / (values + 1 / variance)


@dataclass(frozen=True)
class Components:
    """A vector as a sum of eigenvectors: their eigenvalues, its coefficients, the way back."""

    values: Array
    coefficients: Array
    expand: Callable[[Array], Array]

    def apply(self, function: Filter) -> Array:
        return self.expand(function(self.values) * self.coefficients)

    def quadratic_form(self, function: Filter) -> Any:
        """``v' f(H) v``."""
        return self.coefficients**2 @ function(self.values)


def inverse_root(matrix: Array) -> Array:
    """``B`` such that ``BB'`` is the pseudo-inverse of a positive semi-definite matrix.

    It is the one root that does not depend on which eigenvectors LAPACK picks, so neither do draws.
    """
    scale = np.sqrt(np.maximum(np.diag(matrix), TINY))
    if len(matrix) <= 1:
        return np.asarray((matrix > TINY) / scale)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / np.outer(scale, scale)))
    kept = values > _ROOT_TOLERANCE
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T / scale[:, None]


def eigensystem(matrix: Array) -> tuple[Array, Array]:
    """The positive eigenvalues of a positive semi-definite matrix, and their eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    if values.size == 0 or values[0] > _WELL_CONDITIONED * values[-1]:
        return values, vectors
    scale = np.sqrt(np.diag(matrix))
    kept = values > RANK_TOLERANCE * values[-1]
    similar = scale.max() <= _SIMILAR_UNITS * scale[scale > 0].min(initial=np.inf)
    if similar or (
        values[kept][0] > _WELL_CONDITIONED * values[-1] and _is_null(matrix, vectors[:, ~kept])
    ):
        return values[kept], vectors[:, kept]
    # Judge the rank free of units, then take singular values, which span twice the digits.
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / np.outer(safe, safe))
    kept = values > RANK_TOLERANCE * values[-1]
    return _from_factor(vectors[:, kept] * np.sqrt(values[kept]) * scale[:, None])


def _is_null(matrix: Array, vectors: Array) -> bool:
    """Whether ``matrix`` vanishes on the span of ``vectors``, whatever the units of its columns."""
    scale = np.sqrt(np.diag(matrix))
    used = scale > 0
    left = np.linalg.svd((scale[:, None] * vectors)[used], full_matrices=False)[0]
    unit = left[:, : vectors.shape[1] - np.sum(~used)] / scale[used, None]
    forms = np.sum(unit * (matrix[np.ix_(used, used)] @ unit), axis=0)
    return bool(np.all(np.abs(forms) < RANK_TOLERANCE))


def wide_eigensystem(factor: Array, scale: Array) -> tuple[Array, Array]:
    """The `eigensystem` of ``F'F``, for a wide ``F`` whose columns have the norms ``scale``."""
    factor = factor * (scale > 0)
    unit = factor / np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(unit @ unit.T)
    return _from_factor(factor.T @ vectors[:, values > RANK_TOLERANCE * values[-1]])


def _from_factor(factor: Array) -> tuple[Array, Array]:
    """The eigensystem of ``FF'``. Rows go largest first, which keeps small ones accurate."""
    order = np.argsort(-np.sum(factor**2, axis=1))
    vectors, singular, _ = np.linalg.svd(factor[order], full_matrices=False)
    kept = singular > ROOT_TINY
    return singular[kept] ** 2, vectors[np.argsort(order)][:, kept]
