"""Searching for the mode of a marginal posterior by Newton steps on its average information."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..linalg.line_search import backtrack
from ..linalg.matrices import Array
from ..linalg.secant import corrected
from .marginal import BREAKDOWNS, Marginal
from .newton import Conditional
from .slopes import slopes

_MOST_STEPS = 60  # Steps that double cross any raw units in half as many.
_REACH = 1.5  # The longest first step on an unconstrained scale. It may then double at each.
_HALVINGS = 5  # A step that fails at this share of its length follows no true slope.
_LEAST_INFORMATION = 1e-3  # Where the density is level, as a share of 1 / reach².
_QUADRATIC = 4.0  # Below this decrement, one step's secant holds for the next.
_SLACK = 1e-3  # Nats that a step may lose to the error of the fits.
_MEMORY = 4  # Secant pairs: as many as the last approach takes.
_CONVERGED = 1e-3  # This decrement is a step of 0.03 sd, which leaves a tenth of itself.
_MODE = 1e-7  # The decrement of each fit: its error enters the slopes at first order.


class Ascent(NamedTuple):
    point: Array
    information: Array
    fit: Conditional
    """The last one made, which is one short step from ``point``."""


def ascend(density: Marginal, point: Array, resolution: float = 0.0) -> Ascent | None:
    """Step to the mode, or until steps are within ``resolution``. None if the slopes mislead."""
    try:
        return _ascent(density, point, resolution)
    except BREAKDOWNS:
        return None


def _ascent(density: Marginal, point: Array, resolution: float) -> Ascent | None:
    def attempt(length: float) -> tuple[Conditional, float] | None:
        moved = point + length * step
        warm = replace(
            fit.mode, position=fit.position + np.clip(length * step, -1, 1) @ local.moves
        )
        try:
            there = density.conditional(*density.split(moved), warm, _MODE)
            value = there.log_evidence + density.log_prior(moved)
        except BREAKDOWNS:
            return None
        return (there, value) if value > height - _SLACK else None

    fit = density.conditional(*density.split(point), None, _MODE)
    height, local = fit.log_evidence + density.log_prior(point), slopes(density, point, fit)
    reach, history = np.full(point.size, _REACH), deque[tuple[Array, Array]](maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        if not np.isfinite(local.gradient).all() or not np.isfinite(local.information).all():
            break
        # No step passes its reach by much, and the damping vanishes at the mode.
        floor = np.abs(local.gradient) / reach + _LEAST_INFORMATION / reach**2
        damped = local.information + np.diag(np.maximum(floor - np.diag(local.information), 0.0))
        step = corrected(local.gradient, history, np.linalg.pinv(damped, hermitian=True).__matmul__)
        step /= max(np.max(np.abs(step) / reach), 1.0)
        decrement = local.gradient @ step
        if decrement < _CONVERGED or np.abs(step).max() < resolution:
            return Ascent(point + step, local.information, fit)
        if (accepted := backtrack(attempt, halvings=_HALVINGS)) is None:
            break
        (fit, height), step = accepted[0], accepted[1] * step
        point, reach = point + step, np.maximum(2 * np.abs(step), _REACH)
        before, local = local, slopes(density, point, fit)
        if decrement > _QUADRATIC:
            history.clear()
        elif step @ (fall := before.gradient - local.gradient) > 0:
            history.append((step, fall))
    return None
