"""Operations along an axis. Each line stands alone, so their cost is linear in the lines."""

from typing import Any

import numpy as np
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Max, Min, Prod, ProdWithoutZeros, Sum
from pytensor.tensor.sort import SortOp
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from ....core.linalg import matrices
from ....core.linalg.matrices import Array, Matrix, Products
from ..derivatives import (
    Local,
    Order,
    by_matrix,
    by_products,
    gathered,
    is_large,
    multiplied,
    scaled,
)
from ..steps import Step
from .rule import Rule, by_input


def rule_for(op: Any) -> Rule | None:
    if isinstance(op, Sum):
        return Rule(by_input(_sum), Order.AFFINE)
    if isinstance(op, Prod | ProdWithoutZeros | LogSumExp):
        return Rule(by_input(_reduction), Order.SMOOTH)
    if isinstance(op, Max | Min):
        return Rule(by_input(_reduction), Order.KINKED)
    if isinstance(op, Softmax | LogSoftmax):
        return Rule(by_input(_softmax), Order.SMOOTH)
    if isinstance(op, CumOp):
        return Rule(by_input(_running), Order.AFFINE if op.mode == "add" else Order.SMOOTH)
    return Rule(by_input(_sort), Order.KINKED) if isinstance(op, SortOp) else None


def _lines(layout: tuple[int, ...], axis: Any) -> Array:
    """The flat places of the entries, with a row for each line along ``axis``."""
    axes = np.arange(len(layout)) if axis is None else np.array(axis, int, ndmin=1)
    places = np.arange(np.prod(layout, dtype=int)).reshape(layout)
    moved = np.moveaxis(places, axes, np.arange(-len(axes), 0))
    kept = len(layout) - len(axes)
    return moved.reshape(
        np.prod(moved.shape[:kept], dtype=int), np.prod(moved.shape[kept:], dtype=int)
    )


def _totals(lines: Array, weights: Array) -> Matrix:
    """The matrix that adds up each line, with no entry where a weight is zero."""
    entries = weights.flatten(), lines.flatten(), np.arange(len(lines) + 1) * lines.shape[1]
    matrix = sparse.csr_array(entries, shape=(len(lines), lines.size))
    matrix.eliminate_zeros()
    return matrix


def _sum(step: Step, values: list[Any], i: int, result: Any) -> Local:
    layout, axis = np.shape(values[0]), step.op.axis

    def local(block: Matrix) -> Matrix:
        if isinstance(block, np.ndarray):
            axes, width = tuple(range(len(layout))) if axis is None else axis, block.shape[1]
            return block.reshape(*layout, width).sum(axes).reshape(np.size(result), width)
        lines = _lines(layout, axis)
        return multiplied(_totals(lines, np.ones(lines.shape)), block)

    return local


def _reduction(step: Step, values: list[Any], i: int, result: Any) -> Local:
    op, lines = step.op, _lines(np.shape(values[0]), step.op.axis)
    x, reduced = np.ravel(values[0])[lines], np.reshape(result, (-1, 1))
    if isinstance(op, LogSumExp):
        weights = np.where(x == -np.inf, 0.0, np.exp(x - reduced))
    elif isinstance(op, Max | Min):
        # Ties share the slope, so that the maximum of copies of one value has that value's.
        weights = (x == reduced) / np.maximum(np.sum(x == reduced, axis=1, keepdims=True), 1)
    elif isinstance(op, ProdWithoutZeros):
        weights = np.where(x == 0, 0.0, reduced / x)
    else:
        weights = _before(x) * _before(x[:, ::-1])[:, ::-1]
    return by_matrix(_totals(lines, weights))


def _before(x: Array) -> Array:
    """The product of the entries before each one in its row."""
    return np.cumprod(np.insert(x, 0, 1.0, axis=1), axis=1)[:, :-1]


def _softmax(step: Step, values: list[Any], i: int, result: Any) -> Local:
    logged, lines = isinstance(step.op, LogSoftmax), _lines(np.shape(result), step.op.axis)
    shares = np.exp(np.ravel(result)) if logged else np.ravel(result)
    line_of = np.empty(lines.size, np.intp)
    line_of[lines] = np.arange(len(lines))[:, None]

    def local(block: Matrix) -> Matrix:
        means = multiplied(_totals(lines, -shares[lines]), block)
        centered = matrices.add(block, gathered(means, line_of))
        return centered if logged else scaled(shares, centered)

    return local


def _sort(step: Step, values: list[Any], i: int, result: Any) -> Local:
    # In the oldest PyTensor that we support, the axis is an input.
    x, axis = values[0], int(values[1]) if len(values) > 1 else step.op.axis
    places = np.arange(x.size).reshape(x.shape)
    sources = np.take_along_axis(places, np.argsort(x, axis, stable=True), axis).ravel()
    return lambda block: gathered(block, sources)


class _RunningSum(Products):
    def __init__(self, layout: tuple[int, ...], axis: int) -> None:
        def run(columns: Array, way: int) -> Array:
            along = (slice(None),) * axis + (slice(None, None, way),)
            stack = columns.reshape(*layout, columns.shape[1])
            return np.cumsum(stack[along], axis)[along].reshape(columns.shape)

        size = int(np.prod(layout))
        super().__init__((size, size), lambda x: run(x, 1), lambda y: run(y, -1))

    def squares(self, weights: Array) -> Array:
        return self.pull(weights[:, None])[:, 0]


def recurrence(links: Matrix) -> Matrix:
    """The operator that solves ``y = links @ y + x``, for a strictly lower triangular matrix."""
    system = sparse.csr_array(sparse.eye_array(links.shape[0]) - links)
    return Products(
        links.shape,
        lambda x: spsolve_triangular(system, x, lower=True, unit_diagonal=True),
        lambda y: spsolve_triangular(system.T, y, lower=False, unit_diagonal=True),
    )


def _running(step: Step, values: list[Any], i: int, result: Any) -> Local:
    """A running sum or product: ``dy[j] = carried[j] * dy[j - 1] + own[j] * dx[j]``."""
    adding, layout = step.op.mode == "add", np.shape(result)
    axis = (step.op.axis or 0) % len(layout)
    lines, x = _lines(layout, axis), np.ravel(values[0])

    def links() -> Matrix:
        later, earlier = lines[:, 1:].ravel(), lines[:, :-1].ravel()
        carried = np.ones(later.size) if adding else x[later]
        return sparse.csr_array((carried, (later, earlier)), shape=(x.size, x.size))

    def local(block: Matrix) -> Matrix:
        if not adding:
            own = np.empty(x.size)
            own[lines] = _before(x[lines])
            block = scaled(own, block)
        if not sparse.issparse(block) or len(lines) == 1 or is_large(x.size * lines.shape[1]):
            return by_products(_RunningSum(layout, axis) if adding else recurrence(links()))(block)
        # Each round doubles the number of earlier entries that are summed.
        power, total = links(), sparse.eye_array(x.size, format="csr")
        for _ in range(max(lines.shape[1] - 1, 0).bit_length()):
            power, total = power @ power, total + power @ total
        return multiplied(total, block)

    return local
