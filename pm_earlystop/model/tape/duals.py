"""Carrying Jacobians forward along a tape: a block a seeded input, sparse where indexing is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor import scalar as ps
from pytensor.scan.op import Scan
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.basic import ARange, Nonzero
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Unique
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from ...core.linalg import matrices
from ...core.linalg.matrices import Matrix
from .derivatives import Blocks, Dual, Order, zeros
from .differences import by_differences
from .rules import generic, scans
from .rules.rule import Rule
from .rules.table import inlined, rule_for
from .steps import Step, dtype_of, is_real, widened
from .tape import Choice, Nested, Tape

__all__ = ["Dual", "block_of", "linearize"]


class _NoBlocks(Exception):
    """A value on the tape is complex or sparse, so its entries are not the rows of a block."""


@np.errstate(all="ignore")
def linearize(tape: Tape, duals: Mapping[Any, Dual]) -> list[Dual]:
    """The tape's outputs, with their Jacobians in whatever seeds ``duals``."""
    known = {key: Dual(value) for key, value in tape.constants.items()}
    known.update(duals)
    for each in tape.narrow:
        if each in duals:
            known[each] = replace(duals[each], value=widened(duals[each].value))
    for (node, step), (flowing, spent) in zip(tape.steps, tape.schedule, strict=True):
        inputs = [known[each] for each in node.inputs]
        values = [each.value for each in inputs]
        active = {i: each.blocks for i, each in enumerate(inputs) if each.blocks}
        order = max([each.order for each in inputs])
        if not (active or order):
            results = [Dual(value) for value in step.run(*values)]
        elif order != Order.KINKED and flowing and (rule := _sole_rule(step)):
            (value,) = step.run(*values)
            blocks = rule.carry(step, values, active, 0, value) if active else {}
            results = [Dual(value, blocks, max(order, rule.order_in(active)))]
        else:
            try:
                results = _push(step, inputs, flowing)
            except _NoBlocks:
                return by_differences(tape, duals)
        known.update(zip(node.outputs, results, strict=True))
        for each in spent:
            del known[each]
    return [known[each] for each in tape.outputs]


def _sole_rule(step: Step) -> Rule | None:
    """The rule of a step that needs nothing else while its inputs are smooth, as most do."""
    if "sole" not in step.cache:
        first, *others = step.node.outputs
        plain = type(first.type) is TensorType and is_real(first) and not others
        choosing = type(getattr(step.op, "scalar_op", None)) in (ps.Second, ps.Switch)
        step.cache["sole"] = rule_for(step) if plain and not choosing else None
    return step.cache["sole"]


def _push(step: Step, inputs: list[Dual], flowing: list[int]) -> list[Dual]:
    """Run ``step`` on inputs that depend on the seeds. Only ``flowing`` outputs get blocks."""
    op = step.op
    if isinstance(step, Choice):
        return _chosen(step, inputs[0], inputs[1:])
    if isinstance(step, Nested) and (inner := inlined(step)):
        return linearize(inner, dict(zip(inner.inputs, inputs, strict=True)))
    values = [each.value for each in inputs]
    results = step.run(*values)
    scalar = op.scalar_op if isinstance(op, Elemwise) else None
    if isinstance(op, (Shape, Shape_i)):
        return [_shape_of(inputs[0], results[0])]
    if isinstance(scalar, ps.Second):
        inputs = [_shape_of(inputs[0], values[0]), inputs[1]]
    ragged = _is_ragged(step, inputs)
    inherited = Order.KINKED if ragged else max(each.order for each in inputs)
    active = {i: each.blocks for i, each in enumerate(inputs) if each.blocks}
    if isinstance(scalar, (ps.EQ, ps.NEQ)):
        return [Dual(results[0], {}, _equality_order(*inputs), ragged)]
    if isinstance(scalar, ps.Switch) and 0 in active:
        inherited = max(inherited, _equality_order(inputs[0], Dual(np.zeros(()))))
    outputs = step.node.outputs
    if any(isinstance(v.type, SparseTensorType) or "complex" in dtype_of(v) for v in outputs):
        raise _NoBlocks
    wanted = [index for index in flowing if active and is_real(outputs[index])]
    carried = _carried(step, inputs, active, results, wanted) if wanted else {}
    # Whatever is not real can only jump.
    other = Order.KINKED if active else Order.AFFINE
    found = (carried.get(index, ({}, other)) for index in range(len(results)))
    pairs = zip(results, found, strict=True)
    return [Dual(value, blocks, max(inherited, own), ragged) for value, (blocks, own) in pairs]


