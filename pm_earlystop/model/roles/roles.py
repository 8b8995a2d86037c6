"""Which variables are fitted, held and shrunk, found by probing the graph and never by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ..graph.elements import split
from ..graph.given import resolve
from .intercepts import fitted_elements
from .links import choose_link
from .moving import moving_variables, noise_elements, scaled_by, spread_parents
from .probe import Probe
from .variables import Variables

_SHRUNK, _FITTED, _HELD = range(3)


@dataclass(frozen=True)
class Roles:
    """The variables, with their outcomes' links settled, and the part that each plays in a fit."""

    variables: Variables
    fitted: list[str]
    shrunk: list[str]
    estimated: list[str]
    """Held at the mode of their marginal posterior."""
    at_median: list[str]
    """Held at their prior's median: scales with one element a coefficient."""
    noise: list[str]
    """The estimated variables that set only the outcomes' spread or shape."""
    own_scale: set[str]
    """Shrunk variables whose spread the held ones set."""
    affine: bool
    """Whether the predictor is affine in the fitted and shrunk variables."""
    predictor_is_held: bool
    """Whether the held values change the predictor."""
    curved: bool = False
    """Whether the likelihood may have several basins."""
    general: bool = False
    """Whether the likelihood is taken from PyMC's log-density and gradient alone."""
    scales: Mapping[str, set[str]] = field(default_factory=dict)
    """For each moving variable, the held ones that set its spread directly."""
    beside: Sequence[str] = ()
    """Shrunk variables that stay at their conditional mode, beside a sparse block."""
    at_stop: Sequence[str] = ()
    """The scales of sparse blocks: at their median on the path, and then set to suit its stop."""

    def generalized(self) -> Roles:
        variables = self.variables
        densities = (each.as_density() for each in variables.outcomes)
        outcomes = [each.laid_out(variables.graph, variables.point) for each in densities]
        variables = replace(variables, outcomes=outcomes)
        return replace(
            self, variables=variables, affine=False, predictor_is_held=True, general=True
        )

    @property
    def moving(self) -> list[str]:
        return [*self.fitted, *self.shrunk]

    @property
    def scaled(self) -> list[str]:
        """The shrunk variables that take the common scale."""
        return [name for name in self.shrunk if name not in self.own_scale]

    @property
    def sparse(self) -> list[str]:
        """In the sparse geometry, the variables that take its path."""
        return [name for name in self.shrunk if name not in self.beside]

    def table(self) -> dict[str, tuple[str, str, int]]:
        """Each variable's role, a word on how it is treated, and its number of elements."""
        variables = self.variables
        rows = dict.fromkeys(variables.graph.free, ("unused", "does not affect the likelihood"))
        rows |= dict.fromkeys(variables.fixed, ("held", "given"))
        rows |= dict.fromkeys(self.estimated, ("held", "marginal posterior mode"))
        rows |= dict.fromkeys(self.at_median, ("held", "prior median"))
        rows |= dict.fromkeys(self.at_stop, ("held", "mode, given the estimate's coefficients"))
        rows |= dict.fromkeys(self.fitted, ("fitted", "at its conditional maximum"))
        for name in self.shrunk:
            note = ", scale set by held values" if name in self.own_scale else ""
            rows[name] = "shrunk", variables.priors[name].description + note
        label = variables.graph.label
        return {label(name): (*row, variables.point[name].size) for name, row in rows.items()}


def assign_roles(variables: Variables, shrink: Sequence[str] | str | None) -> Roles:
    """The roles, with any variable whose elements differ in role split into parts."""
    roles, kinds = _by_variable(variables, [shrink] if isinstance(shrink, str) else shrink)
    graph = variables.graph
    for name in kinds:
        graph = split(graph, name, kinds[name])
    return roles if graph is variables.graph else _by_variable(variables.reread(graph), None)[0]


def _by_variable(
    variables: Variables, named: Sequence[str] | None
) -> tuple[Roles, dict[str, Array]]:
    """The roles, and each element's kind in the variables that should not have just one."""
    graph, priors = variables.graph, variables.priors
    insisted = {name for name in named or () if name in priors}
    variables, moving, multipliers = moving_variables(variables, insisted)
    probe, held = Probe(variables, moving), set(priors) - moving
    choices = [choose_link(probe, outcome) for outcome in variables.outcomes]
    # A variable held for a prior's sake may be part of a mean as well.
    multipliers |= spread_parents(variables) & graph.reaching(probe.locations.outputs)
    scales = {name: priors[name].spread_parents & held for name in moving}
    for multiplier in sorted(multipliers):
        for name in scaled_by(probe, multiplier):
            scales[name].add(multiplier)
    exchangeable = {name for name in moving if scales[name] or priors[name].spread_parents}
    sides = [side for choice in choices for side in choice.sides]
    elements = fitted_elements(probe, sides, exchangeable)
    # A part cannot be judged alone: some of the baseline hazards are no baseline.
    decided = {n: part.kind == _FITTED for n, part in graph.parts.items() if part.kind is not None}
    fitted = {name for name, each in elements.items() if decided.get(name, each.all())}
    if named is not None:
        fitted = moving - _named_locations(variables, named, moving, fitted)
    shrunk = moving - fitted or moving - variables.imputed
    vectors = [priors[name] for name in shrunk if priors[name].size > 1]
    local = {s for each in vectors for s in scales[each.name] if priors[s].shape == each.shape}
    in_predictor = multipliers.union(*(priors[name].parents & held for name in moving))
    roles = Roles(
        replace(variables, outcomes=[choice.outcome for choice in choices]),
        fitted=variables.in_order(moving - shrunk),
        shrunk=variables.in_order(shrunk),
        estimated=variables.in_order(held - local),
        at_median=variables.in_order(local),
        noise=variables.in_order(held - variables.with_parents(in_predictor)),
        own_scale={name for name in shrunk if scales[name]},
        affine=all(choice.affine for choice in choices),
        predictor_is_held=bool(variables.densities or in_predictor),
        curved=any(choice.is_curved(probe) for choice in choices),
        scales=scales,
    )
    return roles, {} if named is not None else _mixed(probe, elements)


def _mixed(probe: Probe, fitted: Mapping[str, Array]) -> dict[str, Array]:
    noise, mixed = noise_elements(probe), {}
    for name, prior in probe.priors.items():
        kinds = np.where(noise.get(name, False), _HELD, np.where(fitted[name], _FITTED, _SHRUNK))
        whole = prior.shape == probe.variables.point[name].shape and not prior.potentials
        if whole and np.ptp(kinds):
            mixed[name] = kinds.reshape(prior.shape)
    return mixed


def _named_locations(
    variables: Variables, named: Sequence[str], moving: set[str], fitted: set[str]
) -> set[str]:
    graph, chosen = variables.graph, set()
    for name in named:
        if name in graph.deterministics:
            behind = graph.reaching([graph.deterministics[name]]) & moving
            chosen |= behind - fitted or behind
        elif resolve(graph, name, "shrink") in moving:
            chosen.add(name)
        else:
            raise ModelError(
                f"shrink names `{name}`, which is held by hand or has no effect on the "
                "likelihood. Leave it out of shrink."
            )
    if not chosen:
        raise ModelError("shrink names no location variable. Name one, or leave shrink out.")
    return chosen
