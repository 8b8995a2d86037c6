"""The free variables' priors, and the user's choices about them, checked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ..graph.given import by_free_name, shaped
from ..graph.graph import Expression, ModelGraph
from ..graph.named_dims import log_density_of
from ..outcomes.family import FamilyOutcome
from ..outcomes.outcome import DensityOutcome, ObservedOutcome, Outcome
from ..outcomes.reader import read_outcomes
from ..priors.prior import Context, Prior, Values
from ..priors.reader import read_prior
from ..tape.derivatives import Dual, Order

_ROUND_TRIP = (1e-6, 1e-9)  # Relative and absolute: a start that its transform changes more is out.


@dataclass(frozen=True, eq=False)
class Variables:
    """What is known about the variables before any has a role."""

    graph: ModelGraph
    outcomes: Sequence[Outcome]
    priors: Mapping[str, Prior]
    """Of the variables that matter to the likelihood and are not fixed, parents first."""
    prior_point: Values
    """A natural value of every variable: its prior's centre, or where it is fixed."""
    start: dict[str, Array]
    fixed: Values
    """Values held by hand."""
    attached: Mapping[str, list[str]]
    """The Potentials that join each variable's prior."""
    sides: Mapping[str, str]
    """Where each Potential belongs."""
    given: Collection[str] | None
    """The variables to which the user gave a start, or None if there was no ``start``."""

    def reread(self, graph: ModelGraph) -> Variables:
        """The same choices, on another form of the graph."""
        variables = read_variables(graph, self.start, self.fixed, self.sides)
        return replace(variables, given=self.given and list(variables.start))

    def start_is_open(self, moving: Iterable[str]) -> bool:
        """Whether the user left the choice of a basin to us. An empty ``start`` does not."""
        return self.given is None or (bool(self.given) and set(self.given).isdisjoint(moving))

    def started(self, moved: Values) -> Variables:
        return replace(self, start={**self.start, **moved})

    @cached_property
    def point(self) -> dict[str, Array]:
        """A natural value of every variable, with the start's where it gives one."""
        return {**self.prior_point, **self.start}

    @property
    def unused(self) -> list[str]:
        """The variables that nothing observed depends on, such as missing outcomes."""
        return [n for n in self.graph.free if n not in self.priors and n not in self.fixed]

    def of_kind[K](self, kind: type[K]) -> list[K]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, kind)]

    @property
    def observed(self) -> list[ObservedOutcome]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, ObservedOutcome)]

    @property
    def densities(self) -> list[Outcome]:
        """The outcomes that are known only by their log-density."""
        return [outcome for outcome in self.outcomes if not isinstance(outcome, FamilyOutcome)]

    @property
    def locations(self) -> list[Expression]:
        return [each for outcome in self.outcomes for each in outcome.locations]

    @property
    def effects(self) -> list[Expression]:
        return [each for outcome in self.outcomes for each in outcome.effects]

    @property
    def shapes(self) -> list[Expression]:
        return [each for outcome in self.outcomes for each in outcome.shapes]

    @property
    def imputed(self) -> set[str]:
        """The missing entries of outcomes whose rows are partly seen."""
        reaching, partial = self.graph.reaching, self.of_kind(DensityOutcome)
        extra = (reaching([each.source]) - reaching([each.rv]) for each in partial)
        return set().union(*extra) & self.priors.keys()

    def in_order(self, names: Collection[str]) -> list[str]:
        return [name for name in self.priors if name in names]

    def shifts(self, names: Iterable[str]) -> dict[str, Array]:
        """How far each given start lies from its prior's centre, on the unconstrained scale."""
        point, priors = self.point, [self.priors[name] for name in names if name in self.start]
        started = (prior for prior in priors if prior.takes_start)
        return {p.name: p.forward(point[p.name], point) - p.center(point) for p in started}

    def checked(self, given: Mapping[str, Any] | None, argument: str) -> dict[str, Array]:
        """``given`` as arrays of the right shapes, by free variable."""
        pairs = by_free_name(self.graph, given, argument).items()
        return {n: shaped(self.graph, n, value, self.point[n], argument) for n, value in pairs}

    def with_parents(self, names: Iterable[str]) -> set[str]:
        """``names`` and everything that their priors depend on, less the fixed variables."""
        pending, closed = set(names), set[str]()
        while pending := (pending & self.priors.keys()) - closed:
            closed |= pending
            pending = {parent for name in pending for parent in self.priors[name].parents}
        return closed


