"""Rules that look at no statistic."""

from dataclasses import dataclass

from ...errors import ModelError
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method
from ..rule import MetAtMaximum, Rule, Watch


@dataclass(frozen=True)
class Iteration(Rule):
    """Stop at a given iteration; what an integer ``stop`` means."""

    iteration: int

    name = "iteration"
    batches, uses_df = True, False

    @property
    def least_iteration(self) -> int:  # type: ignore[override]
        return self.iteration

    def __post_init__(self) -> None:
        if self.iteration < 0:
            raise ModelError(f"An iteration to stop at cannot be negative; got {self.iteration}.")

    def reached(self, state: State) -> bool:
        return state.iteration >= self.iteration


@dataclass(frozen=True)
class Convergence(Rule):
    """Run to the maximum-likelihood estimate; what ``stop=None`` means."""

    name = "convergence"
    batches, uses_df = True, False

    def reached(self, state: State) -> bool:
        return state.ending == "converged"

    def watch(self, problem: Problem, method: Method) -> Watch:
        return _ToMaximum(self, problem, method)


class _ToMaximum(MetAtMaximum):
    def is_hopeless(self) -> bool:
        """Whether the maximum is infinite, which slow methods never get far enough to see."""
        problem = self.problem
        maximum = problem.maximum if problem.affine and problem.budget.refits else None
        return maximum is not None and maximum.ending == "diverged"
