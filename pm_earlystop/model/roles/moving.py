"""Telling the variables that a fit moves from those that it holds."""

from dataclasses import replace

import numpy as np
from pymc.distributions import transforms
from pytensor import scalar as ps

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ..graph.graph import Expression, flowing_into
from ..outcomes.family import FamilyOutcome
from ..outcomes.forms import scale_form
from ..outcomes.outcome import DensityOutcome, ObservedOutcome, Outcome, PotentialOutcome
from ..tape.derivatives import Order
from ..tape.duals import block_of
from ..tape.tape import Tape
from .probe import Probe
from .variables import Variables, dependence

_NUDGE = (0.1, 0.3)  # Of a multiplier, on its unconstrained scale: uneven, so that nothing cancels.
_POOLED = 3  # Scalars that are written alike, and so act as a vector.
_IDLE = 1e-10  # Of an element's effect on the noise: one this small on the mean is rounding.


def moving_variables(
    variables: Variables, insisted: set[str]
) -> tuple[Variables, set[str], set[str]]:
    """The variables once settled, those that move, and those that only multiply some of them."""
    spread = spread_parents(variables)
    if clash := sorted(insisted & spread):
        raise ModelError(
            f"shrink names `{clash[0]}`, which sets the spread of another prior and so must be "
            "held. Leave it out of shrink."
        )
    outcomes = [_with_latent_scales(variables, each, spread) for each in variables.outcomes]
    variables = replace(variables, outcomes=outcomes)
    graph, probe = variables.graph, Probe(variables, set(variables.priors) - spread)
    moving = variables.with_parents(graph.reaching(probe.locations.outputs)) - spread
    shared = [each for outcome in variables.of_kind(DensityOutcome) for each in _shared(outcome)]
    noisy = variables.with_parents(graph.reaching([*variables.shapes, *shared]))
    moving -= {name for name in moving & noisy if not probe.influences(probe.locations, name)}
    if variables.densities:
        moving = {name for name in moving if _may_move(probe, probe.locations, name)}
    moving -= _shapes_of_log_densities(variables)
    in_potentials = graph.reaching(each.source for each in variables.of_kind(PotentialOutcome))
    multipliers = _multipliers(probe, (moving | in_potentials & probe.priors.keys()) - insisted)
    moving = (moving - variables.with_parents(multipliers)) | insisted
    if not moving:
        # The only unknowns are hyperparameters, as in a marginal Gaussian process.
        moving, multipliers = set(probe.priors) - variables.imputed, set()
    if not moving:
        raise ModelError(
            "The model has nothing to shrink: no free variable affects the data, or all are held. "
            "Give it a coefficient or a mean, or leave one out of held."
        )
    moving |= variables.imputed
    return _settled(variables, moving), moving, multipliers


def spread_parents(variables: Variables) -> set[str]:
    spreads = (p for prior in variables.priors.values() for p in prior.spread_parents)
    return variables.with_parents(spreads)


def _may_move(probe: Probe, tape: Tape, name: str) -> bool:
    """Whether ``name`` changes the outputs here or, past a kink, might elsewhere."""
    if probe.influences(tape, name):
        return True
    orders = (dependence(probe.variables, each, [name]).order for each in tape.outputs)
    return Order.KINKED in orders


def _with_latent_scales(variables: Variables, outcome: Outcome, spread: set[str]) -> Outcome:
    """The outcome with, among its locations, any scale that a latent vector drives.

    Beside a constant mean, a regression in a scale is the model's subject, and counts too.
    """
    if not isinstance(outcome, ObservedOutcome) or outcome.rv.ndim == 0:
        return outcome
    graph, priors = variables.graph, variables.priors
    located = variables.with_parents(graph.reaching(variables.locations))
    constant = all(all(each.type.broadcastable) for each in variables.locations)

    def is_latent(scale: Expression) -> bool:
        behind = variables.with_parents(graph.reaching([scale])) - located - spread
        unbounded = transforms.LogTransform | transforms.ZeroSumTransform | None
        vectors = [priors[name] for name in behind if priors[name].size > 1]
        vectors = [each for each in vectors if isinstance(each.free.transform, unbounded)]
        if getattr(outcome.rv.owner.op, "ndim_supp", None) or all(scale.type.broadcastable):
            return False
        if constant and any(priors[name].free.transform is None for name in behind):
            return True
        if not vectors:
            return False
        one_a_row = outcome.data.size - 1  # A walk may have a step fewer.
        if any(p.spread_parents or not p.elementwise or p.size >= one_a_row for p in vectors):
            return True
        alone = replace(variables, outcomes=[replace(outcome.as_density(), locations=[scale])])
        return bool(_multipliers(Probe(alone, set(priors) - spread), behind))

    if not (latent := list(filter(is_latent, outcome.parameters))):
        return outcome
    locations = [each for each in outcome.locations if graph.reaching([each])]
    form = None if locations else scale_form(outcome.rv)
    if form is not None and graph.reaching(latent) <= graph.reaching([form.mean]):
        return FamilyOutcome(outcome.name, [form.mean], outcome.rv, outcome.data, form, form.link)
    return replace(outcome.as_density(), locations=[*locations, *latent])


