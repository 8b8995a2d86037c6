"""Rules that look at no statistic."""

from dataclasses import dataclass

from ...errors import ModelError
from ...problem.problem import Problem
from ...problem.state import State
from ..methods import Method
from ..rule import Watch


@dataclass(frozen=True)
class Iteration:
    """Stop at a given iteration; what an integer ``stop`` means."""

    iteration: int

    name = "iteration"

    def __post_init__(self) -> None:
        if self.iteration < 0:
            raise ModelError(f"An iteration to stop at cannot be negative; got {self.iteration}.")

    def reached(self, state: State) -> bool:
        return state.iteration >= self.iteration


@dataclass(frozen=True)
class Convergence:
    """Run to the maximum-likelihood estimate; what ``stop=None`` means."""

    name = "convergence"

    def reached(self, state: State) -> bool:
        return state.ending == "converged"

    def watch(self, problem: Problem, method: Method) -> Watch:
        return MetAtMaximum(self, problem)


class MetAtMaximum(Watch):
    """Follows a rule that a zero score always meets, whatever rounding says."""

    def finish(self, state: State, ending: str) -> None:
        super().finish(state, ending)
        self.done = self.done | (ending == "converged")
