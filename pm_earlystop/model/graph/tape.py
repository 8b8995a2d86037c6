"""Evaluating a PyTensor graph with NumPy and without compiling.

Compiling takes seconds, far longer than most fits. A tape runs each node's own Python
implementation.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from ...core.linalg.matrices import Array

_FAST: dict[type, Callable[..., Any]] = {
    ps.Second: lambda like, value: np.full(np.broadcast_shapes(like.shape, value.shape), value),
    ps.Softplus: lambda x: np.logaddexp(0.0, x),
    ps.Identity: lambda x: x,
    ps.Clip: np.clip,
    ps.TriGamma: lambda x: special.zeta(2, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}
"""Scalar operations that PyTensor would otherwise run in a Python loop."""


def _numpy_function(op: Elemwise, node: Apply[Any]) -> Callable[..., Any] | None:
    """The function behind ``op``, where calling it directly gives the same type of result."""
    spec = getattr(op.scalar_op, "nfunc_spec", None)
    doubles = all(each.type.dtype == "float64" for each in (*node.inputs, *node.outputs))
    usable = spec and doubles and spec[1:] == (len(node.inputs), 1)
    return import_func_from_string(spec[0]) if spec and usable else None


class Step:
    """One node, ready to run."""

    def __init__(self, node: Apply[Any]) -> None:
        self.node, self.op = node, node.op
        if isinstance(self.op, Blockwise) and self.op.batch_ndim(node) == 0:
            self.op = self.op.core_op
            self.node = self.op.make_node(*node.inputs)
        self.cache: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Step, (self.node,)

    @cached_property
    def inner(self) -> "Tape | None":
        if isinstance(self.op, OpFromGraph):
            return Tape(self.op.inner_outputs, self.op.inner_inputs)
        return None

    @cached_property
    def is_matmul(self) -> bool:
        return isinstance(getattr(self.op, "core_op", self.op), Dot)

    @cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        op, node = self.op, self.node
        if self.inner is not None:
            return self.inner.run
        if self.is_matmul:
            return lambda left, right: [left @ right]
        if isinstance(op, Elemwise) and type(op.scalar_op) in _FAST:
            return lambda *values: [np.asarray(_FAST[type(op.scalar_op)](*values))]
        if isinstance(op, Elemwise) and (function := _numpy_function(op, node)):
            return lambda *values: [np.asarray(function(*values))]
        if isinstance(op, Sum) and node.inputs[0].type.ndim == 0:
            # PyMC's CAR density sums a scalar over axis 0, and counts on a rewrite to drop that.
            return lambda value: [value]
        if isinstance(op, CheckParameterValue):
            return lambda x, *valid: [x if all(valid) else np.full_like(x, -np.inf, float)]
        if isinstance(op, HasInnerGraph):
            # A Scan has no implementation short of compiling its body.
            inputs = [each.type() for each in node.inputs]
            outputs = op.make_node(*inputs).outputs
            return pytensor.function(inputs, outputs, on_unused_input="ignore")
        if isinstance(op, Elemwise | Blockwise):
            op.prepare_node(node, None, None, "py")

        def perform(*values: Any) -> list[Any]:
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            op.perform(node, list(values), storage)
            return [cell[0] for cell in storage]

        return perform


class Tape:
    """Computes ``outputs`` from ``inputs``. Whatever does not depend on those is computed once."""

    def __init__(self, outputs: Sequence[Variable[Any, Any]], inputs: Iterable[Any] = ()) -> None:
        self.outputs, self.inputs = list(outputs), list(inputs)
        self.constants: dict[Any, Any] = {}
        self.steps: list[tuple[Apply[Any], Step]] = []
        varying = set(self.inputs)
        for node in toposort(self.outputs, blockers=self.inputs):
            fixed = [each for each in node.inputs if each not in varying]
            self._fix(fixed)
            if len(fixed) < len(node.inputs):
                varying.update(node.outputs)
                self.steps.append((node, Step(node)))
            else:
                values = Step(node).run(*(self.constants[each] for each in node.inputs))
                self.constants.update(zip(node.outputs, values, strict=True))
        self._fix(each for each in self.outputs if each not in varying)
        needed = {*self.outputs, *(each for node, _ in self.steps for each in node.inputs)}
        self.constants = {key: value for key, value in self.constants.items() if key in needed}
        self.last_use = {each: node for node, _ in self.steps for each in node.inputs}

    def _fix(self, variables: Iterable[Any]) -> None:
        for variable in variables:
            if isinstance(variable, Constant):
                self.constants[variable] = variable.data
            elif isinstance(variable, SharedVariable):
                self.constants[variable] = variable.get_value(borrow=True)
            elif variable not in self.constants:
                raise KeyError(f"No value was given for {variable}")

    def run(self, *values: Any) -> list[Any]:
        return self(dict(zip(self.inputs, values, strict=True)))

    def __call__(self, values: Mapping[Any, Any]) -> list[Any]:
        known = {**self.constants, **values}
        for node, step in self.steps:
            results = step.run(*[known[each] for each in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        return [known[each] for each in self.outputs]


def evaluate(variable: Any, values: Mapping[Any, Any] | None = None) -> Array:
    values = values or {}
    return np.asarray(Tape([variable], values)(values)[0])
