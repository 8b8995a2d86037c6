"""Limited-memory BFGS."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..matrices import Array
from ..problem import Problem
from ..state import State
from .base import line_search


@dataclass(frozen=True)
class LBFGS:
    """Limited-memory BFGS on the log-likelihood (``method="lbfgs"``).

    Time is how far a direction with unit score and no curvature would have moved. It rides
    along as one extra coordinate.

    Parameters
    ----------
    memory : int
        How many past steps shape the next.

    Examples
    --------
    >>> LBFGS(memory=20)
    LBFGS(memory=20)
    """

    memory: int = 10

    name = "lbfgs"

    def __post_init__(self) -> None:
        if self.memory < 1:
            raise ModelError(f"memory must be at least 1, not {self.memory}.")

    def iterate(self, problem: Problem) -> Iterator[State]:
        state = problem.initial_state()
        history: deque[tuple[Array, Array]] = deque(maxlen=self.memory)
        while True:
            yield state
            if state.ending:
                return
            direction = _two_loops(state.score, history)
            found = line_search(state, direction[:-1], max(direction[-1], 0.0))
            if found is None:
                history.clear()
                if (found := line_search(state, state.score, 1.0)) is None:
                    return
            moved = found[0]
            step = np.append(moved.position - state.position, moved.time - state.time)
            change = state.score - moved.score
            if step[:-1] @ change > 0:
                history.append((step, change))
            state = moved


def _two_loops(score: Array, history: deque[tuple[Array, Array]]) -> Array:
    """The quasi-Newton direction, with the time it takes as a last entry."""
    direction, weights = np.append(score, 1.0), []
    for step, change in reversed(history):
        weights.append(step[:-1] @ direction[:-1] / (step[:-1] @ change))
        direction[:-1] -= weights[-1] * change
    if history:
        step, change = history[-1]
        direction *= step[:-1] @ change / (change @ change)
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - change @ direction[:-1] / (step[:-1] @ change)) * step
    return direction
