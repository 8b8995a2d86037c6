"""Finding each outcome's link, and the variables that shift a whole predictor behind it."""

import numpy as np
from pymc.distributions import transforms

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ..graph.graph import Expression
from ..graph.tape import Dual, Order
from ..outcomes.forms import LEAST_MEAN, LINKS, peeled
from ..outcomes.reader import Outcome
from ..priors.frame import stacked
from .probe import Probe, same_block, sized

_MOST_SHIFTS = 16
"""A variable with more elements than this, and than there are predictors, is no intercept."""


def choose_link(probe: Probe, outcome: Outcome) -> tuple[bool, list[tuple[Dual, int]]]:
    """Take the link under which the predictor is affine, or else the family's own.

    Returns whether it is affine, and the predictors in which to look for intercepts, each
    with its number of columns.
    """
    if outcome.form is None:
        behind = [_behind_link(probe, each) for each in outcome.locations]
        duals = probe.linearize(probe.tape(behind), probe.generic)
        return False, [
            (dual, 1) for dual in duals if np.size(dual.value) > 1 or outcome.rv is not None
        ]
    links, fallback = outcome.links, None
    visible = [
        link for link in links if link != "identity" and peeled(outcome.form.mean, link) is not None
    ]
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
            affine = all(same_block(here, there, n, p.size) for n, p in probe.priors.items())
        if affine:
            outcome.link = link
            return True, [(there[0], outcome.width or 1)]
        if fallback is None or (
            link != "identity" and not fallback[2] and shifting(probe, [(there[0], 1)])
        ):
            fallback = link, there[0], shifting(probe, [(there[0], outcome.width or 1)])
    assert fallback is not None
    outcome.link = fallback[0]
    return False, [(fallback[1], outcome.width or 1)]


def _behind_link(probe: Probe, location: Expression) -> Expression:
    """A log-density's parameter on the scale, if any, on which something shifts all of it."""
    for link in ("identity", "log", "logit"):
        linked = LINKS[link](location)
        if shifting(probe, [(probe.linearize(probe.tape([linked]), probe.generic)[0], 1)]):
            return linked
    return location


def shifting(probe: Probe, predictors: list[tuple[Dual, int]]) -> set[str]:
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
    slot = np.concatenate(
        [
            first + np.arange(size) % width
            for first, size, (_, width) in zip(firsts, sizes, predictors, strict=False)
        ]
    )

    # Rows with no exposure do not move with anything.
    alive = np.concatenate([np.ravel(dual.value) != np.log(LEAST_MEAN) for dual in duals])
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
                summing = matrices.selection(
                    np.broadcast_to(targets, prior.shape).ravel(), rest.size
                )
                sums = stacked(duals, name, prior.size) @ summing.toarray()
                spans.append((prior.size, centered(np.nan_to_num(sums[alive]))))
    for name, prior in probe.priors.items():
        if prior.size > max(_MOST_SHIFTS, slots) or (prior.spread_parents and prior.size > 1):
            continue
        columns = matrices.dense(stacked(duals, name, prior.size))[alive]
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
