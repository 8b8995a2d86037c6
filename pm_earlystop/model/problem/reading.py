"""Reading a user's model into a `Problem`, and the way back to its variables."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.memory import require_memory
from ...core.modes.marginal import GaussianMarginal, Marginal, marginal
from ...core.modes.marginal_mode import MarginalMode, marginal_mode, rough_held
from ...core.modes.newton import Conditional
from ...core.problem.problem import Problem
from ..graph.bambi import bambi_graph, is_bambi
from ..graph.graph import ModelGraph, flowing_into, support_expression
from ..graph.tape import Tape
from ..priors.frame import rows_of
from ..priors.prior import Values
from ..roles.roles import assign_roles
from ..roles.variables import Variables
from .coordinates import Coordinates
from .entropic import EntropicCoordinates, check_not_negative, suits_em
from .start_checks import (
    check_data,
    check_not_stuck,
    check_outcomes,
    check_start,
    move_intercept_into_range,
)

MOST_HELD = 300
"""Most held numbers to estimate: each costs two fits at every step of the search."""


def graph_of(model: Any) -> ModelGraph:
    if is_bambi(model):
        return bambi_graph(model)
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise ModelError("No model was given. Pass one, or call this inside `with model:`.")
    if not isinstance(model, pm.model.core.BaseModel):
        raise ModelError(f"Expected a PyMC or Bambi model, not a {type(model).__name__}.")
    return ModelGraph(model)


def hold(coordinates: Coordinates, known: Values | None = None) -> tuple[Array, Problem]:
    """The held values, as ``known`` or at their marginal mode, and their problem."""
    held, density, known = coordinates.initial, None, known or {}
    if not known.keys() >= set(coordinates.roles.estimated):
        names = ", ".join(f"`{name}`" for name in coordinates.roles.estimated)
        remedy = "Fix them with held={...}, or give them more informative priors."
        if held.size > MOST_HELD:
            raise ModelError(
                f"{names} hold {held.size:,} numbers to estimate, and the limit is {MOST_HELD}. "
                "Fix the largest with held={...}, or name it in shrink=[...]."
            )
        held = rough_held(coordinates, held)
        coordinates.set_flat_metric(held)
        density = marginal(coordinates, held)
        try:
            held = density.split(marginal_mode(density)[0])[0]
        except ModelError as error:
            raise ModelError(f"Cannot estimate {names}: {error}. {remedy}") from error
    if known:
        held = coordinates.held_vector({**coordinates.held_values(held), **known})
    has_flat = coordinates.set_flat_metric(held)
    problem = coordinates.problem(held)
    if isinstance(density, GaussianMarginal) and not has_flat:
        problem = density.base.with_outcomes(problem.likelihood)
    return held, problem


def _check_size(variables: Variables) -> None:
    """A fit holds a few dozen vectors of each length, and a few copies of a dense design."""
    rows, size = (
        sum(o.data.size for o in variables.outcomes),
        sum(v.size for v in variables.point.values()),
    )
    means = flowing_into(each for outcome in variables.outcomes for each in outcome.locations)
    arrays = [
        each.data if isinstance(each, Constant) else each.get_value(borrow=True)
        for each in means
        if isinstance(each, Constant | SharedVariable)
    ]
    design = sum(each.size for each in arrays if isinstance(each, np.ndarray))
    require_memory(
        15 * (rows + size) + design,
        f"A fit of {size:,} numbers to {rows:,} outcomes",
        "Use a sample of the rows, a sparse design or pes.Stream.",
    )


class Reading:
    """A model's roles, start, metric and held values, and the problem that they make."""

    def __init__(
        self,
        model: Any,
        *,
        start: Mapping[str, Any] | None = None,
        shrink: Sequence[str] | str | None = None,
        held: Mapping[str, Any] | None = None,
        potentials: str | Mapping[str, str] | None = None,
        seed: int = 0,
        estimated: Mapping[str, Any] | None = None,
        entropic: bool | None = False,
    ) -> None:
        """``entropic=None`` takes the entropy geometry for Poisson image and raking models."""
        self.graph = model if isinstance(model, ModelGraph) else graph_of(model)
        self.variables = Variables(self.graph, start, held, potentials)
        check_data(self.variables)
        _check_size(self.variables)
        self.coordinates: Coordinates
        if entropic or (entropic is None and shrink is None and suits_em(self.variables)):
            if shrink is not None:
                raise ModelError(
                    "EM and the entropy prior shrink every variable of the mean. Leave shrink "
                    "out, or use held."
                )
            self.coordinates = EntropicCoordinates(self.variables, seed)
            self.roles, self.held = self.coordinates.roles, self.coordinates.initial
            check_outcomes(self.coordinates)
            self.problem: Problem = self.coordinates.problem(self.held)
            check_not_negative(self.problem)
        else:
            self._read_euclidean(shrink, seed, estimated)
        self.frame = self.coordinates.frame(self.held)

    def _read_euclidean(self, shrink: Any, seed: int, estimated: Mapping[str, Any] | None) -> None:
        moved = move_intercept_into_range(self.variables)
        self.roles = assign_roles(self.variables, shrink)
        if moved is not None and moved not in self.roles.fitted:
            raise ModelError(
                f"The log-likelihood is not finite at the start. Give `{moved}` another, such as "
                f"start={{{moved!r}: {self.variables.start[moved].item():.3g}}}."
            )
        self.coordinates = coordinates = Coordinates(self.variables, self.roles, seed)
        known = self.variables.checked({} if estimated is None else estimated, "truth")
        known = {name: known[name] for name in self.roles.estimated if name in known}
        check_start(coordinates, coordinates.problem(coordinates.initial))
        coordinates.identify_fitted(coordinates.initial)
        if not self.roles.affine:
            check_not_stuck(coordinates, coordinates.problem(coordinates.initial))
        self.held, self.problem = hold(coordinates, known)

    @cached_property
    def marginal(self) -> Marginal:
        """The marginal posterior of the held values and the common scale, fitted variables flat."""
        return marginal(self.coordinates, self.held, self.problem)

    @cached_property
    def marginal_mode(self) -> MarginalMode:
        """The held values, then the log of the common scale if there is one, at their best."""
        return (
            marginal_mode(self.marginal)
            if self.marginal.has_scale
            else MarginalMode(self.held, 0 * self.held, None)
        )

    @cached_property
    def marginal_fit(self) -> Conditional:
        """The fit at the held values and the best common scale."""
        point, _, warm = self.marginal_mode
        return self.marginal.conditional(self.held, self.marginal.split(point)[1], warm)

    def values(self, fitted: Array, position: Array) -> dict[str, Array]:
        """The free variables at a point of the problem."""
        return self.frame.values(self.coordinates.whites(fitted, position))

    @cached_property
    def _deterministics(self) -> Tape:
        return Tape(list(self.graph.deterministics.values()), self.graph.inputs)

    @cached_property
    def _unused(self) -> dict[str, Tape]:
        free = self.graph.free
        return {
            name: Tape([support_expression(free[name].rv)], self.graph.inputs)
            for name in self.variables.unused
        }

    def shown(self, values: Values) -> dict[str, Array]:
        """What results show at ``values``: the free variables and the Deterministics."""
        values = dict(values)
        for name, tape in self._unused.items():
            values[name] = tape(self.graph.by_input(values))[0]
        computed = self._deterministics(self.graph.by_input(values))
        visible = {name: values[name] for name in self.graph.free if name not in self.graph.hidden}
        return visible | dict(
            zip(self.graph.deterministics, map(np.asarray, computed), strict=True)
        )

    def shown_many(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """`shown` for values with a leading axis, optionally for some ``names`` alone."""
        graph = self.graph
        wanted = [n for n in (*graph.free, *graph.deterministics) if n not in graph.hidden]
        wanted = [name for name in wanted if names is None or name in names]
        derived = [name for name in wanted if name in graph.deterministics]
        if self._unused and (derived or set(wanted) & self._unused.keys()):
            rows = [self.shown(row) for row in rows_of(values)]
            return {name: np.stack([row[name] for row in rows]) for name in wanted}
        found = dict(values)
        if derived:
            tape = Tape([graph.deterministics[name] for name in derived], graph.inputs)
            columns = zip(*(tape(graph.by_input(row)) for row in rows_of(values)), strict=True)
            found.update(zip(derived, map(np.stack, columns), strict=True))
        return {name: np.require(found[name], requirements=["C", "W"]) for name in wanted}

    def many(self, fitted: Array, positions: Array) -> dict[str, Array]:
        """`values` for several points, in rows."""
        return self.frame.many(self.coordinates.whites(fitted, positions), len(positions))

    def role_table(self) -> dict[str, tuple[str, str, int]]:
        """Each variable's role, a word on how it is treated, and its number of elements."""
        roles, variables, table = self.roles, self.variables, {}
        for name in self.graph.free:
            if name in roles.shrunk:
                role, how = (
                    "shrunk",
                    "entropy"
                    if self.problem.geometry.name == "entropy"
                    else variables.priors[name].description,
                )
                how += ", scale set by held values" if name in roles.own_scale else ""
            elif name in roles.fitted:
                role, how = "fitted", "at its conditional maximum"
            elif name in variables.unused:
                role, how = "unused", "does not affect the likelihood"
            elif name in variables.fixed:
                role, how = "held", "given"
            else:
                role, how = (
                    "held",
                    "prior median" if name in roles.at_median else "marginal posterior mode",
                )
            hidden = self.graph.hidden.get(name)
            table[hidden.shown_as if hidden else name] = role, how, variables.point[name].size
        return table
