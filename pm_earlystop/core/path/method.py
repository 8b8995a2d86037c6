"""The contract of a method, and the line search that methods share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..linalg.line_search import backtrack
from ..linalg.matrices import Array
from ..problem.linear_gaussian import FilteredState
from ..problem.problem import Problem
from ..problem.state import State

_MAX_ITER = 10_000  # Seconds of work, and ample for any method whose steps adapt.
_HALVINGS = 80  # A first Newton step on a log link can be many decades too long.
_NEAR_ENOUGH = 0.05  # The share of its slope that a step may leave, and keep directions conjugate.
_SECANT_RANGE = (0.5, 2.0)  # One secant correction is trusted this far.


class Choice:
    """What methods and rules have in common."""

    batches = False
    """Whether it takes a state that holds many replicates. A subclass does not inherit this."""

    def __init_subclass__(cls) -> None:
        cls.batches = vars(cls).get("batches", False)

    @cached_property
    def name(self) -> str:
        """Its name in results. By default the class's."""
        return type(self).__name__


class Method(Choice, ABC):
    """An iteration from the start towards the maximum. Only `iterate` must be written.

    Any object that has ``iterate`` will do in its place.
    """

    geometry = "normal"
    """The name of the centred prior that stopping it amounts to."""
    follows_flow = False
    """Whether its iterates lie on the gradient flow, for which the default rule's levels hold."""
    is_noisy = False
    """Whether its score holds sampling noise, which would forever promise a gain."""
    patience = 10.0
    """The factor by which time must grow, with no better loss, to end a search for the least."""
    glance = 1.03
    """The factor by which time grows between looks at that loss, where steps are tiny."""

    @abstractmethod
    def iterate(self, problem: Problem) -> Iterator[State]:
        """Yield iterate 0 and then each later iterate."""

    def max_iter(self, problem: Problem) -> int:
        """The last iteration allowed, unless the user gives another."""
        return _MAX_ITER

    def at(self, problem: Problem, iteration: int) -> FilteredState | None:
        """That iterate in closed form, if it has one. Only then may `iterate` skip any."""
        return None

    def uses_curvature(self, problem: Problem) -> bool:
        """Whether the curvature at each iterate is worth its cost, and means the flow's."""
        return True

    def expects_more(self, problem: Problem, state: State) -> bool:
        """Whether it knows that a loss which is level at ``state`` may yet fall."""
        return False

    def is_cheap(self, problem: Problem) -> bool:
        """Whether a path can wait for every rule at little cost."""
        return problem.budget.refits and self.uses_curvature(problem)

    def replaces_flow(self, problem: Problem) -> bool:
        """Whether it was chosen to save the flow's cost, so that no default may run the flow."""
        return False

    def is_blind(self, problem: Problem) -> bool:
        """Whether it was chosen because the curvature is too dear, so that no rule may need it."""
        return False


def line_search(
    problem: Problem, state: State, direction: Array, time: float
) -> tuple[State, float] | None:
    """Step to about the maximum along ``direction``, a unit of which takes ``time``.

    The first trial is the Newton step, which is exact on a Gaussian linear model.
    """
    slope, curvature = state.score @ direction, state.curvature.along(direction)

    def attempt(length: float) -> State | None:
        moved = problem.advance(state, length * direction, length * time)
        return moved if moved.improves_on(state, length * slope / 2) else None

    if not (slope > 0 and curvature > 0):
        return None
    if (accepted := backtrack(attempt, slope / curvature, _HALVINGS)) is None:
        return None
    moved, length = accepted
    left = moved.score @ direction / slope
    if abs(left) > _NEAR_ENOUGH:
        secant = length / np.clip(1 - left, *_SECANT_RANGE)
        better = problem.advance(state, secant * direction, secant * time)
        if better.improves_on(moved):
            return better, secant
    return accepted
