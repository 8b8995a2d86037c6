"""Finding each outcome's link, and the predictors behind it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pytensor import scalar as ps

from ...core.errors import blaming
from ..graph.graph import Expression, flowing_into
from ..outcomes.family import FamilyOutcome
from ..outcomes.forms import LINKS, arguments, peeled
from ..outcomes.outcome import DensityOutcome, Outcome
from ..tape.derivatives import Order
from .columns import Columns, Side
from .probe import Probe, sized
from .variables import dependence


class LinkChoice(NamedTuple):
    """An outcome under its link."""

    outcome: Outcome
    affine: bool
    sides: list[Side]
    """Where to look for intercepts."""

    def is_curved(self, probe: Probe) -> bool:
        """Whether it is more than a regression, whose likelihood has one basin, bounded or not."""
        if self.affine or not (self.sides and self.outcome.has_one_peak):
            return not self.affine
        bent = (side.expression for side in self.sides if side.dual.order != Order.AFFINE)
        return any(dependence(probe.variables, each, probe.priors).order for each in bent)


def choose_link(probe: Probe, outcome: Outcome) -> LinkChoice:
    """The outcome under the link that makes its predictor affine, or else that has an intercept."""
    if not isinstance(outcome, FamilyOutcome):
        observed = isinstance(outcome, DensityOutcome)
        locations = [each for each in outcome.locations if observed or each.owner]
        return LinkChoice(outcome, False, [_behind_link(probe, each) for each in locations])
    visible = [link for link in outcome.links if link != "identity" and outcome.shows(link)]
    pulls, tried = outcome.pulls(probe.graph, probe.variables.point), list[LinkChoice]()
    for link in visible or outcome.links:
        seen = replace(outcome, link=link)
        tape = probe.graph.tape([sized(seen.predictor, outcome.layout)])
        with blaming(
            f"The parameters of `{outcome.name}` do not fit the shape of its data, "
            f"{outcome.data.shape}. Check that all inputs have the same number of rows."
        ):
            probe.at(tape, {})
        there = probe.linearize(tape, probe.generic)
        affine = there[0].order == Order.AFFINE
        if there[0].order == Order.SMOOTH and len(outcome.links) > 1 and not visible:
            here = probe.linearize(tape, {})
            affine = all(probe.same_block(here, there, name) for name in probe.priors)
        sides = [
            Side(seen.predictor, there[0], outcome.layout[-1] if link == "softmax" else 1, pulls)
        ]
        if affine:
            return LinkChoice(seen, True, sides)
        if link == "softmax" and not visible:
            sides = _thresholds(probe, outcome) or sides
        if not tried or link != "identity":
            tried.append(LinkChoice(seen, False, sides))
    return next((each for each in tried if Columns(probe, each.sides).has_intercept), tried[0])


def _thresholds(probe: Probe, outcome: FamilyOutcome) -> list[Side]:
    """The predictors of an ordinal outcome, which has one between each class and the next."""
    made = (arguments(each, ps.Sigmoid) for each in flowing_into([outcome.form.mean]))
    tape = probe.graph.tape(dict.fromkeys(each[0] for each in made if each))
    pairs = zip(tape.outputs, probe.linearize(tape, probe.generic), strict=True)
    layout = (*outcome.layout[:-1], outcome.layout[-1] - 1)
    return [Side(each, dual, layout[-1]) for each, dual in pairs if np.shape(dual.value) == layout]


def _behind_link(probe: Probe, location: Expression) -> Side:
    """A log-density's parameter on the scale on which it has an intercept, or else is affine."""
    ratio = arguments(location, ps.TrueDiv)
    if ratio and location.ndim > 1 and ratio[1].type.shape[-1] == 1 != ratio[0].type.shape[-1]:
        location = ratio[0]  # Shares of a total.
    sides = []
    for link in ("identity", "log", "logit"):
        inner = peeled(location, link)
        tape = probe.graph.tape([LINKS[link](location) if inner is None else inner])
        sides.append(Side(tape.outputs[0], probe.linearize(tape, probe.generic)[0]))
        if Columns(probe, sides[-1:]).has_intercept:
            return sides[-1]
    return min(sides, key=lambda side: side.dual.order)
