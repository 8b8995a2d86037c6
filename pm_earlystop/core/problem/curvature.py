"""Functions of the Fisher information, through its spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..linalg.matrices import Array, scale_rows, times
from .information import Information

type Filter = Callable[[Array], Array]
"""A function of eigenvalues."""

RANK_TOLERANCE = 1e-13
ROW_BUDGET = 30_000_000
"""Most entries of a dense matrix with one row an observation; leverages are sketched beyond it."""
PROBES = 16


@dataclass(frozen=True)
class Modes:
    """A vector as a sum of eigenvectors: their eigenvalues, its coefficients, the way back."""

    values: Array
    coefficients: Array
    expand: Callable[[Array], Array]

    def apply(self, function: Filter) -> Array:
        return self.expand(function(self.values) * self.coefficients)

    def form(self, function: Filter) -> Any:
        """The quadratic form ``v' f(H) v``."""
        return self.coefficients**2 @ function(self.values)


class Curvature(ABC):
    """The non-zero eigenvalues of the information, with how many times each counts."""

    values: Array
    counts: Array

    def __init__(self, information: Information, seed: int = 0) -> None:
        self.information, self.seed = information, seed

    @abstractmethod
    def modes(self, vector: Array, horizon: float = np.inf) -> Modes:
        """Decompose ``vector``, accurately enough for filters that reach time ``horizon``."""

    @abstractmethod
    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        """``f(H) v``, null space included."""

    def reweighted(self, information: Information) -> "Curvature":
        """The curvature of ``information``, whose weights are a multiple of this one's."""
        return type(self)(information, self.seed)

    @property
    def largest(self) -> float:
        return float(self.values.max(initial=0.0))

    @property
    def rank(self) -> float:
        return float(self.counts.sum())

    def trace(self, function: Filter) -> Any:
        return function(self.values) @ self.counts

    def row_factor(self, function: Filter) -> Array:
        """``B`` such that ``BB'`` is the predictor's covariance when ``f(H)`` is the coordinates'.

        This default is a random sketch: unbiased, and noisy for any one row.
        """
        info = self.information
        shrunk = info.push(self._filtered_probes(lambda values: np.sqrt(function(values))))
        return np.hstack([shrunk.T / np.sqrt(len(shrunk)), info.jacobian.fitted @ info.fitted_root])

    def row_variances(self, function: Filter) -> Array:
        return np.asarray(np.sum(self.row_factor(function) ** 2, axis=1))

    @abstractmethod
    def _filtered_probes(self, function: Filter) -> Array: ...


