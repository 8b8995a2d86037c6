"""Operations that treat dense, sparse and matrix-free matrices alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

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
_COLUMN_PROBES = 8  # Each costs a product with the operator, and the error falls only as 1/√n.


def is_operator(matrix: Matrix) -> bool:
    return isinstance(matrix, LinearOperator)


def dense(matrix: Matrix) -> Array:
    if is_operator(matrix):
        return np.asarray(matrix @ np.eye(matrix.shape[1]))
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
    if is_operator(left) or is_operator(right):
        return aslinearoperator(left) @ aslinearoperator(right)
    return left @ right


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    if np.all(factors == 1):
        return matrix
    if is_operator(matrix):
        return matrix @ aslinearoperator(sparse.diags_array(factors))
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return _with_entries(matrix, matrix.data * factors[matrix.indices])
    return matrix * factors


def scale_rows(factors: Matrix, matrix: Matrix) -> Matrix:
    """Return ``factors @ matrix``, where a vector of factors stands for its diagonal matrix."""
    if factors.ndim == 2:
        return product(factors, matrix)
    if is_operator(matrix):
        return aslinearoperator(sparse.diags_array(factors)) @ matrix
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return _with_entries(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))
    return factors[:, None] * matrix


def _with_entries(matrix: Matrix, entries: Array) -> Matrix:
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def take_rows(matrix: Matrix, rows: Array) -> Matrix:
    """Gather rows, going sparse when that spreads a few entries over many rows."""
    if is_operator(matrix):
        return aslinearoperator(selection(rows, matrix.shape[0])) @ matrix
    if sparse.issparse(matrix):
        return matrix.tocsr()[rows]
    spreads = rows.size > matrix.shape[0] and rows.size * matrix.shape[1] > SMALL
    if spreads and np.count_nonzero(matrix) < _SPARSE_GATHER * matrix.size:
        return sparse.csr_array(matrix)[rows]
    return matrix[rows]


def selection(sources: Array, width: int) -> Matrix:
    """The matrix whose row ``i`` picks entry ``sources[i]``, or nothing where that is negative."""
    used = sources >= 0
    pointers = np.concatenate([[0], np.cumsum(used)])
    entries = np.ones(pointers[-1])
    return sparse.csr_array((entries, sources[used], pointers), shape=(sources.size, width))


def add(left: Matrix, right: Matrix) -> Matrix:
    if is_operator(left) or is_operator(right):
        return aslinearoperator(left) + aslinearoperator(right)
    return left + right


def join(blocks: Sequence[Matrix], axis: int) -> Matrix:
    """Concatenate, in the storage that suits the whole."""
    if any(is_operator(block) for block in blocks):
        return _join_operators(blocks, axis)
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
    if len(blocks) == 1:
        return blocks[0]
    if axis == 0:
        return _join_operators([block.T for block in blocks], 1).T
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    parts = [
        aslinearoperator(block) @ aslinearoperator(selection(np.arange(a, b), edges[-1]))
        for block, a, b in zip(blocks, edges, edges[1:], strict=False)
    ]
    return sum(parts[1:], parts[0])


def random_signs(seed: int, count: int, size: int) -> Array:
    """Probes for a stochastic trace, in rows."""
    return np.random.default_rng(seed).choice([-1.0, 1.0], (count, size))


def batches(count: int, stride: int) -> list[slice]:
    return [slice(first, first + stride) for first in range(0, count, stride)]


def column_squares(matrix: Matrix) -> Array:
    """Each column's sum of squares; estimated from random signs for an operator."""
    if is_operator(matrix):
        signs = random_signs(0, _COLUMN_PROBES, matrix.shape[0])
        return np.asarray(np.mean(times(matrix.T, signs) ** 2, axis=0))
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    return np.asarray(np.einsum("ij,ij->j", matrix, matrix))


def is_finite(matrix: Matrix) -> bool:
    return bool(np.isfinite(matrix @ np.ones(matrix.shape[1])).all())


def evenly_spaced(size: int, count: int) -> Array:
    """``count`` indices, from the first of ``size`` to the last."""
    return np.linspace(0, size - 1, count).astype(int)
