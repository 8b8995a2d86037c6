"""Searching far below a vague prior's width, for a curve that has the shape of the data."""

import numpy as np

from ...core.linalg.matrices import TINY, Array
from ...core.modes.marginal import BREAKDOWNS, finite
from .candidates import at_smaller_magnitudes, screening_count, unseen
from .climbs import Climb, Climber

_MORE = 24  # Times the draws that are screened by a Newton step, which costs as much more.
_LEADERS = 6  # Shapes that get an amplitude and a climb.
_REDRAWS = 16  # Of each coordinate in turn, to find an amplitude within a factor of about two.
_MOST_COORDINATES = 12  # Among more, no draw has all of them right.
_EXPLAINED = 0.7  # A curve that leaves more of the outcomes' variation may have missed a feature.


def like_the_data(climber: Climber, climb: Climb, rng: np.random.Generator) -> list[Array]:
    """Points to climb from, if ``climb`` ended on a plateau or explains little.

    Shapes are compared by correlation, so that the amplitude need not be right as well.
    """
    problem = climber.problems.problem(climb.held)
    scaled, likelihood = climber.mask(climber.coordinates.roles.scaled), problem.likelihood
    few = scaled.sum() <= _MOST_COORDINATES and not climber.coordinates.roles.variables.densities
    if not (few and likelihood.scalar and np.isfinite(climb.log_density)):
        return []

    def predictor(point: Array) -> Array:
        try:
            return problem.predictor(*climber.split(point))
        except BREAKDOWNS:
            return np.full(likelihood.size, np.nan)

    def centered(values: Array) -> Array:
        return np.asarray(root * (values - root**2 @ values / (root @ root + TINY)))

    def correlation(point: Array) -> float:
        own = centered(predictor(point))
        return finite(lambda: own @ working / np.linalg.norm(own) / np.linalg.norm(working))

    def redrawn(point: Array) -> Array:
        trials = at_smaller_magnitudes(climber, _REDRAWS, rng)
        lines = [np.where(axis, trials, point) for axis in np.diag(scaled)[scaled]]
        return max(point, *np.vstack(lines), key=lambda each: finite(lambda: loglik(each)))

    def loglik(point: Array) -> float:
        return float(likelihood.loglik(predictor(point)))

    eta = predictor(climb.end)
    root = likelihood.root(eta)
    working = centered(eta + likelihood.score(eta) / (root**2 + TINY))
    if correlation(climb.end) > _EXPLAINED**0.5 and not unseen(climber, climb).any():
        return []
    draws = at_smaller_magnitudes(climber, _MORE * screening_count(climber), rng)
    leaders = sorted(np.where(scaled, draws, climb.end), key=correlation)[-_LEADERS:]
    return [redrawn(each) for each in leaders]
