"""What the driver asks of a method, and the line search that methods share."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from ..linalg.matrices import Array
from ..problem.problem import Problem
from ..problem.state import State


@runtime_checkable
class Method(Protocol):
    """Anything that yields iterate 0 and then each later iterate."""

    def iterate(self, problem: Problem) -> Iterator[State]: ...


def line_search(state: State, direction: Array, time: float) -> tuple[State, float] | None:
    """Step to about the maximum along ``direction``, a unit of which takes ``time``.

    The first trial is the Newton step, which is exact on a Gaussian linear model.
    """
    slope = state.score @ direction
    bend = state.curvature.along(direction)
    if not slope > 0 or not bend > 0:
        return None
    length = slope / bend
    for _ in range(80):
        moved = state.problem.advance(state, length * direction, length * time)
        if moved.improves_on(state, length * slope / 2):
            break
        length /= 2
    else:
        return None
    left = moved.score @ direction / slope
    if abs(left) > 0.05:
        secant = length / np.clip(1 - left, 0.5, 2.0)
        better = state.problem.advance(state, secant * direction, secant * time)
        if better.improves_on(moved):
            return better, secant
    return moved, length
