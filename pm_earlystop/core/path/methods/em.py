"""Expectation-maximisation for Poisson counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import ModelError
from ...families.links import Intensity
from ...geometry.entropy import EntropicState
from ...linalg.matrices import Array, random_signs, times
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method

_MAX_ITER = 5000  # Even at a thousand counts a pixel, the best image comes within hundreds.
_EXACT_TRACE = 64  # With up to this many counts, each gets a probe of its own.
_PROBE_ENTRIES, _MOST_PROBES = 30_000, 32  # Enough for the degrees of freedom to about 1%.


@dataclass(frozen=True)
class ExpectationMaximization(Method):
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
    geometry = "entropy"
    patience = 3.0  # Its cost grows as its time does.
    glance = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.step_size <= 1:
            raise ModelError(f"step_size must be above 0 and at most 1, not {self.step_size}.")

    def max_iter(self, problem: Problem) -> int:
        return _MAX_ITER

    def uses_curvature(self, problem: Problem) -> bool:
        return False

    def iterate(self, problem: Problem) -> Iterator[State]:
        for block in problem.likelihood.blocks:
            if not isinstance(block.family, Intensity):
                raise ModelError(
                    f'method="em" needs Poisson counts, and `{block.name}` is not. Use "flow".'
                )
        state, tangent = problem.start, _Tangent(problem, self.step_size)
        while True:
            state = _EMState.like(state, tangent=tangent)
            yield state
            state = _updated(problem, state, self.step_size)


def _updated(problem: Problem, state: State, step: float) -> State:
    assert isinstance(state, EntropicState)
    position = state.growth + 1 if step == 1 else step * state.growth + 1
    position *= state.position
    np.maximum(position, 0.0, out=position)
    return problem.state(position, None, state.iteration + 1, state.time + step)


class _Tangent:
    """The derivative of the iterate along random changes of the counts.

    It costs as much as the iteration, so it goes only as far as it is asked, replaying any
    iterates that it was not shown.
    """

    def __init__(self, problem: Problem, step: float) -> None:
        self.problem, self.step = problem, step
        self.counts = np.concatenate([block.y for block in problem.likelihood.blocks])
        self.iteration = np.inf

    @cached_property
    def nudges(self) -> Array:
        size = self.counts.size
        if size <= _EXACT_TRACE:
            return np.diag(np.sqrt(size * self.counts))
        probes = int(np.clip(_PROBE_ENTRIES // size, 1, _MOST_PROBES))
        return np.asarray(random_signs(self.problem.seed, probes, size) * np.sqrt(self.counts))

    def df(self, state: EntropicState) -> float:
        if state.iteration < self.iteration:
            self.moves = np.zeros((len(self.nudges), state.position.size))
            self.moved_means = np.zeros_like(self.nudges)
            self._remember(state if state.iteration == 0 else self.problem.start)
        while self.iteration < state.iteration:
            geometry, eta = state.geometry, self.eta
            ratios = (self.nudges - self.counts * self.moved_means / eta) / eta
            gain = self.step * self.position / geometry.weights
            pulled = times(geometry.operator.T, ratios) * gain
            self.moves = self.moves * self.factor + pulled
            self.moved_means = times(geometry.operator, self.moves)
            if self.iteration + 1 == state.iteration:
                self._remember(state)
            else:
                position = np.maximum(self.factor * self.position, 0.0)
                self._remember(self.problem.state(position, None, int(self.iteration) + 1))
        return float(np.mean(np.vecdot(self.nudges, self.moved_means / state.eta)))

    def _remember(self, state: State) -> None:
        assert isinstance(state, EntropicState)
        self.iteration, self.position, self.eta = state.iteration, state.position, state.eta
        self.factor = 1 + self.step * state.growth


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _EMState(EntropicState):
    tangent: _Tangent

    @cached_property
    def df(self) -> Any:
        return self.tangent.df(self)

    @cached_property
    def loo_loss(self) -> Any:
        """To first order, leaving each count out costs the degrees of freedom."""
        return self.df - self.loglik
