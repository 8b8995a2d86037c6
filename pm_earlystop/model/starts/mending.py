"""Moving a default start from which a fit could not succeed. A start that is given is obeyed."""

from itertools import product

import numpy as np
import scipy

from ...core.linalg.matrices import Array
from ...core.modes.marginal import finite
from ..priors.prior import Prior
from ..problem.problems import Problems
from ..roles.variables import Variables
from .basins import MARGIN
from .checks import is_sound

_INTERCEPT_STEPS = np.outer(np.geomspace(0.01, 1e4, 13), [1, -1]).ravel()  # Two a decade, each way.
_LEVELS = 30.0  # Either way, on a log scale: any raw units.
_SHORT = 0.1  # Nats by which a level stops short of the best, which zero counts do not have.
_JITTERS = np.outer([0.001, 0.1, 1, 4], [1, -1]).ravel()  # In prior sds, tried in turn.


def intercept_in_range(variables: Variables) -> dict[str, Array]:
    """A start for the one scalar that best mends a start outside the likelihood's range, if any.

    A zero-centred intercept under an inverse or identity link is the usual case.
    """
    scores = (outcome.range_score for outcome in variables.outcomes)
    graph, point = variables.graph, variables.point
    tape = graph.tape(score for score in scores if score is not None)

    def score(changed: dict[str, Array]) -> float:
        total = float(sum(tape(graph.by_input(point | changed))))
        return -np.inf if np.isnan(total) else total

    if score({}) > -np.inf:
        return {}
    scalars = [n for n, p in variables.priors.items() if p.size == 1 and p.free.transform is None]
    movable = [name for name in scalars if name not in variables.start]
    trials = [{name: point[name] + step} for name in movable for step in _INTERCEPT_STEPS]
    best = max(trials, key=score, default={})
    return best if score(best) > -np.inf else {}


def level_of_the_data(problems: Problems) -> dict[str, Array]:
    """For vectors with vague priors, the nearest common value at which the data are plausible."""
    coordinates, roles = problems.coordinates, problems.coordinates.roles
    unstarted = (coordinates.priors[n] for n in roles.shrunk if n not in roles.variables.start)
    if not (vague := [prior for prior in unstarted if prior.vague and prior.size > 1]):
        return {}
    problem, frame = problems.problem(coordinates.initial), coordinates.frame(coordinates.initial)
    whites, moved = frame.zeros(), []

    def at(level: float, prior: Prior) -> dict[str, Array]:
        return whites | {prior.name: level / frame.roots[prior.name].diagonal()}

    def cost(level: float, prior: Prior, floor: float = 0.0) -> float:
        position = coordinates.gathered(at(level, prior))[1]
        return -finite(lambda: problem.state(position).loglik) - floor

    for prior in vague:
        best = scipy.optimize.minimize_scalar(cost, bounds=(-_LEVELS, _LEVELS), args=(prior,))
        if MARGIN < cost(0.0, prior) - best.fun < np.inf:
            whites = at(scipy.optimize.brentq(cost, 0, best.x, (prior, best.fun + _SHORT)), prior)
            moved.append(prior.name)
    return {name: frame.values(whites)[name] for name in moved}


def finite_start(problems: Problems) -> dict[str, Array]:
    """A nearby start at which the likelihood and its gradient are finite, if there is one."""
    coordinates, given = problems.coordinates, problems.coordinates.roles.variables.start
    initial = coordinates.initial
    zeros = coordinates.frame(initial).zeros()
    movable = [name for name in (*zeros, *coordinates.held_slices) if name not in given]
    for jitter, names in product(_JITTERS, (*([name] for name in movable), movable)):
        rng, whites, held = np.random.default_rng(0), dict(zeros), initial.copy()
        for name in names:
            if name in zeros:
                whites[name] = jitter * rng.uniform(0.5, 1, zeros[name].size)
            else:
                held[coordinates.held_slices[name]] += jitter
        point = coordinates.gathered(whites)
        if is_sound(problems.problem(held), *point):
            values = coordinates.frame(held).values(coordinates.whites(*point))
            return {name: values[name] for name in names}
    return {}