def _carried(
    step: Step,
    inputs: list[Dual],
    active: dict[int, Blocks],
    results: Sequence[Any],
    wanted: list[int],
) -> dict[int, tuple[Blocks, Order]]:
    if rule := rule_for(step):
        values, order = [each.value for each in inputs], rule.order_in(active)
        return {k: (rule.carry(step, values, active, k, results[k]), order) for k in wanted}
    if isinstance(step, Nested) and isinstance(step.op, Scan):
        if carried := scans.push(step, inputs, results, linearize):
            return {k: carried[k] for k in wanted}
        carried = generic.push(step, inputs, results, wanted, linearize)
        return {k: (blocks, Order.KINKED) for k, (blocks, _) in carried.items()}
    return generic.push(step, inputs, results, wanted, linearize)


def _chosen(step: Choice, condition: Dual, sources: list[Dual]) -> list[Dual]:
    branch = step.branch(condition.value)
    outputs = linearize(branch, dict(zip(branch.inputs, sources, strict=True)))
    if _equality_order(condition, Dual(np.zeros(()))) == Order.AFFINE:
        return outputs
    shapes = (each.type.shape for each in step.node.outputs)
    pairs = zip(outputs, shapes, strict=True)
    return [Dual(each.value, each.blocks, Order.KINKED, None in shape) for each, shape in pairs]


def _shape_of(dual: Dual, value: Any) -> Dual:
    """A ``value`` that takes nothing from ``dual`` but its shape."""
    return Dual(value, {}, Order.KINKED, True) if dual.ragged else Dual(value)


def _is_ragged(step: Step, inputs: list[Dual]) -> bool:
    if any(each.ragged for each in inputs):
        return True
    if isinstance(op := step.op, (Elemwise, DimShuffle, CAReduce)):
        return False
    pairs = zip(inputs, step.node.inputs, strict=True)
    indexed = any(each.order and not is_real(variable) for each, variable in pairs)
    counting = isinstance(op, (Nonzero, Unique, ARange)) or (
        isinstance(op, Scan) and op.info.as_while
    )
    shapes = (getattr(each.type, "shape", ()) for each in step.node.outputs)
    return (indexed or counting) and any(None in shape for shape in shapes)


def _equality_order(left: Dual, right: Dual) -> Order:
    """Smooth values are equal almost nowhere, so their equality bends nothing, except there."""
    if Order.KINKED in (left.order, right.order):
        return Order.KINKED
    equal = np.asarray(left.value == right.value)
    for key in {**left.blocks, **right.blocks} if equal.any() else ():
        width = {**left.blocks, **right.blocks}[key].shape[1]
        direction = np.random.default_rng(0).uniform(1, 2, width)
        one, other = (
            np.reshape(d.blocks[key] @ direction, np.shape(d.value)) if key in d.blocks else 0.0
            for d in (left, right)
        )
        if np.any(equal & (np.abs(one - other) > 0)):
            return Order.KINKED
    return Order.AFFINE


def block_of(duals: list[Dual], name: str, width: int) -> Matrix:
    """One variable's Jacobian block over several outputs."""
    parts = [d.blocks[name] if name in d.blocks else zeros(np.size(d.value), width) for d in duals]
    return parts[0] if len(parts) == 1 else matrices.join(parts, 0)
