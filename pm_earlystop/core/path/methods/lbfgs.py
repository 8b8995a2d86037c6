"""Limited-memory BFGS."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError
from ...linalg.matrices import Array
from ...linalg.secant import corrected
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method, line_search


@dataclass(frozen=True)
class LBFGS(Method):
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
            direction = _direction(state.score, history)
            accepted = line_search(problem, state, direction[:-1], max(direction[-1], 0.0))
            if accepted is None:
                history.clear()
                if (accepted := line_search(problem, state, state.score, 1.0)) is None:
                    return
            moved = accepted[0]
            step = np.append(moved.position - state.position, moved.time - state.time)
            change = state.score - moved.score
            if step[:-1] @ change > 0:
                history.append((step, change))
            state = moved


def _direction(score: Array, history: deque[tuple[Array, Array]]) -> Array:
    """The quasi-Newton direction, with the time it takes as a last entry."""
    length = 1.0
    if history:
        step, change = history[-1]
        length = step[:-1] @ change / (change @ change)
    return corrected(score, history, lambda gradient: length * np.append(gradient, 1.0))
