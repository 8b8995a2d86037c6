"""Running one node of a graph with NumPy, in double precision whatever the graph declares."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.mode import Mode
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor.basic import AllocEmpty, ARange
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Dot, Prod, ProdWithoutZeros, Sum
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from ..private import CheckParameterValue

type Run = Callable[..., Sequence[Any]]

NARROW = ("float16", "float32")
_UNWRITTEN = (NotImplementedError, MethodNotDefined)
_SHAPE_READERS = (Shape, Shape_i, ps.Second)
_KEPT_FUNCTIONS = 64  # Compiled operations, which every tape that holds the same one shares.

_FAST: dict[type, Callable[..., Any]] = {
    ps.Second: lambda like, value: np.full(np.broadcast_shapes(like.shape, value.shape), value),
    ps.Softplus: lambda x: np.logaddexp(0.0, x),
    ps.Identity: lambda x: x,
    ps.Cast: lambda x: x,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.TriGamma: lambda x: special.zeta(2, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
}
"""Real scalar operations that PyTensor would run in a Python loop, or at another precision."""


def dtype_of(variable: Any) -> str:
    return getattr(variable.type, "dtype", "")


def is_real(variable: Any) -> bool:
    return dtype_of(variable).startswith("float")


def widened(value: Any) -> Any:
    """``value``, in double precision if it holds numbers in less."""
    dtype = getattr(value, "dtype", None)
    return value.astype(float) if dtype is not None and dtype.char in "ef" else value


def wide(variable: Any) -> Any:
    """A new variable like ``variable``, in double precision if that one is in less."""
    narrow = dtype_of(variable) in NARROW
    return (variable.type.clone(dtype="float64") if narrow else variable.type)()


def read_for_value(node: Any) -> list[Any]:
    """The inputs of ``node``, less one that gives only its shape."""
    return node.inputs[type(getattr(node.op, "scalar_op", node.op)) in _SHAPE_READERS :]


class Step:
    """One node, ready to run."""

    def __init__(self, node: Apply[Any]) -> None:
        self.node, self.op = node, node.op
        self.cache: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.node,)

    @cached_property
    def core_op(self) -> Any:
        return self.op.core_op if isinstance(self.op, Blockwise) else self.op

    @cached_property
    def run(self) -> Run:
        op, node = self.op, self.node
        if isinstance(op, Elemwise) and (direct := _elementwise(op.scalar_op, node)):
            return direct
        if isinstance(self.core_op, Dot) and is_real(node.outputs[0]):
            return lambda left, right: [np.asarray(left @ right, float)]
        if isinstance(op, Sum) and node.inputs[0].type.ndim == 0:
            # PyMC's CAR density sums a scalar over axis 0, and counts on a rewrite to drop that.
            dtype = wide(node.outputs[0]).dtype
            return lambda value: [np.asarray(value, dtype)]
        if isinstance(op, Sum | Prod) and is_real(node.outputs[0]):
            ufunc = np.add if isinstance(op, Sum) else np.multiply
            return lambda value: [np.asarray(ufunc.reduce(value, op.axis, float))]
        if isinstance(op, ProdWithoutZeros) and is_real(node.outputs[0]):
            return lambda x: [np.asarray(np.prod(x, op.axis, where=x != 0) * x.any(op.axis))]
        if isinstance(op, CheckParameterValue):
            return lambda x, *valid: [x if all(valid) else np.full_like(x, -np.inf, float)]
        if isinstance(op, AllocEmpty):
            dtype = wide(node.outputs[0]).dtype
            return lambda *shape: [np.zeros([int(each) for each in shape], dtype)]
        return compiled(node) if isinstance(op, HasInnerGraph) else _performed(node)


def _elementwise(scalar: Any, node: Apply[Any]) -> Run | None:
    """NumPy's function for a real result or a comparison, if there is one."""
    real, dtypes = is_real(node.outputs[0]), [each.type.dtype for each in node.inputs]
    if not (real or isinstance(scalar, ps.LogicalComparison | ps.Second)):
        return None
    if any(dtype.startswith("complex") for dtype in dtypes):
        return None
    function, spec = _FAST.get(type(scalar)), getattr(scalar, "nfunc_spec", None)
    if spec and spec[1:] == (len(dtypes), 1):
        function = import_func_from_string(spec[0])
    if function is None:
        return None
    computed = dtypes[1:] if isinstance(scalar, ps.Switch | ps.Second) else dtypes
    if real and not all(dtype.startswith("float") for dtype in computed):
        return lambda *values: [np.asarray(function(*[np.asarray(v, float) for v in values]))]
    return lambda *values: [np.asarray(function(*values))]


