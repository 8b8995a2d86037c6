"""The core's arrays under the user's names, dims and coords."""

from collections import Counter
from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...core.path.driver import KEPT_ENTRIES
from ...core.problem.problem import MapPath
from ...core.problem.state import Iterate, State
from ...model.problem.reading import Reading
from ...results.labels import Labels, element_labels, storable, table, text

_LEAST_ROOM = 4  # However large a point is: the start, the stop and two between.
_WRITTEN = "at its conditional mode, under its prior as written"
_OWN = "at its conditional mode, under a prior of its own"


class Labeller:
    """Makes the groups of one model's results."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.dataset = Labels(reading.graph.dims, reading.graph.coords).dataset

    def point(self, point: Iterate | State) -> xr.Dataset:
        return self.dataset(self.reading.shown(self.reading.values(point.fitted, point.position)))

    def room(self) -> int:
        """How many points a group may hold."""
        return max(KEPT_ENTRIES // sum(self.reading.shown.sizes.values()), _LEAST_ROOM)

    def iterates(self, iterates: list[Iterate]) -> xr.Dataset:
        values = self.reading.shown.many(self.reading.at(iterates))
        return self.dataset(values, iteration=[int(each.iteration) for each in iterates])

    def modes(self, modes: MapPath) -> xr.Dataset:
        """The modes, without Deterministics that would be too large."""
        reading, count = self.reading, modes.scales.size
        sizes = reading.shown.sizes.items()
        names = [n for n, size in sizes if n in reading.graph.free or size * count <= KEPT_ENTRIES]
        values = reading.shown.many(reading.many(modes.fitted, modes.positions), names)
        return self.dataset(values, prior_scale=modes.scales)

    def draws(self, chains: int, values: Mapping[str, Array]) -> xr.Dataset:
        length = len(next(iter(values.values()))) // chains
        shaped = {name: v.reshape(chains, length, *v.shape[1:]) for name, v in values.items()}
        dataset = self.dataset(shaped, chain=np.arange(chains), draw=np.arange(length))
        return dataset.assign_attrs(sample_dims=["chain", "draw"])

    @cached_property
    def start(self) -> xr.Dataset:
        reading, start = self.reading, self.reading.problem.start
        fitted = start.fitted.copy()
        fitted[fitted.size - reading.problems.exempt.moved.size :] = 0.0
        values = reading.values(fitted, start.position) | reading.variables.start
        return self.dataset(reading.shown(values))

    @cached_property
    def exempt_labels(self) -> list[tuple[str, int, str]]:
        """Each exempt coordinate's free variable, its index there, and its element's label."""
        graph, labels = self.reading.graph, []
        every = cache(lambda name: element_labels(self.start[storable(graph.shown_name(name))]))
        for name, index in map(self.reading.coordinates.owner, self.reading.problems.exempt.places):
            place = graph.parts[name].places[index] if name in graph.parts else index
            labels.append((name, index, every(name)[place]))
        return labels

    def _roles(self) -> dict[str, tuple[str, str, int, float]]:
        """By label: the role, the treatment, the size, and the z by which it was freed."""
        reading, exempt = self.reading, self.reading.problems.exempt
        rows = {storable(name): (*row, np.nan) for name, row in reading.roles.table().items()}
        for name in reading.roles.sparse if reading.problem.geometry.name == "sparse" else ():
            whole = storable(reading.graph.label(name))
            rows[whole] = rows[whole][0], "along the sparse path", *rows[whole][2:]
        labels = self.exempt_labels
        in_focus = Counter(each[0] for each, z in zip(labels, exempt.z, strict=True) if np.isnan(z))
        for (name, _, label), z in zip(labels, exempt.z, strict=True):
            whole = storable(reading.graph.label(name))
            if in_focus[name] == reading.variables.priors[name].size:
                role = "fitted" if name in reading.roles.beside else "focus"
                rows[whole] = role, _WRITTEN, reading.variables.point[name].size, z
                continue
            rows[whole] = *rows[whole][:2], rows[whole][2] - 1, np.nan
            rows[label] = ("focus", _WRITTEN, 1, z) if np.isnan(z) else ("freed", _OWN, 1, z)
        return {label: row for label, row in rows.items() if row[2] or row[0] == "unused"}

    def common(self) -> dict[str, xr.Dataset]:
        """The groups that every result has."""
        variables, rows = self.reading.variables, self._roles()
        role, treatment, size, z = zip(*rows.values(), strict=True)
        columns = {"role": text(role), "treatment": text(treatment), "size": size, "z": z}
        by_variable = table(columns, variable=text(list(rows)))
        likelihood = ", ".join(outcome.description for outcome in variables.outcomes)
        data = self.dataset({o.name: np.array(o.data) for o in variables.observed})
        roles = by_variable.assign_attrs(likelihood=likelihood)
        return {"roles": roles, "start": self.start, "observed_data": data}
