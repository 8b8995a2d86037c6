"""Which variables are fitted, held and shrunk, found by probing the graph and never by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor import scalar as ps

from ..core import matrices
from ..core.errors import ModelError
from ..core.matrices import Array
from .frame import Frame, stacked
from .graph import Expression, flowing_into
from .outcomes import LINKS, Outcome, peeled
from .priors import Curved, Values
from .tape import Dual, Order, Tape
from .variables import Variables

_MOST_SHIFTS = 16
"""A variable with more elements than this, and than there are predictors, is no intercept."""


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


def shifts(variables: Variables, names: Iterable[str]) -> dict[str, Array]:
    """How far each given start lies from its prior's centre, on the unconstrained scale."""
    point = variables.point
    return {
        name: prior.forward(point[name], point) - prior.center(point)
        for name in names
        if name in variables.start and (prior := variables.priors[name])
    }


def sized(expression: Expression, layout: tuple[int, ...]) -> Expression:
    return pt.broadcast_to(expression, layout) if expression.type.shape != layout else expression


class _Probe:
    """The graph as a function of the ``moving`` variables' unconstrained deviations."""

    def __init__(self, variables: Variables, moving: set[str]) -> None:
        self.variables, self.graph = variables, variables.graph
        self.priors = {name: p for name, p in variables.priors.items() if name in moving}
        self.roots = {n: matrices.diagonal(np.ones(p.size)) for n, p in self.priors.items()}
        self.frame = self.framed({})
        self.rng = np.random.default_rng(0)

    def framed(self, changed: Values) -> Frame:
        point = {**self.variables.point, **changed}
        known = {name: value for name, value in point.items() if name not in self.priors}
        return Frame(self.priors, known, self.roots, shifts(self.variables, self.priors), point)

    def tape(self, outputs: Sequence[Expression]) -> Tape:
        return Tape(outputs, self.graph.inputs)

    def flat(self, tape: Tape, values: Values) -> Array:
        outputs = tape(self.graph.by_input(values))
        return np.concatenate([np.zeros(0), *(np.ravel(each) for each in outputs)])

    def at(self, tape: Tape, deviations: Values) -> Array:
        return self.flat(tape, self.frame.values({**self.frame.zeros(), **deviations}))

    def linearize(self, tape: Tape, deviations: Values, frame: Frame | None = None) -> list[Dual]:
        duals = (frame or self.frame).duals({**self.frame.zeros(), **deviations})
        return tape.linearize(self.graph.by_input(duals))

    @cached_property
    def generic(self) -> dict[str, Array]:
        """A random point at which every variable has a visible effect, and none saturates a link."""
        forms = [o.form for o in self.variables.outcomes if o.form and o.form.link != "identity"]
        bare = [f for f in forms if peeled(f.mean, f.link) is None]
        linked = [o.predictor(o.form.link) for o in self.variables.outcomes if o.form in bare and o.form]
        every = self.tape(_locations(self.variables.outcomes))
        deviations = {}
        for name, prior in self.priors.items():
            width = np.ravel(prior.widths(self.variables.point)) if prior.elementwise else 1.0
            width = np.broadcast_to(width, prior.size) if np.size(width) in (1, prior.size) else np.min(width)
            deviations[name] = 0.3 * width * self.rng.uniform(0.5, 1, prior.size) * self.rng.choice([-1, 1], prior.size)
        if not linked and np.isfinite(self.at(every, deviations)).all():
            return deviations
        tape = self.tape(linked)
        origin = self.at(tape, {})
        for name in deviations:
            for attempt in range(30):
                change = np.abs(self.at(tape, {name: deviations[name]}) - origin).max(initial=0.0)
                if not change <= 0.5 or not np.isfinite(self.at(every, {name: deviations[name]})).all():
                    deviations[name] /= 7
                elif 1e-12 < change < 1e-3 and attempt < 8:
                    deviations[name] *= 30
                else:
                    break
        for _ in range(20):
            if np.isfinite(self.at(every, deviations)).all() and np.isfinite(self.at(tape, deviations)).all():
                break
            deviations = {name: each / 7 for name, each in deviations.items()}
        return deviations

    def influences(self, tape: Tape, name: str, zeroed: Iterable[str] = ()) -> bool:
        """Whether moving ``name`` changes the outputs, with the ``zeroed`` variables at zero."""
        zeros = {each: np.zeros_like(self.variables.point[each]) for each in zeroed}
        one, other = (
            self.flat(tape, {**self.frame.values({**self.generic, name: deviation}), **zeros})
            for deviation in (self.generic[name], 0 * self.generic[name])
        )
        return not np.allclose(one, other, rtol=1e-11, atol=0, equal_nan=True)


