"""Finding each outcome's link, and the variables that shift a whole predictor behind it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pymc.distributions import transforms

from ...core.errors import blaming
from ...core.linalg import matrices
from ...core.linalg.matrices import TINY, Array
from ..graph.derivatives import Order
from ..graph.duals import Dual, block_of
from ..graph.graph import Expression
from ..outcomes.family import FamilyOutcome
from ..outcomes.forms import LINKS
from ..outcomes.outcome import DensityOutcome, Outcome
from .probe import Probe, same_block, sized

_MOST_SHIFTS = 16  # A variable with more elements, and than there are predictors, is no intercept.
_CONSTANT = 1e-10  # The share of a column that rounding leaves when its mean is taken out.


class LinkChoice(NamedTuple):
    """An outcome under its link."""

    outcome: Outcome
    affine: bool
    predictors: list[tuple[Dual, int]]
    """Where to look for intercepts, each with its number of columns."""


def choose_link(probe: Probe, outcome: Outcome) -> LinkChoice:
    """The outcome under the link that makes its predictor affine, or else that has an intercept."""
    if not isinstance(outcome, FamilyOutcome):
        behind = probe.graph.tape(_behind_link(probe, each) for each in outcome.locations)
        duals = probe.linearize(behind, probe.generic)
        observed = isinstance(outcome, DensityOutcome)
        sides = [(each, 1) for each in duals if observed or np.size(each.value) > 1]
        return LinkChoice(outcome, False, sides)
    visible = [link for link in outcome.links if link != "identity" and outcome.shows(link)]
    tried: list[LinkChoice] = []
    for link in visible or outcome.links:
        seen = replace(outcome, link=link)
        tape = probe.graph.tape([sized(seen.predictor, outcome.layout)])
        with blaming(
            f"The parameters of `{outcome.name}` do not fit the shape of its data, "
            f"{outcome.data.shape}. Check that all inputs have the same number of rows."
        ):
            there = probe.linearize(tape, probe.generic)
        affine = there[0].order == Order.AFFINE
        if there[0].order == Order.SMOOTH and len(outcome.links) > 1 and not visible:
            here = probe.linearize(tape, {})
            affine = all(same_block(here, there, n, p.size) for n, p in probe.priors.items())
        linked = LinkChoice(seen, affine, [(there[0], outcome.width or 1)])
        if affine:
            return linked
        if not tried or link != "identity":
            tried.append(linked)
    return next((each for each in tried if shifting(probe, each.predictors)), tried[0])


def _behind_link(probe: Probe, location: Expression) -> Expression:
    """A log-density's parameter on the scale, if any, on which something shifts all of it."""
    for link in ("identity", "log", "logit"):
        linked = LINKS[link](location)
        if shifting(probe, [(probe.linearize(probe.graph.tape([linked]), probe.generic)[0], 1)]):
            return linked
    return location


def shifting(probe: Probe, predictors: list[tuple[Dual, int]]) -> set[str]:
    """The variables that shift a whole predictor or a group prior's mean, and the cutpoints."""
    duals, slots = [dual for dual, _ in predictors], sum(width for _, width in predictors)
    ordinal = [o.form.mean for o in probe.variables.of_kind(FamilyOutcome) if o.link == "softmax"]
    reached = probe.graph.reaching(ordinal) & probe.priors.keys()
    ordered = transforms.Ordered
    intercepts = {n for n in reached if isinstance(probe.priors[n].free.transform, ordered)}
    if not duals:
        return intercepts
    sizes = [np.size(dual.value) for dual in duals]
    firsts = np.cumsum([0, *(width for _, width in predictors)])
    triples = zip(firsts, sizes, predictors, strict=False)
    slot = np.concatenate([first + np.arange(size) % width for first, size, (_, width) in triples])

    # Rows with no exposure do not move with anything.
    alive = np.concatenate([np.ravel(dual.value) != np.log(TINY) for dual in duals])
    slot = slot[alive]

    def centered(columns: Array) -> Array:
        """Less the best fit by one constant a predictor."""
        totals = matrices.selection(slot, slots).T @ columns
        return np.asarray(columns - (totals / np.bincount(slot, minlength=slots)[:, None])[slot])

    spans = []
    for name, prior in probe.priors.items():
        for axis in range(len(prior.shape)) if prior.size > 1 else ():
            if prior.shape[axis] > 1 and prior.size // prior.shape[axis] <= _MOST_SHIFTS:
                rest = np.arange(prior.size // prior.shape[axis])
                targets = np.expand_dims(rest.reshape(np.delete(prior.shape, axis)), axis)
                places = np.broadcast_to(targets, prior.shape).ravel()
                summing = matrices.selection(places, rest.size)
                sums = block_of(duals, name, prior.size) @ summing.toarray()
                spans.append((prior.size, centered(np.nan_to_num(sums[alive]))))
    for name, prior in probe.priors.items():
        if prior.size > max(_MOST_SHIFTS, slots) or (prior.spread_parents and prior.size > 1):
            continue
        columns = matrices.dense(block_of(duals, name, prior.size))[alive]
        norms = np.linalg.norm(columns, axis=0)
        if not (np.isfinite(norms).all() and norms.all()):
            continue
        left = centered(columns)
        residuals = [left] if prior.size <= slots else []
        larger = [span for size, span in spans if size > prior.size <= span.shape[1] + slots]
        residuals += [left - span @ np.linalg.lstsq(span, left)[0] for span in larger]
        if any(np.all(np.linalg.norm(each, axis=0) <= _CONSTANT * norms) for each in residuals):
            intercepts.add(name)
    return intercepts
