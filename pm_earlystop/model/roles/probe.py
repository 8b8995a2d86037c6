"""Asking a graph numerically what moves what."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ..graph.graph import Expression
from ..outcomes.family import FamilyOutcome
from ..priors.frame import Frame
from ..priors.prior import Prior, Values
from ..tape.derivatives import Dual
from ..tape.duals import block_of
from ..tape.tape import Tape
from .variables import Variables

_REACH = 0.3  # Of each prior's width: far enough to show, and near enough to stay in range.
_LEAST_SHARE = 0.5  # Of that, for any one element, so that none is idle.
_SATURATING = 0.5  # A change on a link's scale beyond which its inverse may flatten.
_VISIBLE = (1e-12, 1e-3)  # A change in this range is real, but too small to show a shape.
_SHRINK, _GROW = 7, 30  # Factors with no common power, so that the search cannot cycle.
_MOST_GROWTHS, _MOST_TRIES = 8, 30  # They cover raw units from 1e-12 to 1e25.
_UNCHANGED = 1e-11  # The relative change that rounding alone can make in an output,
_SAME_SLOPE = 1e-8  # and in a Jacobian, which passes through more steps.


def sized(expression: Expression, layout: tuple[int, ...]) -> Expression:
    return pt.broadcast_to(expression, layout) if expression.type.shape != layout else expression


class Probe:
    """The graph as a function of the ``moving`` variables' unconstrained deviations."""

    def __init__(self, variables: Variables, moving: set[str]) -> None:
        self.variables, self.graph = variables, variables.graph
        self.priors = {name: p for name, p in variables.priors.items() if name in moving}
        self.roots = {n: matrices.diagonal(np.ones(p.size)) for n, p in self.priors.items()}
        self.frame = self.framed({})

    def framed(self, changed: Values) -> Frame:
        point = {**self.variables.point, **changed}
        known = {name: value for name, value in point.items() if name not in self.priors}
        return Frame(self.priors, known, self.roots, self.variables.shifts(self.priors), point)

    def flat(self, tape: Tape, values: Values) -> Array:
        outputs = tape(self.graph.by_input(values))
        return np.concatenate([np.zeros(0), *(np.ravel(each) for each in outputs)])

    def at(self, tape: Tape, deviations: Values) -> Array:
        return self.flat(tape, self.frame.values({**self.frame.zeros(), **deviations}))

    def linearize(self, tape: Tape, deviations: Values, frame: Frame | None = None) -> list[Dual]:
        duals = (frame or self.frame).duals({**self.frame.zeros(), **deviations})
        return self.graph.linearize(tape, self.graph.by_input(duals))

    @cached_property
    def generic(self) -> dict[str, Array]:
        """A random point where every variable has a visible effect and none saturates a link."""
        families = self.variables.of_kind(FamilyOutcome)
        linked = self.graph.tape(o.predictor for o in families if not o.shows(o.form.link))
        origin, usable = self.at(linked, {}), np.isfinite(self.at(self.locations, {}))

        def finite(deviations: Values) -> bool:
            sound = np.isfinite(self.at(self.locations, deviations))[usable].all()
            return bool(sound and np.isfinite(self.at(linked, deviations)).all())

        rng = np.random.default_rng(0)
        deviations = {n: _REACH * self._typical(prior, rng) for n, prior in self.priors.items()}
        if not linked.outputs and finite(deviations):
            return deviations
        for name in deviations:
            for attempt in range(_MOST_TRIES):
                alone = {name: deviations[name]}
                change = np.abs(self.at(linked, alone) - origin).max(initial=0.0)
                if not (change <= _SATURATING and finite(alone)):
                    deviations[name] /= _SHRINK
                elif _VISIBLE[0] < change < _VISIBLE[1] and attempt < _MOST_GROWTHS:
                    deviations[name] *= _GROW
                else:
                    break
        for _ in range(_MOST_TRIES):
            if finite(deviations):
                break
            deviations = {name: each / _SHRINK for name, each in deviations.items()}
        return deviations

    @cached_property
    def locations(self) -> Tape:
        return self.graph.tape(e for o in self.variables.outcomes for e in o.bare_locations)

    @cached_property
    def effects(self) -> Tape:
        effects = self.variables.effects
        return self.locations if effects == self.locations.outputs else self.graph.tape(effects)

    def _typical(self, prior: Prior, rng: np.random.Generator) -> Array:
        """A random deviation of about the prior's width, with no entry near zero."""
        widths = prior.widths(self.variables.point) if prior.elementwise else 1.0
        shares = rng.uniform(_LEAST_SHARE, 1, prior.size)
        sizes = np.broadcast_to(widths, prior.shape).ravel() * shares
        return np.asarray(sizes * rng.choice([-1, 1], prior.size))

    def same_block(self, one: list[Dual], other: list[Dual], name: str) -> bool:
        """Whether ``name`` has the same Jacobian in both."""
        size, tolerance = self.priors[name].size, max(_SAME_SLOPE, self.graph.least_tolerance)
        direction = np.random.default_rng(0).uniform(_LEAST_SHARE, 1, size)
        first, second = (block_of(duals, name, size) @ direction for duals in (one, other))
        return bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())

    def influences(self, tape: Tape, name: str, zeroed: Iterable[str] = ()) -> bool:
        """Whether moving ``name`` changes the outputs, with the ``zeroed`` variables at zero."""
        zeros = {each: np.zeros_like(self.variables.point[each]) for each in zeroed}
        one, other = (
            self.flat(tape, {**self.frame.values({**self.generic, name: deviation}), **zeros})
            for deviation in (self.generic[name], 0 * self.generic[name])
        )
        return not np.allclose(one, other, rtol=_UNCHANGED, atol=0, equal_nan=True)
