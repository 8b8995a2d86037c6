"""Keeping the coefficients that an analysis is about under their priors as written."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from ...core.linalg.matrices import Array
from ...core.modes.marginal import finite
from ...core.path.freeing import default_stop
from ...core.problem.exempt import Exempt
from ...core.problem.state import State
from ..problem.reading import Reading

_FIRST_WIDTH = 10.0  # Times the stand-in's: of a heavy tail's two modes, the data's is then found.
_PRECISIONS = (1e-8, 1e8)  # From a flat prior to the corner of a Laplace.
_ROUNDS = 3  # Of matching the priors at the stop, which moves little after the first.
_CLIFF = 1e100  # Stands in for an infinite fall, which the optimiser cannot take.


def focused(reading: Reading, focus: Mapping[str, Array]) -> Reading:
    """The reading in which the ``focus``, as places by shown variable, leaves the common scale.

    A prior that is not normal becomes the normal one that pulls as hard at the conditional mode.
    """
    return under_written_priors(reading, _coordinates(reading, focus))


def under_written_priors(reading: Reading, places: Mapping[str, Array]) -> Reading:
    """The same for coordinates, by free variable. Other exemptions stay as they are."""
    if not places:
        return reading
    priors, point = reading.variables.priors, reading.variables.prior_point
    center, place = {n: each[None] for n, each in point.items()}, reading.coordinates.places
    centers = np.concatenate([reading.frame.whiten(n, center)[0, at] for n, at in places.items()])
    normal = np.concatenate(
        [np.full(at.size, priors[n].gaussian and not priors[n].flat) for n, at in places.items()]
    )
    where = np.concatenate([place(name, at) for name, at in places.items()])
    exempt = Exempt(
        where, centers, np.where(normal, 1.0, _FIRST_WIDTH), np.full(where.size, np.nan)
    )
    others = reading.problems.exempt[~np.isin(reading.problems.exempt.places, where)]
    reading = reading.exempting(others + exempt)
    centers, free = np.append(others.centers, centers), np.pad(~normal, (len(others), 0))
    for _ in range(0 if normal.all() else _ROUNDS):
        matched = _matched(reading, default_stop(reading.problem), list(places), centers, free)
        reading = reading.exempting(matched)
    return reading


def _coordinates(reading: Reading, focus: Mapping[str, Array]) -> dict[str, Array]:
    """By free variable, the coordinates on which the coefficients in the ``focus`` depend."""
    roles, graph, coordinates = reading.roles, reading.graph, {}
    fitted = roles.fitted if reading.coordinates.identified else []
    scaled = [name for name in roles.scaled if name not in roles.beside]
    for name in (*fitted, *scaled) if reading.problem.geometry.name != "entropy" else ():
        prior, part = roles.variables.priors[name], graph.parts.get(name)
        places = focus.get(name if part is None else part.shown_as, np.zeros(0, int))
        places = places if part is None else np.flatnonzero(np.isin(part.places, places))
        if not places.size or (prior.flat and name in fitted):
            continue
        # Uneven weights, so that no column's entries cancel.
        chosen = np.isin(np.arange(prior.size), places) * np.random.default_rng(0).uniform(
            1, 2, prior.size
        )
        reach = np.abs(reading.frame.roots[name].T @ chosen)
        whole = prior.shape != roles.variables.point[name].shape
        coordinates[name] = np.flatnonzero(whole | (reach[: prior.size] > 0))
    return coordinates


def _matched(
    reading: Reading, state: State, names: list[str], centers: Array, free: Array
) -> Exempt:
    """The exemptions, with the ``free`` ones matched to their priors at ``state``."""
    exempt, priors = reading.problems.exempt, reading.variables.priors
    at = exempt.among_fitted(state.fitted.size)[free]
    root, now = state.information.fitted_root[at], state.fitted[at]
    old, errors = exempt.widths[free] ** -2, np.linalg.norm(root, axis=1)
    # The likelihood of these coordinates, to second order.
    information = np.linalg.inv(root @ root.T) - np.diag(old)
    score = old * (now - exempt.centers[free])

    def cost(scaled: Array) -> float:
        step, fitted = errors * scaled, state.fitted.copy()
        fitted[at] += step
        values = reading.values(fitted, state.position)
        own = (priors[n].log_density(priors[n].forward(values[n], values), values) for n in names)
        return min(step @ information @ step / 2 - score @ step - finite(lambda: sum(own)), _CLIFF)

    found = scipy.optimize.minimize(cost, 0 * now, method="L-BFGS-B", jac="3-point")
    mode = now + errors * found.x
    pull = score - information @ (mode - now)
    precisions = np.clip(np.nan_to_num(np.abs(pull / (mode - centers[free]))), *_PRECISIONS)
    new_centers, widths = exempt.centers.copy(), exempt.widths.copy()
    new_centers[free], widths[free] = mode - pull / precisions, precisions**-0.5
    return replace(exempt, centers=new_centers, widths=widths)
