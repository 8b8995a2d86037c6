"""The derivative of a Scan, with nothing compiled.

Once the loop has run, every pass's inputs are known, so the body is linearized for all passes at
once. What links one pass to the next is then a sparse triangular system.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ....core.linalg import matrices
from ....core.linalg.matrices import Array, Matrix, is_operator
from ..derivatives import Blocks, Dual, Order, by_products, gathered, summed, zeros
from ..steps import is_real
from ..tape import Nested, Tape
from .rowwise import recurrence
from .rule import Linearize

_WRITTEN = object()
"""The key of blocks in the entries that the loop writes."""


def push(
    step: Nested, inputs: list[Dual], results: Sequence[Any], linearize: Linearize
) -> dict[int, tuple[Blocks, Order]] | None:
    """Each output's blocks and order, or None if the passes cannot be laid side by side."""
    layout, values = step.layout, [each.value for each in inputs]
    if layout.untraced or layout.as_while or not layout.is_whole(values):
        return None
    passes = _Passes(step, inputs, results)
    if step.cache.setdefault("side by side", True) is False:
        return None
    try:
        written = linearize(passes.body, passes.seeds())
    except ValueError, TypeError, NotImplementedError, IndexError:
        # Shapes change from pass to pass.
        step.cache["side by side"] = False
        return None
    if (totals := passes.solved(written)) is None:
        return None
    order = max(each.order for each in written)
    return {k: (passes.blocks_at(k, last, totals), order) for k, last in enumerate(passes.last)}