def _locations(outcomes: Iterable[Outcome]) -> list[Expression]:
    """The locations, behind their inverse link where that comes off, so as not to overflow."""
    found = []
    for outcome in outcomes:
        inner = peeled(outcome.form.mean, outcome.form.link) if outcome.form else None
        found += outcome.locations if inner is None else [inner]
    return found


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
    probe = _Probe(variables, set(priors) - spread)
    locations = probe.tape(_locations(outcomes))
    moving = variables.with_parents(graph.reaching(locations.outputs)) - spread
    noisy = variables.with_parents(graph.reaching(s for o in outcomes if o.form for s in o.form.shapes))
    moving -= {name for name in moving & noisy if not probe.influences(locations, name)}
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
    probe = _Probe(variables, moving)
    linear = [_choose_link(probe, outcome) for outcome in outcomes]
    fitted = _shifting(probe, [pair for _, pairs in linear for pair in pairs])
    held = set(priors) - moving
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
        noise=in_order(held - local - variables.with_parents(multipliers | {p for n in moving for p in scales[n]})),
        own_scale={name for name in moving - fitted if scales[name]},
        affine=all(affine for affine, _ in linear),
        predictor_is_held=any(o.form is None for o in outcomes)
        or any(scales.values())
        or bool(multipliers),
    )


def _lay_out(variables: Variables) -> None:
    graph, point = variables.graph, variables.point
    for outcome in variables.outcomes:
        if outcome.form is None:
            outcome.layout = graph.evaluate(outcome.predictor(), point).shape
            continue
        outcome.layout = outcome.data.shape
        if outcome.form.link == "softmax" and outcome.rv.owner.op.ndim_supp == 0:  # type: ignore[union-attr]
            outcome.layout += graph.evaluate(outcome.form.mean, point).shape[-1:]


def _multipliers(probe: _Probe, locations: Tape, candidates: set[str]) -> set[str]:
    """The variables that act only by multiplying vectors centred at zero."""
    variables = probe.variables

    def zero_centered(name: str) -> bool:
        prior = probe.priors[name]
        plain = prior.free.transform is None or isinstance(prior.free.transform, transforms.ZeroSumTransform)
        return plain and not prior.parents & set(probe.priors) and not variables.prior_point[name].any()

    vectors = {n for n in probe.priors if zero_centered(n) and probe.priors[n].size > 1}
    vectors &= probe.graph.reaching(locations.outputs)
    positive = [
        probe.graph.reaching([each])
        for each in flowing_into(locations.outputs)
        if each.owner and isinstance(getattr(each.owner.op, "scalar_op", None), ps.Exp | ps.Softplus)
    ]
    found = set()
    for name in sorted(candidates):
        others = vectors - {name}
        if zero_centered(name):
            # Weights of a network also multiply each other; only a log scale passes through exp.
            others = {n for n in others if probe.priors[n].size > probe.priors[name].size}
            if not any(name in reached and not reached & others for reached in positive):
                continue
        if others and not probe.influences(locations, name, others) and probe.influences(locations, name):
            found.add(name)
    return found


def _scaled_by(probe: _Probe, locations: Tape, multiplier: str) -> list[str]:
    prior, point = probe.variables.priors[multiplier], probe.variables.point
    nudged = prior.forward(point[multiplier], point) + probe.rng.uniform(0.1, 0.3, prior.shape)
    frame = probe.framed({multiplier: prior.backward(nudged, point)})
    pair = probe.linearize(locations, {}), probe.linearize(locations, {}, frame)
    return [name for name in probe.priors if not _same_block(*pair, name, probe.priors[name].size)]


def _same_block(one: list[Dual], other: list[Dual], name: str, size: int) -> bool:
    direction = np.random.default_rng(0).uniform(0.5, 1, size)
    first, second = (stacked(duals, name, size) @ direction for duals in (one, other))
    return bool(np.abs(first - second).max() <= 1e-8 * np.abs(first).max())


