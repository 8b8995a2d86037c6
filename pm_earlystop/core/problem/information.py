"""The Fisher information of the shrunk coordinates, with the fitted ones profiled out."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..linalg.matrices import Array, Matrix, batches, column_squares, dense, scale_rows, times
from ..linalg.spectrum import inverse_root
from .predictors import Jacobian

_CHUNK = 2**19  # Entries weighted at a time: they stay in cache, and the design is not copied.
_FULL = 0.1  # The share of non-zeros from which BLAS overtakes a sparse product.
_SHORT_ROW = 12  # Rows with more non-zeros than this fill in the Gram matrix.
_ROUNDING = 1e-13  # The share of a column's sum of squares that survives cancellation as error,
_CENTERED_ROUNDING = 1e-24  # and the share when the column is centred before it is squared.


def has_short_rows(design: Matrix) -> bool:
    """Whether it is sparse, and its Gram matrix will be too."""
    return sparse.issparse(design) and design.nnz <= _SHORT_ROW * design.shape[0]


class Information:
    """``H = J'WJ`` after the columns of ``J`` are made orthogonal to the fitted ones."""

    def __init__(self, jacobian: Jacobian, root: Matrix) -> None:
        self.jacobian, self.root = jacobian, root
        self.rows, self.size = jacobian.shrunk.shape
        self.n_fitted = jacobian.fitted.shape[1]

    @cached_property
    def fitted(self) -> Array:
        """The information of the fitted coordinates alone."""
        weighted, extra = scale_rows(self.root, self.jacobian.fitted), self.jacobian.information
        own = 0.0 if extra is None else extra[: self.n_fitted, : self.n_fitted]
        return np.asarray(weighted.T @ weighted + own)

    @cached_property
    def fitted_root(self) -> Array:
        """A root of the fitted coordinates' covariance, given the shrunk ones."""
        return inverse_root(self.fitted)

    @property
    def fitted_rows(self) -> Array:
        """The change in the predictor along each column of `fitted_root`."""
        return np.asarray(self.jacobian.fitted @ self.fitted_root)

    @cached_property
    def cross(self) -> Array:
        """The information between the fitted and the shrunk coordinates."""
        if not self.n_fitted:
            return np.zeros((0, self.size))
        cross = times(self.jacobian.shrunk.T, self.weigh(self.jacobian.fitted.T))
        extra = self.jacobian.information
        return cross if extra is None else cross + extra[: self.n_fitted, self.n_fitted :]

    @cached_property
    def coupling(self) -> Array:
        """How far the fitted coordinates fall when a shrunk one rises by one."""
        return np.asarray(self.fitted_root @ (self.fitted_root.T @ self.cross))

    def fitted_step(self, residuals: Array) -> tuple[Array, Any]:
        """The Newton step of the fitted coordinates alone, and its decrement."""
        whitened = residuals @ self.jacobian.fitted @ self.fitted_root
        return whitened @ self.fitted_root.T, np.sum(whitened**2)

    def weigh(self, changes: Array) -> Array:
        """Changes in the predictor, times the Fisher weights."""
        if self.root.ndim == 1:
            return np.asarray(changes * self.root**2)
        return times(self.root.T, times(self.root, changes))

    def push(self, directions: Array) -> Array:
        """The change in the predictor, with the fitted coordinates following."""
        moved = times(self.jacobian.shrunk, directions)
        following, fitted = directions @ self.coupling.T, self.jacobian.fitted
        # In the layout of the product, or the subtraction would stride through memory.
        in_rows = moved.flags.c_contiguous
        return moved - (np.dot(following, fitted.T) if in_rows else np.dot(fitted, following.T).T)

    def pull(self, residuals: Array) -> Array:
        """The adjoint of `push`."""
        own = times(self.jacobian.shrunk.T, residuals)
        return np.asarray(own - (residuals @ self.jacobian.fitted) @ self.coupling)

    def __call__(self, directions: Array) -> Array:
        if self.jacobian.information is not None:
            return np.asarray(directions @ self.matrix)
        if self.sparse_gram is not None:
            profiled = (directions @ self.cross.T) @ self.coupling
            return np.asarray(times(self.sparse_gram, directions) - profiled)
        return self.pull(self.weigh(self.push(directions)))

    @cached_property
    def sparse_gram(self) -> Matrix | None:
        """``J'WJ`` before profiling, where rows are so short that it stays sparse."""
        shrunk = self.jacobian.shrunk
        if not has_short_rows(shrunk):
            return None
        weighted = scale_rows(self.root, shrunk)
        return (weighted.T @ weighted).tocsr()

    def weighted(self) -> Array:
        """``B``, dense, such that ``H = B'B``."""
        centered = dense(self.jacobian.shrunk) - self.jacobian.fitted @ self.coupling
        return np.asarray(scale_rows(self.root, centered))

    @cached_property
    def diagonal(self) -> Array:
        if self.jacobian.information is not None:
            return np.diag(self.matrix)
        whole = column_squares(scale_rows(self.root, self.jacobian.shrunk))
        own = whole - np.sum(self.cross * self.coupling, axis=0)
        return np.where(own > _ROUNDING * whole, own, 0.0)

    @cached_property
    def matrix(self) -> Array:
        shrunk, extra = self.jacobian.shrunk, self.jacobian.information
        if self._is_full and extra is None:
            result, rounding = self._dense_gram(), _CENTERED_ROUNDING
        else:
            gram = self.sparse_gram
            if gram is None:
                weighted = scale_rows(self.root, shrunk)
                gram = weighted.T @ weighted
            result, rounding = dense(gram) - self.cross.T @ self.coupling, _ROUNDING
            if extra is not None:
                result += extra[self.n_fitted :, self.n_fitted :]
        # A column that the fitted ones explain leaves only rounding error behind.
        real = np.diag(result) > rounding * np.sum(self.cross * self.coupling, axis=0)
        return result if real.all() else np.asarray(result * np.outer(real, real))

    @property
    def _is_full(self) -> bool:
        """Whether a dense product is quicker, as where weights couple the classes of a row."""
        shrunk, entries = self.jacobian.shrunk, self.rows * self.size
        if not sparse.issparse(shrunk) or has_short_rows(shrunk):
            return isinstance(shrunk, np.ndarray)
        width = self.root.nnz / self.rows if sparse.issparse(self.root) else 1
        return shrunk.format == "csr" and shrunk.nnz * width > _FULL * entries

    def _dense_gram(self) -> Array:
        """Centre before squaring, which keeps the digits of columns with large means."""
        result = np.zeros((self.size, self.size))
        for rows in batches(self.rows, max(_CHUNK // max(self.size, 1), 2 * self.size)):
            root, sources = self.root[rows], rows
            if root.ndim == 2:
                sources = slice(
                    root.indices.min(initial=rows.start), root.indices.max(initial=0) + 1
                )
            piece = np.dot(self.jacobian.fitted[sources], self.coupling)
            np.subtract(dense(self.jacobian.shrunk[sources]), piece, out=piece)
            piece = (
                root[:, sources] @ piece
                if root.ndim == 2
                else np.multiply(piece, root[:, None], out=piece)
            )
            result += piece.T @ piece
        return result