class _Passes:
    """Numbers the entries that a Scan writes, pass by pass, and finds those that it reads."""

    def __init__(self, step: Nested, inputs: list[Dual], results: Sequence[Any]) -> None:
        self.step, self.layout, self.inputs, self.results = step, step.layout, inputs, results
        self.count = int(inputs[0].value)
        self.sizes = [np.size(each[0]) for each in results]
        self.edges = np.cumsum([0, *(self.sizes[tap.output] for tap in self.layout.writes)])
        self.total = self.count * int(self.edges[-1])
        self.last = [self._writers(k, np.arange(len(x)), self.count) for k, x in enumerate(results)]
        times = np.arange(self.count)
        self.read = [self._writers(k, times + offset, times) for k, offset in self.layout.reads]

    def _writers(self, output: int, rows: Array, before: Any) -> Array:
        """For each entry in ``rows`` of a buffer, its last write ``before`` a pass, or -1."""
        firsts = np.full(rows.shape, -1)
        for tap, edge in zip(self.layout.writes, self.edges, strict=False):
            when = rows - tap.offset
            done = (tap.output == output) & (when >= 0) & (when < before)
            firsts = np.maximum(firsts, np.where(done, when * self.edges[-1] + edge, -1))
        entries = firsts[:, None] + np.arange(self.sizes[output])
        return np.where(firsts[:, None] >= 0, entries, -1).ravel()

    @property
    def body(self) -> Tape:
        """The body with a leading axis of passes on all but its constants."""
        if "body" not in self.step.cache:
            graph = self.step.op.fgraph.unfreeze()
            moving = graph.inputs[: len(self.layout.sequences) + len(self.layout.reads)]
            stacks = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in moving}
            count, outputs = pt.lscalar(), []
            for one, all_ in zip(
                graph.outputs, vectorize_graph(graph.outputs, stacks), strict=True
            ):
                shape = tuple(all_.shape)[all_.ndim - one.ndim :]
                outputs.append(pt.broadcast_to(all_, (count, *shape)))
            inputs = [*stacks.values(), *graph.inputs[len(moving) :], count]
            self.step.cache["body"] = Tape(outputs, inputs)
        return self.step.cache["body"]

    def _moving_outputs(self) -> set[int]:
        """The outputs that the seeds reach, by any number of passes."""
        layout, inner = self.layout, self.step.inner
        seeded = [bool(each.blocks or each.order) for each in self.inputs]
        moving = {k for k, i in enumerate(layout.buffers) if seeded[i]}
        for _ in self.results:
            flags = [seeded[i] for i in layout.sequences] + [k in moving for k, _ in layout.reads]
            flags += [seeded[i] for i in layout.constants]
            live = {variable for variable, flag in zip(inner.inputs, flags, strict=True) if flag}
            pairs = zip(layout.writes, inner.outputs, strict=True)
            moving |= {tap.output for tap, each in pairs if not live.isdisjoint(ancestors([each]))}
        return moving

    def seeds(self) -> dict[Any, Dual]:
        """The body's inputs in every pass."""
        layout, count, moving = self.layout, self.count, self._moving_outputs()
        sequences = []
        for dual in (self.inputs[i] for i in layout.sequences):
            rows = np.arange(dual.value[:count].size)
            blocks = {key: gathered(block, rows) for key, block in dual.blocks.items()}
            sequences.append(Dual(dual.value[:count], blocks))
        rest = [*(self.inputs[i] for i in layout.constants), Dual(np.array(count))]
        read = []
        states = self._states([each.value for each in sequences], [each.value for each in rest])
        for (k, offset), writers, value in zip(layout.reads, self.read, states, strict=True):
            blocks = self.blocks_at(k, writers, {}, offset)
            if k in moving and is_real(self.step.node.outputs[k]):
                blocks[_WRITTEN] = matrices.selection(writers, self.total)
            read.append(Dual(value, blocks))
        return dict(zip(self.body.inputs, [*sequences, *read, *rest], strict=True))

    def _states(self, sequences: list[Any], rest: list[Any]) -> list[Array]:
        """What each pass read. A gradient's Scan overwrites some of that, which is run again."""
        written, kept = np.zeros(self.total + 1), np.zeros(self.total + 1, bool)
        for writers, result in zip(self.last, self.results, strict=True):
            written[writers], kept[writers] = np.ravel(result), True
        for _ in range(self.count):
            states = []
            for (k, offset), writers in zip(self.layout.reads, self.read, strict=True):
                given = self.inputs[self.layout.buffers[k]].value[offset : offset + self.count]
                state = np.where(writers >= 0, written[writers], given.ravel())
                states.append(state.astype(given.dtype, copy=False).reshape(given.shape))
            if all(kept[writers[writers >= 0]].all() for writers in self.read):
                break
            outputs = self.body.run(*sequences, *states, *rest)
            again = np.append(np.hstack([each.reshape(self.count, -1) for each in outputs]), 0.0)
            if np.array_equal(again[~kept], written[~kept], equal_nan=True):
                break
            written = np.where(kept, written, again)
        return states

    def solved(self, written: list[Dual]) -> Blocks | None:
        """The blocks of all written entries, with each pass's effect on later ones."""
        firsts = np.cumsum([0, *(np.size(each.value) for each in written)])
        places = [a + np.arange(b - a).reshape(self.count, -1) for a, b in pairwise(firsts)]
        by_pass = np.hstack(places).ravel()
        widths = {key: block.shape[1] for each in written for key, block in each.blocks.items()}

        def stacked(key: Any) -> Matrix:
            parts = [d.blocks.get(key, zeros(np.size(d.value), widths[key])) for d in written]
            return gathered(matrices.join(parts, 0), by_pass)

        direct = {key: stacked(key) for key in widths}
        if (links := direct.pop(_WRITTEN, None)) is None:
            return direct
        if is_operator(links):
            return None
        return summed([(by_products(recurrence(sparse.csr_array(links))), direct)])

    def blocks_at(self, output: int, writers: Array, totals: Blocks, offset: int = 0) -> Blocks:
        """The blocks of a buffer's rows from ``offset``: as written, or else as it was given."""
        buffers = self.layout.buffers
        given = self.inputs[buffers[output]].blocks if output < len(buffers) else {}
        unwritten = np.where(writers < 0, np.arange(writers.size) + offset * self.sizes[output], -1)
        return summed(
            [
                (lambda block: gathered(block, writers), totals),
                (lambda block: gathered(block, unwritten), given),
            ]
        )
