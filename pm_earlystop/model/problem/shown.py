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

    def many(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """The same for values with a leading axis, optionally for some ``names`` alone."""
        graph, wanted = self.graph, [name for name in self.names if names is None or name in names]
        derived = [name for name in wanted if name in graph.deterministics]
        if self._unused and (derived or set(wanted) & self._unused.keys()):
            rows = [self(row) for row in rows_of(values)]
            return {name: np.stack([row[name] for row in rows]) for name in wanted}
        shown = dict(values)
        if derived:
            tape = graph.tape(graph.deterministics[name] for name in derived)
            columns = zip(*(tape(graph.by_input(row)) for row in rows_of(values)), strict=True)
            shown.update(zip(derived, map(np.stack, columns), strict=True))
        return {name: np.require(shown[name], requirements=["C", "W"]) for name in wanted}