def _choose_link(probe: _Probe, outcome: Outcome) -> tuple[bool, list[tuple[Dual, int]]]:
    """Take the link under which the predictor is affine, or else the family's own.

    Returns whether it is affine, and the predictors in which to look for intercepts, each
    with its number of columns.
    """
    if outcome.form is None:
        behind = [_behind_link(probe, each) for each in outcome.locations]
        duals = probe.linearize(probe.tape(behind), probe.generic)
        return False, [(dual, 1) for dual in duals if np.size(dual.value) > 1 or outcome.rv is not None]
    links, fallback = outcome.links, None
    visible = [link for link in links if link != "identity" and peeled(outcome.form.mean, link) is not None]
    for link in visible or links:
        tape = probe.tape([sized(outcome.predictor(link), outcome.layout)])
        try:
            there = probe.linearize(tape, probe.generic)
        except ValueError as error:
            if isinstance(error, ModelError):
                raise
            raise ModelError(
                f"The parameters of `{outcome.name}` do not fit the shape of its data, "
                f"{outcome.data.shape}. Check that all inputs have the same number of rows."
            ) from error
        affine = there[0].order == Order.AFFINE
        if not affine and there[0].order == Order.SMOOTH and len(links) > 1 and not visible:
            here = probe.linearize(tape, {})
            affine = all(_same_block(here, there, n, p.size) for n, p in probe.priors.items())
        if affine:
            outcome.link = link
            return True, [(there[0], outcome.width or 1)]
        if fallback is None or (link != "identity" and not fallback[2] and _shifting(probe, [(there[0], 1)])):
            fallback = link, there[0], _shifting(probe, [(there[0], outcome.width or 1)])
    assert fallback is not None
    outcome.link = fallback[0]
    return False, [(fallback[1], outcome.width or 1)]


def _behind_link(probe: _Probe, location: Expression) -> Expression:
    """A log-density's parameter on the scale, if any, on which something shifts all of it."""
    for link in ("identity", "log", "logit"):
        linked = LINKS[link](location)
        if _shifting(probe, [(probe.linearize(probe.tape([linked]), probe.generic)[0], 1)]):
            return linked
    return location


def _shifting(probe: _Probe, predictors: list[tuple[Dual, int]]) -> set[str]:
    """The variables that shift a whole predictor or a group prior's mean, and the cutpoints."""
    duals, slots = [dual for dual, _ in predictors], sum(width for _, width in predictors)
    ordinal = [o.form.mean for o in probe.variables.outcomes if o.form and o.form.link == "softmax"]
    found = {
        name
        for name in probe.graph.reaching(ordinal) & probe.priors.keys()
        if isinstance(probe.priors[name].free.transform, transforms.Ordered)
    }
    if not duals:
        return found
    sizes = [np.size(dual.value) for dual in duals]
    firsts = np.cumsum([0, *(width for _, width in predictors)])
    slot = np.concatenate([
        first + np.arange(size) % width
        for first, size, (_, width) in zip(firsts, sizes, predictors, strict=False)
    ])  # fmt: skip

    def centered(columns: Array) -> Array:
        """Less the best fit by one constant a predictor."""
        totals = matrices.selection(slot, slots).T @ columns
        return np.asarray(columns - (totals / np.bincount(slot)[:, None])[slot])

    spans = []
    for name, prior in probe.priors.items():
        for axis in range(len(prior.shape)) if prior.size > 1 else ():
            if 1 < prior.shape[axis] and prior.size // prior.shape[axis] <= _MOST_SHIFTS:
                rest = np.arange(prior.size // prior.shape[axis])
                targets = np.expand_dims(rest.reshape(np.delete(prior.shape, axis)), axis)
                summing = matrices.selection(np.broadcast_to(targets, prior.shape).ravel(), rest.size)
                sums = stacked(duals, name, prior.size) @ summing.toarray()
                spans.append((prior.size, centered(np.nan_to_num(sums))))
    for name, prior in probe.priors.items():
        if prior.size > max(_MOST_SHIFTS, slots) or (prior.spread_parents and prior.size > 1):
            continue
        columns = matrices.dense(stacked(duals, name, prior.size))
        norms = np.linalg.norm(columns, axis=0)
        if not (np.isfinite(norms).all() and norms.all()):
            continue
        left = centered(columns)
        residuals = [left] if prior.size <= slots else []
        residuals += [
            left - span @ np.linalg.lstsq(span, left)[0]
            for size, span in spans
            if size > prior.size <= span.shape[1] + slots
        ]
        if any(np.all(np.linalg.norm(each, axis=0) <= 1e-10 * norms) for each in residuals):
            found.add(name)
    return found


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
        raise ModelError("shrink names no location variable. Name at least one, or leave shrink out.")
    return chosen
