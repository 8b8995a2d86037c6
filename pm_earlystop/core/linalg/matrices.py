"""Operations that treat dense, sparse and matrix-free matrices alike."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

type Array = NDArray[Any]
type Matrix = Any
"""A 2-D array, a SciPy sparse array or a ``LinearOperator``."""

TINY = 1e-300  # Stands in for zero in a divisor or a logarithm.
ROOT_TINY = 1e-150  # The same where it will be squared.
BELOW_ONE = 1 - 1e-16  # The largest probability whose complement is not zero.
SMALL = 200_000  # Up to this many entries, dense arithmetic beats the overhead of sparse.
SMALL_SIDE = 128  # The same for the side of a diagonal or block-diagonal matrix.
_SPARSE_GATHER = 0.2  # Below this share of non-zeros, gathering rows is quicker when sparse,
_SPARSE_JOIN = 0.3  # and below this one, products with the joined matrix are.
_FULL = 0.9  # Above this share, finding the zeros costs more than storing them.
_BATCH = 4_000_000  # Numbers that an operator works on at a time, when given many vectors.
_EXACT_SIDE = 1024  # An operator with no more rows, or columns, is cheap to read entry by entry.
_ROW_GROUPS = 251  # A prime, so that neighbours in an image seldom share a group.


class Operator(LinearOperator):  # type: ignore[misc]
    """A real matrix known by its products, which take a vector or a matrix of columns."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(np.dtype(float), shape)

    def squares(self, weights: Array) -> Array:
        """Each column's sum of squares, with the rows weighted."""
        return _probed_squares(self, weights)

    def after(self, left: Matrix) -> Matrix:
        """``left @ self``, where a vector is a diagonal."""
        return Combination((left, self))

    def scaled(self, factors: Array) -> Matrix:
        """With each column times its factor."""
        return Combination((self, factors))

    def joined(self, blocks: Sequence[Matrix], axis: int) -> Matrix:
        """Concatenate ``blocks``, of which this is one."""
        return _join_operators(blocks, axis)

    def _matvec(self, vector: Array) -> Array:
        return np.asarray(self._matmat(vector))

    def _rmatvec(self, vector: Array) -> Array:
        return np.asarray(self._rmatmat(vector))

    def _adjoint(self) -> Operator:
        return Products(self.shape[::-1], self._rmatmat, self._matmat)

    def _transpose(self) -> Operator:
        return self._adjoint()


class Products(Operator):
    """The operator whose product with columns is ``push``, and whose adjoint's is ``pull``."""

    def __init__(
        self, shape: tuple[int, int], push: Callable[[Array], Array], pull: Callable[[Array], Array]
    ) -> None:
        super().__init__(shape)
        self.push, self.pull = push, pull

    def _matmat(self, columns: Array) -> Array:
        return self.push(columns[:, None] if columns.ndim == 1 else columns)

    def _rmatmat(self, columns: Array) -> Array:
        return self.pull(columns[:, None] if columns.ndim == 1 else columns)


