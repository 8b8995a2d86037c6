"""Which variables are fitted, held and shrunk, found by probing the graph and never by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pymc.distributions import transforms
from pytensor import scalar as ps

from ...core.errors import ModelError
from ..graph.given import resolve
from ..graph.graph import flowing_into
from ..outcomes.family import FamilyOutcome
from ..outcomes.outcome import DensityOutcome
from ..outcomes.reader import shared_parameters
from .intercepts import choose_link, shifting
from .probe import Probe, same_block
from .variables import Variables

_NUDGE = (0.1, 0.3)  # Of a multiplier, on its unconstrained scale: uneven, so that nothing cancels.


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

    @property
    def moving(self) -> list[str]:
        return [*self.fitted, *self.shrunk]

    @property
    def scaled(self) -> list[str]:
        """The shrunk variables that take the common scale."""
        return [name for name in self.shrunk if name not in self.own_scale]

    def table(self) -> dict[str, tuple[str, str, int]]:
        """Each variable's role, a word on how it is treated, and its number of elements."""
        variables = self.variables
        rows = dict.fromkeys(variables.graph.free, ("unused", "does not affect the likelihood"))
        rows |= dict.fromkeys(variables.fixed, ("held", "given"))
        rows |= dict.fromkeys(self.estimated, ("held", "marginal posterior mode"))
        rows |= dict.fromkeys(self.at_median, ("held", "prior median"))
        rows |= dict.fromkeys(self.fitted, ("fitted", "at its conditional maximum"))
        for name in self.shrunk:
            note = ", scale set by held values" if name in self.own_scale else ""
            rows[name] = "shrunk", variables.priors[name].description + note
        shown = variables.graph.shown_name
        return {shown(name): (*row, variables.point[name].size) for name, row in rows.items()}


def assign_roles(variables: Variables, shrink: Sequence[str] | str | None) -> Roles:
    graph, priors = variables.graph, variables.priors
    named = [shrink] if isinstance(shrink, str) else shrink
    moving, multipliers = _moving(variables, {name for name in named or () if name in priors})
    variables = _settled(variables, moving)
    probe, held = Probe(variables, moving), set(priors) - moving
    choices = [choose_link(probe, outcome) for outcome in variables.outcomes]
    fitted = shifting(probe, [pair for choice in choices for pair in choice.predictors])
    # A variable held for a prior's sake may be part of a mean as well.
    multipliers |= _spread_parents(variables) & graph.reaching(probe.locations.outputs)
    scales = {name: priors[name].spread_parents & held for name in moving}
    for multiplier in sorted(multipliers):
        for name in _scaled_by(probe, multiplier):
            scales[name].add(multiplier)
    if named is not None:
        fitted = moving - _named_locations(variables, named, moving, fitted)
    shrunk = moving - fitted or moving
    vectors = [priors[name] for name in shrunk if priors[name].size > 1]
    local = {s for each in vectors for s in scales[each.name] if priors[s].shape == each.shape}
    in_predictor = multipliers.union(*(priors[name].parents & held for name in moving))
    return Roles(
        replace(variables, outcomes=[choice.outcome for choice in choices]),
        fitted=variables.in_order(moving - shrunk),
        shrunk=variables.in_order(shrunk),
        estimated=variables.in_order(held - local),
        at_median=variables.in_order(local),
        noise=variables.in_order(held - variables.with_parents(in_predictor)),
        own_scale={name for name in shrunk if scales[name]},
        affine=all(choice.affine for choice in choices),
        predictor_is_held=bool(variables.densities or in_predictor),
    )


def _spread_parents(variables: Variables) -> set[str]:
    spreads = (p for prior in variables.priors.values() for p in prior.spread_parents)
    return variables.with_parents(spreads)


