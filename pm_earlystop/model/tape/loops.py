"""PyTensor's two kinds of loop, run a pass at a time by a function for their body."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor import as_tensor, tensor
from pytensor.tensor.elemwise import Elemwise

from .steps import Run, wide


class Tap(NamedTuple):
    """A Scan's pass ``t`` reads, or writes, row ``t + offset`` of the buffer of one ``output``."""

    output: int
    offset: int


class ScanLayout:
    """Which of a Scan's inputs are what, and where its body reads and writes.

    The body takes an entry of each sequence, the `reads`, the `untraced` states and the
    `constants`. It returns the `writes`, the untraced states and, in a while loop, whether to stop.
    """

    def __init__(self, node: Apply[Any]) -> None:
        info = node.op.info
        lagged = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        read = [*info.mit_mot_in_slices, *lagged]
        written = [*info.mit_mot_out_slices, *[(0,)] * (len(lagged) + info.n_nit_sot)]
        self.lags = [-min(0, *taps) for taps in read] + [0] * info.n_nit_sot
        self.reads, self.writes = (
            [Tap(k, tap + self.lags[k]) for k, taps in enumerate(each) for tap in taps]
            for each in (read, written)
        )
        edges = np.cumsum([1, info.n_seqs, len(read), info.n_untraced_sit_sot, info.n_nit_sot])
        self.sequences, self.buffers, self.untraced, self.lengths, self.constants = (
            range(a, b) for a, b in zip(edges, [*edges[1:], len(node.inputs)], strict=True)
        )
        self.n_revisited, self.as_while = info.n_mit_mot, info.as_while
        self.blanks = [np.zeros((0,) * v.ndim, wide(v).dtype) for v in node.outputs[: len(written)]]

    def is_whole(self, values: Any) -> bool:
        """Whether every pass has a row of its own, which only PyTensor's rewrites change."""
        rows = [len(values[i]) for i in self.buffers] + [int(values[i]) for i in self.lengths]
        count = int(values[0])
        return count > 0 and all(count + tap.offset <= rows[tap.output] for tap in self.writes)

    def run(self, body: Run, values: Any) -> list[Any]:
        buffers = [values[i].copy() for i in self.buffers]
        sequences, constants = ([values[i] for i in r] for r in (self.sequences, self.constants))
        states, count = [values[i] for i in self.untraced], len(self.writes)
        for t in range(int(values[0])):
            read = [buffers[k][t + offset, ...].copy() for k, offset in self.reads]
            results = body(*[each[t, ...] for each in sequences], *read, *states, *constants)
            if t == 0:
                new = zip(self.lengths, results[count - len(self.lengths) : count], strict=True)
                buffers += [np.zeros((int(values[i]), *x.shape), x.dtype) for i, x in new]
            for (k, offset), result in zip(self.writes, results, strict=False):
                buffers[k][t + offset] = result
            states = list(results[count : count + len(states)])
            if self.as_while and results[-1]:
                for k in range(self.n_revisited, len(buffers)):
                    buffers[k] = buffers[k][: t + 1 + self.lags[k]]
                break
        return [*buffers, *self.blanks[len(buffers) :], *states]


def on_vectors(scalar: Any) -> tuple[list[Any], list[Any]]:
    """The outputs and inputs of a scalar operation's inner graph, rebuilt over vectors."""
    graph = scalar.fgraph
    memo = {each: tensor(dtype=each.type.dtype, shape=(None,)) for each in graph.inputs}

    def lifted(variables: Any) -> Iterator[Any]:
        return (
            as_tensor(v.data, dtype=v.dtype) if isinstance(v, Constant) else memo[v]
            for v in variables
        )

    for node in toposort(graph.outputs, blockers=graph.inputs):
        outputs = Elemwise(node.op).make_node(*lifted(node.inputs)).outputs
        memo.update(zip(node.outputs, outputs, strict=True))
    return list(lifted(graph.outputs)), list(lifted(graph.inputs))


def run_scalar_graph(scalar: Any, body: Run, values: Any) -> list[Any]:
    """All entries of a `Composite` or a `ScalarLoop` at once, each for as long as it runs."""
    spread = np.broadcast_arrays(*values)
    layout, flat = spread[0].shape, [each.flatten() for each in spread]
    if not isinstance(scalar, ScalarLoop):
        return [np.full(flat[0].shape, each).reshape(layout) for each in body(*flat)]
    counts, *inputs = flat
    states = inputs[: len(scalar.outputs) - scalar.is_while]
    stopped, passes = np.zeros(counts.shape, bool), 0
    while (going := np.flatnonzero(~stopped & (counts > passes))).size:
        results = body(*(each[going] for each in inputs))
        for state, result in zip([*states, stopped], results, strict=False):
            state[going] = result
        passes += 1
    return [each.reshape(layout) for each in (*states, *[stopped] * scalar.is_while)]
