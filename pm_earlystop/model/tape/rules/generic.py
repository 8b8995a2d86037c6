"""Any other operation: by PyTensor's pushforward or pullback, or else by differences."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.tensor.blockwise import Blockwise
from scipy import sparse

from ....core.linalg import matrices
from ....core.linalg.matrices import Array, Matrix, Products
from ..derivatives import (
    Blocks,
    Dual,
    Order,
    by_products,
    check_dense_size,
    is_large,
    multiplied,
    spread,
    zeros,
)
from ..slopes import slopes_along
from ..steps import Step
from ..tape import Tape
from .rule import Linearize
from .symbolic import Symbolic
from .table import is_tabled

_FEW_ROWS = 8  # Up to this many pullbacks are quicker than building a pushforward,
_EXACT_ROWS = 500  # and up to this many are worth their cost, to avoid differences.
_DIFFERENCE_COST = 4  # Evaluations a column.
_SPARSE_SHARE = 0.2  # Below this share of non-zeros, a derivative is stored as sparse.
_FAR = (1.0, 1e3)  # Distances, in units of the point's size, at which linearity is confirmed.
_SAME = 1e-6  # Relative. It allows for an operation that insists on single precision.


def push(
    step: Step, inputs: list[Dual], results: Sequence[Any], wanted: list[int], linearize: Linearize
) -> dict[int, tuple[Blocks, Order]]:
    """The blocks of the ``wanted`` outputs, and how the step itself bends each."""
    active = tuple(i for i, each in enumerate(inputs) if each.blocks)
    found, plain = {}, []
    for index in wanted:
        if (active, index) not in step.cache:
            step.cache[active, index] = Symbolic(step, active, index), {}
        exact = _Exact(step, inputs, results, [index], *step.cache[active, index])
        if exact.is_usable:
            order = Order.AFFINE if exact.is_affine else Order.SMOOTH
            found[index] = exact.blocks(linearize), order
        else:
            plain.append(index)
    # One set of evaluations serves all the outputs that need differences.
    blocks = _Flat(step, inputs, results, plain).by_columns() if plain else {}
    edges = np.cumsum([0, *(np.size(results[index]) for index in plain)])
    for index, a, b in zip(plain, edges, edges[1:], strict=False):
        own = {key: matrices.take_rows(block, np.arange(a, b)) for key, block in blocks.items()}
        found[index] = own, Order.SMOOTH
    return found


class _Flat:
    """A step as a map from its active inputs, end to end, to some of its outputs."""

    def __init__(
        self, step: Step, inputs: list[Dual], results: Sequence[Any], outputs: list[int]
    ) -> None:
        self.step, self.results, self.outputs = step, results, outputs
        self.values = [each.value for each in inputs]
        self.active = {i: each.blocks for i, each in enumerate(inputs) if each.blocks}
        self.widths = {key: b.shape[1] for each in self.active.values() for key, b in each.items()}
        self.edges = np.cumsum([0, *(np.size(self.values[i]) for i in self.active)])
        self.size, self.rows = int(self.edges[-1]), sum(np.size(results[k]) for k in outputs)
        self.width = sum(self.widths.values())
        self.depth = step.op.batch_ndim(step.node) if isinstance(step.op, Blockwise) else 0
        self.cores = [math.prod(np.shape(self.values[i])[self.depth :]) for i in self.active]

    def split(self, vector: Array) -> dict[int, Array]:
        pieces = zip(self.active, np.split(vector, self.edges[1:-1]), strict=True)
        return {i: piece.reshape(np.shape(self.values[i])) for i, piece in pieces}

    def column(self, tangent: Array) -> Array:
        def function(*values: Any) -> list[Any]:
            results = self.step.run(*values)
            return [results[k] for k in self.outputs]

        direction = {i: piece for i, piece in self.split(tangent).items() if piece.any()}
        here = [self.results[k] for k in self.outputs]
        return np.concatenate(slopes_along(function, self.values, here, direction))

    def columns(self, tangents: Array) -> Array:
        return _mapped(self.column, tangents, self.rows)

    @cached_property
    def stacked(self) -> Blocks:
        """The active inputs' blocks, one above another."""
        sizes = np.diff(self.edges)
        return {
            key: matrices.join(
                [
                    blocks[key] if key in blocks else zeros(size, width)
                    for blocks, size in zip(self.active.values(), sizes, strict=True)
                ],
                0,
            )
            for key, width in self.widths.items()
        }

    def times(self, matrix: Matrix) -> Blocks:
        return {key: multiplied(matrix, block) for key, block in self.stacked.items()}

    def by_columns(self) -> Blocks:
        """Push the blocks' own columns, or the inputs' entries if those are fewer."""
        if sum(self.cores) < self.width:
            return self.times(self.matrix())
        check_dense_size(max(self.rows, self.size), self.width)
        return {key: self.columns(matrices.dense(block)) for key, block in self.stacked.items()}

    def matrix(self) -> Matrix:
        """The derivative. Batches are independent, so one push moves an entry in all of them."""
        check_dense_size(self.rows, sum(self.cores))
        slopes = np.empty((sum(self.cores), self.rows))
        places: list[tuple[Array, int]] = []
        batch = np.shape(self.results[self.outputs[0]])[: self.depth]
        repeats = [math.prod(np.shape(self.results[k])[self.depth :]) for k in self.outputs]
        for i, first, last, core in zip(
            self.active, self.edges, self.edges[1:], self.cores, strict=False
        ):
            member = spread(np.shape(self.values[i])[: self.depth], batch)
            starts = first + core * np.concatenate([np.repeat(member, n) for n in repeats])
            for j in range(core):
                tangent = np.zeros(self.size)
                tangent[first + j : last : core] = 1.0
                slopes[len(places)] = self.column(tangent)
                places.append((starts, j))
        if len(slopes) == self.size:
            return _compact(slopes.T)
        columns = np.array([starts + j for starts, j in places]).T.ravel()
        entries = slopes.T.ravel(), columns, np.arange(self.rows + 1) * len(slopes)
        return sparse.csr_array(entries, shape=(self.rows, self.size))


