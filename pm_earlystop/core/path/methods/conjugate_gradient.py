"""Conjugate gradients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...linalg.lanczos import BASIS_BUDGET
from ...problem.linear_gaussian import Quadratic
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method, line_search


@dataclass(frozen=True)
class ConjugateGradient(Method):
    """Conjugate gradients on the log-likelihood (``method="cg"``).

    On a Gaussian linear model the scores are reorthogonalised, and the iterates are partial
    least squares. Elsewhere it is Polak and Ribière's method. Time is the slope of the
    residual polynomial at zero: how far a direction with no curvature would have moved.

    Examples
    --------
    >>> ConjugateGradient()
    ConjugateGradient()
    """

    name = "cg"

    def iterate(self, problem: Problem) -> Iterator[State]:
        state = problem.initial_state()
        score = direction = state.score
        time, earlier = 1.0, np.empty((0, score.size))
        while True:
            yield state
            if state.ending:
                return
            accepted = line_search(problem, state, direction, time)
            if accepted is None:
                score = direction = state.score
                time, earlier = 1.0, earlier[:0]
                if (accepted := line_search(problem, state, direction, time)) is None:
                    return
            state = accepted[0]
            before, score = score, state.score
            if isinstance(problem, Quadratic) and earlier.size < BASIS_BUDGET:
                earlier = np.vstack([earlier, before / np.linalg.norm(before)])
                for _ in range(2):
                    score = score - (earlier @ score) @ earlier
                if len(earlier) >= state.curvature.rank or not score.any():
                    score = direction = state.score
                    time, earlier = 1.0, earlier[:0]
                    continue
            carry = max(score @ (score - before) / (before @ before), 0.0)
            direction, time = score + carry * direction, 1 + carry * time
