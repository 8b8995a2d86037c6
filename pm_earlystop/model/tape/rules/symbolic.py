"""PyTensor's own derivatives of one node, as tapes."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type, pullback
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.type import TensorType

from ..steps import Step, read_for_value
from ..tape import Tape


class Symbolic:
    """The pullback and pushforward between the ``active`` inputs of a step and one output.

    Either is None where PyTensor cannot build it. Both take the step's inputs and its results, so
    that neither runs the operation again.
    """

    def __init__(self, step: Step, active: Sequence[int], index: int) -> None:
        self.step, self.active, self.index = step, active, index
        self.inputs = [each.type() for each in step.node.inputs]
        self.tangents = [self.inputs[i].type() for i in active]
        self.cotangent = step.node.outputs[index].type()

    @cached_property
    def _outputs(self) -> list[Any]:
        return self.step.op.make_node(*self.inputs).outputs

    @cached_property
    def pull(self) -> Tape | None:
        """From the cotangent to one for each active input."""
        wrt = [self.inputs[i] for i in self.active]
        return self._tape(
            lambda: _transposed([self._outputs[self.index]], wrt, [self.cotangent]), []
        )

    @cached_property
    def push(self) -> Tape | None:
        """From the tangents to the output's. The cotangent gives only its shape."""

        def direct() -> list[Any]:
            moving = dict(zip(self.active, self.tangents, strict=True))
            tangents = [moving.get(i, disconnected_type()) for i in range(len(self.inputs))]
            return [self.step.op.pushforward(self.inputs, self._outputs, tangents)[self.index]]

        def twice_back() -> list[Any]:
            return _transposed(
                self.pull.outputs if self.pull else [], [self.cotangent], self.tangents
            )

        return (self.pull and self._tape(twice_back, self.tangents)) or self._tape(
            direct, self.tangents
        )

    def _tape(self, build: Callable[[], list[Any]], tangents: list[Any]) -> Tape | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = build()
            if not all(isinstance(each.type, TensorType) for each in outputs):
                return None
            # A gradient often calls its own operation again, for results that are at hand.
            again = {
                pair[0]: pair[1]
                for node in toposort(outputs, blockers=self._outputs)
                if node.op == self.step.op and node.inputs == self._outputs[0].owner.inputs
                for pair in zip(node.outputs, self._outputs, strict=True)
            }
            outputs = graph_replace(outputs, again, strict=False) if again else outputs
            return Tape(outputs, [*self.inputs, *self._outputs, self.cotangent, *tangents])
        except Exception:  # An operation has many ways to say that it has no gradient.
            return None

    def at(self, tape: Tape, values: Sequence[Any], results: Sequence[Any]) -> Tape:
        """``tape`` as a function of its tangents or cotangent alone."""
        known = dict(zip([*self.inputs, *self._outputs], [*values, *results], strict=True))
        if tape is not self.pull:
            known[self.cotangent] = np.zeros(np.shape(results[self.index]))
        return tape.given(known)

    @cached_property
    def is_constant(self) -> bool:
        """Whether the derivative's graph takes nothing but shapes from the active inputs."""
        if (tape := self.pull or self.push) is None:
            return False
        sources = walk(tape.outputs, lambda v: read_for_value(v.owner) if v.owner else [])
        return {self.inputs[i] for i in self.active}.isdisjoint(sources)


def _transposed(outputs: list[Any], inputs: list[Any], seeds: list[Any]) -> list[Any]:
    """The pullback, which must reach every input and use the seeds."""
    # PyTensor takes a seed as an output's whole cotangent, even if another output is made from it.
    copies = [each.copy() for each in outputs]
    results = pullback(copies, inputs, seeds, None, "ignore", "disconnected")
    if set(seeds).isdisjoint(ancestors(results)):
        raise NotImplementedError
    return list(results)
