"""Factorising a sparse positive definite matrix, by rounds of unconnected pivots."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .matrices import Array, Matrix, dense, masked_product, scale_rows

MOST_DENSE = 6000  # The side of a rest that takes two seconds and 300 MB to factorise.
_DENSE_SIDE = 150  # A dense factor of this side costs less than one more round,
_DENSE_SHARE = 0.04  # as does one of a matrix that is this full.
_LEAST_ROUND = 0.01  # A round that takes a smaller share of the coordinates is not worth making,
_MOST_PAIRS = 400_000_000  # and nor is one that needs more products than this.
_PASSES = 3  # Of adding pivots to a round. By then nearly all that are left touch one.


class _Round(NamedTuple):
    matrix: Matrix
    gone: Array
    kept: Array
    pivots: Array
    multipliers: Matrix
    """The rows that are gone, in the columns that are kept, over their pivots."""

    def joined(self, own: Array, rest: Array) -> Array:
        """Back substitution."""
        whole = np.empty((self.matrix.shape[0], rest.shape[1]))
        whole[self.gone], whole[self.kept] = own - self.multipliers @ rest, rest
        return whole


class Elimination:
    """``LDL'``, in an order that suits group effects, chains and lattices. Vectors are columns."""

    def __init__(self, matrix: Matrix) -> None:
        self.size, self._rounds = matrix.shape[0], list[_Round]()
        while (gone := _pivots(matrix)).size:
            kept = np.delete(np.arange(matrix.shape[0]), gone)
            pivots, edges = matrix.diagonal()[gone], matrix[gone][:, kept]
            if not np.all(pivots > 0):
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            self._rounds.append(_Round(matrix, gone, kept, pivots, scale_rows(1 / pivots, edges)))
            matrix = matrix[kept][:, kept] - edges.T.tocsr() @ self._rounds[-1].multipliers
        self._rest = matrix

    @property
    def is_affordable(self) -> bool:
        return bool(self._rest.shape[0] <= MOST_DENSE)

    @cached_property
    def _lower(self) -> Array:
        # The transpose is in LAPACK's order, so nothing is copied.
        return linalg.cholesky(dense(self._rest).T, True, overwrite_a=True, check_finite=False)

    def log_det(self) -> float:
        pivots = (each.pivots for each in self._rounds)
        return float(np.log(np.concatenate([*pivots, np.diag(self._lower) ** 2])).sum())

    def solve(self, columns: Array) -> Array:
        parts = []
        for each in self._rounds:
            own = columns[each.gone]
            parts.append(own / each.pivots[:, None])
            columns = columns[each.kept] - each.multipliers.T @ own
        return self._back(parts, linalg.cho_solve((self._lower, True), columns, check_finite=False))

    def colored(self, noise: Array) -> Array:
        """White noise, as draws whose precision is the matrix."""
        *own, rest = np.split(noise, np.cumsum([each.gone.size for each in self._rounds]))
        parts = [z / np.sqrt(r.pivots)[:, None] for z, r in zip(own, self._rounds, strict=True)]
        return self._back(parts, linalg.solve_triangular(self._lower, rest, lower=True, trans=1))

    def _back(self, parts: list[Array], columns: Array) -> Array:
        for each, own in zip(self._rounds[::-1], parts[::-1], strict=True):
            columns = each.joined(own, columns)
        return columns

    def selected_inverse(self) -> Matrix:
        """The inverse, at least where the matrix has entries (Takahashi's recursion).

        An entry that cancels exactly is taken to be absent. That spoils no derivative of the
        log determinant along which it keeps cancelling, as in a balanced design.
        """
        inverse = (
            linalg.lapack.dpotri(self._lower, lower=True)[0] if self._lower.size else self._lower
        )
        inverse = inverse + inverse.T - np.diag(np.diag(inverse))
        for each in reversed(self._rounds):
            cross = -masked_product(each.multipliers, inverse)
            own = 1 / each.pivots - cross.multiply(each.multipliers).sum(axis=1)
            rest, cross = each.matrix[each.kept][:, each.kept].tocoo(), cross.tocoo()
            gone, kept = each.gone[cross.row], each.kept[cross.col]
            entries = np.concatenate([own, cross.data, cross.data, inverse[rest.row, rest.col]])
            rows = np.concatenate([each.gone, gone, kept, each.kept[rest.row]])
            columns = np.concatenate([each.gone, kept, gone, each.kept[rest.col]])
            inverse = sparse.csr_array((entries, (rows, columns)), each.matrix.shape)
        return inverse


def _pivots(matrix: Matrix) -> Array:
    """Coordinates of which no two are connected, or none if the matrix is better left dense."""
    size, starts = matrix.shape[0], matrix.indptr[:-1]
    degrees = np.diff(matrix.indptr)
    if size <= _DENSE_SIDE or matrix.nnz > _DENSE_SHARE * size**2:
        return np.zeros(0, int)
    rows, columns = np.repeat(np.arange(size), degrees), matrix.indices
    # The longest diagonal block, such as the levels of one factor, beats any greedy choice.
    earlier = np.maximum.reduceat(np.where(columns < rows, columns, -1), starts)
    first = np.maximum.accumulate(earlier) + 1
    last, chosen = np.argmax(np.arange(size) - first), np.zeros(size, bool)
    chosen[first[last] : last + 1] = True
    chosen &= degrees < size / 2
    keys = degrees + np.random.default_rng(0).random(size)
    for _ in range(_PASSES):
        free = ~np.logical_or.reduceat(chosen[columns], starts) & (degrees <= np.median(degrees))
        chosen |= free & (
            keys == np.minimum.reduceat(np.where(free, keys, np.inf)[columns], starts)
        )
    pairs = np.sum(degrees[chosen].astype(float) ** 2)
    return np.flatnonzero(chosen & (chosen.mean() >= _LEAST_ROUND and pairs <= _MOST_PAIRS))
