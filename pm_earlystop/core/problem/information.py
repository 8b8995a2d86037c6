"""The Fisher information of the shrunk coordinates, with the fitted ones profiled out."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ..linalg.matrices import Array, Matrix, column_squares, dense, is_operator, scale_rows, times
from .predictors import Jacobian

_CHUNK = 2**19
"""Entries weighted at a time: a piece that stays in cache, and no copy of the whole design."""


def inverse_root(matrix: Array) -> Array:
    """``B`` such that ``BB'`` is the pseudo-inverse of a positive semi-definite matrix.

    It is the one root that does not depend on which eigenvectors LAPACK picks, so neither do draws.
    """
    scale = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    if len(matrix) <= 1:
        return np.asarray((matrix > 1e-300) / scale)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / np.outer(scale, scale)))
    kept = values > 1e-14
    return np.asarray(
        vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T / scale[:, None]
    )


def weigh(root: Matrix, columns: Array) -> Array:
    """Multiply by the Fisher weights, given their root."""
    return np.asarray(scale_rows(root.T, scale_rows(root, columns)))


def fitted_information(jacobian: Jacobian, root: Matrix) -> Array:
    weighted = scale_rows(root, jacobian.fitted)
    result = weighted.T @ weighted
    if jacobian.information is not None:
        result = result + jacobian.information[: len(result), : len(result)]
    return np.asarray(result)


class Information:
    """``H = J'WJ`` after the columns of ``J`` are made orthogonal to the fitted ones."""

    def __init__(self, jacobian: Jacobian, root: Matrix) -> None:
        self.jacobian, self.root = jacobian, root
        self.rows, self.size = jacobian.shrunk.shape
        self.n_fitted = q = jacobian.fitted.shape[1]
        self.fitted = fitted_information(jacobian, root)
        self.fitted_root = inverse_root(self.fitted)
        self.cross = np.zeros((q, self.size))
        if q:
            self.cross = times(jacobian.shrunk.T, weigh(root, jacobian.fitted).T)
        if jacobian.information is not None:
            self.cross = self.cross + jacobian.information[:q, q:]
        self.coupling = self.fitted_root @ (self.fitted_root.T @ self.cross)
        """How far the fitted coordinates fall when a shrunk one rises by one."""

    @property
    def explicit(self) -> bool:
        return not is_operator(self.jacobian.shrunk)

    def push(self, directions: Array) -> Array:
        """The change in the predictor, with the fitted coordinates following."""
        moved = times(self.jacobian.shrunk, directions)
        return np.asarray(moved - np.dot(directions @ self.coupling.T, self.jacobian.fitted.T))

    def pull(self, residuals: Array) -> Array:
        """The adjoint of `push`."""
        own = times(self.jacobian.shrunk.T, residuals)
        return np.asarray(own - (residuals @ self.jacobian.fitted) @ self.coupling)

    def __call__(self, directions: Array) -> Array:
        if self.jacobian.information is not None or "matrix" in vars(self):
            return np.asarray(directions @ self.matrix)
        if self.sparse_gram is not None:
            profiled = (directions @ self.cross.T) @ self.coupling
            return np.asarray(times(self.sparse_gram, directions) - profiled)
        moved = self.push(directions)
        if self.root.ndim == 1:
            return self.pull(moved * self.root**2)
        return self.pull(times(self.root.T, times(self.root, moved)))

    @cached_property
    def sparse_gram(self) -> Matrix | None:
        """``J'WJ`` before profiling, where rows are so short that it stays sparse."""
        shrunk = self.jacobian.shrunk
        if not sparse.issparse(shrunk) or shrunk.nnz > 12 * self.rows:
            return None
        weighted = scale_rows(self.root, shrunk)
        return (weighted.T @ weighted).tocsr()

    def weighted(self) -> Array:
        """``B``, dense, such that ``H = B'B``."""
        centered = dense(self.jacobian.shrunk) - self.jacobian.fitted @ self.coupling
        return np.asarray(scale_rows(self.root, centered))

    @cached_property
    def _profiled_diagonal(self) -> Array:
        return np.asarray(np.sum(self.cross * self.coupling, axis=0))

    @cached_property
    def diagonal(self) -> Array:
        if self.jacobian.information is not None or "matrix" in vars(self):
            return np.diag(self.matrix)
        whole = column_squares(scale_rows(self.root, self.jacobian.shrunk))
        own = whole - self._profiled_diagonal
        return np.where(own > 1e-13 * whole, own, 0.0)

    @cached_property
    def matrix(self) -> Array:
        shrunk, extra = self.jacobian.shrunk, self.jacobian.information
        if isinstance(shrunk, np.ndarray) and extra is None:
            result, noise = self._dense_gram(), 1e-24
        else:
            gram = self.sparse_gram
            if gram is None:
                weighted = scale_rows(self.root, shrunk)
                gram = weighted.T @ weighted
            result, noise = dense(gram) - self.cross.T @ self.coupling, 1e-13
            if extra is not None:
                result += extra[self.n_fitted :, self.n_fitted :]
        # A column that the fitted ones explain leaves only rounding error behind.
        real = np.diag(result) > noise * self._profiled_diagonal
        return result if real.all() else np.asarray(result * np.outer(real, real))

    def _dense_gram(self) -> Array:
        """Centre before squaring, which keeps the digits of columns with large means."""
        if self.root.ndim == 2:
            weighted = self.weighted()
            return np.asarray(weighted.T @ weighted)
        result = np.zeros((self.size, self.size))
        stride = max(_CHUNK // max(self.size, 1), 2 * self.size)
        for first in range(0, self.rows, stride):
            rows = slice(first, first + stride)
            piece = np.dot(self.jacobian.fitted[rows], self.coupling)
            np.subtract(self.jacobian.shrunk[rows], piece, out=piece)
            piece *= self.root[rows, None]
            result += piece.T @ piece
        return result
