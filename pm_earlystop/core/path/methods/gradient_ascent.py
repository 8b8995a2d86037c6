"""Fixed-step gradient ascent."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError
from ...linalg.line_search import backtrack
from ...linalg.matrices import Array
from ...problem.linear_gaussian import FilteredState, LinearGaussian
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method

_EVERY_ITERATE = 1000  # With a closed form, the path jumps ahead after this iteration,
_JUMP = 100  # by one part in this many, which no plot can tell from every iterate.
_MAX_ITER = 20_000  # Without one, a step is a pass over the data.
_UNLIMITED = 10**18  # The most that fits the integers of a result.
_ROUNDING = 1e-12  # Of the log-likelihood: a smaller fall does not shorten the step.
_UNSTABLE = 4  # From this many stable steps, which is 2 / λ, the iteration diverges.


@dataclass(frozen=True)
class GradientAscent(Method):
    """Fixed-step ascent of the log-likelihood, or Landweber iteration (``method="gd"``).

    Parameters
    ----------
    step_size : float, optional
        The multiple of the metric times the score that each step adds. By default half the
        inverse of the largest eigenvalue. It is halved whenever the likelihood would fall.

    Examples
    --------
    >>> GradientAscent(step_size=0.01)
    GradientAscent(step_size=0.01)
    """

    step_size: float | None = None

    name = "gd"
    follows_flow = True
    batches = True

    def __post_init__(self) -> None:
        if self.step_size is not None and not 0 < self.step_size < np.inf:
            raise ModelError(f"step_size must be a positive number, not {self.step_size}.")

    def max_iter(self, problem: Problem) -> int:
        return _UNLIMITED if self.is_cheap(problem) else _MAX_ITER

    def is_cheap(self, problem: Problem) -> bool:
        return isinstance(problem, LinearGaussian)

    def iterate(self, problem: Problem) -> Iterator[State]:
        iteration = 0
        while exact := self.at(problem, iteration):
            yield exact
            iteration += 1 if iteration < _EVERY_ITERATE else iteration // _JUMP

        def attempt(step: float) -> State | None:
            moved = problem.advance(state, step * state.score, time=step)
            fell = not moved.loglik >= state.loglik - _ROUNDING * (1 + abs(state.loglik))
            return None if fell else moved

        state, step = problem.initial_state(), self.step_size or problem.stable_step()
        while True:
            yield state
            if (accepted := backtrack(attempt, step)) is None:
                return
            state, step = accepted

    def at(self, problem: Problem, iteration: int) -> FilteredState | None:
        if not isinstance(problem, LinearGaussian):
            return None
        step = self.step_size or problem.stable_step()
        while step >= _UNSTABLE * problem.stable_step():
            step /= 2

        def remaining(values: Array) -> Array:
            # log1p keeps directions whose 1 - step * λ rounds to 1.
            slow = np.exp(iteration * np.log1p(-np.minimum(step * values, 0.5)))
            return np.where(step * values <= 0.5, slow, (1 - step * values) ** iteration)

        return problem.filtered(remaining, iteration, iteration * step)