class _Exact(_Flat):
    """The same for one output, through its symbolic derivatives. ``memo`` outlasts the call."""

    def __init__(
        self,
        step: Step,
        inputs: list[Dual],
        results: Sequence[Any],
        outputs: list[int],
        symbolic: Symbolic,
        memo: dict[str, Any],
    ) -> None:
        super().__init__(step, inputs, results, outputs)
        self.symbolic, self.memo = symbolic, memo
        self.pushes = min(self.width, sum(self.cores))

    @cached_property
    def _pull(self) -> Tape | None:
        tape = self.symbolic.pull
        return tape and self.symbolic.at(tape, self.values, self.results)

    @cached_property
    def _push(self) -> Tape | None:
        tape = self.symbolic.push
        return tape and self.symbolic.at(tape, self.values, self.results)

    def row(self, cotangent: Array) -> Array:
        assert self._pull
        pieces = self._pull.run(cotangent.reshape(np.shape(self.results[self.outputs[0]])))
        return np.concatenate([np.ravel(each) for each in pieces], dtype=float)

    def column(self, tangent: Array) -> Array:
        if self._push is None:
            return super().column(tangent)
        return np.ravel(self._push.run(*self.split(tangent).values())[0])

    @property
    def is_usable(self) -> bool:
        affordable = self.rows <= max(_EXACT_ROWS, _DIFFERENCE_COST * self.pushes)
        if self.symbolic.pull and (affordable or is_large(self.rows * self.width)):
            return True
        return self.is_affine or self.symbolic.push is not None

    @property
    def is_affine(self) -> bool:
        if "affine" not in self.memo:
            self.memo["affine"] = self.symbolic.is_constant and all(map(self._holds_at, _FAR))
        return self.memo["affine"]

    def _holds_at(self, distance: float) -> bool:
        """Whether the derivative predicts the change along a long random step."""
        rng, index = np.random.default_rng(0), self.outputs[0]
        size = 1 + max(np.abs(self.values[i]).max(initial=0.0) for i in self.active)
        move, weights = distance * size * rng.normal(size=self.size), rng.normal(size=self.rows)
        pieces = self.split(move)
        there = (x + pieces[i] if i in pieces else x for i, x in enumerate(self.values))
        try:
            change = np.ravel(self.step.run(*there)[index] - self.results[index])
        except Exception:  # It has a domain, so it is not affine.
            return False
        slope = self.row(weights) @ move if self._pull else weights @ self.column(move)
        return bool(abs(weights @ change - slope) <= _SAME * np.linalg.norm(change))

    def blocks(self, linearize: Linearize) -> Blocks:
        fixed = [each for i, each in enumerate(self.values) if i not in self.active]
        fixed += [np.shape(self.values[i]) for i in self.active]
        known, matrix = self.memo.get("matrix", ((), None))
        if matrix is not None and all(map(np.array_equal, known, fixed, strict=True)):
            return self.times(matrix)
        if self.rows <= min(self.pushes, _FEW_ROWS) and self._pull:
            return self.times(self._by_rows())
        if self._push and is_tabled(self._push):
            pairs = zip(self._push.inputs, self.active.items(), strict=True)
            seeds = {v: Dual(np.zeros(np.shape(self.values[i])), each) for v, (i, each) in pairs}
            return linearize(self._push, seeds)[0].blocks
        if self._pull and is_large(self.rows * min(self.pushes, sum(self.cores))):
            pull = lambda columns: _mapped(self.row, columns, self.size)  # noqa: E731
            local = by_products(Products((self.rows, self.size), self.columns, pull))
            return {key: local(block) for key, block in self.stacked.items()}
        affordable = self.pushes if self._push else max(_EXACT_ROWS, _DIFFERENCE_COST * self.pushes)
        if self._pull and self.rows <= affordable and not is_large(self.rows * self.size):
            matrix = self._by_rows()
        elif sum(self.cores) <= self.width:
            matrix = self.matrix()
        else:
            return self.by_columns()
        if self.is_affine:
            self.memo["matrix"] = [np.array(each) for each in fixed], matrix
        return self.times(matrix)

    def _by_rows(self) -> Matrix:
        units = (np.eye(1, self.rows, k)[0] for k in range(self.rows))
        return _compact(np.array([self.row(each) for each in units]).reshape(self.rows, self.size))


def _mapped(function: Callable[[Array], Array], columns: Array, rows: int) -> Array:
    result = np.zeros((columns.shape[1], rows))
    for j in np.flatnonzero(columns.any(axis=0)):
        result[j] = function(np.ascontiguousarray(columns[:, j]))
    return result.T


def _compact(matrix: Array) -> Matrix:
    thin = matrix.size > matrices.SMALL and np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
    return sparse.csr_array(matrix) if thin else matrix
