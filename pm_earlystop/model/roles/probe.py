"""Asking a graph numerically what moves what."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ..graph.graph import Expression
from ..graph.tape import Dual, Tape
from ..outcomes.forms import peeled
from ..outcomes.reader import Outcome
from ..priors.frame import Frame, stacked
from ..priors.prior import Prior, Values
from .variables import Variables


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


class Probe:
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
        """A random point where every variable has a visible effect and none saturates a link."""
        forms = [o.form for o in self.variables.outcomes if o.form and o.form.link != "identity"]
        bare = [f for f in forms if peeled(f.mean, f.link) is None]
        linked = [
            o.predictor(o.form.link) for o in self.variables.outcomes if o.form in bare and o.form
        ]
        every = self.tape(location_graphs(self.variables.outcomes))
        tape, origin = self.tape(linked), self.at(self.tape(linked), {})
        usable = np.isfinite(self.at(every, {}))

        def finite(deviations: Values) -> bool:
            sound = np.isfinite(self.at(every, deviations))[usable].all()
            return bool(sound and np.isfinite(self.at(tape, deviations)).all())

        deviations = {name: 0.3 * self._typical(prior) for name, prior in self.priors.items()}
        if not linked and finite(deviations):
            return deviations
        for name in deviations:
            for attempt in range(30):
                alone = {name: deviations[name]}
                change = np.abs(self.at(tape, alone) - origin).max(initial=0.0)
                if not (change <= 0.5 and finite(alone)):
                    deviations[name] /= 7
                elif 1e-12 < change < 1e-3 and attempt < 8:
                    deviations[name] *= 30
                else:
                    break
        for _ in range(20):
            if finite(deviations):
                break
            deviations = {name: each / 7 for name, each in deviations.items()}
        return deviations

    def _typical(self, prior: Prior) -> Array:
        """A random deviation of about the prior's width, with no entry near zero."""
        widths = prior.widths(self.variables.point) if prior.elementwise else 1.0
        sizes = np.broadcast_to(widths, prior.shape).ravel() * self.rng.uniform(0.5, 1, prior.size)
        return np.asarray(sizes * self.rng.choice([-1, 1], prior.size))

    def influences(self, tape: Tape, name: str, zeroed: Iterable[str] = ()) -> bool:
        """Whether moving ``name`` changes the outputs, with the ``zeroed`` variables at zero."""
        zeros = {each: np.zeros_like(self.variables.point[each]) for each in zeroed}
        one, other = (
            self.flat(tape, {**self.frame.values({**self.generic, name: deviation}), **zeros})
            for deviation in (self.generic[name], 0 * self.generic[name])
        )
        return not np.allclose(one, other, rtol=1e-11, atol=0, equal_nan=True)


def location_graphs(outcomes: Iterable[Outcome]) -> list[Expression]:
    """The locations, behind their inverse link where that comes off, so as not to overflow."""
    found = []
    for outcome in outcomes:
        inner = peeled(outcome.form.mean, outcome.form.link) if outcome.form else None
        found += outcome.locations if inner is None else [inner]
    return found


def same_block(one: list[Dual], other: list[Dual], name: str, size: int) -> bool:
    direction = np.random.default_rng(0).uniform(0.5, 1, size)
    first, second = (stacked(duals, name, size) @ direction for duals in (one, other))
    return bool(np.abs(first - second).max() <= 1e-8 * np.abs(first).max())
