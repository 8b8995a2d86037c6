"""Values that carry Jacobian blocks, and the products of blocks that every rule is made of.

A block is dense or sparse while it is small, and an operator once it is not.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Combination, Matrix, is_operator

DENSE_LIMIT = 200_000_000  # Most entries of a dense Jacobian block: 1.6 GB.
_COPIES = 5  # Of a block that a rule may hold at once, so operators take over this much sooner.

type Blocks = dict[Hashable, Matrix]
type Local = Callable[[Matrix], Matrix]
"""Multiplication by the derivative of an output in one input."""


class Order(IntEnum):
    """How a value depends on the seeded inputs, as far as the graph's operations show."""

    AFFINE = 0
    SMOOTH = 1
    KINKED = 2


@dataclass
class Dual:
    """A value with the Jacobian of its flattened entries in each seeded input."""

    value: Any
    blocks: Blocks = field(default_factory=dict)
    order: Order = Order.AFFINE
    ragged: bool = False
    """Whether even its shape may depend on the seeds, as after ``x[x > 0]``."""


def check_dense_size(rows: int, columns: int) -> None:
    if rows * columns > DENSE_LIMIT:
        raise ModelError(
            f"The predictor's derivative needs a dense {rows:,} x {columns:,} matrix "
            f"({rows * columns * 8 / 1e9:.1f} GB), and the limit is {DENSE_LIMIT * 8 / 1e9:.1f} "
            "GB. Use fewer parameters in this term, or write it with a sparse matrix or "
            "pes.linear_map."
        )


def is_large(entries: float) -> bool:
    """Whether a block with this many entries should be an operator."""
    return entries * _COPIES > DENSE_LIMIT


def stored(matrix: Matrix) -> int:
    """The number of entries that ``matrix`` holds."""
    return 0 if is_operator(matrix) else matrix.size


def multiplied(matrix: Matrix, block: Matrix) -> Matrix:
    """Their product, left as an operator where it would be large, and larger than they are."""
    entries = matrix.shape[0] * block.shape[1]
    if is_large(entries) and not is_operator(block):
        if sparse.issparse(matrix) and sparse.issparse(block):
            counts = np.diff(block.tocsr().indptr)
            filled = counts[matrix.tocsr().indices].sum() if np.any(counts > 1) else matrix.nnz
            entries = min(entries, filled)
        elif sparse.issparse(matrix) and np.count_nonzero(block) <= len(block):
            return multiplied(matrix, sparse.csr_array(block))
        elif is_operator(matrix) and sparse.issparse(block):
            entries = 0
        if is_large(entries) and entries > stored(matrix) + stored(block):
            return Combination((matrix, block))
    return matrices.product(matrix, block)


def by_matrix(matrix: Matrix) -> Local:
    return lambda block: multiplied(matrix, block)


def by_products(operator: Matrix) -> Local:
    """Multiplication by an operator of ours, which gives a matrix unless that would be large."""

    def local(block: Matrix) -> Matrix:
        if is_operator(block) or is_large(max(operator.shape) * block.shape[1]):
            return Combination((operator, block))
        return operator @ matrices.dense(block)

    return local


def gathered(block: Matrix, sources: Array) -> Matrix:
    """The rows ``sources`` of ``block``, with zeros where a source is negative."""
    rows = block.shape[0]
    if is_operator(block) or (sources.size > rows and is_large(sources.size * block.shape[1])):
        return multiplied(matrices.selection(sources, rows), block)
    if sources.min(initial=0) >= 0:
        return matrices.take_rows(block, sources)
    if sparse.issparse(block):
        return matrices.selection(sources, rows) @ block
    padded = np.concatenate([block, np.zeros((1, block.shape[1]))])
    return matrices.take_rows(padded, sources % (rows + 1))


def scaled(factors: Array, block: Matrix) -> Matrix:
    """Scale rows, with zero times infinity taken as zero: an unused branch has no effect."""
    if isinstance(block, np.ndarray):
        return matrices.scaled_entries(factors[:, None], block)
    result = matrices.scale_rows(factors, block)
    if sparse.issparse(result) and not np.isfinite(result.data.sum()):
        unused = np.repeat(factors == 0, np.diff(result.indptr)) | (block.tocsr().data == 0)
        result.data[unused] = 0.0
    return result


def spread(small: tuple[int, ...], large: tuple[int, ...]) -> Array:
    """For each entry of an array broadcast from shape ``small``, the entry that it copies."""
    return np.full(large, np.arange(math.prod(small)).reshape(small)).ravel()


def summed(terms: Iterable[tuple[Local | None, Blocks]]) -> Blocks:
    """The chain rule: each input's blocks times the derivative in it, where that is not zero."""
    total: Blocks = {}
    for local, blocks in terms:
        if local is not None:
            for key, block in blocks.items():
                moved = local(block)
                total[key] = matrices.add(total[key], moved) if key in total else moved
    return total


def zeros(rows: int, columns: int) -> Matrix:
    small = rows * columns <= matrices.SMALL
    return np.zeros((rows, columns)) if small else sparse.csr_array((rows, columns))
