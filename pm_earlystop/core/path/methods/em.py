"""Expectation-maximisation for Poisson counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError
from ...families import Intensity
from ...geometry.entropy import EntropicProblem, EntropicState
from ...linalg.matrices import Array, times
from ...problem.problem import Problem
from ...problem.state import State


@dataclass(frozen=True)
class ExpectationMaximization:
    """Multiplicative updates for non-negative Poisson means (``method="em"``).

    This is the iteration of Richardson (1972) and Lucy (1974),
    ``x <- x + step x (A^T (y / mu) / A^T 1 - 1)``. Its prior is the entropy
    relative to the start.

    Parameters
    ----------
    step_size : float
        ``step``, at most 1. Smaller steps suit problems that one step nearly solves.

    Examples
    --------
    >>> ExpectationMaximization(step_size=0.5)
    ExpectationMaximization(step_size=0.5)
    """

    step_size: float = 1.0

    name = "em"
    entropic = True

    def __post_init__(self) -> None:
        if not 0 < self.step_size <= 1:
            raise ModelError(f"step_size must be above 0 and at most 1, not {self.step_size}.")

    def max_iter(self, problem: Problem) -> int:
        return 5000

    def iterate(self, problem: Problem) -> Iterator[State]:
        assert isinstance(problem, EntropicProblem)
        for block in problem.likelihood.blocks:
            if not isinstance(block.family, Intensity):
                raise ModelError(
                    f'method="em" needs Poisson counts, and `{block.name}` is not. Use '
                    'method="flow".'
                )
        counts = np.concatenate([block.y for block in problem.likelihood.blocks])
        state, tangent = problem.state(problem.origin), _Tangent(problem, counts, self)
        while True:
            state.degrees = tangent.degrees
            yield state
            state = self.update(state)

    def update(self, state: EntropicState) -> EntropicState:
        factor = state.growth + 1 if self.step_size == 1 else self.step_size * state.growth + 1
        factor *= state.position
        np.maximum(factor, 0.0, out=factor)
        return state.problem.state(factor, state, state.iteration + 1, state.time + self.step_size)


class _Tangent:
    """The derivative of the iterate along random changes of the counts, for the degrees of freedom.

    It costs as much as the iteration, so it runs only while something asks at every iterate.
    """

    def __init__(
        self, problem: EntropicProblem, counts: Array, method: ExpectationMaximization
    ) -> None:
        self.problem, self.counts, self.step = problem, counts, method.step_size
        self.iteration, self.before = -1, problem.start

    def degrees(self, state: EntropicState) -> float:
        problem, counts = self.problem, self.counts
        if state.iteration == 0:
            if counts.size <= 64:
                signs = np.sqrt(counts.size) * np.eye(counts.size)
            else:
                probes = int(np.clip(30_000 // counts.size, 1, 32))
                signs = np.random.default_rng(problem.seed).choice(
                    [-1.0, 1.0], (probes, counts.size)
                )
            self.nudges, self.moves = (
                signs * np.sqrt(counts),
                np.zeros((len(signs), problem.origin.size)),
            )
            self.moved_means = np.zeros_like(self.nudges)
        elif state.iteration == self.iteration + 1:
            before = self.before
            ratios = (self.nudges - counts * self.moved_means / before.eta) / before.eta
            growth = 1 + self.step * before.growth
            pulled = times(problem.operator.T, ratios) * (
                self.step * before.position / problem.weights
            )
            self.moves = self.moves * growth + pulled
            self.moved_means = times(problem.operator, self.moves)
        else:
            return np.nan
        self.iteration, self.before = state.iteration, state
        return float(np.mean(np.vecdot(self.nudges, self.moved_means / state.eta)))
