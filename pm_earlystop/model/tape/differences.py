"""A tape's Jacobians from its values alone, as a check on the derivative rules."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.linalg.matrices import Array, Matrix
from .derivatives import Dual, Order, check_dense_size
from .slopes import slopes_along
from .tape import Tape


def by_differences(tape: Tape, duals: Mapping[Any, Dual]) -> list[Dual]:
    """`linearize` by central differences: blocks are dense, and left out where they are zero."""
    seeds = list(duals.values())
    point = [each.value for each in seeds]
    moving = {i: seeds[i].blocks for i, variable in enumerate(duals) if variable in tape.needed}

    def function(*values: Any) -> list[Any]:
        return tape(dict(zip(duals, values, strict=True)))

    results = function(*point)
    order = Order.SMOOTH if any(each.blocks for each in seeds) else Order.AFFINE
    outputs = [Dual(result, {}, order) for result in results]
    widths = {key: block.shape[1] for blocks in moving.values() for key, block in blocks.items()}
    for key, width in widths.items():
        check_dense_size(sum(np.size(each) for each in results), width)
        jacobians = [np.zeros((np.size(each), width)) for each in results]
        for j in range(width):
            direction = {i: _column(each[key], j) for i, each in moving.items() if key in each}
            slopes = slopes_along(function, point, results, direction)
            for jacobian, slope in zip(jacobians, slopes, strict=True):
                jacobian[:, j] = slope
        for output, jacobian in zip(outputs, jacobians, strict=True):
            if jacobian.any():
                output.blocks[key] = jacobian
    return outputs


def _column(block: Matrix, j: int) -> Array:
    if isinstance(block, np.ndarray):
        return block[:, j]
    unit = np.eye(1, block.shape[1], j)[0]
    return np.asarray(block @ unit)
