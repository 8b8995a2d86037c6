"""Points from which a climb might find another basin. They are seeded: a start must not vary."""

import numpy as np
from scipy import special

from ...core.linalg.matrices import Array
from ...core.modes.marginal import BREAKDOWNS
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ..graph.compiled import is_dear
from ..priors.prior import Quantiles
from .climbs import Climb, Climber

NUDGE = 0.03  # In prior sds: enough to break a symmetry, and too little to shift a prior.
_DRAWS = (24, 96)  # The fewest and the most that are screened,
_SCREENED_ROWS = 4e6  # and between those, as many as have this many rows in all.
_BEST, _UNSCREENED = 2, 3  # Kept of each kind, and of draws taken as they come.
_RADII = (NUDGE, 1.0, 1.0, 1.0, 0.3, 1.0, 1.0, 1.0)  # Of the draws in turn, in prior sds.
_LEAST_RADIUS = 1e-8  # Under a vague prior, a basin may lie this far below its width.
_DEEPEST = 11.0  # In prior sds of a logarithm: five decades below a half-normal's median.
_LEVEL, _UNSEEN = 0.9, 0.2  # The prior variance that a plateau leaves a direction, and its parts.
_SCANS = 2  # Times as many points as draws, shared out among the coordinates.
_LEAST_POINTS, _SCAN_WIDTH = 12, 1.5  # Along one, and their spread in prior sds.
_NO_INFORMATION = 1e-8  # Of its prior's.
_LEAST_PEAK = 1e-3  # Nats. Along an amplitude, every point scores alike but for rounding.


def candidates(climber: Climber, default: Climb) -> list[Array]:
    """The model's initvals, draws from its priors, and peaks seen from the ``default`` climb."""
    count, rng = screening_count(climber), np.random.default_rng(0)
    return [
        *_initvals(climber),
        *_drawn(climber, count, rng),
        *_peaks(climber, default, count, rng),
    ]


def screening_count(climber: Climber) -> int:
    if is_dear(climber.coordinates.tapes.predictors.outputs):
        return _DRAWS[0]
    return int(np.clip(_SCREENED_ROWS / climber.problem.likelihood.size, *_DRAWS))


def _screened(
    climber: Climber, problem: Problem, point: Array, variance: float = 1.0
) -> tuple[float, Array]:
    """The log posterior that one Gauss-Newton step from ``point`` expects, and that step.

    It settles the amplitudes, without which no frequency scores better than another.
    """
    fitted, position = climber.split(point)
    try:
        state = problem.restore(Iterate(0, 0.0, fitted, position))
        height, step = problem.log_posterior(state, variance), 0 * point
        if np.isfinite(height) and not climber.coordinates.roles.variables.densities:
            own, gain = state.information.fitted_step(problem.likelihood.score(state.eta))
            slope = state.score - position / variance
            shift = state.precision(variance).solve(slope)
            height += (gain + shift @ slope) / 2
            step = np.append(own - state.information.coupling @ shift, shift)
    except BREAKDOWNS:
        return -np.inf, 0 * point
    return height if np.isfinite(height) else -np.inf, step


def _off_bounds(state: State) -> Iterate:
    """The point with any fitted coordinate that has run to its bound back at its prior's centre."""
    lost = np.diag(state.information.fitted) < _NO_INFORMATION
    return Iterate(0, 0.0, np.where(lost, 0.0, state.fitted), state.position)


def _initvals(climber: Climber) -> list[Array]:
    frame, zeros = climber.frame, climber.frame.zeros()
    values = {name: each[None] for name, each in frame.values(zeros).items()}
    given = {n: p for n, p in frame.priors.items() if p.numeric_initval and zeros[n].size >= p.size}
    values |= {
        name: np.full(values[name].shape, p.free.initval, float) for name, p in given.items()
    }
    return [climber.point(zeros | {n: frame.whiten(n, values)[0] for n in given})] if given else []


def _drawn(climber: Climber, count: int, rng: np.random.Generator) -> list[Array]:
    """Group effects, whose centres must stay, are only nudged."""
    roles, problem = climber.coordinates.roles, climber.problem
    radii = np.resize(_RADII, count)[:, None] * ~climber.mask(roles.own_scale)
    radii[1::2] *= _LEAST_RADIUS ** rng.random(radii[1::2].shape) ** 2
    radii[_UNSCREENED:, : problem.start.fitted.size] = 0.0
    draws = (radii + NUDGE * climber.mask(roles.own_scale)) * rng.standard_normal(radii.shape)
    draws[:, : problem.start.fitted.size] += _off_bounds(problem.start).fitted
    return [*draws[:_UNSCREENED], *_ranked(climber, problem, draws[_UNSCREENED:], 1.0)[:_BEST]]


