"""How each kind of operation carries Jacobian blocks from its inputs to its outputs."""

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import NullTypeGradError, pushforward
from pytensor.graph.op import HasInnerGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp
from scipy import sparse

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.memory import require_memory
from .tape import Step, Tape

DENSE_LIMIT = 200_000_000  # Most entries of a dense Jacobian block: 1.6 GB.
_DENSE_PRODUCT = 4_000_000  # Up to this many, a batched product beats building a sparse matrix.
_SPARSE_COPIES = 5  # Numbers held for each entry of that matrix, while it is built.

type Local = Callable[[Matrix], Matrix]
"""Multiplication by the derivative of an output in one input."""


class Order(IntEnum):
    """How a value depends on the seeded inputs, as far as the graph's operations show."""

    AFFINE = 0
    SMOOTH = 1
    KINKED = 2


_RESHAPING = (Reshape, SpecifyShape, JoinDims, SplitDims, TypeCastingOp)
_SAME_ENTRIES = (*_RESHAPING, CheckAndRaise, basic.TensorFromScalar, basic.ScalarFromTensor)
_PICKING = (subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.Split, basic.ExtractDiag)
_REARRANGING = (*_PICKING, DimShuffle, basic.Alloc, basic.Join, basic.MakeVector, extra_ops.Repeat)
_UPDATING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
_KINKS = (ps.Abs, ps.Maximum, ps.Minimum, ps.Clip, ps.Sign, ps.Floor, ps.Ceil, ps.Trunc, ps.Mod)
_SUMS = (ps.Add, ps.Sub, ps.Neg, ps.Identity, ps.Cast, ps.Second, ps.Switch)


def order_of(step: Step, active: list[int]) -> Order:
    """How the outputs of ``step`` depend on its ``active`` inputs."""
    op = step.op
    scalar = op.scalar_op if isinstance(op, Elemwise) else None
    if not active:
        return Order.AFFINE
    if isinstance(scalar, _KINKS) or "Round" in type(scalar).__name__:
        return Order.KINKED
    if isinstance(op, Max | Min | SortOp | HasInnerGraph):
        return Order.KINKED
    if isinstance(scalar, ps.Mul) or step.is_matmul or _is_sparse_product(op):
        return Order.AFFINE if len(active) == 1 else Order.SMOOTH
    summed = isinstance(scalar, _SUMS) or isinstance(op, Sum) or _is_cumsum(op)
    moved = isinstance(op, (*_SAME_ENTRIES, *_REARRANGING, *_UPDATING))
    divided = isinstance(scalar, ps.TrueDiv) and active == [0]
    linear = summed or moved or divided or hasattr(op, "operator")
    return Order.AFFINE if linear else Order.SMOOTH


def _is_sparse_product(op: Any) -> bool:
    return isinstance(op, sparse_math.Dot | sparse_math.StructuredDot)


def _is_cumsum(op: Any) -> bool:
    return isinstance(op, extra_ops.CumOp) and op.mode == "add"


def local_derivative(
    step: Step, values: list[Any], i: int, index: int, result: Any
) -> Local | None:
    """The derivative of output ``index`` in input ``i``, or None where that is zero."""
    op = step.op
    if isinstance(op, Elemwise):
        return _elementwise(step, values, i, result)
    in_order = isinstance(op, DimShuffle) and list(op.shuffle) == sorted(op.shuffle)
    sum_of_one = isinstance(op, Sum) and not np.ndim(values[0])
    if in_order or sum_of_one or isinstance(op, _SAME_ENTRIES):
        return (lambda block: block) if i == 0 else None
    if isinstance(op, _REARRANGING) or (isinstance(op, _UPDATING) and op.set_instead_of_inc):
        return _gathering(_sources(step, values, i, index))
    if isinstance(op, _UPDATING):
        return (lambda block: block) if i == 0 else _scattering(step, values)
    if step.is_matmul or _is_sparse_product(op):
        return _product(values[0], values[1], i)
    if hasattr(op, "operator"):
        return _by_matrix(op.operator(np.shape(values[0])))
    if isinstance(op, Sum):
        kept = np.sum(np.empty(np.shape(values[0]), bool), axis=op.axis, keepdims=True).shape
        targets = np.broadcast_to(np.arange(np.size(result)).reshape(kept), np.shape(values[0]))
        return _by_matrix(matrices.selection(targets.ravel(), np.size(result)).T)
    if _is_cumsum(op):
        layout = (-1,) if op.axis is None else np.shape(values[0])
        axis = (op.axis or 0) % len(layout)
        return lambda b: np.cumsum(_dense(b).reshape(*layout, b.shape[1]), axis).reshape(b.shape)
    return _by_pushforward(step, values, i, index)


