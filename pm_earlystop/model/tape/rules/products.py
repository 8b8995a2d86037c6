"""Products with matrices and operators."""

import math
from typing import Any

import numpy as np
from pytensor.sparse import math as sparse_math
from pytensor.tensor.math import Dot
from scipy import sparse

from ....core.linalg.matrices import Array, Matrix, Products, is_operator
from ..derivatives import Local, Order, by_matrix, by_products, is_large, multiplied
from ..operators import LinearOp
from ..steps import Step
from .rule import Rule, by_input

_DENSE_PRODUCT = 4_000_000  # Up to this many entries, a batched product beats a sparse matrix.


def rule_for(step: Step) -> Rule | None:
    if isinstance(step.core_op, Dot) or isinstance(
        step.op, sparse_math.Dot | sparse_math.StructuredDot
    ):
        return Rule(by_input(_product), Order.AFFINE, bilinear=True)
    return Rule(by_input(_linear), Order.AFFINE) if isinstance(step.op, LinearOp) else None


def _linear(step: Step, values: list[Any], i: int, result: Any) -> Local:
    return by_matrix(step.op.operator(np.shape(values[0])))


def _product(step: Step, values: list[Any], i: int, result: Any) -> Local:
    left, right = values
    left = left[None, :] if left.ndim == 1 else left
    right = right[:, None] if right.ndim == 1 else right
    other = (right, left)[i]
    other = sparse.csr_array(other) if sparse.issparse(other) else other
    other = other.astype(float, copy=False)
    if left.ndim == 2 and right.ndim == 2:
        matrix, copies = (other, right.shape[1]) if i else (other.T, left.shape[0])
        if copies == 1:
            return by_matrix(matrix)
        if sparse.issparse(matrix):
            return _sparse_product(matrix, copies, i)
    return _batched(*((other, right) if i else (left, other)), i, np.size(result))


def _sparse_product(matrix: Matrix, copies: int, i: int) -> Local:
    """``matrix`` applied to each of ``copies`` columns (``i`` = 1) or rows of the input."""
    if not is_large(matrix.nnz * copies):
        pair = matrix, sparse.eye_array(copies)
        return by_matrix(sparse.kron(*(pair if i else pair[::-1]), format="csr"))

    def apply(matrix: Matrix, columns: Array) -> Array:
        if i:
            return (matrix @ columns.reshape(matrix.shape[1], -1)).reshape(-1, columns.shape[1])
        moved = matrix @ columns.T.reshape(-1, matrix.shape[1]).T
        return moved.T.reshape(columns.shape[1], -1).T

    shape = matrix.shape[0] * copies, matrix.shape[1] * copies
    return by_products(Products(shape, lambda x: apply(matrix, x), lambda y: apply(matrix.T, y)))


def _batched(left: Array, right: Array, i: int, count: int) -> Local:
    """The derivative of a product with ``count`` entries in its factor ``i``."""
    own, inner = (left, right)[i].shape, left.shape[-1]
    batch, size = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), math.prod(own)
    shared = tuple(1 + axis for axis, length in enumerate(own[:-2]) if length != batch[axis])
    other, layout = (right, left)[i], (*batch, left.shape[-2], right.shape[-1])

    def push(columns: Array) -> Array:
        stack = columns.T.reshape(columns.shape[1], *own)
        return (other @ stack if i else stack @ other).reshape(len(stack), count).T

    def pull(columns: Array) -> Array:
        stack = columns.T.reshape(columns.shape[1], *layout)
        moved = other.mT @ stack if i else stack @ other.mT
        return (moved.sum(shared) if shared else moved).reshape(len(stack), size).T

    def local(block: Matrix) -> Matrix:
        width, is_dense = block.shape[1], isinstance(block, np.ndarray)
        quick = is_dense and (count * width <= _DENSE_PRODUCT or np.count_nonzero(block) > size)
        if quick or is_operator(block) or is_large(count * inner) or count * inner == 0:
            return by_products(Products((count, size), push, pull))(block)
        labels = np.arange(size).reshape(own)
        pair = (other, labels) if i else (labels, other)
        both = np.broadcast_arrays(pair[0][..., :, None, :], pair[1].mT[..., None, :, :])
        entries = (both[1 - i].flatten(), both[i].flatten(), np.arange(count + 1) * inner)
        matrix = sparse.csr_array(entries, shape=(count, size))
        return multiplied(matrix, sparse.csr_array(block))

    return local