def _ranked(climber: Climber, problem: Problem, points: Array, variance: float) -> list[Array]:
    return sorted(points, key=lambda each: -_screened(climber, problem, each, variance)[0])


def off_plateau(climber: Climber, climb: Climb, rng: np.random.Generator) -> list[Array]:
    """Where ``climb`` ended, with variables that the data do not see there at smaller magnitudes.

    Nearly all of a vague prior's mass may lie where the curve is saturated.
    """
    problem, scaled = (
        climber.problems.problem(climb.held),
        climber.mask(climber.coordinates.roles.scaled),
    )
    if not (lost := unseen(climber, climb)).any():
        return []
    draws = at_smaller_magnitudes(climber, 2 * screening_count(climber), rng)
    pools = (np.where(mask, draws, climb.end) for mask in (lost, scaled))
    return [
        each for pool in pools for each in _ranked(climber, problem, pool, _DEEPEST)[: 2 * _BEST]
    ]


def at_smaller_magnitudes(climber: Climber, count: int, rng: np.random.Generator) -> Array:
    """Points in rows, spread evenly over the decades below each prior's width."""
    bounded = climber.mask(_level_to_a_bound(climber))
    depths = _DEEPEST * rng.random((count, bounded.size))
    return np.where(bounded, -depths, rng.choice([-1, 1], depths.shape) * np.exp(-depths))


def unseen(climber: Climber, climb: Climb) -> Array:
    """The coordinates that the data do not see, if ``climb`` ended on a plateau."""
    scaled = climber.mask(climber.coordinates.roles.scaled)
    if not np.isfinite(climb.log_density):
        return np.zeros(scaled.size, bool)
    problem, (fitted, position) = climber.problems.problem(climb.held), climber.split(climb.end)
    precision = problem.restore(Iterate(0, 0.0, fitted, position)).precision(1.0)
    covariance, own = precision.solve(np.eye(position.size)), scaled[fitted.size :]
    if np.linalg.eigvalsh(covariance[np.ix_(own, own)]).max(initial=0.0) < _LEVEL:
        return np.zeros(scaled.size, bool)
    return np.asarray(scaled & (np.append(0 * fitted, np.diag(covariance)) > _UNSEEN))


def _level_to_a_bound(climber: Climber) -> list[str]:
    """The variables whose priors, such as a half-normal or uniform, may hide far smaller values."""
    priors = (climber.frame.priors[name] for name in climber.coordinates.roles.scaled)
    return [each.name for each in priors if isinstance(each, Quantiles) and each.free.transform]


def _peaks(climber: Climber, default: Climb, count: int, rng: np.random.Generator) -> list[Array]:
    """The best other peaks along each coordinate, through the end of the ``default`` climb."""
    axes = np.flatnonzero(~climber.mask(climber.coordinates.roles.own_scale))
    points = max(_SCANS * count // max(axes.size, _SCANS), _LEAST_POINTS)
    grid = _SCAN_WIDTH * special.ndtri((np.arange(points) + 0.5) / points)
    problem, peaks = climber.problems.problem(default.held), []
    through = _off_bounds(problem.restore(Iterate(0, 0.0, *climber.split(default.end))))
    end = np.append(through.fitted, through.position)
    for axis in rng.permutation(axes)[: _SCANS * count // points]:
        line = np.tile(end, (points + 1, 1))
        line[:, axis] = np.sort(np.append(grid, end[axis]))
        heights, steps = zip(*(_screened(climber, problem, each) for each in line), strict=True)
        padded = np.pad(heights, 1, constant_values=-np.inf)
        beside = np.maximum(padded[:-2], padded[2:])
        tops = (heights > beside + _LEAST_PEAK) & (line[:, axis] != end[axis])
        others = np.arange(end.size) != axis
        peaks += [(heights[i], line[i] + others * steps[i]) for i in np.flatnonzero(tops)]
    return [point for _, point in sorted(peaks, key=lambda peak: -peak[0])[:_BEST]]
