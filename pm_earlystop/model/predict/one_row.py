"""One row's design without the graph, where that is an affine function of the row's inputs."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.online.rows import outcomes
from ...core.problem.likelihood import Block
from ..tape.derivatives import Dual, Order
from ..tape.duals import linearize
from .new_rows import NewRows

_MOST_INPUTS = 500  # The map is dense, so beyond this the graph is quicker.
_PLAIN = {np.ndarray, list, tuple, float, int, np.float64}  # Labelled inputs need the graph.
_NUMBERS = (int, float, np.number, np.bool_)
_MOST_SEEN = 1000  # Outcomes that are remembered: all the labels, and nearly all counts.
_SAME = 1e-9  # Relative: above the rounding of differences of unit inputs.


class OneRow:
    """``constant + inputs @ slopes`` is the row's columns, and then its offset."""

    def __init__(
        self, keys: list[str], outcome_key: str, rows: Array, block: Callable[[Any], Block]
    ) -> None:
        self.keys, self.outcome_key, self._block = keys, outcome_key, block
        self._seen: dict[Any, Any] = {}
        self.constant, self.slopes = rows[0], rows[1:] - rows[0]

    def __call__(self, row: Mapping[str, Any]) -> Array | None:
        """None if ``row`` is not plain finite numbers, as many as in the row that it came from."""
        parts: list[Any] = [row.get(key) for key in self.keys]
        if len(row) != len(parts) + 1 or not all(type(each) in _PLAIN for each in parts):
            return None
        try:
            inputs = parts[0] if len(parts) == 1 else np.concatenate([[], *parts], None)
            entries = np.dot(np.ravel(inputs), self.slopes) + self.constant
            return entries if math.isfinite(entries.dot(entries)) else None
        except TypeError, ValueError:
            return None

    def outcome(self, row: Mapping[str, Any]) -> Any:
        """Its outcome, checked, in the kernel's form. Labels and small counts are checked once."""
        if not isinstance(y := row.get(self.outcome_key), _NUMBERS):
            return None
        if (known := self._seen.get(y)) is None:
            known = outcomes(self._block(y), np.zeros(1))
            if len(self._seen) < _MOST_SEEN:
                self._seen[y] = known
        return known

    @classmethod
    def learned(cls, new: NewRows, row: Mapping[str, Any]) -> Self | None:
        """The map for rows with the keys and shapes of ``row``, if the graph is sure to be one."""
        graph, keys = new.reading.graph, sorted(new.row_keys)
        outcome_key = next(each for each in new.outcome_keys[0] if each in row)
        sizes = [np.size(row[key]) for key in keys]
        real = all(graph.data[key].dtype.startswith("float") for key in keys)
        if not real or sum(sizes) > _MOST_INPUTS or row.keys() != {*keys, outcome_key}:
            return None
        check = np.random.default_rng(0).normal(0, 10, (2, sum(sizes)))
        inputs = np.vstack([np.eye(sum(sizes) + 1, sum(sizes), -1), check])
        parts = zip(keys, np.split(inputs, np.cumsum(sizes), 1), strict=False)
        data = {key: part.reshape(-1, *np.shape(row[key])) for key, part in parts}
        try:
            block, offset, matrix = new.design(
                data | {outcome_key: [row[outcome_key]] * len(inputs)}
            )
        except ModelError:
            return None
        if block.y.shape != (len(inputs),) or block.family.shape or not _is_affine(new, data):
            return None
        rows = np.column_stack([matrices.dense(matrix), offset])
        shapes = new.tapes[0](_values(new, {key: each[:1] for key, each in data.items()}))[1:]
        found = cls(keys, outcome_key, rows[:-2], partial(_block, new, outcome_key, shapes))
        errors = np.abs(found.constant + check @ found.slopes - rows[-2:])
        return found if np.all(errors <= _SAME * np.abs(rows).max(axis=0)) else None


def _block(new: NewRows, key: str, shapes: list[Array], y: float) -> Block:
    return new.block(0, {key: y}, np.zeros(1), shapes)[0]


def _values(new: NewRows, data: Mapping[str, Array]) -> dict[Any, Any]:
    frame = new.reading.frame
    return new.inputs(data) | new.reading.graph.by_input(frame.values(frame.zeros()))


def _is_affine(new: NewRows, data: Mapping[str, Array]) -> bool:
    """Whether the predictor is affine in the data by its operations, and not only where tried."""
    graph = new.reading.graph
    duals = {key: Dual(value) for key, value in _values(new, data).items()}
    for key, value in data.items():
        duals[graph.data[key]] = Dual(value, {key: np.ones((value.size, 1))})
    eta, *shapes = linearize(new.tapes[0], duals)
    return eta.order == Order.AFFINE and not any(each.blocks or each.order for each in shapes)
