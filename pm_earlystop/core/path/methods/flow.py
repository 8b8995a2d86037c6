"""Gradient ascent in the small-step limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from ...errors import ModelError
from ...modes.maximum import FIRST_STEP, flow
from ...problem.linear_gaussian import FilteredState, LinearGaussian
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method

_MOST_GROWTH = 10  # Coarser steps could jump from too early to too late.
_TIME_SPAN = 400  # Nats of time that the default max_iter covers: most of floating point's range.


@dataclass(frozen=True)
class GradientFlow(Method):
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
    batches = True

    def __post_init__(self) -> None:
        if not 1 < self.growth <= _MOST_GROWTH:
            raise ModelError(f"growth must be above 1, up to {_MOST_GROWTH}, not {self.growth}.")

    def max_iter(self, problem: Problem) -> int:
        return round(_TIME_SPAN / np.log(self.growth))

    def at(self, problem: Problem, iteration: int) -> FilteredState | None:
        if not isinstance(problem, LinearGaussian):
            return None
        steps = (np.float64(self.growth) ** iteration - 1) / (self.growth - 1)
        time = FIRST_STEP * problem.stable_step() * steps
        return problem.filtered(lambda values: np.exp(-time * values), iteration, time)

    def iterate(self, problem: Problem) -> Iterator[State]:
        if not isinstance(problem, LinearGaussian):
            yield from flow(problem, problem.initial_state(), self.growth)
            return
        for iteration in count():
            yield (state := self.at(problem, iteration) or problem.initial_state())
            if state.ending:
                return
