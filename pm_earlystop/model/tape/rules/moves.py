"""Operations that copy entries, or add them into place, and so move the rows of a block."""

from typing import Any

import numpy as np
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.printing import Print
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from scipy import sparse

from ....core.linalg import matrices
from ..derivatives import Blocks, Local, Order, by_matrix, gathered, spread
from ..steps import Step
from .rule import Rule, by_input

_COPYING = (TypeCastingOp, DeepCopyOp, extra_ops.CpuContiguous, Print, CheckAndRaise)
_RESHAPING = (Reshape, SpecifyShape, JoinDims, SplitDims)
_SAME_ENTRIES = (*_COPYING, *_RESHAPING, basic.TensorFromScalar, basic.ScalarFromTensor)
_PICKING = (subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.Split, basic.ExtractDiag)
_REARRANGING = (*_PICKING, DimShuffle, basic.Alloc, extra_ops.Repeat, basic.PermuteRowElements)
_JOINING = (basic.Join, basic.MakeVector)
_UPDATING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)


def rule_for(step: Step) -> Rule | None:
    op = step.op
    in_order = isinstance(op, DimShuffle) and list(op.shuffle) == sorted(op.shuffle)
    sum_of_one = isinstance(op, Sum) and step.node.inputs[0].type.ndim == 0
    if in_order or sum_of_one or isinstance(op, _SAME_ENTRIES):
        return Rule(lambda step, values, active, *output: dict(active.get(0, {})), Order.AFFINE)
    if isinstance(op, _UPDATING) and not op.set_instead_of_inc:
        return Rule(by_input(_increment), Order.AFFINE)
    moving = isinstance(op, (*_REARRANGING, *_JOINING, *_UPDATING))
    return Rule(_copied, Order.AFFINE) if moving else None


def _copied(
    step: Step, values: list[Any], active: dict[int, Blocks], index: int, result: Any
) -> Blocks:
    """Run the operation on numbered entries, to see which one each entry of the output copies."""
    op = step.op
    count = len(values) if isinstance(op, _JOINING) else 1 + isinstance(op, _UPDATING)
    sizes = [np.size(each) for each in values[:count]]
    firsts = np.cumsum([0, *sizes])
    numbered = [
        np.arange(first + 1.0, first + 1 + size).reshape(np.shape(value))
        for first, size, value in zip(firsts, sizes, values, strict=False)
    ]
    sources = np.ravel(step.run(*numbered, *values[count:])[index]).astype(np.intp) - 1
    if count == 1:
        return {key: gathered(block, sources) for key, block in active.get(0, {}).items()}
    blocks = {}
    for key in dict.fromkeys(key for each in active.values() for key in each):
        holds = [key in active.get(i, ()) for i in range(count)]
        parts = [active[i][key] for i in range(count) if holds[i]]
        held = np.repeat(holds, sizes)
        rows = np.where(held, np.cumsum(held) - 1, -1)[sources]
        blocks[key] = gathered(parts[0] if len(parts) == 1 else matrices.join(parts, 0), rows)
    return blocks


def _increment(step: Step, values: list[Any], i: int, result: Any) -> Local:
    if i == 0:
        return lambda block: block
    op, (whole, part, *indices) = step.op, values
    if "reader" not in step.cache:
        plain = isinstance(op, subtensor.IncSubtensor)
        kind = subtensor.Subtensor if plain else subtensor.AdvancedSubtensor
        inputs = step.node.inputs
        step.cache["reader"] = Step(kind(op.idx_list).make_node(inputs[0], *inputs[2:]))
    numbered = np.arange(float(np.size(whole))).reshape(np.shape(whole))
    targets = np.asarray(step.cache["reader"].run(numbered, *indices)[0]).astype(np.intp)
    sources, targets = spread(np.shape(part), targets.shape), targets.ravel()
    if getattr(op, "ignore_duplicates", False):
        # Only the last increment of an entry counts.
        targets, last = np.unique(targets[::-1], return_index=True)
        sources = sources[::-1][last]
    entries = (np.ones(targets.size), (targets, sources))
    return by_matrix(sparse.csr_array(entries, shape=(numbered.size, np.size(part))))
