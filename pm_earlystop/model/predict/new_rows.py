"""The model's likelihood and design on rows that it was not built with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.problem.likelihood import Block
from ..graph.graph import flowing_into
from ..graph.tape import Dual, Tape
from ..priors.frame import stacked
from ..priors.prior import Values
from ..problem.reading import Reading
from .means import new_data


class NewRows:
    """``data`` maps ``pm.Data`` names to values, and gives each outcome under its own name or
    that of the ``pm.Data`` that holds it."""

    def __init__(self, reading: Reading) -> None:
        self.reading, graph = reading, reading.graph
        self.outcomes = reading.variables.outcomes
        self.sources = [
            *graph.data.values(),
            *(n for n in graph.dim_lengths.values() if n.owner is None),
        ]
        self.tapes, self.outcome_keys, self.row_keys = [], [], set()
        for outcome in self.outcomes:
            if outcome.form is None:
                raise ModelError(
                    f"`{outcome.name}` is known only by its log-density, so it cannot take new "
                    "rows."
                )
            outputs = [outcome.predictor(), *outcome.form.shapes]
            self.tapes.append(Tape(outputs, [*graph.inputs, *self.sources]))
            holders, used = (
                set(flowing_into([graph.observed[outcome.name].data])),
                set(flowing_into(outputs)),
            )
            self.outcome_keys.append(
                [n for n, each in graph.data.items() if each in holders] + [outcome.name]
            )
            rows = outcome.data.shape[:1]
            self.row_keys |= {
                n
                for n, each in graph.data.items()
                if each in used and each.get_value(borrow=True).shape[:1] == rows
            }

    def depends_on_rows(self, expression: Any) -> bool:
        return not {self.reading.graph.data[name] for name in self.row_keys}.isdisjoint(
            flowing_into([expression])
        )

    def _inputs(self, data: Mapping[str, Any]) -> dict[Any, Any]:
        if missing := sorted(self.row_keys - set(data)):
            raise ModelError(
                f"data has no `{missing[0]}`. Give every pm.Data that has one entry a row."
            )
        named = {name for keys in self.outcome_keys for name in keys}
        given = new_data(
            self.reading.graph, {name: data[name] for name in data if name not in named}
        )
        return {source: source.get_value(borrow=True) for source in self.sources} | given

    def _block(
        self, index: int, data: Mapping[str, Any], eta: Array, shapes: list[Array]
    ) -> tuple[Block, tuple[int, ...]]:
        outcome, keys = self.outcomes[index], self.outcome_keys[index]
        key = next((each for each in keys if each in data), None)
        if key is None:
            raise ModelError(
                f"data has no outcomes for `{outcome.name}`. Give them under the key {keys[0]!r}."
            )
        y = np.asarray(data[key])
        y = y.reshape(y.shape or (1,))
        whole = outcome.data.dtype.kind != "f"
        if (
            y.dtype.kind not in "biuf"
            or not np.isfinite(y).all()
            or (whole and np.any(y != y.astype(int)))
        ):
            raise ModelError(
                f"data[{key!r}] must hold finite {'whole ' * whole}numbers. Drop the other rows."
            )
        layout = y.shape + outcome.layout[outcome.data.ndim :] if outcome.data.ndim else y.shape
        outcome = replace(outcome, data=y.astype(int if whole else float), layout=layout)
        if np.broadcast_shapes(np.shape(eta), layout) != layout:
            raise ValueError(f"it has {np.shape(eta)} predictors for outcomes of shape {y.shape}")
        outcome.check(shapes)
        return outcome.block(shapes), layout

    def _mismatch(self, error: Exception) -> Exception:
        if isinstance(error, ModelError):
            return error
        return ModelError(
            f"The new data do not fit the model: {error}. Every input with one entry a row must "
            "be a pm.Data, and all must have the same number of rows."
        )

    def loss(self, values: Values, data: Mapping[str, Any]) -> float:
        """The mean negative log-likelihood of the new rows."""
        inputs, total, rows = self._inputs(data) | self.reading.graph.by_input(values), 0.0, 0
        try:
            for index, tape in enumerate(self.tapes):
                eta, *shapes = tape(inputs)
                block, layout = self._block(index, data, eta, shapes)
                eta = np.broadcast_to(eta, layout).reshape(block.rows, *block.family.shape)
                total, rows = (
                    total - block.family.log_density(block.y, eta).sum(),
                    rows + block.rows,
                )
        except (ValueError, IndexError) as error:
            raise self._mismatch(error) from None
        return total / rows

    def design(self, data: Mapping[str, Any]) -> tuple[Block, Array, Matrix]:
        """The one outcome, its predictor at zero, and its fitted then shrunk columns."""
        reading, coordinates, frame = self.reading, self.reading.coordinates, self.reading.frame
        inputs = {key: Dual(value) for key, value in self._inputs(data).items()}
        try:
            eta, *shapes = self.tapes[0].linearize(
                inputs | reading.graph.by_input(frame.duals(frame.zeros()))
            )
            block, layout = self._block(0, data, eta.value, [each.value for each in shapes])
        except (ValueError, IndexError) as error:
            raise self._mismatch(error) from None
        places = np.broadcast_to(
            np.arange(np.size(eta.value)).reshape(np.shape(eta.value)), layout
        ).ravel()
        fitted, shrunk = (
            [stacked([eta], name, part.stop - part.start) for name, part in slices.items()]
            for slices in (coordinates.fitted_slices, coordinates.shrunk_slices)
        )
        if fitted:
            fitted = [np.hstack([matrices.dense(each) for each in fitted]) @ coordinates.basis]
        matrix = matrices.join([*fitted, *shrunk], 1)
        if places.size != matrix.shape[0]:
            matrix = matrices.take_rows(matrix, places)
        return block, np.ravel(eta.value)[places], matrix
