"""Searching for the mode of a marginal posterior: by its slopes, or else by differences."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy

from ..errors import ModelError
from ..linalg.matrices import TINY, Array
from ..problem.linear_gaussian import EVIDENCE_REACH
from ..problem.state import Iterate
from .marginal import (
    GaussianMarginal,
    Hyperparameters,
    Marginal,
    Walk,
    finite,
    marginal,
    marginalized,
)
from .scoring import ascend
from .slopes import has_slopes

type LogDensityAt = Callable[[Array], float]

_BELOW, _ABOVE = 1, 2  # How far past its hyperprior's range the grid of log scales goes.
_FREE_GRID, _DEAR_GRID = 40, 12  # Its most points, with a closed form and with a fit at each.
_MOST_MARGINALIZED = 500  # Scaled coordinates, each of which costs a solve.
_FEW = 2  # Held values that a pattern search finds in as few steps as Newton.
_LEAST_STRIDE = 0.6  # Of the pattern search, which so ends within 0.3 of the mode.
_RETREAT = 4  # A doubled stride that fails is cut by this: to half of the last that held.
_MOST_STRIDES = 60  # Doubling crosses any range of floating point in far fewer.
_COARSE, _FINE = 1e-6, 1e-11  # The decrements of fits for a pattern search, and for differences.
_LEAST_GAIN = 1e-3  # Nats. A smaller gain may be the error of the fits.
_FIRST_PROBE = 0.05  # Of the curvature: inside the sd of most hyperparameters' logs.
_PROBE_RETREAT, _PROBE_TRIES = 10, 12  # For raw units, in which that step may be enormous,
_STEEP = 1e4  # as a fall by this many nats shows.
_WIDEST = 2.0  # The sd given to an axis along which the density is level.
_DIFFERENCE = 0.004  # In sds: well above the error of the fits, and well inside the curvature.
_CLIFF = 1e100  # Stands in for an infinite fall, which BFGS cannot take.
_BFGS = {"gtol": 5e-3, "maxiter": 60}  # In sds: the slopes are no truer than this.
_NEAR, _MOST_SETBACKS = 0.2, 2  # Steps under this many sds that keep going down have met a kink.
_ROUNDS = 4  # Each measures the sds afresh, at a better point.
_LEVEL, _NEARLY_LEVEL = 0.02, 0.5  # Slopes, in sds, that end the search, and that are accepted.
_ROUGH_GAIN = 0.1  # Nats. With kinks no slope vanishes, so a round that gains less is the last.


class MarginalMode(NamedTuple):
    point: Array
    spread: Array
    """A rough standard deviation along each axis."""
    warm: Iterate | None
    """The coordinates near it, for a later fit to start from."""


class _Unscaled(Marginal):
    """The density of the held values alone, with the common scale at zero."""

    has_scale = False

    def split(self, point: Array) -> tuple[Array, float]:
        return point, 0.0


def rough_held(hyper: Hyperparameters, initial: Array) -> Array:
    """Held values of the right magnitude: those that suit the start, with the scale at zero."""
    density = marginal(hyper, initial)
    # With all at the start no fit is needed, so a few values are found sooner without slopes.
    if (initial.size > _FEW or not hyper.scaled.all()) and has_slopes(density):
        found = ascend(_Unscaled(hyper, initial, density.base), initial, _LEAST_STRIDE / 2)
        if found:
            return found.point
    walk = Walk(density)

    def at_start(held: Array) -> float:
        return finite(lambda: walk.log_evidence(held, 0.0) + hyper.log_prior(held))

    return _climb(at_start, initial)


def marginal_mode(density: Marginal) -> MarginalMode:
    """The mode, from the best of a grid over the scale."""
    if has_slopes(density):
        point = _likeliest_scale(density) if density.has_scale else density.anchor
        if found := ascend(density, point):
            spread = np.maximum(np.diag(found.information), _WIDEST**-2) ** -0.5
            return MarginalMode(found.point, spread, found.fit.mode)
    return _by_differences(density)


def _likeliest_scale(density: Marginal) -> Array:
    """The anchor, and the log scale that is best there if the likelihood is quadratic."""
    start, scaled = density.base.start, density.hyper.scaled
    if scaled.all():
        values, score = start.components.values, start.components.coefficients
    elif scaled.sum() <= _MOST_MARGINALIZED:
        values, vectors, pull = marginalized(
            start, start.score, np.flatnonzero(scaled), 1.0 * ~scaled
        )
        score = pull @ vectors
    else:
        return _best_of_grid(Walk(density))
    grid = density.scale_prior.grid(_BELOW, EVIDENCE_REACH, _FREE_GRID)
    variances = np.exp(2 * grid)[:, None]
    evidence = np.sum(score**2 / (values + 1 / variances) - np.log1p(variances * values), 1) / 2
    return np.append(density.anchor, grid[np.argmax(evidence + density.scale_prior(grid))])


def _best_of_grid(walk: Walk) -> Array:
    density = walk.density
    span = np.ptp(density.scale_prior.range) + _BELOW + _ABOVE
    most = _FREE_GRID if isinstance(density, GaussianMarginal) else _DEAR_GRID
    grid = density.scale_prior.grid(_BELOW, _ABOVE, int(min(span, most)))
    return max(
        (np.append(density.anchor, log_scale) for log_scale in grid),
        key=partial(walk, tolerance=_COARSE),
    )


def _by_differences(density: Marginal) -> MarginalMode:
    """A pattern search, then BFGS."""
    walk, point = Walk(density), density.anchor
    if density.has_scale:
        point = _best_of_grid(walk)
        if not density.base.affine:
            # A curve's spectrum at the start may say little of how far there is to go, and the
            # noise must not grow to make up for a scale that is too small.
            point[-1:] = _climb(
                lambda log_scale: walk(np.append(point[:-1], log_scale)), point[-1:]
            )
        point = _climb(partial(walk, tolerance=_COARSE), point)
    may_have_kinks = not density.base.affine
    for _ in range(_ROUNDS):
        before = walk(point)
        point, spread, slope = _polish(partial(walk, tolerance=_FINE), point, before)
        if slope < _LEVEL or (may_have_kinks and walk(point) < before + _ROUGH_GAIN):
            return MarginalMode(point, spread, walk.warm)
    if slope < _NEARLY_LEVEL:
        return MarginalMode(point, spread, walk.warm)
    raise ModelError("their marginal posterior has no clear mode")


def _climb(log_density: LogDensityAt, point: Array) -> Array:
    """A pattern search along each axis in turn."""
    best = log_density(point)
    for axis in np.eye(point.size):
        stride, turned = _LEAST_STRIDE, False
        for _ in range(_MOST_STRIDES):
            value = log_density(point + stride * axis)
            if value > best + _LEAST_GAIN:
                point, best = point + stride * axis, value
                stride, turned = 2 * stride, False
            elif abs(stride) > _LEAST_STRIDE:
                stride = np.sign(stride) * max(abs(stride) / _RETREAT, _LEAST_STRIDE)
            elif turned:
                break
            else:
                stride, turned = -stride, True
    return point


def _spread(log_density: LogDensityAt, point: Array, here: float) -> Array:
    """The standard deviation along each axis that the curvature at ``point`` implies."""
    spread = np.empty(point.size)
    for i, axis in enumerate(np.eye(point.size)):
        step = _FIRST_PROBE
        for _ in range(_PROBE_TRIES):
            drop = 2 * here - log_density(point + step * axis) - log_density(point - step * axis)
            if abs(drop) < _STEEP:
                break
            step /= _PROBE_RETREAT
        spread[i] = min(step / np.sqrt(abs(drop) + TINY), _WIDEST)
    return spread


def _polish(log_density: LogDensityAt, point: Array, here: float) -> tuple[Array, Array, float]:
    """Where BFGS leads, the spread that scaled it, and the greatest slope left."""
    if not np.isfinite(here):
        raise ModelError("the model's density is not finite at their prior medians")
    spread = _spread(log_density, point, here)
    probes = _DIFFERENCE * np.eye(point.size)

    def fall(scaled: Array) -> float:
        return fall_at(tuple(scaled))

    @cache
    def fall_at(scaled: tuple[float, ...]) -> float:
        return float(min(here - log_density(point + spread * scaled), _CLIFF))

    def slope(scaled: Array) -> Array:
        """One side will do, since the curvature is about 1 in these units."""
        rises = np.array([fall(scaled + e) for e in probes]) - fall(scaled)
        return np.asarray(rises / _DIFFERENCE - _DIFFERENCE / 2)

    least, best, setbacks = 0.0, 0 * point, 0

    def searched(scaled: Array) -> float:
        nonlocal least, best, setbacks
        if (value := fall(scaled)) <= least:
            least, best = value, scaled.copy()
        elif np.abs(scaled - best).max() < _NEAR and (setbacks := setbacks + 1) > _MOST_SETBACKS:
            raise StopIteration
        return value

    try:
        found = scipy.optimize.minimize(searched, best, jac=slope, method="BFGS", options=_BFGS)
    except StopIteration:
        return point + spread * best, spread, float(np.abs(slope(best)).max())
    return point + spread * found.x, spread, float(np.abs(found.jac).max())
