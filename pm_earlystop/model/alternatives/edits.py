"""One change to one prior, and what it does to a posterior's weights and to the model's graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from ...core.linalg.matrices import Array
from ..graph.elements import elements, split
from ..graph.graph import Expression, ModelGraph, substitute
from ..graph.named_dims import log_density_of
from ..priors.prior import Values
from ..private import default_transform
from ..roles.variables import Variables
from ..tape.tape import Tape


class Batched:
    """An expression of the free variables, and of further ``inputs``, at many draws at once."""

    def __init__(self, graph: ModelGraph, term: Expression, inputs: Sequence[Any] = ()) -> None:
        own = {name: graph.free[name].value for name in graph.free}
        rows = {own[n]: pt.tensor(dtype="float64", shape=(None, *own[n].type.shape)) for n in own}
        self._wanted = list(own)
        casts = {value: each.astype(value.dtype) for value, each in rows.items()}
        self._tape = Tape([vectorize_graph(term, casts)], [*rows.values(), *inputs])

    def __call__(self, values: Values, *arguments: Array) -> Array:
        return np.asarray(self._tape.run(*(values[n] for n in self._wanted), *arguments)[0], float)


class Edit(ABC):
    """A change to the prior of the free variable ``name``."""

    name: str
    places: Array | None = None
    """The elements that it changes, if not all."""
    grows = False
    """Whether it allows values that the prior as written does not, which no weights can show."""

    @abstractmethod
    def log_ratios(self, values: Values) -> Array:
        """The log of this prior over the one as written, at draws in rows."""

    @abstractmethod
    def applied(self, graph: ModelGraph, name: str) -> ModelGraph:
        """``graph`` with this prior for the free variable ``name``, which holds its elements."""


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution for a variable or for some of its ``places``, with ``inputs`` left open."""

    variables: Variables
    name: str
    rv: Expression
    inputs: Sequence[Expression]
    places: Array | None = None

    @cached_property
    def written(self) -> Expression | None:
        """The distribution that it takes the place of."""
        rv, shape = self.variables.graph.free[self.name].rv, self.variables.point[self.name].shape
        return rv if self.places is None else elements(rv, shape, self.places)

    @cached_property
    def log_ratios(self) -> Batched:
        graph = self.variables.graph
        value = graph.free[self.name].value
        value = value if self.places is None else value.ravel()[self.places]
        new, old = (log_density_of(rv, value).sum() for rv in (self.rv, self.written))
        return Batched(graph, new - old, self.inputs)


@dataclass(frozen=True, eq=False)
class Replacement(Edit):
    """A `Law` with its ``arguments``."""

    law: Law
    arguments: Sequence[Any]
    grows: bool = False
    name: str = field(init=False)
    places: Array | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.law.name)
        object.__setattr__(self, "places", self.law.places)

    @property
    def _arrays(self) -> list[Array]:
        pairs = zip(self.law.inputs, self.arguments, strict=True)
        return [np.array(np.broadcast_to(v, each.type.shape), each.dtype) for each, v in pairs]

    @property
    def rv(self) -> Expression:
        """With its arguments as data, so that NUTS compiles once for all of one `Law`."""
        data = (
            pytensor.shared(each, f"{self.name}_argument_{self.places}_{i}", shape=each.shape)
            for i, each in enumerate(self._arrays)
        )
        return substitute(self.law.rv, dict(zip(self.law.inputs, data, strict=True)))

    def log_ratios(self, values: Values) -> Array:
        return self.law.log_ratios(values, *self._arrays)

    def applied(self, graph: ModelGraph, name: str) -> ModelGraph:
        free, rv = graph.free[name], self.rv
        # A transform of the user's own, such as an ordering, is part of the model.
        usual = type(free.transform) is type(default_transform(free.rv.owner.op, free.rv))
        transform = default_transform(rv.owner.op, rv) if usual else free.transform
        new = replace(free, rv=rv, transform=transform, initval=None if usual else free.initval)
        return replace(graph, free={**graph.free, name: new})


@dataclass(frozen=True, eq=False)
class Power(Edit):
    """A prior raised to a ``power``. ``density`` gives its log as written."""

    name: str
    power: float
    density: Batched
    term: Expression

    def log_ratios(self, values: Values) -> Array:
        return (self.power - 1) * self.density(values)

    def applied(self, graph: ModelGraph, name: str) -> ModelGraph:
        extra = pytensor.shared(np.float64(self.power - 1), f"{name}_extra_power") * self.term
        return replace(graph, potentials={**graph.potentials, f"{name}_tempering": extra})


def edited(variables: Variables, edits: Sequence[Edit]) -> tuple[ModelGraph, Mapping[str, str]]:
    """The graph under the ``edits``, and the side of each of its Potentials."""
    graph = variables.graph
    for edit in (each for each in edits if each.places is None):
        graph = edit.applied(graph, edit.name)
    for name in dict.fromkeys(each.name for each in edits if each.places is not None):
        own = [each for each in edits if each.name == name and each.places is not None]
        kinds = np.zeros(variables.point[name].shape, int)
        for kind, edit in enumerate(own, 1):
            kinds.put(np.asarray(edit.places), kind)
        graph = split(graph, name, kinds)
        parts = {n: part for n, part in graph.parts.items() if part.shown_as == name}
        for label, part in parts.items():
            graph = own[part.kind - 1].applied(graph, label) if part.kind else graph
        # Their roles are still to be found.
        undecided = {label: replace(part, kind=None) for label, part in parts.items()}
        graph = replace(graph, hidden={**graph.hidden, **undecided})
    return graph, dict.fromkeys(graph.potentials, "prior") | dict(variables.sides)