def read_variables(
    graph: ModelGraph,
    start: Mapping[str, Any] | None = None,
    held: Mapping[str, Any] | None = None,
    potentials: str | Mapping[str, str] | None = None,
) -> Variables:
    sides = _potential_sides(graph, potentials)
    outcomes = read_outcomes(graph, [name for name in sides if sides[name] == "likelihood"])
    is_open = start is None
    start, held = by_free_name(graph, start, "start"), by_free_name(graph, held, "held")
    if both := sorted(start.keys() & held.keys()):
        raise ModelError(f"`{both[0]}` is in both start and held. Keep it in one of them.")
    attached = _attach_potentials(graph, [name for name in sides if sides[name] == "prior"], held)
    terms = {name: [graph.potentials[p] for p in attached.get(name, [])] for name in graph.free}
    used = _used(graph, outcomes, terms, set(held))
    priors: dict[str, Prior] = {}
    point: dict[str, Array] = {}
    for name, free in graph.free.items():
        if name in used:
            priors[name], point[name] = _prior_and_median(Context(graph, free, point, terms[name]))
        else:
            point[name] = graph.support_point(name, point)
        if name in held:
            point[name] = shaped(graph, name, held[name], point[name], "held")
            log_prior = graph.evaluate(log_density_of(free.rv, free.value), point)
            if not np.isfinite(log_prior).all():
                raise ModelError(f"held[{name!r}] is a value that its prior rules out. Change it.")
    start = {name: shaped(graph, name, each, point[name], "start") for name, each in start.items()}
    fixed = {name: point[name] for name in graph.free if name in held}
    variables = Variables(
        graph,
        outcomes,
        priors,
        point,
        start,
        fixed,
        attached,
        sides,
        None if is_open else list(start),
    )
    _refuse_starts_out_of_range(variables)
    _refuse_hard_constraints(variables)
    return variables


def _prior_and_median(context: Context) -> tuple[Prior, Array]:
    name = context.free.name
    if not context.free.value.dtype.startswith("float"):
        raise ModelError(
            f"`{name}` is discrete, so it has no gradient. Marginalize it, or fix it with "
            f"held={{{name!r}: ...}}."
        )
    prior = read_prior(context)
    median = prior.median({**context.values, name: prior.support})
    if not np.isfinite(median).all():
        raise ModelError(
            f"The prior of `{name}` has no finite centre. Check its parameters for NaN, infinity "
            "or a scale that is not positive."
        )
    return prior, median


def _refuse_starts_out_of_range(variables: Variables) -> None:
    point = variables.point
    for name in variables.in_order(variables.start):
        unconstrained = variables.priors[name].forward(point[name], point)
        back = variables.priors[name].backward(unconstrained, point)
        if not (np.isfinite(unconstrained).all() and np.allclose(back, point[name], *_ROUND_TRIP)):
            raise ModelError(
                f"The start of `{name}` is outside the range that its prior allows, or on its "
                "edge. Give a value strictly inside, on the variable's natural scale."
            )


def _refuse_hard_constraints(variables: Variables) -> None:
    for name in variables.in_order(variables.attached):
        for potential in variables.attached[name]:
            term = dependence(variables, variables.graph.potentials[potential], [name])
            if term.order == Order.KINKED and not term.blocks:
                raise ModelError(
                    f"The Potential `{potential}` is a hard constraint on `{name}`, which no "
                    "normal prior can stand in for. Use a bounded distribution or a transform."
                )


def dependence(variables: Variables, expression: Expression, names: Collection[str]) -> Dual:
    """``expression`` at the start, with its slope in a direction where ``names`` all move."""
    duals = {
        name: Dual(value, {0: np.ones((value.size, 1))} if name in names else {})
        for name, value in variables.point.items()
    }
    graph = variables.graph
    return graph.linearize(graph.tape([expression]), graph.by_input(duals))[0]


def _used(
    graph: ModelGraph,
    outcomes: list[Outcome],
    terms: Mapping[str, list[Expression]],
    held: set[str],
) -> set[str]:
    """The variables that the outcomes depend on, directly or through priors, less the ``held``."""
    pending, used = graph.reaching(outcome.source for outcome in outcomes), set[str]()
    while pending := pending - used - held:
        used |= pending
        pending = graph.reaching(e for name in pending for e in (graph.free[name].rv, *terms[name]))
    return used


def _attach_potentials(
    graph: ModelGraph, names: Iterable[str], held: Collection[str]
) -> dict[str, list[str]]:
    """By free variable, the Potentials in the prior that act on it: each on one vector."""
    attached: dict[str, list[str]] = {}
    for name in names:
        reached = graph.reaching([graph.potentials[name]]) - set(held)
        free = [f for n, f in graph.free.items() if n in reached]
        targets = [f for f in free if f.transform is None] or free[-1:]
        targets = [f for f in targets if f.value.ndim] or targets
        if len(targets) > 1:
            raise ModelError(
                f"The Potential `{name}` ties together the priors of "
                f"{' and '.join(f'`{f.name}`' for f in targets)}. Write them as one vector, "
                "or count the Potential in the likelihood."
            )
        for target in targets:
            attached.setdefault(target.name, []).append(name)
    return attached


def _potential_sides(
    graph: ModelGraph, potentials: str | Mapping[str, str] | None
) -> dict[str, str]:
    if isinstance(potentials, Mapping):
        if unknown := sorted(set(potentials) - set(graph.potentials)):
            raise ModelError(f"potentials names `{unknown[0]}`, which is not a Potential.")
        sides = {name: potentials.get(name) for name in graph.potentials}
    else:
        alone = len(graph.potentials) == 1 and not graph.observed
        sides = dict.fromkeys(graph.potentials, potentials or ("likelihood" if alone else None))
    for name, side in sides.items():
        if side not in ("likelihood", "prior"):
            raise ModelError(
                f"The Potential `{name}` could belong to the likelihood or to the prior. Say which "
                'with potentials="likelihood" or potentials="prior", or with a dict by name.'
            )
    return sides  # type: ignore[return-value]
