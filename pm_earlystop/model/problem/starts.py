"""Moving a default start from which a fit could not succeed. A start that is given is obeyed."""

import numpy as np
import scipy

from ...core.linalg.matrices import Array
from ...core.modes.marginal import finite
from ..priors.prior import Prior
from ..roles.variables import Variables
from .problems import Problems
from .start_checks import is_sound

_INTERCEPT_STEPS = np.outer(np.geomspace(0.01, 1e4, 13), [1, -1]).ravel()  # Two a decade, each way.
_LEVELS = 30.0  # Either way, on a log scale: any raw units.
_JITTERS = (0.1, -0.1, 1.0, -1.0)  # In prior sds, tried in turn.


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
    """For vectors with vague priors and no intercept beside them, the best common value."""
    coordinates, roles = problems.coordinates, problems.coordinates.roles
    tapes, point, moved = coordinates.tapes, roles.variables.point, dict[str, Array]()

    def at(level: float, prior: Prior) -> dict[str, Array]:
        return {prior.name: prior.backward(prior.center(point) + level, point)}

    def cost(level: float, prior: Prior) -> float:
        values = point | moved | at(level, prior)
        return -finite(lambda: tapes.likelihood(values).loglik(tapes.eta(values)))

    unstarted = (coordinates.priors[n] for n in roles.shrunk if n not in roles.variables.start)
    for prior in (each for each in unstarted if each.vague and each.size > 1 and not roles.fitted):
        best = scipy.optimize.minimize_scalar(cost, bounds=(-_LEVELS, _LEVELS), args=(prior,))
        if np.isfinite(best.fun) and abs(best.x) < _LEVELS - 1:
            moved |= at(best.x, prior)
    return moved


def finite_start(problems: Problems) -> dict[str, Array]:
    """Where the likelihood or its gradient is not finite, a nearby start at which both are."""
    coordinates = problems.coordinates
    problem, frame = problems.problem(coordinates.initial), coordinates.frame(coordinates.initial)
    zeros = frame.zeros()
    if is_sound(problem, *coordinates.gathered(zeros)):
        return {}
    movable = [name for name in zeros if name not in coordinates.roles.variables.start]
    shares = {n: np.random.default_rng(0).uniform(0.5, 1, zeros[n].size) for n in movable}
    for names in (*([name] for name in movable), movable):
        for jitter in _JITTERS:
            whites = zeros | {name: jitter * shares[name] for name in names}
            if is_sound(problem, *coordinates.gathered(whites)):
                values = frame.values(coordinates.whites(*coordinates.gathered(whites)))
                return {name: values[name] for name in names}
    return {}