class Combination(Operator):
    """A sum of products ``left @ right``, where a vector is a diagonal and None the identity.

    A ``right`` that several terms share, at any depth, is applied once. The terms are ``disjoint``
    if no two of them fill the same entry.
    """

    def __init__(self, *terms: tuple[Matrix, Matrix], disjoint: bool = False) -> None:
        left, right = terms[0]
        super().__init__(((right if left is None else left).shape[0], right.shape[-1]))
        self.terms, self.disjoint = terms, disjoint or len(terms) == 1

    @cached_property
    def _parts(self) -> list[Matrix]:
        """Every ``right`` below this one, each after those that it is made of."""
        ordered: dict[int, Matrix] = {}
        stack = [right for _, right in self.terms]
        while stack:
            terms = stack[-1].terms if isinstance(stack[-1], Combination) else ()
            if waiting := [right for _, right in terms if id(right) not in ordered]:
                stack += waiting
            else:
                part = stack.pop()
                ordered.setdefault(id(part), part)
        return list(ordered.values())

    def _matmat(self, columns: Array) -> Array:
        return self._in_batches(self._forward, columns)

    def _rmatmat(self, columns: Array) -> Array:
        return self._in_batches(self._backward, columns)

    def _in_batches(self, apply: Callable[[Array], Array], columns: Array) -> Array:
        if columns.ndim == 1:
            return apply(columns)
        stride = max(_BATCH // (1 + sum(part.shape[0] for part in self._parts)), 1)
        pieces = [apply(columns[:, some]) for some in batches(max(columns.shape[1], 1), stride)]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def _forward(self, columns: Array) -> Array:
        known: dict[int, Array] = {}
        for part in (*self._parts, self):
            if isinstance(part, Combination):
                first, *rest = (_applied(left, known[id(right)]) for left, right in part.terms)
                known[id(part)] = sum(rest, first)
            else:
                known[id(part)] = _applied(part, columns)
        return known[id(self)]

    def _backward(self, columns: Array) -> Array:
        owed, total = {id(self): columns}, None
        for part in (self, *reversed(self._parts)):
            own = owed.pop(id(part))
            if isinstance(part, Combination):
                for left, right in part.terms:
                    share = own if left is None else _applied(left.T, own)
                    owed[id(right)] = owed[id(right)] + share if id(right) in owed else share
            else:
                share = _applied(part.T, own)
                total = share if total is None else total + share
        return np.asarray(total)

    def squares(self, weights: Array) -> Array:
        if not self.disjoint:
            return super().squares(weights)
        total = np.zeros(self.shape[1])
        for left, right in self.terms:
            if left is None or _at_most_one(left, axis=1):
                total += _squares(right, weights if left is None else _squares(left, weights))
            elif _at_most_one(right, axis=0):
                total += _squares(right, _squares(left, weights))
            else:
                total += _probed_squares(Combination((left, right)), weights)
        return total


def _applied(matrix: Matrix, columns: Array) -> Array:
    if matrix is None:
        return columns
    if matrix.ndim == 2:
        return np.asarray(matrix @ columns)
    return scaled_entries(matrix if columns.ndim == 1 else matrix[:, None], columns)


def scaled_entries(factors: Array, entries: Array) -> Array:
    """Their product, with zero times infinity taken as zero: an unused branch has no effect."""
    result = factors * entries
    if not np.isfinite(result.sum()):
        result[(factors == 0) | (entries == 0)] = 0.0
    return result


def _at_most_one(matrix: Matrix, axis: int) -> bool:
    """Whether no row (axis 1), or no column, has two non-zeros for a product to add up."""
    if matrix.ndim == 1 or is_operator(matrix):
        return bool(matrix.ndim == 1)
    return bool(np.max((matrix != 0).sum(axis=axis), initial=0) <= 1)


def is_operator(matrix: Matrix) -> bool:
    return isinstance(matrix, LinearOperator)


def dense(matrix: Matrix) -> Array:
    if is_operator(matrix):
        if matrix.shape[0] < matrix.shape[1]:
            return dense(matrix.T).T
        result, width = np.empty(matrix.shape), matrix.shape[1]
        for some in batches(width, max(_BATCH // max(matrix.shape[0], 1), 1)):
            result[:, some] = matrix @ np.eye(width, len(range(width)[some]), -some.start)
        return result
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def diagonal(entries: Array) -> Matrix:
    small = entries.size <= SMALL_SIDE
    return np.diag(entries) if small else sparse.diags_array(entries, format="csr")


def times(matrix: Matrix, vectors: Array) -> Array:
    """Multiply each vector along the last axis by ``matrix``."""
    if vectors.ndim == 1:
        if not vectors.any():
            return np.zeros(matrix.shape[0])
        return np.asarray(matrix @ vectors)
    if isinstance(matrix, np.ndarray):
        return np.asarray(vectors @ matrix.T)
    return np.asarray(matrix @ vectors.T).T


def product(left: Matrix, right: Matrix) -> Matrix:
    if sparse.issparse(right) and right.shape[0] == right.shape[1] == right.nnz:
        entries = right.diagonal()
        if np.all(entries):
            return scale_columns(left, entries)
    if is_operator(left) and isinstance(right, np.ndarray):
        return np.asarray(left @ right)
    if isinstance(right, Operator):
        return right.after(left)
    if is_operator(left) or is_operator(right):
        return Combination((left, right))
    return left @ right


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    if np.all(factors == 1):
        return matrix
    if is_operator(matrix):
        return (
            matrix.scaled(factors)
            if isinstance(matrix, Operator)
            else Combination((matrix, factors))
        )
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return with_entries(matrix, matrix.data * factors[matrix.indices])
    return matrix * factors


def scale_rows(factors: Matrix, matrix: Matrix) -> Matrix:
    """Return ``factors @ matrix``, where a vector of factors stands for its diagonal matrix."""
    if factors.ndim == 2 or is_operator(matrix):
        return product(factors, matrix)
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return with_entries(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))
    return factors[:, None] * matrix


def with_entries(matrix: Matrix, entries: Array) -> Matrix:
    """The matrix that stores ``entries`` where this dense or CSR one stores its own."""
    if not sparse.issparse(matrix):
        return entries.reshape(matrix.shape)
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def stored_alike(left: Matrix, right: Matrix) -> bool:
    """Whether both are dense, or both are CSR with their entries in the same places."""
    if not (sparse.issparse(left) and sparse.issparse(right)):
        return isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    if not left.format == right.format == "csr":
        return False
    return np.array_equal(left.indptr, right.indptr) and np.array_equal(left.indices, right.indices)


def entrywise(left: Matrix, right: Matrix) -> Matrix:
    if sparse.issparse(left) and stored_alike(left, right):
        return with_entries(left, left.data * right.data)
    return left * right


def masked_product(left: Matrix, right: Matrix) -> Matrix:
    """``left @ right`` only where ``left``, a CSR matrix, has entries. ``right`` is symmetric."""
    lengths, result = np.diff(left.indptr), np.zeros(left.nnz)
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = int(lengths[rows[0]])
        for some in batches(rows.size * (length > 0), max(_BATCH // max(length**2, 1), 1)):
            places = np.arange(length)[:, None] + left.indptr[rows[some]]
            columns = left.indices[places]
            first, second = np.repeat(columns, length, 0), np.tile(columns, (length, 1))
            block = right[first.ravel(), second.ravel()].reshape(length, length, -1)
            result[places] = np.einsum("ijr,jr->ir", block, left.data[places])
    return with_entries(left, result)


def outer_entries(matrix: Matrix, left: Array, right: Array) -> Matrix:
    """``left @ right.T``, only where ``matrix`` has entries."""
    if not sparse.issparse(matrix):
        return left @ right.T
    pairs, counts = zip(left.T, right.T, strict=True), np.diff(matrix.indptr)
    terms = (np.repeat(one, counts) * other[matrix.indices] for one, other in pairs)
    return with_entries(matrix, sum(terms, np.zeros(matrix.nnz)))


def take_rows(matrix: Matrix, rows: Array) -> Matrix:
    """Gather rows, going sparse when that spreads a few entries over many rows."""
    if is_operator(matrix):
        return product(selection(rows, matrix.shape[0]), matrix)
    if sparse.issparse(matrix):
        return matrix.tocsr()[rows]
    spreads = rows.size > matrix.shape[0] and rows.size * matrix.shape[1] > SMALL
    if spreads and np.count_nonzero(matrix) < _SPARSE_GATHER * matrix.size:
        return sparse.csr_array(matrix)[rows]
    return matrix[rows]


def take_columns(matrix: Matrix, columns: Array) -> Matrix:
    if columns.size == matrix.shape[1]:
        return matrix
    if is_operator(matrix):
        return product(matrix, selection(columns, matrix.shape[1]).T)
    return matrix[:, columns]


def selection(sources: Array, width: int) -> Matrix:
    """The matrix whose row ``i`` picks entry ``sources[i]``, or nothing where that is negative."""
    used = sources >= 0
    pointers = np.concatenate([[0], np.cumsum(used)])
    entries = np.ones(pointers[-1])
    return sparse.csr_array((entries, sources[used], pointers), shape=(sources.size, width))


def units(places: Array, size: int) -> Array:
    """Some rows of the identity."""
    return dense(selection(places, size))


def add(left: Matrix, right: Matrix) -> Matrix:
    if is_operator(left) or is_operator(right):
        return Combination((None, left), (None, right))
    return left + right


def join(blocks: Sequence[Matrix], axis: int) -> Matrix:
    """Concatenate, in the storage that suits the whole."""
    if operator := next(filter(is_operator, blocks), None):
        join_with = operator.joined if isinstance(operator, Operator) else _join_operators
        return operator if len(blocks) == 1 else join_with(blocks, axis)
    size = sum(block.shape[0] * block.shape[1] for block in blocks)
    filled = sum(block.nnz if sparse.issparse(block) else block.size for block in blocks)
    if size <= SMALL or filled > _SPARSE_JOIN * size:
        blocks = [dense(block) for block in blocks]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis)
    blocks = [_as_sparse(block) for block in blocks]
    stack = sparse.hstack if axis else sparse.vstack
    return blocks[0] if len(blocks) == 1 else stack(blocks, format="csr")


def _as_sparse(block: Matrix) -> Matrix:
    if sparse.issparse(block) or np.count_nonzero(block) < _FULL * block.size:
        return sparse.csr_array(block)
    rows, columns = block.shape
    index = np.int32 if block.size <= np.iinfo(np.int32).max else np.int64
    indices = np.tile(np.arange(columns, dtype=index), rows)
    layout = indices, np.arange(rows + 1, dtype=index) * columns
    return sparse.csr_array((block.ravel(), *layout), shape=block.shape)


def _join_operators(blocks: Sequence[Matrix], axis: int) -> Matrix:
    edges = np.cumsum([0, *(block.shape[axis] for block in blocks)])
    places = (selection(np.arange(a, b), edges[-1]) for a, b in pairwise(edges))
    pairs = zip(blocks, places, strict=True)
    terms = ((block, place) if axis else (place.T, block) for block, place in pairs)
    return Combination(*terms, disjoint=True)


def random_signs(seed: int, count: int, size: int) -> Array:
    """Probes for a stochastic trace, in rows."""
    return np.random.default_rng(seed).choice([-1.0, 1.0], (count, size))


def batches(count: int, stride: int) -> list[slice]:
    return [slice(first, first + stride) for first in range(0, count, stride)]


def column_squares(matrix: Matrix) -> Array:
    """Each column's sum of squares; estimated only for a large operator of unknown structure."""
    if is_operator(matrix):
        return _squares(matrix, np.ones(matrix.shape[0]))
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    return np.asarray(np.einsum("ij,ij->j", matrix, matrix))


def _squares(matrix: Matrix, weights: Array) -> Array:
    if is_operator(matrix):
        known = isinstance(matrix, Operator)
        return np.asarray(matrix.squares(weights) if known else _probed_squares(matrix, weights))
    if matrix.ndim == 1:
        return scaled_entries(weights, matrix**2)
    if sparse.issparse(matrix):
        return np.asarray(matrix.power(2).T @ weights)
    return np.asarray(np.einsum("i,ij,ij->j", weights, matrix, matrix))


def _probed_squares(matrix: Matrix, weights: Array) -> Array:
    """Exact for a short or narrow operator. Otherwise rows are added in groups, with random signs.

    That is exact for a column with one non-zero in each group, as under a short blur. For a full
    one the standard error is 9%.
    """
    rows, width = matrix.shape
    stride, total = max(_BATCH // max(rows, width, 1), 1), np.zeros(width)
    if width <= min(rows, _EXACT_SIDE):
        for some in batches(width, stride):
            total[some] = weights @ (matrix @ np.eye(width, len(total[some]), -some.start)) ** 2
        return total
    count = rows if rows <= _EXACT_SIDE else _ROW_GROUPS
    signed, groups = np.sqrt(weights) * random_signs(0, 1, rows)[0], np.arange(rows) % max(count, 1)
    for some in batches(count, stride):
        probes = signed[:, None] * (groups[:, None] == np.arange(count)[some])
        total += np.sum((matrix.T @ probes) ** 2, axis=1)
    return total


def is_finite(matrix: Matrix) -> bool:
    return bool(np.isfinite(matrix @ np.ones(matrix.shape[1])).all())


def evenly_spaced(size: int, count: int) -> Array:
    """``count`` indices, from the first of ``size`` to the last."""
    return np.linspace(0, size - 1, count).astype(int)