def _dense(block: Matrix) -> Array:
    check_dense_size(*block.shape)
    return matrices.dense(block)


def check_dense_size(rows: int, columns: int) -> None:
    if rows * columns > DENSE_LIMIT:
        raise ModelError(
            f"The predictor's derivative needs a dense {rows:,} x {columns:,} matrix "
            f"({rows * columns * 8 / 1e9:.1f} GB), and the limit is {DENSE_LIMIT * 8 / 1e9:.1f} "
            "GB. Use fewer parameters in this term, or write it with a sparse matrix or "
            "pes.linear_map."
        )


def _by_matrix(matrix: Matrix) -> Local:
    return lambda block: matrices.product(matrix, block)


def _gathering(sources: Array) -> Local:
    def gather(block: Matrix) -> Matrix:
        if sources.min(initial=0) >= 0:
            return matrices.take_rows(block, sources)
        taken = matrices.take_rows(block, np.maximum(sources, 0))
        return _scaled((sources >= 0).astype(float), taken)

    return gather


def _sources(step: Step, values: list[Any], i: int, index: int) -> Array:
    """For each entry of the output, the entry of input ``i`` that it copies, or -1."""
    labels = [
        np.zeros(np.shape(value)) if getattr(v.type, "dtype", "").startswith("float") else value
        for v, value in zip(step.node.inputs, values, strict=True)
    ]
    labels[i] = np.arange(1.0, np.size(values[i]) + 1).reshape(np.shape(values[i]))
    if isinstance(step.op, _UPDATING):
        labels[1 - i] = np.zeros(np.shape(values[1 - i]))
    return np.asarray(step.run(*labels)[index]).astype(np.intp).ravel() - 1


def _scattering(step: Step, values: list[Any]) -> Local:
    if "reader" not in step.cache:
        plain = isinstance(step.op, subtensor.IncSubtensor)
        kind = subtensor.Subtensor if plain else subtensor.AdvancedSubtensor
        whole, _, *indices = step.node.inputs
        step.cache["reader"] = Step(kind(step.op.idx_list).make_node(whole, *indices))
    labels = np.arange(float(np.size(values[0]))).reshape(np.shape(values[0]))
    targets = np.asarray(step.cache["reader"].run(labels, *values[2:])[0]).astype(np.intp)
    sources = _spread(np.shape(values[1]), targets.shape)
    entries = (np.ones(targets.size), (targets.ravel(), sources))
    return _by_matrix(sparse.csr_array(entries, shape=(labels.size, np.size(values[1]))))


def _spread(small: tuple[int, ...], large: tuple[int, ...]) -> Array:
    return np.full(large, np.arange(math.prod(small)).reshape(small)).ravel()


def _scaled(factors: Array, block: Matrix) -> Matrix:
    """Scale rows, with zero times infinity taken as zero: an unused branch has no effect."""
    result = matrices.scale_rows(factors, block)
    if isinstance(result, np.ndarray):
        if not np.isfinite(result.sum()):
            result[(factors == 0)[:, None] | (block == 0)] = 0.0
    elif sparse.issparse(result) and not np.isfinite(result.data.sum()):
        unused = np.repeat(factors == 0, np.diff(result.indptr)) | (block.tocsr().data == 0)
        result.data[unused] = 0.0
    return result


def _elementwise(step: Step, values: list[Any], i: int, result: Any) -> Local | None:
    layout = np.shape(result)
    if i == 0 and isinstance(step.op.scalar_op, (ps.Second, ps.Switch)):
        return None
    factors = _partial(step, values, i)

    def local(block: Matrix) -> Matrix:
        if np.shape(values[i]) != layout:
            block = matrices.take_rows(block, _spread(np.shape(values[i]), layout))
        if factors is None:
            return block
        whole = factors if np.shape(factors) == layout else np.full(layout, factors, float)
        return _scaled(np.ravel(whole).astype(float, copy=False), block)

    return local