class Eigen(Curvature):
    """A full eigendecomposition, made in the smaller of the rows and the coordinates."""

    def __init__(self, information: Information, seed: int = 0) -> None:
        super().__init__(information, seed)
        self._vectors: Array | None = None
        if information.size <= information.rows or information.jacobian.information is not None:
            self.values, self._vectors = _decompose(information.matrix)
        elif _graded(information.diagonal) and information.rows * information.size <= ROW_BUDGET:
            self.values, self._vectors = _decompose_wide(information)
        else:
            self.values, self._dual = _decompose_kernel(information)
        self.counts = np.ones(self.values.size)

    def reweighted(self, information: Information) -> "Eigen":
        result = copy(self)
        result.information = information
        result.values = self.values * (information.root.max() / self.information.root.max()) ** 2
        vars(result).pop("_squares", None)
        return result

    def project(self, vectors: Array) -> Array:
        if self._vectors is None:
            return np.asarray(self.information.push(vectors) @ self._dual)
        return np.asarray(vectors @ self._vectors)

    def expand(self, coefficients: Array) -> Array:
        if self._vectors is None:
            return self.information.pull(coefficients @ self._dual.T)
        return np.asarray(coefficients @ self._vectors.T)

    def modes(self, vector: Array, horizon: float = np.inf) -> Modes:
        return Modes(self.values, self.project(vector), self.expand)

    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        coefficients = self.project(vectors)
        result = self.expand(function(self.values) * coefficients)
        if self.values.size < self.information.size:
            at_zero = np.nan_to_num(function(np.zeros(1)), posinf=0.0)
            result = result + at_zero * (vectors - self.expand(coefficients))
        return result

    @property
    def has_rows(self) -> bool:
        return self.information.rows * self.values.size <= ROW_BUDGET

    @cached_property
    def rows(self) -> Array:
        """The change in the predictor along each eigenvector, in columns."""
        info = self.information
        if self._vectors is not None:
            return info.push(self._vectors.T).T
        fitted, coupling = info.jacobian.fitted, info.coupling
        moved = info.jacobian.kernel @ self._dual
        return np.asarray(moved - fitted @ (times(info.jacobian.shrunk, coupling) @ self._dual))

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        fitted = self.information.jacobian.fitted @ self.information.fitted_root
        return self.rows**2, np.sum(fitted**2, axis=1)

    def row_factor(self, function: Filter) -> Array:
        if not self.has_rows:
            return super().row_factor(function)
        fitted = self.information.jacobian.fitted @ self.information.fitted_root
        return np.hstack([self.rows * np.sqrt(function(self.values)), fitted])

    def row_variances(self, function: Filter) -> Array:
        if not self.has_rows:
            return super().row_variances(function)
        shrunk, fitted = self._squares
        return np.asarray(shrunk @ function(self.values) + fitted)

    def _filtered_probes(self, function: Filter) -> Array:
        signs = np.random.default_rng(self.seed).choice(
            [-1.0, 1.0], (PROBES, self.information.size)
        )
        return self.expand(self.project(signs) * function(self.values))


def _graded(diagonal: Array) -> bool:
    """Whether a few coordinates dwarf the rest, so that an eigensolver would lose the rest."""
    used = diagonal[diagonal > 0]
    return bool(used.size and used.max() > 1e6 * np.median(used))


def _decompose(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(matrix)
    if values.size == 0 or values[0] > 1e-8 * values[-1]:
        return values, vectors
    scale = np.sqrt(np.diag(matrix))
    if scale.max() <= 30 * scale[scale > 0].min(initial=np.inf):
        kept = values > RANK_TOLERANCE * values[-1]
        return values[kept], vectors[:, kept]
    # Judge the rank free of units, then take singular values, which span twice the digits.
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / np.outer(safe, safe))
    kept = values > RANK_TOLERANCE * values[-1]
    return _from_factor(vectors[:, kept] * np.sqrt(values[kept]) * scale[:, None])


def _from_factor(factor: Array) -> tuple[Array, Array]:
    """The eigensystem of ``FF'``. Rows go largest first, which keeps small ones accurate."""
    order = np.argsort(-np.sum(factor**2, axis=1))
    vectors, singular, _ = np.linalg.svd(factor[order], full_matrices=False)
    kept = singular > 1e-150
    return singular[kept] ** 2, vectors[np.argsort(order)][:, kept]


def _decompose_wide(information: Information) -> tuple[Array, Array]:
    scale = np.sqrt(information.diagonal)
    weighted = information.weighted() * (scale > 0)
    unit = weighted / np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(unit @ unit.T)
    return _from_factor(weighted.T @ vectors[:, values > RANK_TOLERANCE * values[-1]])


def _decompose_kernel(information: Information) -> tuple[Array, Array]:
    """Eigenvalues, and the row combinations that `Information.pull` turns into eigenvectors."""
    root = information.root
    kernel = scale_rows(root, scale_rows(root, information.jacobian.kernel).T)
    noise = RANK_TOLERANCE * 0.1 * np.trace(kernel)
    basis = scale_rows(root, information.jacobian.fitted) @ information.fitted_root
    kernel = kernel - basis @ (basis.T @ kernel)
    values, vectors = np.linalg.eigh(kernel - (kernel @ basis) @ basis.T)
    kept = values > max(noise, RANK_TOLERANCE * values[-1])
    vectors = vectors[:, kept] - basis @ (basis.T @ vectors[:, kept])
    return values[kept], np.asarray(scale_rows(root.T, vectors / np.sqrt(values[kept])))
