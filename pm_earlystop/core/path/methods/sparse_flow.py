"""The mirror flow of the sparse geometry."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from ...geometry.sparse.flow import MOST_STEPS, PATIENCE
from ...geometry.sparse.geometry import SparseProblem
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method


@dataclass(frozen=True)
class SparseFlow(Method):
    """The flow along which effects enter one by one (``method="sparse_flow"``).

    Each coefficient is ``start + β sinh(u)`` in units of its prior's scale, and ``du/dt`` is the
    score (Woodworth et al. 2020). It is to the lasso what the plain flow is to ridge, with less
    bias. Its prior is the hyperbolic entropy, and the other terms stay at their conditional mode.
    The knee ``β`` is a tiny part of a standard error, or a whole one if that has less risk.

    Examples
    --------
    >>> SparseFlow()
    SparseFlow()
    """

    name = "sparse_flow"
    geometry = "sparse"
    patience = PATIENCE
    glance = 1.0

    def iterate(self, problem: Problem) -> Iterator[State]:
        return cast(SparseProblem, problem).flow()

    def max_iter(self, problem: Problem) -> int:
        return MOST_STEPS

    def uses_curvature(self, problem: Problem) -> bool:
        return False

    def expects_more(self, problem: Problem, state: State) -> bool:
        return bool(state.iteration < cast(SparseProblem, problem).pilot.end)