def _moving(variables: Variables, insisted: set[str]) -> tuple[set[str], set[str]]:
    """The variables that say where outcomes lie, and those that only multiply some of them."""
    graph, spread = variables.graph, _spread_parents(variables)
    if clash := sorted(insisted & spread):
        raise ModelError(
            f"shrink names `{clash[0]}`, which sets the spread of another prior and so must be "
            "held. Leave it out of shrink."
        )
    probe = Probe(variables, set(variables.priors) - spread)
    moving = variables.with_parents(graph.reaching(probe.locations.outputs)) - spread
    noisy = variables.with_parents(graph.reaching(variables.shapes))
    moving -= {name for name in moving & noisy if not probe.influences(probe.locations, name)}
    moving -= _shapes_of_log_densities(variables)
    multipliers = _multipliers(probe, moving - insisted)
    moving = (moving - variables.with_parents(multipliers)) | insisted
    if not moving:
        raise ModelError(
            "The model has nothing to shrink: every free variable is a scale or shape, or is held. "
            "Give it a coefficient or a mean, or name a variable with shrink=[...]."
        )
    return moving, multipliers


def _settled(variables: Variables, moving: set[str]) -> Variables:
    """The variables with the ``moving`` priors classified, and no family whose shapes move."""
    graph, point, probe = variables.graph, variables.point, Probe(variables, moving)
    outcomes = []
    for outcome in variables.outcomes:
        suspects = variables.with_parents(graph.reaching(outcome.shapes)) & moving
        moves = any(probe.influences(graph.tape(outcome.shapes), name) for name in sorted(suspects))
        kind = outcome.as_density() if moves and isinstance(outcome, FamilyOutcome) else outcome
        outcomes.append(kind.laid_out(graph, point))
    priors = {n: p.classified(point) if n in moving else p for n, p in variables.priors.items()}
    return replace(variables, outcomes=outcomes, priors=priors)


def _shapes_of_log_densities(variables: Variables) -> set[str]:
    """Constrained scalars that are a parameter of their own, beside one that varies by row.

    A Weibull's shape also enters its scale, when the model is written in terms of the mean.
    """
    names = set()
    for outcome in variables.of_kind(DensityOutcome):
        if any(not all(each.type.broadcastable) for each in outcome.locations):
            names |= variables.graph.reaching(shared_parameters(outcome.rv))
    priors = (variables.priors[name] for name in variables.in_order(names))
    return {prior.name for prior in priors if prior.free.transform and prior.size == 1}


def _multipliers(probe: Probe, candidates: set[str]) -> set[str]:
    """The variables that act only by multiplying vectors centred at zero."""
    variables, locations = probe.variables, probe.locations

    def zero_centered(name: str) -> bool:
        prior = probe.priors[name]
        plain = isinstance(prior.free.transform, transforms.ZeroSumTransform | None)
        at_zero = plain and not variables.prior_point[name].any()
        return at_zero and prior.parents.isdisjoint(probe.priors)

    vectors = {n for n in probe.priors if zero_centered(n) and probe.priors[n].size > 1}
    vectors &= probe.graph.reaching(locations.outputs)
    positive = [
        probe.graph.reaching([each])
        for each in flowing_into(locations.outputs)
        if each.owner
        and isinstance(getattr(each.owner.op, "scalar_op", None), ps.Exp | ps.Softplus)
    ]
    multipliers = set()
    for name in sorted(candidates):
        others = vectors - {name}
        if zero_centered(name):
            # Weights of a network also multiply each other; only a log scale passes through exp.
            others = {n for n in others if probe.priors[n].size > probe.priors[name].size}
            if not any(name in reached and not reached & others for reached in positive):
                continue
        idle_without_them = others and not probe.influences(locations, name, others)
        if idle_without_them and probe.influences(locations, name):
            multipliers.add(name)
    return multipliers


def _scaled_by(probe: Probe, multiplier: str) -> list[str]:
    """The moving variables whose effect changes with ``multiplier``."""
    prior, point = probe.variables.priors[multiplier], probe.variables.point
    nudge = np.random.default_rng(0).uniform(*_NUDGE, prior.shape)
    nudged = prior.forward(point[multiplier], point) + nudge
    frame = probe.framed({multiplier: prior.backward(nudged, point)})
    pair = probe.linearize(probe.locations, {}), probe.linearize(probe.locations, {}, frame)
    return [name for name in probe.priors if not same_block(*pair, name, probe.priors[name].size)]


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
