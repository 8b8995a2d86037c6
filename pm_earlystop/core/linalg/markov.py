"""Designs under a prior with a sparse precision, whose root is dense but never formed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from .matrices import Array, Matrix, Operator, is_operator, scale_columns, scale_rows

_HUB = 10  # Times the root of the size: a row with more entries makes minimum degree quadratic.
_CANCELLED = 1e-13  # A partial correlation that is only rounding.
_LEAST_PIVOT = 1e-12  # Of its diagonal entry. A smaller one is the rounding of a flat direction.


def _symmetric_lu(matrix: Matrix) -> Any:
    hubs = np.diff(matrix.indptr).max() > _HUB * np.sqrt(matrix.shape[0])
    order, options = "COLAMD" if hubs else "MMD_AT_PLUS_A", {"SymmetricMode": True}
    try:
        return splu(matrix.tocsc(), order, diag_pivot_thresh=0, options=options)
    except RuntimeError as error:
        raise np.linalg.LinAlgError("Matrix is singular") from error


def _root_of(lu: Any) -> Matrix:
    """``K``, such that ``K'K`` is the matrix. It is triangular in the order of elimination."""
    return scale_rows(lu.U.diagonal() ** -0.5, lu.U)[lu.perm_c][:, lu.perm_c]


class Whitened(Operator):
    """``design @ inv(whitener)``. Both are sparse, and the second's square is a prior precision."""

    def __init__(self, design: Matrix, whitener: Whitener) -> None:
        super().__init__(design.shape)
        self.design, self.whitener = sparse.csr_array(design), whitener

    @classmethod
    def root(cls, precision: Matrix) -> Self:
        """A root of the covariance."""
        lu = _symmetric_lu(precision)
        if not np.all(lu.U.diagonal()[lu.perm_c] > _LEAST_PIVOT * precision.diagonal()):
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        identity = sparse.eye_array(precision.shape[0])
        return cls(identity, Whitener(_root_of(lu), np.argsort(lu.perm_c)))

    def _matmat(self, columns: Array) -> Array:
        return np.asarray(self.design @ self.whitener.solve(columns))

    def _rmatmat(self, columns: Array) -> Array:
        return self.whitener.solve(self.design.T @ columns, "T")

    def after(self, left: Matrix) -> Matrix:
        if is_operator(left):
            return super().after(left)
        design = (
            scale_rows(left, self.design)
            if left.ndim == 1
            else sparse.csr_array(left) @ self.design
        )
        return Whitened(design, self.whitener)

    def scaled(self, factors: Array) -> Matrix:
        rows, columns = self.whitener.places
        if not np.array_equal(factors[rows], factors[columns]):
            return super().scaled(factors)
        return Whitened(scale_columns(self.design, factors), self.whitener)

    def joined(self, blocks: Sequence[Matrix], axis: int) -> Matrix:
        if any(is_operator(each) and not isinstance(each, Whitened) for each in blocks):
            return super().joined(blocks, axis)
        designs = [b.design if isinstance(b, Whitened) else sparse.csr_array(b) for b in blocks]
        if axis:
            parts = [
                b.whitener if isinstance(b, Whitened) else Whitener.none(b.shape[1]) for b in blocks
            ]
            return Whitened(sparse.hstack(designs), Whitener.beside(parts))
        if any(each is not self and rows.nnz for each, rows in zip(blocks, designs, strict=True)):
            return super().joined(blocks, axis)
        return Whitened(sparse.vstack(designs), self.whitener)


class Whitener:
    """A sparse ``matrix`` that is upper triangular once its coordinates are in that ``order``."""

    def __init__(self, matrix: Matrix, order: Array) -> None:
        self.matrix, self.order = matrix, order

    def __reduce__(self) -> tuple[Any, ...]:
        return Whitener, (self.matrix, self.order)

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(sparse.eye_array(size, format="csr"), np.arange(size))

    @classmethod
    def beside(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(each.order.size for each in parts[:-1])])
        order = np.concatenate(
            [each.order + first for each, first in zip(parts, firsts, strict=True)]
        )
        return cls(sparse.block_diag([each.matrix for each in parts], format="csr"), order)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        return self.matrix.tocoo().coords

    @cached_property
    def precision(self) -> Matrix:
        square = (self.matrix.T @ self.matrix).tocsr()
        # The factor's fill cancels here but for rounding, and would fill the next factor further.
        scales = square.diagonal() ** -0.5
        square.data *= np.abs(scale_rows(scales, scale_columns(square, scales)).data) > _CANCELLED
        square.eliminate_zeros()
        return square

    @cached_property
    def _triangle(self) -> Any:
        return splu(self.matrix[self.order][:, self.order].tocsc(), "NATURAL", diag_pivot_thresh=0)

    def solve(self, columns: Array, trans: str = "N") -> Array:
        solved = np.empty(columns.shape)
        solved[self.order] = self._triangle.solve(columns[self.order], trans)
        return solved


class WhitenedFactor:
    """``J'J + I / variance`` for a `Whitened` ``J``, through the precision before whitening."""

    def __init__(self, weighted: Whitened, variance: float) -> None:
        design, self._whitener = weighted.design, weighted.whitener
        self._lu = _symmetric_lu(self._whitener.precision / variance + design.T @ design)
        self.size = design.shape[1]

    def solve(self, columns: Array) -> Array:
        matrix = self._whitener.matrix
        return np.asarray(matrix @ self._lu.solve(matrix.T @ columns))

    def log_det(self) -> float:
        own = np.log(self._lu.U.diagonal()).sum()
        return float(own - 2 * np.log(self._whitener.matrix.diagonal()).sum())

    def colored(self, noise: Array) -> Array:
        """White noise, as draws whose precision is the matrix."""
        return np.asarray(self._whitener.matrix @ self._lu.solve(_root_of(self._lu).T @ noise))