def _performed(declared: Apply[Any]) -> Run:
    """The operation's Python implementation, or failing that its compiled one."""
    node = _wide_node(declared)
    op = node.op
    others: list[Run] = []
    op.prepare_node(node, None, None, "py")
    destroyed = [i for inputs in op.destroy_map.values() for i in inputs]

    def perform(*values: Any) -> Sequence[Any]:
        if not others:
            inputs, storage = list(values), [[None] for _ in node.outputs]
            for i in destroyed:
                inputs[i] = inputs[i].copy()
            try:
                op.perform(node, inputs, storage)
                return [cell[0] for cell in storage]
            except _UNWRITTEN:
                others.append(compiled(node))
        return others[0](*values)

    return perform if node is declared and _is_plain(node) else _as_declared(perform, node)


def _is_builtin(op: Any) -> bool:
    """Whether ``op`` is one of PyTensor's own, which take their precision from the node."""
    module = type(op).__module__
    own = module.startswith("pytensor.") and not module.startswith("pytensor.link")
    return own and not isinstance(op, FromFunctionOp)


def _is_plain(node: Apply[Any]) -> bool:
    narrow = any(dtype_of(each) in NARROW for each in (*node.inputs, *node.outputs))
    return _is_builtin(node.op) and not narrow


def _wide_node(node: Apply[Any]) -> Apply[Any]:
    """``node`` in double precision, unless its operation insists on less."""
    op = node.op
    if not any(dtype_of(each) in NARROW for each in (*node.inputs, *node.outputs)):
        return node
    inputs = [wide(each) if dtype_of(each) in NARROW else each for each in node.inputs]
    if _is_builtin(op):
        op = ARange("float64") if isinstance(op, ARange) else op
        return Apply(op, inputs, [wide(each) for each in node.outputs])
    try:
        return op.make_node(*inputs)
    except TypeError, ValueError, AssertionError:
        return node


def _as_declared(run: Run, node: Apply[Any]) -> Run:
    """``run`` with inputs at the precision that ``node`` declares, and results as wide arrays."""
    narrow = [dtype_of(each) if dtype_of(each) in NARROW else None for each in node.inputs]
    dense = [wide(v).dtype if type(v.type) is pt.TensorType else None for v in node.outputs]

    def cast(*values: Any) -> list[Any]:
        results = run(*(v.astype(to) if to else v for v, to in zip(values, narrow, strict=True)))
        pairs = zip(results, dense, strict=True)
        return [np.asarray(result, to) if to else widened(result) for result, to in pairs]

    return cast


def compiled(node: Apply[Any]) -> Run:
    """``node`` as a compiled function, which is built when it is first called."""
    types = tuple(each.type for each in node.inputs), tuple(each.type for each in node.outputs)
    return _as_declared(_compiled(node.op, *types), node)


@lru_cache(_KEPT_FUNCTIONS)
def _compiled(op: Any, input_types: tuple[Any, ...], output_types: tuple[Any, ...]) -> Run:
    inputs = [each() for each in input_types]
    outputs = Apply(op, inputs, [each() for each in output_types]).outputs
    own_thunk = type(op).make_thunk.__module__.split(".")[0] != "pytensor"
    modes = [Mode("vm", None)] if own_thunk else [None, "CVM", "NUMBA"]
    functions: list[Run] = []

    def run(*values: Any) -> Sequence[Any]:
        while True:
            try:
                if not functions:
                    functions.append(pytensor.function(inputs, outputs, modes[0]))
                return functions[0](*values)
            except _UNWRITTEN:
                if len(modes) == 1:
                    raise
                del modes[0], functions[:]

    return run


def batched(node: Apply[Any], core_step: Callable[[Apply[Any]], Step]) -> Run:
    """A `Blockwise` node, as a loop over its core operation."""
    depth, op = node.op.batch_ndim(node), node.op.core_op
    cores = [pt.tensor(dtype=each.dtype, shape=each.type.shape[depth:]) for each in node.inputs]
    core = core_step(op.make_node(*cores))

    def run(*values: Any) -> list[Any]:
        batch = np.broadcast_shapes(*(each.shape[:depth] for each in values))
        if isinstance(op, SolveBase) and op.b_ndim == 1 and values[0].shape[:depth] == (1,) * depth:
            matrix, sides = values[0][(0,) * depth], values[1].reshape(-1, values[1].shape[-1])
            return [core.run(matrix, sides.T)[0].T.reshape(values[1].shape)]
        spread = [np.broadcast_to(each, batch + each.shape[depth:]) for each in values]
        if 0 in batch:
            shapes = (batch + tuple(n or 0 for n in v.type.shape[depth:]) for v in node.outputs)
            return [np.zeros(s, wide(v).dtype) for s, v in zip(shapes, node.outputs, strict=True)]
        rows = [core.run(*(each[*at, ...] for each in spread)) for at in np.ndindex(batch)]
        stacks = (np.array(each) for each in zip(*rows, strict=True))
        return [each.reshape(batch + each.shape[1:]) for each in stacks]

    return run
