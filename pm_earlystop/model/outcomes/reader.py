"""Each observed variable as a family, a predictor and the parameters that are held."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import continuous, distribution, mixture
from pymc.pytensorf import rewrite_pregrad
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random import basic as rvs

from ...core import families
from ...core.errors import ModelError
from ...core.families import Family
from ...core.families.links import CONVERSIONS
from ...core.linalg.matrices import Array
from ...core.problem.likelihood import Block
from ..graph.graph import Expression, ModelGraph, stripped, substitute
from ..graph.tape import evaluate
from .forms import LINKS, Form, arguments, mv_normal, peeled, read_form


@dataclass
class Outcome:
    """An observed variable, or a Potential that belongs to the likelihood.

    Without a ``form`` it is known only by its log-density.
    """

    name: str
    rv: Expression | None
    data: Array
    form: Form | None
    locations: list[Expression]
    """The parameters whose variables are not merely noise."""
    link: str = ""
    term: Expression | None = None
    layout: tuple[int, ...] = field(default=())
    """The shape of the predictor."""

    @property
    def description(self) -> str:
        if self.rv is None:
            return f"{self.name} (a Potential)"
        kind = (
            type(self.rv.owner.op).__name__.removesuffix("RV").removeprefix("Earlystop").lstrip("_")
        )
        if self.form is None:
            return f"{self.name} ({kind}, by its log-density)"
        return f"{self.name} ({kind.replace('Mixture', 'zero-inflated')}, {self.link} link)"

    @property
    def links(self) -> list[str]:
        """The links that the family can be seen through, its own first."""
        assert self.form is not None
        return [self.form.link, *(used for own, used in CONVERSIONS if own == self.form.link)]

    @property
    def width(self) -> int | None:
        """The number of predictors a row, for families that have a vector of them."""
        return self.layout[-1] if self.form is not None and self.form.vector else None

    def flat_predictor(self, eta: Array) -> Array:
        """For the zero mean of a row with no exposure, one that has a logarithm stands in."""
        eta = np.ravel(eta)
        return np.where(eta == -np.inf, -690.0, eta) if self.link == "log" else eta

    def predictor(self, link: str | None = None) -> Expression:
        if self.form is None:
            if self.term is None:
                self.term = pm.logp(self.rv, self.data, warn_rvs=False)
            return rewrite_pregrad(substitute(self.term, {}))
        link = link or self.link
        found = peeled(self.form.mean, link)
        return LINKS[link](self.form.mean) if found is None else found

    def _by_row(self, shapes: Sequence[Array], layout: tuple[int, ...]) -> list[Any]:
        assert self.form is not None
        if self.form.build is mv_normal:
            square = (layout[-1], layout[-1])
            if shapes[0].size == np.prod(square):
                return [shapes[0].reshape(square)]
            return [np.broadcast_to(shapes[0], (*layout, layout[-1])).reshape(-1, *square)]
        rows = layout[:-1] if self.width else layout
        return [
            np.float64(np.ravel(s)[0])
            if np.size(s) == 1 and not self.width
            else np.broadcast_to(s, rows).ravel().astype(float)
            for s in shapes
        ]

    def family(self, shapes: Sequence[Array], layout: tuple[int, ...] | None = None) -> Family:
        if self.form is None:
            return families.LogDensity()
        layout = self.layout if layout is None else layout
        result = self.form.build(
            *([layout[-1]] if self.width else []), *self._by_row(shapes, layout)
        )
        if self.link == self.form.link:
            return result
        if type(result) is families.Poisson and self.link == "identity":
            return families.Intensity()
        return families.Linked(result, CONVERSIONS[self.form.link, self.link])

    @property
    def _labels(self) -> bool:
        return self.data.shape != self.layout

    def block(self, shapes: Sequence[Array]) -> Block:
        if self.form is None:
            y: Array = np.zeros(int(np.prod(self.layout, dtype=int)))
        elif self.width and self._labels:
            y = np.eye(self.width)[self.data.ravel()]
        else:
            y = self.data.reshape(-1, self.width) if self.width else self.data.ravel()
        family = self.family(shapes)
        if isinstance(family, families.Hinge):
            family = replace(family, signs=np.where(y > 0, 1.0, -1.0))
        return Block(self.name, family, np.asarray(y, float))

    def as_data(self, y: Array) -> Array:
        """Simulated outcomes of a block in the form of the user's data."""
        y = y.argmax(axis=-1) if self.width and self._labels else y
        return y.reshape(self.data.shape).astype(self.data.dtype)

    def check(self, shapes: Sequence[Array]) -> None:
        """Refuse outcomes that their distribution cannot produce."""
        if self.form is None:
            return
        if self.width and self._labels:
            fine, needs = (self.data >= 0) & (self.data < self.width), f"0 to {self.width - 1}"
        else:
            fine, needs = self.form.allowed(self.data, *shapes), self.form.needs
        if not np.all(fine):
            first = tuple(np.argwhere(~np.atleast_1d(fine))[0].tolist())
            raise ModelError(
                f"The outcomes of `{self.name}` must be {needs}, but the one at index "
                f"{list(first)} is {np.atleast_1d(self.data)[first]}. Correct the data, or "
                "use a distribution that allows it."
            )


