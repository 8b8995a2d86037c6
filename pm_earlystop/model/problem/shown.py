"""What results show of a model: its visible free variables and its Deterministics."""

from collections.abc import Collection

import numpy as np

from ...core.linalg.matrices import Array
from ..graph.graph import support_expression
from ..priors.frame import rows_of
from ..priors.prior import Values
from ..roles.variables import Variables


class Shown:
    """The shown variables, as a function of the free variables' values."""

    def __init__(self, variables: Variables) -> None:
        self.graph = graph = variables.graph
        self._point = variables.point
        self.names = [n for n in (*graph.free, *graph.deterministics) if n not in graph.hidden]
        self._deterministics = graph.tape(graph.deterministics.values())
        unused = {name: support_expression(graph.free[name].rv) for name in variables.unused}
        self._unused = {name: graph.tape([each]) for name, each in unused.items()}
        self.sizes = {name: value.size for name, value in self(variables.point).items()}

    def __call__(self, values: Values) -> dict[str, Array]:
        values = dict(values)
        for name, tape in self._unused.items():
            values[name] = tape(self.graph.by_input(values))[0]
        computed = self._deterministics(self.graph.by_input(values))
        values.update(zip(self.graph.deterministics, computed, strict=True))
        return {name: np.asarray(values[name]) for name in self.names}

    def following(self, values: Values) -> dict[str, Array]:
        """All that depends on ``values`` alone, which have a leading axis."""
        graph = self.graph
        sources = {name: free.value for name, free in graph.free.items()} | {**graph.deterministics}
        names = [name for name in self.names if graph.reaching([sources[name]]) <= values.keys()]
        # Bambi leaves the parameters of each row out of its draws.
        return self._evaluated(values, [n for n in names if "__obs__" not in graph.dims.get(n, ())])

    def many(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """The same for values with a leading axis, optionally for some ``names`` alone."""
        graph, wanted = self.graph, [name for name in self.names if names is None or name in names]
        derived = [name for name in wanted if name in graph.deterministics]
        if self._unused and (derived or set(wanted) & self._unused.keys()):
            rows = [self(row) for row in rows_of(values)]
            return {name: np.stack([row[name] for row in rows]) for name in wanted}
        return self._evaluated(values, wanted)

    def _evaluated(self, values: Values, wanted: list[str]) -> dict[str, Array]:
        graph, shown = self.graph, dict(values)
        if derived := [name for name in wanted if name in graph.deterministics]:
            tape = graph.tape(graph.deterministics[name] for name in derived)
            rows = (graph.by_input({**self._point, **row}) for row in rows_of(values))
            columns = zip(*map(tape, rows), strict=True)
            shown.update(zip(derived, map(np.stack, columns), strict=True))
        return {name: np.require(shown[name], requirements=["C", "W"]) for name in wanted}