def _partial(step: Step, values: list[Any], i: int) -> Any:
    """The derivative in input ``i``; None stands for one."""
    scalar = step.op.scalar_op
    if isinstance(scalar, ps.Neg) or (isinstance(scalar, ps.Sub) and i == 1):
        return -1.0
    if isinstance(scalar, ps.Switch):
        return (values[0] != 0) == (i == 1)
    if isinstance(scalar, _SUMS):
        return None
    if isinstance(scalar, ps.Mul):
        others = values[:i] + values[i + 1 :]
        return others[0] if len(others) == 1 else np.prod(np.broadcast_arrays(*others), axis=0)
    if isinstance(scalar, ps.TrueDiv):
        return 1 / np.asarray(values[1], float) if i == 0 else -values[0] / values[1] ** 2
    spread = np.broadcast_arrays(*values)
    flat = [each.astype(float).ravel() for each in spread]
    return _partial_tape(scalar, len(values), i).run(*flat)[0].reshape(spread[0].shape)


@cache
def _partial_tape(scalar: Any, count: int, i: int) -> Tape:
    inputs = [pt.dvector() for _ in range(count)]
    try:
        partial = pt.grad(Elemwise(scalar)(*inputs).sum(), inputs[i], disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise _no_gradient(scalar) from error
    return Tape([partial], inputs)


def _no_gradient(op: Any) -> ModelError:
    return ModelError(
        f"The operation {op} has no gradient, and the model's parameters pass through it. "
        "Give it one, or fix those parameters with held={...}."
    )


def _product(left: Any, right: Any, i: int) -> Local:
    left = left[None, :] if left.ndim == 1 else left
    right = right[:, None] if right.ndim == 1 else right
    if left.ndim == 2 and right.ndim == 2:
        (rows, _), (_, columns) = left.shape, right.shape
        if i == 1 and columns == 1:
            return _by_matrix(left if sparse.issparse(left) else np.asarray(left, float))
        if i == 0 and rows == 1:
            return _by_matrix(right.T if sparse.issparse(right) else np.asarray(right.T, float))
        if sparse.issparse(left):
            return _by_matrix(sparse.kron(left, sparse.eye_array(columns), format="csr"))
    left, right = matrices.dense(left), matrices.dense(right)

    def local(block: Matrix) -> Matrix:
        own, width = (left, right)[i], block.shape[1]
        shapes = (*left.shape[:-1], 1), (*right.shape[:-2], 1, right.shape[-1])
        count = np.prod(np.broadcast_shapes(*shapes))
        if isinstance(block, np.ndarray) and count * width <= _DENSE_PRODUCT:
            tangents = block.T.reshape(width, *own.shape)
            return (tangents @ right if i == 0 else left @ tangents).reshape(width, -1).T
        remedy = "Use fewer rows, or write the product with pes.linear_map."
        require_memory(_SPARSE_COPIES * count * left.shape[-1], "This product's derivative", remedy)
        labels = np.arange(own.size).reshape(own.shape)
        pair = (labels, right) if i == 0 else (left, labels)
        spread = np.broadcast_arrays(pair[0][..., :, None, :], pair[1].mT[..., None, :, :])
        pointers = np.arange(0, spread[0].size + 1, left.shape[-1])
        entries = (spread[1 - i].ravel().astype(float), spread[i].ravel(), pointers)
        return matrices.product(sparse.csr_array(entries, shape=(count, own.size)), block)

    return local


def _by_pushforward(step: Step, values: list[Any], i: int, index: int) -> Local:
    """Any other operation, through PyTensor's own derivative, a column at a time."""
    if (i, index) not in step.cache:
        inputs = [each.type() for each in step.node.inputs]
        tangent = inputs[i].type()
        output = step.op.make_node(*inputs).outputs[index]
        try:
            moved = pushforward(output, inputs[i], tangent, disconnected_outputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise _no_gradient(step.op) from error
        step.cache[i, index] = Tape([moved], [*inputs, tangent])
    tape = step.cache[i, index]

    def columns(tangents: Iterable[Array]) -> Array:
        layout = np.shape(values[i])
        return np.stack([np.ravel(tape.run(*values, t.reshape(layout))[0]) for t in tangents], 1)

    def local(block: Matrix) -> Matrix:
        if block.shape[1] <= block.shape[0]:
            return columns(np.ascontiguousarray(_dense(block).T))
        return matrices.product(columns(np.eye(block.shape[0])), block)

    return local
