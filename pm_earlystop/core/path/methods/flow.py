"""Gradient ascent in the small-step limit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError
from ...problem.problem import Problem
from ...problem.state import State


@dataclass(frozen=True)
class GradientFlow:
    """The gradient flow, taken in exponential-integrator steps (``method="flow"``).

    Each step solves the flow of the local quadratic exactly, so steps can grow geometrically
    and the number of iterates hardly depends on the conditioning.

    Parameters
    ----------
    growth : float
        How many times longer each step is than the last.

    Examples
    --------
    >>> GradientFlow(growth=1.1)
    GradientFlow(growth=1.1)
    """

    growth: float = 1.3

    name = "flow"
    follows_flow = True

    def __post_init__(self) -> None:
        if not 1 < self.growth <= 10:
            raise ModelError(f"growth must be above 1 and at most 10, not {self.growth}.")

    def max_iter(self, problem: Problem) -> int:
        return round(400 / np.log(self.growth))

    def iterate(self, problem: Problem) -> Iterator[State]:
        form, step = problem.closed_form, 0.04 * problem.stable_step()
        state = problem.initial_state() if form is None else form.state(np.ones_like, 0, 0.0)
        while True:
            yield state
            if state.ending:
                return
            if form is not None:
                time = state.time + step
                state = form.state(lambda v, t=time: np.exp(-t * v), state.iteration + 1, time)  # type: ignore[misc]
            elif found := problem.flow_step(state, step):
                state, step = found
            else:
                return
            step *= self.growth
