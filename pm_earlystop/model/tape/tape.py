"""Evaluating a PyTensor graph with NumPy and without compiling.

Compiling takes seconds, far longer than most fits. A tape runs each node's own Python
implementation, and computes in double precision where the graph says single.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pytensor import scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from ...core.linalg.matrices import Array
from ..private import IfElse, ParameterValueError
from .loops import ScanLayout, on_vectors, run_scalar_graph
from .steps import NARROW, Run, Step, batched, compiled, dtype_of, read_for_value, widened

_INTERPRETED_NODES = 300_000  # Running this many takes about as long as compiling a Scan.


class Tape:
    """Computes ``outputs`` from ``inputs``. Whatever does not depend on those is computed once."""

    def __init__(self, outputs: Sequence[Variable[Any, Any]], inputs: Iterable[Any] = ()) -> None:
        self.outputs, self.inputs = list(outputs), list(inputs)
        self.constants: dict[Any, Any] = {}
        nodes = list(toposort(self.outputs, blockers=self.inputs))
        if any(issubclass(kind, IfElse) for kind in {type(node.op) for node in nodes}):
            self._lay_out(_lazily(nodes, self.outputs, self.inputs))
        else:
            self._lay_out((node, _step(node)) for node in nodes)

    @np.errstate(all="ignore")
    def _lay_out(self, steps: Iterable[tuple[Any, Step]]) -> None:
        """Keep the steps that depend on the inputs, and run the others now."""
        self.steps: list[tuple[Apply[Any], Step]] = []
        varying = set(self.inputs)
        for node, step in steps:
            fixed = [each for each in node.inputs if each not in varying]
            self._fix(fixed)
            if len(fixed) < len(node.inputs):
                varying.update(node.outputs)
                self.steps.append((node, step))
            else:
                values = step.run(*(self.constants[each] for each in node.inputs))
                self.constants.update(zip(node.outputs, values, strict=True))
        self._fix(each for each in self.outputs if each not in varying)
        self.needed = {*self.outputs, *(each for node, _ in self.steps for each in node.inputs)}
        self.constants = {key: value for key, value in self.constants.items() if key in self.needed}
        self.narrow = [each for each in self.inputs if dtype_of(each) in NARROW]

    def _fix(self, variables: Iterable[Any]) -> None:
        for variable in variables:
            if variable in self.constants:
                continue
            if isinstance(variable, Constant):
                self.constants[variable] = widened(variable.data)
            elif isinstance(variable, SharedVariable):
                self.constants[variable] = widened(variable.get_value(borrow=True))
            else:
                raise KeyError(f"No value was given for {variable}")

    @cached_property
    def schedule(self) -> list[tuple[list[int], set[Any]]]:
        """For each step, the outputs needed for more than shape, and the inputs it uses last."""
        flowing, later, schedule = set(self.outputs), set(self.outputs), []
        for node, _ in reversed(self.steps):
            own = [index for index, each in enumerate(node.outputs) if each in flowing]
            schedule.append((own, set(node.inputs) - later))
            flowing.update(read_for_value(node) if own else ())
            later.update(node.inputs)
        return schedule[::-1]

    def given(self, values: Mapping[Any, Any]) -> Self:
        """The tape of the other inputs, with all that depends on ``values`` alone computed."""
        rest = object.__new__(type(self))
        rest.outputs, rest.inputs = self.outputs, [v for v in self.inputs if v not in values]
        rest.constants = {**self.constants, **values}
        rest._lay_out(self.steps)
        return rest

    def run(self, *values: Any) -> list[Any]:
        return self(dict(zip(self.inputs, values, strict=True)))

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[Any, Any]) -> list[Any]:
        known = {**self.constants, **values}
        if self.narrow:
            known.update((each, widened(values[each])) for each in self.narrow if each in values)
        for node, step in self.steps:
            results = step.run(*[known[each] for each in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        return [known[each] for each in self.outputs]


def evaluate(variable: Any, values: Mapping[Any, Any] | None = None) -> Array:
    values = values or {}
    return np.asarray(Tape([variable], values)(values)[0])


class Nested(Step):
    """A node whose operation holds a graph, which runs on a tape of its own."""

    @cached_property
    def inner(self) -> Tape:
        if isinstance(self.op, Elemwise):
            return Tape(*on_vectors(self.op.scalar_op))
        return Tape(self.op.inner_outputs, self.op.inner_inputs)

    @cached_property
    def run(self) -> Run:
        if isinstance(self.op, Elemwise):
            return lambda *values: run_scalar_graph(self.op.scalar_op, self.inner.run, values)
        if isinstance(self.op, Blockwise):
            return batched(self.node, _step)
        return self._scan if isinstance(self.op, Scan) else self.inner.run

    @cached_property
    def layout(self) -> ScanLayout:
        return ScanLayout(self.node)

    @cached_property
    def _compiled(self) -> Run | None:
        """The compiled Scan, unless that would compute in single precision."""
        computing = (
            v for v in ancestors(self.inner.outputs) if v.owner and len(v.owner.inputs) > 1
        )
        narrow = any(dtype_of(each) in NARROW for each in (*self.node.outputs, *computing))
        return None if narrow else compiled(self.node)

    def _scan(self, *values: Any) -> Sequence[Any]:
        """Interpret the loop until that has cost as much as compiling it."""
        if values[0] > 0 and not self.layout.is_whole(values):
            return compiled(self.node)(*values)
        work = self.cache["work"] = self.cache.get("work", 0) + int(values[0]) * self._pass_cost
        if work > _INTERPRETED_NODES and self._compiled:
            # A failed check raises in compiled code, and gives minus infinity on a tape.
            with suppress(ParameterValueError):
                return self._compiled(*values)
        return self.layout.run(self.inner.run, values)

    @cached_property
    def _pass_cost(self) -> int:
        return len(self.inner.steps) + len(self.inner.inputs)


def _step(node: Apply[Any]) -> Step:
    op = node.op
    kinds: Any = type(getattr(op, "scalar_op", op)), type(op)
    if not _may_nest(*kinds):
        return Step(node)
    if isinstance(op, Blockwise) and op.batch_ndim(node) == 0:
        return _step(op.core_op.make_node(*node.inputs))
    if isinstance(op, Blockwise) and (op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None)):
        return Step(node)
    return Choice(node, node.inputs[1:]) if isinstance(op, IfElse) else Nested(node)


@cache
def _may_nest(scalar: type, kind: type) -> bool:
    if issubclass(kind, Elemwise):
        return issubclass(scalar, ps.ScalarInnerGraphOp)
    return issubclass(kind, Blockwise | IfElse | OpFromGraph | Scan)


class Choice(Step):
    """An ``ifelse``. It takes the condition and the ``sources`` of both branches, and runs one."""

    def __init__(self, node: Apply[Any], sources: Sequence[Any]) -> None:
        super().__init__(node)
        self.sources = list(sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self.node, self.sources)

    def branch(self, condition: Any) -> Tape:
        if (first := 1 if condition else 1 + self.op.n_outs) not in self.cache:
            self.cache[first] = Tape(self.node.inputs[first : first + self.op.n_outs], self.sources)
        return self.cache[first]

    @cached_property
    def run(self) -> Run:
        return lambda condition, *values: self.branch(condition).run(*values)


class _Wiring(NamedTuple):
    """Stands in for the node of a `Choice`."""

    op: Any
    inputs: list[Any]
    outputs: list[Any]


def _lazily(nodes: list[Any], outputs: list[Any], inputs: list[Any]) -> list[tuple[Any, Step]]:
    """The steps for ``nodes``, less those that only a branch of an ``ifelse`` needs."""
    given = set(inputs)

    def certain(variable: Any) -> list[Any]:
        if variable in given or (node := variable.owner) is None:
            return []
        return node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs

    eager = {each.owner for each in walk(outputs, certain) if each not in given}
    steps: list[tuple[Any, Step]] = []
    for node in (node for node in nodes if node in eager):
        if isinstance(node.op, IfElse):
            sources = [v for v in ancestors(node.inputs[1:], given) if v in given]
            wiring = _Wiring(node.op, [node.inputs[0], *sources], node.outputs)
            steps.append((wiring, Choice(node, sources)))
        else:
            steps.append((node, _step(node)))
        given.update(node.outputs)
    return steps
