"""The quantities that a sensitivity study follows, as one flat labelled vector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...model.problem.reading import Reading
from ...results.focus import as_focus, selected
from ...results.labels import element_labels, storable, text
from ..shared.job import Job

type Wanted = str | Sequence[str] | Mapping[str, str | Callable[[xr.Dataset], Any]] | None

MOST_QUANTITIES = 10_000  # Each gets a sentence of diagnosis, and a sort at every prior.
_USUAL = 200  # A larger variable is followed only when it is named.


class Quantities:
    """Variables, Deterministics, or functions of a Dataset of draws."""

    def __init__(self, job: Job, wanted: Wanted) -> None:
        self.label, reading = job.label, job.reading
        shown = reading.shown.sizes
        if wanted is None:
            roles = reading.roles
            scales = set(roles.estimated) - set(roles.noise)
            names = [*reading.variables.in_order(roles.moving), *reading.variables.in_order(scales)]
            located = list(dict.fromkeys(map(reading.effect_name, names)))
            wanted = [n for n in located if shown[n] <= _USUAL]
            focus = selected(job.label.start, as_focus(job.settings.options.get("focus")))
            leading = [name for each in focus for name in shown if storable(name) == each]
            wanted = [*leading, *wanted] or [min(located, key=lambda name: shown[name])]
        wanted = [wanted] if isinstance(wanted, str) else wanted
        self.wanted: Any = wanted if isinstance(wanted, Mapping) else {n: n for n in wanted}
        for source in self.wanted.values():
            if not callable(source) and source not in shown:
                raise ModelError(
                    f"quantities names `{source}`, which is not in the model. Choose from "
                    f"{list(shown)}."
                )
        if not self.wanted:
            raise ModelError("quantities is empty. Name at least one, or leave it out.")
        plain = not any(map(callable, self.wanted.values()))
        self.needed: Any = list(self.wanted.values()) if plain else None
        pair = {name: np.stack([value, value]) for name, value in reading.variables.point.items()}
        self.labels = [
            e for each in self._arrays(pair, reading) for e in element_labels(each, ["draw"])
        ]
        if len(self.labels) > MOST_QUANTITIES:
            raise ModelError(
                f"The quantities have {len(self.labels):,} elements, and the limit is "
                f"{MOST_QUANTITIES:,}. Choose some with quantities={{'name': lambda draws: ...}}."
            )

    def _arrays(self, values: Mapping[str, Array], reading: Reading) -> list[xr.DataArray]:
        shown = reading.shown.many(values, self.needed)
        count = len(next(iter(values.values())))
        draws, arrays = self.label.dataset(shown, draw=np.arange(count)), []
        for label, source in self.wanted.items():
            array = source(draws) if callable(source) else draws[storable(source)]
            if not isinstance(array, xr.DataArray) or "draw" not in array.dims:
                raise ModelError(
                    f"The function for `{label}` must return a DataArray that keeps the dim "
                    "`draw`, as in lambda draws: draws['beta'].sum('term')."
                )
            arrays.append(array.transpose("draw", ...).rename(label))
        return arrays

    def __call__(self, values: Mapping[str, Array], reading: Reading) -> Array:
        """One row a draw and one column a quantity, from the free variables of a ``reading``."""
        if self.needed is None:
            parts = [each.to_numpy() for each in self._arrays(values, reading)]
        else:
            shown = reading.shown.many(values, self.needed)
            parts = [shown[name] for name in self.needed]
        return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)

    def table(self, rows: list[dict[str, Any]], **index: Any) -> xr.Dataset:
        """A Dataset from one row for each combination of ``index``."""
        shape, variables = [len(each) for each in index.values()], {}
        for name in rows[0]:
            values = np.array([row[name] for row in rows])
            dims = (*index, "quantity")[: len(index) + values.ndim - 1]
            variables[name] = dims, values.reshape(*shape, *values.shape[1:])
        return xr.Dataset(variables, {**index, "quantity": text(self.labels)})