def _settled(variables: Variables, moving: set[str]) -> Variables:
    """The variables with the ``moving`` priors classified, and no family whose shapes move."""
    graph, point, probe = variables.graph, variables.point, Probe(variables, moving)
    outcomes = []
    for outcome in variables.outcomes:
        suspects = variables.with_parents(graph.reaching(outcome.shapes)) & moving
        moves = any(_may_move(probe, graph.tape(outcome.shapes), name) for name in sorted(suspects))
        outcomes.append((outcome.as_density() if moves else outcome).laid_out(graph, point))
    priors = {n: p.classified(point) if n in moving else p for n, p in variables.priors.items()}
    return replace(variables, outcomes=outcomes, priors=priors)


def _shared(outcome: Outcome) -> list[Expression]:
    """The parameters that all rows share, beside a location that they do not."""
    if all(all(each.type.broadcastable) for each in outcome.locations):
        return [each for each in outcome.parameters if each not in outcome.locations]
    return [each for each in outcome.parameters if all(each.type.broadcastable)]


def _shapes_of_log_densities(variables: Variables) -> set[str]:
    """Constrained scalars that are a parameter of their own, beside one that varies by row.

    A Weibull's shape also enters its scale, when the model is written in terms of the mean.
    """
    names = set()
    for outcome in variables.of_kind(DensityOutcome):
        if any(not all(each.type.broadcastable) for each in outcome.locations):
            names |= variables.graph.reaching(_shared(outcome))
    priors = (variables.priors[name] for name in variables.in_order(names))
    return {prior.name for prior in priors if prior.free.transform and prior.size == 1}


def noise_elements(probe: Probe) -> dict[str, Array]:
    """For each moving vector, the elements that set only the outcomes' spread or shape."""
    graph, outcomes = probe.graph, probe.variables.of_kind(DensityOutcome)
    shapes = [each for outcome in outcomes for each in _shared(outcome)]
    names = [name for name in graph.reaching(shapes) if name in probe.priors]
    names = [name for name in names if probe.priors[name].size > 1]
    if not (names and probe.locations.outputs):
        return {}
    tapes, rng = (probe.locations, graph.tape(shapes)), np.random.default_rng(0)
    both, elements = [probe.linearize(tape, probe.generic) for tape in tapes], {}
    for name in names:
        blocks = [block_of(duals, name, probe.priors[name].size) for duals in both]
        on_mean, on_noise = (matrices.times(b.T, rng.uniform(1, 2, b.shape[0])) for b in blocks)
        elements[name] = np.abs(on_mean) < max(_IDLE, graph.least_tolerance) * np.abs(on_noise)
    return elements


def _multipliers(probe: Probe, candidates: set[str]) -> set[str]:
    """The variables that act only by multiplying vectors centred at zero."""
    variables, locations = probe.variables, probe.effects

    def zero_centered(name: str) -> bool:
        prior = probe.priors[name]
        plain = isinstance(prior.free.transform, transforms.ZeroSumTransform | None)
        at_zero = plain and not variables.prior_point[name].any()
        return at_zero and prior.parents.isdisjoint(probe.priors)

    vectors = {n for n in probe.priors if zero_centered(n) and probe.priors[n].size > 1}
    vectors |= _scalar_offsets(probe, set(filter(zero_centered, probe.priors)) - vectors)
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


def _scalar_offsets(probe: Probe, centered: set[str]) -> set[str]:
    """Those times two positive scalars each, if several are, as in Bambi's horseshoe."""
    graph, offsets = probe.graph, set[str]()
    for each in flowing_into(probe.effects.outputs) if len(centered) >= _POOLED else ():
        if each.owner and isinstance(getattr(each.owner.op, "scalar_op", None), ps.Mul):
            reached = graph.reaching([each]) & probe.priors.keys()
            scales = [probe.priors[name].free.transform for name in reached - centered]
            positive = all(isinstance(scale, transforms.LogTransform) for scale in scales)
            if each.ndim == 0 and len(reached & centered) == 1 and len(scales) > 1 and positive:
                offsets |= reached & centered
    return offsets if len(offsets) >= _POOLED else set()


def scaled_by(probe: Probe, multiplier: str) -> list[str]:
    """The moving variables whose effect changes with ``multiplier``."""
    prior, point = probe.variables.priors[multiplier], probe.variables.point
    nudge = np.random.default_rng(0).uniform(*_NUDGE, prior.shape)
    nudged = prior.forward(point[multiplier], point) + nudge
    frame = probe.framed({multiplier: prior.backward(nudged, point)})
    pair = probe.linearize(probe.effects, {}), probe.linearize(probe.effects, {}, frame)
    return [name for name in probe.priors if not probe.same_block(pair[0], pair[1], name)]