_LOCATION_FIRST = (
    rvs.CauchyRV,
    rvs.LogisticRV,
    rvs.GumbelRV,
    continuous.SkewNormalRV,
)


def _locations(graph: ModelGraph, rv: Expression) -> list[Expression]:
    """The parameters of a distribution that say where its outcomes lie."""
    node, form = rv.owner, read_form(rv)
    if form is not None:
        return [form.mean]
    if isinstance(node.op, _LOCATION_FIRST):
        return [node.op.dist_params(node)[0]]
    inner = [each for each in node.inputs if each.owner and _is_distribution(each.owner.op)]
    found = [location for each in inner for location in _locations(graph, each)]
    found = [each for each in found if graph.reaching([each])]
    if isinstance(node.op, mixture.MixtureRV):
        return [*found, node.inputs[1]]
    own = [each for each in node.inputs if each not in inner and graph.reaching([each])]
    varying = [each for each in own if not all(each.type.broadcastable)]
    return found or varying or own


def shared_parameters(rv: Expression) -> list[Expression]:
    """The parameters, of ``rv`` and the distributions inside it, that all rows share."""
    found = []
    for each in rv.owner.inputs:
        if each.owner and _is_distribution(each.owner.op):
            found += shared_parameters(each)
        elif all(getattr(each.type, "broadcastable", [False])):
            found.append(each)
    return found


def _is_distribution(op: Any) -> bool:
    return isinstance(op, rvs.RandomVariable | distribution.SymbolicRandomVariable)


def read_outcomes(graph: ModelGraph, potentials: Sequence[str]) -> list[Outcome]:
    outcomes = []
    for name, observed in graph.observed.items():
        data, rv = evaluate(observed.data), observed.rv
        if not _is_distribution(rv.owner.op) or isinstance(
            rv.owner.op, distribution.PartialObservedRV
        ):
            raise ModelError(
                f"`{name}` is not a plain distribution over complete rows. If some rows of a "
                "multivariate outcome are partly missing, drop those rows."
            )
        if not np.isfinite(data).all():
            raise ModelError(
                f"`{name}` has outcomes that are infinite or NaN. Drop those rows, or pass the "
                "array straight to observed= so that PyMC treats NaN as missing."
            )
        if data.size:
            outcomes.append(Outcome(name, rv, data, read_form(rv), _locations(graph, rv)))
    for name in potentials:
        term = graph.potentials[name]
        outcomes.append(
            Outcome(name, None, np.zeros(0), None, _potential_locations(graph, term), term=term)
        )
    if not outcomes:
        raise ModelError(
            "The model has no observed variable, so there is no likelihood to fit. Pass data with "
            "observed=."
        )
    return outcomes


def _potential_locations(graph: ModelGraph, term: Expression) -> list[Expression]:
    """A Potential has no parameters to read, so look for sums that add a scalar to a vector.

    Beside those, every variable counts as a location but the positive scalars, which are
    taken for noise unless there is nothing else.
    """
    reached = [graph.free[name] for name in sorted(graph.reaching([term]))]
    values = [f.value for f in reached if f.value.ndim or f.transform is None]
    scalars = {value for value in values if value.ndim == 0}
    sums = (
        [
            each
            for each in ancestors([term])
            if getattr(each, "ndim", 0)
            and any(stripped(part) in scalars for part in arguments(each, ps.Add))
        ]
        if scalars
        else []
    )
    return [*sums, *(values or [f.value for f in reached])]
