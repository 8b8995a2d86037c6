"""Derivatives from a function's values alone, by central differences with an adaptive step."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...core.linalg.matrices import TINY, Array

_FIRST_STEP = 1e-4  # Of the point's size, or of the direction's if that is larger.
_AGREEMENT = 1e-6  # Two steps whose slopes agree this far extrapolate to ten digits or more.
_ROUNDING = 2e-9  # The share of a slope that rounding of the values may take.
_RESOLVED = 1e-2  # Slopes that disagree by more say nothing of the function's scale,
_BLIND_SHRINK = 1e-3  # so the step falls by this factor.
_MOST_GROWTH = 1e6  # Of a step at a time, and so how far a flat function is followed.
_LEAST_GROWTH = 4.0  # A smaller factor gains less than a digit.
_MARGIN = 10.0  # Errors are known only to about this factor.
_MOST_TRIALS = 8  # In each direction: they cover scales from 1e-20 to 1e20.
_OUTSIDE = (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError)
"""What a function may raise beyond its domain."""


class _Trial(NamedTuple):
    """The slope at one step, with the largest of its entries and of their two kinds of error."""

    step: float
    slope: Array
    size: float
    truncation: float
    rounding: float

    @property
    def error(self) -> float:
        return self.truncation + self.rounding

    @property
    def disagreement(self) -> float:
        return self.truncation / max(self.size, TINY)


def slopes_along(
    function: Callable[..., Sequence[Any]],
    point: Sequence[Any],
    results: Sequence[Any],
    direction: dict[int, Array],
) -> list[Array]:
    """The flat derivative of each of ``results = function(*point)`` along ``direction``.

    That holds a flat tangent for each input that moves. An entry that is not finite, like a result
    that is not real, has slope zero.
    """
    length = max((np.abs(each).max(initial=0.0) for each in direction.values()), default=0.0)
    if length == 0 or not np.isfinite(length):
        return [np.full(np.size(each), 0.0 if length == 0 else np.nan) for each in results]
    units = {i: each.reshape(np.shape(point[i])) / length for i, each in direction.items()}
    size = max(np.abs(point[i] * unit).max(initial=0.0) for i, unit in units.items())
    size = size if np.isfinite(size) else 0.0

    @cache
    def moved(step: float) -> list[Any]:
        there = [np.asarray(x + step * units[i]) if i in units else x for i, x in enumerate(point)]
        try:
            return [np.array(each) for each in function(*there)]
        except _OUTSIDE:
            return [np.nan] * len(results)

    def slope(index: int) -> Array:
        here = np.ravel(results[index])
        if here.dtype.kind != "f":
            return np.zeros(np.size(results[index]))

        def trial(step: float) -> _Trial:
            # A step that the point can take exactly adds no rounding of its own.
            step = max((size + step) - size, 2 * np.spacing(size))
            around = (np.ravel(moved(k * step)[index]) for k in (-2, -1, 1, 2))
            return _trial(step, here, [x if x.size == here.size else here * np.nan for x in around])

        return _grown(trial, _shrunk(trial, trial(_FIRST_STEP * max(size, length)))).slope * length

    with np.errstate(all="ignore"):
        return [slope(index) for index in range(len(results))]


def _trial(step: float, here: Array, around: list[Array]) -> _Trial:
    """Richardson's extrapolation from two steps either side, or from one side at an edge."""
    far_left, left, right, far_right = ((each.astype(float) - here) / step for each in around)
    near, far = (right - left) / 2, (far_right - far_left) / 4
    slope, bend = (4 * near - far) / 3, right + left
    gap = np.abs(near - far) + np.abs(bend - (far_right + far_left) / 4)
    for sign, one, two in ((1, right, far_right), (-1, left, far_left)):
        if (lost := ~np.isfinite(gap)).any():
            slope = np.where(lost, sign * (2 * one - two / 2), slope)
            gap, bend = np.where(lost, np.abs(two / 2 - one), gap), np.where(lost, 0.0, bend)
    used = np.isfinite(here)
    slope, gap = np.where(used, slope, 0.0), np.where(np.isfinite(gap), gap, np.inf)
    size = np.fmax.reduce(np.abs(slope) + np.abs(bend), where=gap < np.inf, initial=0.0)
    changed = (right != 0) | (left != 0)
    largest = np.abs(here).max(where=used & changed if changed.any() else used, initial=0.0)
    rounding = float(np.finfo(here.dtype).eps) * float(largest) / step
    return _Trial(step, slope, size, gap.max(where=used, initial=0.0), rounding)


def _shrunk(trial: Callable[[float], _Trial], best: _Trial) -> _Trial:
    """Shorten the step while the function's curvature, and not its noise, sets the error."""
    for _ in range(_MOST_TRIALS):
        if best.truncation <= max(_AGREEMENT * best.size, _MARGIN * best.rounding):
            break
        resolved = best.disagreement < _RESOLVED
        factor = np.sqrt(_AGREEMENT / _MARGIN / best.disagreement) if resolved else _BLIND_SHRINK
        shorter = trial(best.step * factor)
        noisy = resolved and (shorter.error >= best.error or shorter.size == 0)
        if noisy or shorter.step >= best.step:
            break
        best = shorter
    return best


def _grown(trial: Callable[[float], _Trial], best: _Trial) -> _Trial:
    """Lengthen the step while that lowers the error, and leaves the slope within it."""
    most = _MOST_GROWTH
    for _ in range(_MOST_TRIALS):
        noise = best.error if best.truncation > _AGREEMENT * best.size else best.rounding
        factor = min(most, _MARGIN * noise / max(_ROUNDING * best.size, TINY))
        if noise <= _ROUNDING * best.size or factor < _LEAST_GROWTH or noise == np.inf:
            break
        longer = trial(best.step * factor)
        same = np.abs(longer.slope - best.slope).max() <= _MARGIN * best.error
        if same and longer.error < best.error and longer.disagreement < _RESOLVED and longer.size:
            best = longer
        elif best.size == 0:
            break
        else:
            most = np.sqrt(factor)
    return best
