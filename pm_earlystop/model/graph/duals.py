"""Carrying Jacobians forward along a tape: a block a seeded input, sparse where indexing is."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor import scalar as ps
from pytensor.tensor.shape import Shape, Shape_i
from scipy import sparse

from ...core.linalg import matrices
from ...core.linalg.matrices import Matrix
from .derivatives import Order, local_derivative, order_of
from .tape import Step, Tape


@dataclass
class Dual:
    """A value with the Jacobian of its flattened entries in each seeded input."""

    value: Any
    blocks: dict[Hashable, Matrix] = field(default_factory=dict)
    order: Order = Order.AFFINE


def linearize(tape: Tape, duals: Mapping[Any, Dual]) -> list[Dual]:
    """The tape's outputs, with their Jacobians in whatever seeds ``duals``."""
    known = {key: Dual(value) for key, value in tape.constants.items()}
    known.update(duals)
    for node, step in tape.steps:
        inputs = [known[each] for each in node.inputs]
        if not any(each.blocks or each.order for each in inputs):
            results = [Dual(value) for value in step.run(*(each.value for each in inputs))]
        elif step.inner is not None:
            results = linearize(step.inner, dict(zip(step.inner.inputs, inputs, strict=True)))
        else:
            results = _push(step, inputs)
        known.update(zip(node.outputs, results, strict=True))
        for each in node.inputs:
            if tape.last_use[each] is node and each not in tape.outputs:
                known.pop(each, None)
    return [known[each] for each in tape.outputs]


def _push(step: Step, inputs: list[Dual]) -> list[Dual]:
    """Run ``step`` on inputs of which at least one depends on the seeds."""
    op, values = step.op, [each.value for each in inputs]
    results = step.run(*values)
    if isinstance(op, (Shape, Shape_i)):
        return [Dual(results[0])]
    active = [i for i, each in enumerate(inputs) if each.blocks]
    inherited = max(each.order for each in inputs)
    if (own := step.cache.get(("order", *active))) is None:
        own = step.cache["order", *active] = order_of(step, active)
    outputs = []
    for index, (result, variable) in enumerate(zip(results, step.node.outputs, strict=True)):
        if not getattr(variable.type, "dtype", "").startswith("float"):
            # Exact equality holds almost nowhere, so it bends nothing.
            rare = isinstance(getattr(op, "scalar_op", None), ps.EQ | ps.NEQ)
            outputs.append(Dual(result, {}, Order.AFFINE if rare else Order.KINKED))
            continue
        blocks: dict[Hashable, Matrix] = {}
        for i in active:
            local = local_derivative(step, values, i, index, result)
            for key, block in inputs[i].blocks.items() if local else ():
                moved = local(block)  # type: ignore[misc]
                blocks[key] = matrices.add(blocks[key], moved) if key in blocks else moved
        outputs.append(Dual(result, blocks, max(inherited, own)))
    return outputs


def block_of(duals: list[Dual], name: str, width: int) -> Matrix:
    """One variable's Jacobian block over several outputs."""
    parts = [d.blocks[name] if name in d.blocks else _zeros(np.size(d.value), width) for d in duals]
    return parts[0] if len(parts) == 1 else matrices.join(parts, 0)


def _zeros(rows: int, columns: int) -> Matrix:
    small = rows * columns <= matrices.SMALL
    return np.zeros((rows, columns)) if small else sparse.csr_array((rows, columns))
