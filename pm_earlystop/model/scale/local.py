"""The local and global scales of sparse priors that suit a stop's coefficients."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
import scipy

from ...core.geometry.sparse.geometry import SparseProblem
from ...core.linalg.matrices import Array
from ...core.problem.state import Iterate
from ..graph.graph import Expression, substitute
from ..priors.prior import Values
from ..problem.coordinates import Settled, slices_of
from ..problem.design import design_of
from ..problem.reading import Reading
from ..tape.tape import Tape, evaluate

_SEARCH = {
    "maxiter": 300,
    "ftol": 1e-9,
    "gtol": 0.02,
    "maxcor": 5,
}  # Far closer than any scale is known.
_CLIFF = 1e100  # Stands in for an infinite fall, which the optimiser cannot take.


def with_consistent_scales(reading: Reading, stop: Iterate) -> Reading:
    """The same fit, with the scales at their mode given each coefficient's expected square.

    Non-centred offsets change to match, so that no coefficient does. A given start is obeyed.
    """
    roles, coordinates, graph = reading.roles, reading.coordinates, reading.graph
    blocks = [name for name in roles.sparse if set(roles.at_stop) & roles.scales[name]]
    multipliers = graph.reaching(reading.variables.effects).intersection(roles.at_stop)
    offsets = [name for name in blocks if roles.scales[name] & multipliers]
    if not blocks or reading.variables.start.keys() & {*roles.at_stop, *offsets}:
        return reading
    typical = cast(SparseProblem, reading.problem).typical(stop)
    scales, gains = _mode(reading, stop.fitted, typical, blocks, offsets)
    widths = {n: reading.frame.roots[n].diagonal() / gains.get(n, 1.0) for n in blocks}
    coordinates = coordinates.settling(Settled(scales, widths))
    problems = replace(reading.problems, coordinates=coordinates, design=design_of(coordinates))
    return replace(reading, problems=problems)


def _mode(
    reading: Reading, fitted: Array, typical: Array, blocks: list[str], offsets: list[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The scales, and how many times larger they make the effect of each of the ``offsets``."""
    graph, names, values = reading.graph, reading.roles.at_stop, reading.values(fitted, typical)
    priors = [reading.variables.priors[name] for name in names]
    parts = slices_of({prior.name: prior.size for prior in priors})
    first = np.concatenate([prior.forward(values[prior.name], values).ravel() for prior in priors])
    point, terms = pt.tensor(dtype="float64", shape=first.shape), []
    memo = {free.value: _like(free.value, values[name]) for name, free in graph.free.items()}
    for prior in priors:
        own = point[parts[prior.name]].reshape(prior.shape)
        memo[prior.free.value] = _like(
            prior.free.value, substitute(prior.to_natural(own), dict(memo))
        )
        terms.append(
            substitute(pt.add(*prior.log_density_terms), memo | {prior.unconstrained: own})
        )
    gains = {}
    for name, slope in zip(offsets, _slopes(reading, values, offsets), strict=True):
        value = graph.free[name].value
        slope = substitute(slope, memo | {value: _like(value, 0 * values[name])})
        now = evaluate(slope, {point: first})
        gains[name] = (slope + (now == 0)) / (now + (now == 0))
    for name in blocks:
        prior, gain = reading.variables.priors[name], gains.get(name, pt.ones(()))
        own = {prior.free.value: _like(prior.free.value, values[name] / gain)}
        terms.append(substitute(prior.log_prior, memo | own) - pt.log(pt.abs(gain)).sum())
    cost = -pt.add(*terms)
    guess, units = _guess(reading, typical, parts)
    best = _least(Tape([cost, pt.grad(cost, point)], [point]), first + guess, units)
    found = Tape([*(memo[p.free.value] for p in priors), *gains.values()], [point]).run(best)
    scales = dict(zip(names, map(np.asarray, found), strict=False))
    return scales, dict(zip(gains, map(np.ravel, found[len(names) :]), strict=True))


def _guess(reading: Reading, typical: Array, parts: dict[str, slice]) -> tuple[Array, Array]:
    """A move that spares large effects the steep way to their local scales, and rough sds."""
    roles, size = reading.roles, max(part.stop for part in parts.values())
    guess, units = np.zeros(size), np.ones(size)
    for name in roles.sparse:
        own = np.log(typical[reading.coordinates.shrunk_slices[name]])
        for part in (parts[scale] for scale in roles.scales[name] if scale in parts):
            if part.stop - part.start == own.size:
                guess[part] = np.maximum(own - np.median(own), 0.0)
            elif part.stop - part.start == 1:
                units[part] = min(units[part.start], own.size**-0.5)
    return guess, units


def _least(tape: Tape, first: Array, units: Array) -> Array:
    """Where the ``tape`` of a cost and its gradient is least."""

    def both(scaled: Array) -> tuple[float, Array]:
        value, slope = tape.run(first + units * scaled)
        sound = np.isfinite(value + slope.sum())
        return (float(value), units * slope) if sound else (_CLIFF, 0 * scaled)

    found = scipy.optimize.minimize(both, 0 * first, jac=True, method="L-BFGS-B", options=_SEARCH)
    return np.asarray(first + units * found.x)


def _slopes(reading: Reading, values: Values, offsets: list[str]) -> list[Expression]:
    """Those of a random sum of the predictor's rows: each is a multiple of its element's scale."""
    graph, rng = reading.graph, np.random.default_rng(0)
    locations = reading.variables.effects
    shapes = (np.shape(each) for each in graph.tape(locations)(graph.by_input(values)))
    weights = {each: rng.standard_normal(s) for each, s in zip(locations, shapes, strict=True)}
    known = {each: _like(each, weight) for each, weight in weights.items()}
    inputs = [graph.free[name].value for name in offsets]
    return list(pt.grad(None, inputs, known_grads=known)) if offsets else []


def _like(variable: Expression, value: Any) -> Expression:
    return pt.specify_shape(pt.as_tensor(value).astype(variable.dtype), variable.type.shape)
