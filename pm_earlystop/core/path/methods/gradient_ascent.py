"""Fixed-step gradient ascent."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError
from ...linalg.matrices import Array
from ...problem.problem import Problem
from ...problem.state import State

EVERY_ITERATE = 1000
"""On a Gaussian linear model the path jumps ahead by 1% at a time after this iteration."""


@dataclass(frozen=True)
class GradientAscent:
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

    def __post_init__(self) -> None:
        if self.step_size is not None and not 0 < self.step_size < np.inf:
            raise ModelError(f"step_size must be a positive number, not {self.step_size}.")

    def max_iter(self, problem: Problem) -> int:
        return 20_000 if problem.closed_form is None else 10**18

    def iterate(self, problem: Problem) -> Iterator[State]:
        if problem.closed_form is not None:
            iteration = 0
            while True:
                yield self.at(problem, iteration)
                iteration += 1 if iteration < EVERY_ITERATE else iteration // 100
        step, state = self.step_size or problem.stable_step(), problem.initial_state()
        while True:
            yield state
            for _ in range(200):
                moved = problem.advance(state, step * state.score, time=step)
                if moved.loglik >= state.loglik - 1e-12 * (1 + abs(state.loglik)):
                    break
                step /= 2
            else:
                return
            state = moved

    def at(self, problem: Problem, iteration: int) -> State:
        """Any iterate of a Gaussian linear model, in closed form."""
        assert problem.closed_form is not None
        step = self.step_size or problem.stable_step()
        while step >= 4 * problem.stable_step():
            step /= 2

        def remaining(values: Array) -> Array:
            # log1p keeps directions whose 1 - step * λ rounds to 1.
            slow = np.exp(iteration * np.log1p(-np.minimum(step * values, 0.5)))
            return np.where(step * values <= 0.5, slow, (1 - step * values) ** iteration)

        return problem.closed_form.state(remaining, iteration, iteration * step)
