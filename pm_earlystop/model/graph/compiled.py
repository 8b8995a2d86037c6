"""Graphs that are run too often, or loop too much, to be interpreted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.ode import DifferentialEquation
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from ..tape.tape import Tape
from .graph import Expression

_PATIENCE = 20_000  # Calls that cost as much to interpret as the graph, of any size, to compile.
_LIBRARIES = ("pytensor.", "pymc.", "pm_earlystop.")


def _operations(outputs: Iterable[Expression]) -> Iterator[Any]:
    for node in toposort(list(outputs)):
        op = getattr(node.op, "core_op", node.op)
        yield from _operations(op.inner_outputs) if isinstance(op, OpFromGraph) else [op]


def _is_black_box(op: Any) -> bool:
    return isinstance(op, DifferentialEquation) or not type(op).__module__.startswith(_LIBRARIES)


def is_dear(outputs: Iterable[Expression]) -> bool:
    """Whether they pass through a loop, a solver or an operation of the user's own."""
    return any(isinstance(op, Scan) or _is_black_box(op) for op in _operations(outputs))


class Function:
    """Outputs that are interpreted until compiling them would pay, as it does at once for loops."""

    def __init__(self, outputs: Sequence[Expression], inputs: Sequence[Expression]) -> None:
        self.outputs, self.inputs, self.calls = list(outputs), list(inputs), 0
        operations = list(_operations(outputs))
        self.patience: float = 0 if any(isinstance(op, Scan) for op in operations) else _PATIENCE
        # Compiled code would round to single precision, and run a black box no faster.
        if any(each.dtype == "float32" for each in inputs) or any(map(_is_black_box, operations)):
            self.patience = np.inf

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.outputs, self.inputs)

    @cached_property
    def _compiled(self) -> Callable[..., list[Any]]:
        return pm.compile(self.inputs, self.outputs, on_unused_input="ignore")

    def __call__(self, *values: Any) -> list[Any]:
        self.calls += 1
        return (self._compiled if self.calls > self.patience else self._tape.run)(*values)
