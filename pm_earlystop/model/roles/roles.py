"""Which variables are fitted, held and shrunk, found by probing the graph and never by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymc.distributions import transforms
from pytensor import scalar as ps

from ...core.errors import ModelError
from ..graph.graph import flowing_into
from ..graph.tape import Tape
from ..outcomes.reader import shared_parameters
from ..priors.curved import Curved
from .intercepts import choose_link, shifting
from .probe import Probe, location_graphs, same_block
from .variables import Variables


@dataclass(frozen=True)
class Roles:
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


def assign_roles(variables: Variables, shrink: Sequence[str] | str | None) -> Roles:
    """Also settles each outcome's link and layout."""
    graph, priors, outcomes = variables.graph, variables.priors, variables.outcomes
    named = [shrink] if isinstance(shrink, str) else shrink
    insisted = {name for name in named or () if name in priors}
    spread = variables.with_parents(p for prior in priors.values() for p in prior.spread_parents)
    if clash := sorted(insisted & spread):
        raise ModelError(
            f"shrink names `{clash[0]}`, which sets the spread of another prior and so must be "
            "held. Leave it out of shrink."
        )
    _lay_out(variables)
    probe = Probe(variables, set(priors) - spread)
    locations = probe.tape(location_graphs(outcomes))
    moving = variables.with_parents(graph.reaching(locations.outputs)) - spread
    noisy = variables.with_parents(
        graph.reaching(s for o in outcomes if o.form for s in o.form.shapes)
    )
    moving -= {name for name in moving & noisy if not probe.influences(locations, name)}
    moving -= _shapes_of_log_densities(variables)
    multipliers = _multipliers(probe, locations, moving - insisted)
    moving = (moving - variables.with_parents(multipliers)) | insisted
    if not moving:
        raise ModelError(
            "The model has nothing to shrink: every free variable is a scale or shape, or is held. "
            "Give it a coefficient or a mean, or name a variable with shrink=[...]."
        )
    for outcome in outcomes:
        shapes = outcome.form.shapes if outcome.form else ()
        suspects = variables.with_parents(graph.reaching(shapes)) & moving
        if any(probe.influences(probe.tape(shapes), name) for name in sorted(suspects)):
            outcome.form = None
    _lay_out(variables)
    for name in moving:
        if isinstance(prior := priors[name], Curved):
            prior.classify(variables.point)
    probe = Probe(variables, moving)
    linear = [choose_link(probe, outcome) for outcome in outcomes]
    fitted = shifting(probe, [pair for _, pairs in linear for pair in pairs])
    held = set(priors) - moving
    # A variable held for a prior's sake may be part of a mean as well.
    multipliers |= spread & graph.reaching(locations.outputs)
    scales = {name: priors[name].spread_parents & held for name in moving}
    for multiplier in sorted(multipliers):
        for name in _scaled_by(probe, locations, multiplier):
            scales[name].add(multiplier)
    if named is not None:
        fitted = moving - _named_locations(variables, named, moving, fitted)
    elif fitted == moving:
        fitted = set()
    local = {
        scale
        for name in moving - fitted
        for scale in scales[name]
        if priors[scale].size == priors[name].size > 1 and priors[scale].shape == priors[name].shape
    }

    def in_order(names: set[str]) -> list[str]:
        return [name for name in priors if name in names]

    return Roles(
        fitted=in_order(fitted),
        shrunk=in_order(moving - fitted),
        estimated=in_order(held - local),
        at_median=in_order(local),
        noise=in_order(
            held
            - local
            - variables.with_parents(multipliers | {p for n in moving for p in scales[n]})
        ),
        own_scale={name for name in moving - fitted if scales[name]},
        affine=all(affine for affine, _ in linear),
        predictor_is_held=any(o.form is None for o in outcomes)
        or any(scales.values())
        or bool(multipliers),
    )


def _shapes_of_log_densities(variables: Variables) -> set[str]:
    """Constrained scalars that are a parameter of their own, beside one that varies by row.

    A Weibull's shape also enters its scale, when the model is written in terms of the mean.
    """
    found = set()
    for outcome in variables.outcomes:
        by_row = any(not all(each.type.broadcastable) for each in outcome.locations)
        if outcome.form is None and outcome.rv is not None and by_row:
            found |= variables.graph.reaching(shared_parameters(outcome.rv))
    return {
        name
        for name in found
        if name in variables.priors
        and variables.priors[name].free.transform
        and variables.priors[name].size == 1
    }


def _lay_out(variables: Variables) -> None:
    graph, point = variables.graph, variables.point
    for outcome in variables.outcomes:
        if outcome.form is None:
            outcome.layout = graph.evaluate(outcome.predictor(), point).shape
            continue
        outcome.layout = outcome.data.shape
        if outcome.form.link == "softmax" and outcome.rv.owner.op.ndim_supp == 0:  # type: ignore[union-attr]
            outcome.layout += graph.evaluate(outcome.form.mean, point).shape[-1:]


def _multipliers(probe: Probe, locations: Tape, candidates: set[str]) -> set[str]:
    """The variables that act only by multiplying vectors centred at zero."""
    variables = probe.variables

    def zero_centered(name: str) -> bool:
        prior = probe.priors[name]
        plain = prior.free.transform is None or isinstance(
            prior.free.transform, transforms.ZeroSumTransform
        )
        return (
            plain
            and not prior.parents & set(probe.priors)
            and not variables.prior_point[name].any()
        )

    vectors = {n for n in probe.priors if zero_centered(n) and probe.priors[n].size > 1}
    vectors &= probe.graph.reaching(locations.outputs)
    positive = [
        probe.graph.reaching([each])
        for each in flowing_into(locations.outputs)
        if each.owner
        and isinstance(getattr(each.owner.op, "scalar_op", None), ps.Exp | ps.Softplus)
    ]
    found = set()
    for name in sorted(candidates):
        others = vectors - {name}
        if zero_centered(name):
            # Weights of a network also multiply each other; only a log scale passes through exp.
            others = {n for n in others if probe.priors[n].size > probe.priors[name].size}
            if not any(name in reached and not reached & others for reached in positive):
                continue
        if (
            others
            and not probe.influences(locations, name, others)
            and probe.influences(locations, name)
        ):
            found.add(name)
    return found


def _scaled_by(probe: Probe, locations: Tape, multiplier: str) -> list[str]:
    prior, point = probe.variables.priors[multiplier], probe.variables.point
    nudged = prior.forward(point[multiplier], point) + probe.rng.uniform(0.1, 0.3, prior.shape)
    frame = probe.framed({multiplier: prior.backward(nudged, point)})
    pair = probe.linearize(locations, {}), probe.linearize(locations, {}, frame)
    return [name for name in probe.priors if not same_block(*pair, name, probe.priors[name].size)]


def _named_locations(
    variables: Variables, named: Sequence[str], moving: set[str], fitted: set[str]
) -> set[str]:
    graph, chosen = variables.graph, set()
    for name in named:
        if name in graph.deterministics:
            behind = graph.reaching([graph.deterministics[name]]) & moving
            chosen |= behind - fitted or behind
        elif variables.resolve(name, "shrink") in moving:
            chosen.add(name)
        else:
            raise ModelError(
                f"shrink names `{name}`, which is held by hand or has no effect on the "
                "likelihood. Leave it out of shrink."
            )
    if not chosen:
        raise ModelError(
            "shrink names no location variable. Name at least one, or leave shrink out."
        )
    return chosen
