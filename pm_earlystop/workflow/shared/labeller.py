"""The core's arrays under the user's names, dims and coords."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...core.path.driver import KEPT_ENTRIES
from ...core.problem.problem import MapPath
from ...core.problem.state import Iterate, State
from ...model.problem.reading import Reading
from ...results.labels import Labels, storable, table, text

_LEAST_ROOM = 4  # However large a point is: the start, the stop and two between.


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

    def common(self) -> dict[str, xr.Dataset]:
        """The groups that every result has."""
        reading, variables, start = self.reading, self.reading.variables, self.reading.problem.start
        roles = reading.roles.table()
        role, treatment, size = zip(*roles.values(), strict=True)
        columns = {"role": text(role), "treatment": text(treatment), "size": size}
        by_variable = table(columns, variable=text([storable(name) for name in roles]))
        likelihood = ", ".join(outcome.description for outcome in variables.outcomes)
        first = reading.shown(reading.values(start.fitted, start.position) | variables.start)
        data = self.dataset({o.name: np.array(o.data) for o in variables.observed})
        roles = by_variable.assign_attrs(likelihood=likelihood)
        return {"roles": roles, "start": self.dataset(first), "observed_data": data}
