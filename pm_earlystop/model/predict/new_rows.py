"""The model's likelihood and design on rows that it was not built with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import ModelError, blaming
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.problem.likelihood import Block
from ..graph.graph import flowing_into
from ..outcomes.family import FamilyOutcome
from ..priors.prior import Values
from ..problem.reading import Reading
from ..tape.derivatives import Dual
from ..tape.duals import block_of, linearize
from ..tape.tape import Tape
from .means import new_data

_MISMATCH = (
    "The new data do not fit the model: {}. Every input with one entry a row must be a pm.Data, "
    "and all must have the same number of rows."
)


class NewRows:
    """The likelihood of rows given by ``pm.Data`` name. Outcomes may go under their own names."""

    def __init__(self, reading: Reading) -> None:
        self.reading, graph = reading, reading.graph
        for outcome in reading.variables.densities:
            raise ModelError(f"`{outcome.name}`, known only by its log-density, takes no new rows.")
        self.outcomes = reading.variables.of_kind(FamilyOutcome)
        lengths = (length for length in graph.dim_lengths.values() if length.owner is None)
        self.sources = [*graph.data.values(), *lengths]
        self.tapes, self.outcome_keys, self.row_keys = [], [], set()
        for outcome in self.outcomes:
            outputs = [outcome.predictor, *outcome.shapes]
            self.tapes.append(Tape(outputs, [*graph.inputs, *self.sources]))
            holders = self._data_in([graph.observed[outcome.name].data])
            self.outcome_keys.append([*holders, outcome.name])
            for name in self._data_in(outputs):
                if graph.data[name].get_value(borrow=True).shape[:1] == outcome.data.shape[:1]:
                    self.row_keys.add(name)

    def _data_in(self, expressions: list[Any]) -> list[str]:
        used = set(flowing_into(expressions))
        return [name for name, each in self.reading.graph.data.items() if each in used]

    def depends_on_rows(self, expression: Any) -> bool:
        return not self.row_keys.isdisjoint(self._data_in([expression]))

    def inputs(self, data: Mapping[str, Any]) -> dict[Any, Any]:
        if missing := sorted(self.row_keys - set(data)):
            raise ModelError(f"data has no `{missing[0]}`. Give every pm.Data that varies by row.")
        named = {name for keys in self.outcome_keys for name in keys}
        given = new_data(self.reading.graph, {n: data[n] for n in data if n not in named})
        return {source: source.get_value(borrow=True) for source in self.sources} | given

    def block(
        self, index: int, data: Mapping[str, Any], eta: Array, shapes: list[Array]
    ) -> tuple[Block, tuple[int, ...]]:
        outcome, keys = self.outcomes[index], self.outcome_keys[index]
        key = next((each for each in keys if each in data), None)
        if key is None:
            raise ModelError(
                f"data has no outcomes for `{outcome.name}`. Give them as {keys[0]!r}."
            )
        y = np.asarray(data[key])
        y = y.reshape(y.shape or (1,))
        whole = outcome.data.dtype.kind != "f"
        finite = y.dtype.kind in "biuf" and np.isfinite(y).all()
        if not finite or (whole and np.any(y != y.astype(int))):
            kind = "whole" if whole else "finite"
            raise ModelError(f"data[{key!r}] must hold {kind} numbers. Drop the other rows.")
        layout = y.shape + outcome.layout[outcome.data.ndim :] if outcome.data.ndim else y.shape
        outcome = replace(outcome, data=y.astype(int if whole else float), layout=layout)
        if np.broadcast_shapes(np.shape(eta), layout) != layout:
            raise ValueError(f"it has {np.shape(eta)} predictors for outcomes of shape {y.shape}")
        outcome.check(shapes)
        return outcome.block(shapes), layout

    def loss(self, values: Values, data: Mapping[str, Any]) -> float:
        """The mean negative log-likelihood of the new rows."""
        inputs, terms = self.inputs(data) | self.reading.graph.by_input(values), []
        with blaming(_MISMATCH):
            for index, tape in enumerate(self.tapes):
                eta, *shapes = tape(inputs)
                block, layout = self.block(index, data, eta, shapes)
                eta = np.broadcast_to(eta, layout).reshape(block.rows, *block.family.shape)
                terms.append(block.family.log_density(block.y, eta))
        return float(-np.concatenate(terms).mean())

    def design(self, data: Mapping[str, Any]) -> tuple[Block, Array, Matrix]:
        """The one outcome, its predictor at zero, and its fitted then shrunk columns."""
        reading, coordinates, frame = self.reading, self.reading.coordinates, self.reading.frame
        inputs = {key: Dual(value) for key, value in self.inputs(data).items()}
        inputs |= reading.graph.by_input(frame.duals(frame.zeros()))
        with blaming(_MISMATCH):
            eta, *shapes = linearize(self.tapes[0], inputs)
            block, layout = self.block(0, data, eta.value, [each.value for each in shapes])
        numbers = np.arange(np.size(eta.value)).reshape(np.shape(eta.value))
        places = np.broadcast_to(numbers, layout).ravel()
        fitted, shrunk = (
            [block_of([eta], name, part.stop - part.start) for name, part in slices.items()]
            for slices in (coordinates.fitted_slices, coordinates.shrunk_slices)
        )
        if fitted:
            fitted = [np.hstack([matrices.dense(each) for each in fitted]) @ coordinates.basis]
        matrix = matrices.join([*fitted, *shrunk], 1)
        if places.size != matrix.shape[0]:
            matrix = matrices.take_rows(matrix, places)
        return block, np.ravel(eta.value)[places], matrix
