"""How the driver follows a stopping rule along one path."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..linalg.matrices import Array
from ..problem.problem import Problem
from ..problem.state import State
from .methods import Method


@runtime_checkable
class Rule(Protocol):
    """Anything that says whether a state is far enough. The first such state is the stop.

    A rule that needs to remember the path has ``watch(problem, method)`` instead, which
    returns a `Watch`.
    """

    def reached(self, state: State) -> Any: ...


@dataclass(frozen=True)
class Stop:
    """A chosen iterate. On a batch of replicates, each field has one entry a replicate."""

    iteration: Any
    time: Any
    fitted: Array
    position: Array

    @classmethod
    def at(cls, state: "State | Stop") -> "Stop":
        return cls(state.iteration, state.time, state.fitted, state.position)

    def moved(self, where: Any, state: "State | Stop") -> "Stop":
        if np.ndim(where) == 0:
            return Stop.at(state) if where else self
        if not where.any():
            return self
        return Stop(
            np.where(where, state.iteration, self.iteration),
            np.where(where, state.time, self.time),
            np.where(where[:, None], state.fitted, self.fitted),
            np.where(where[:, None], state.position, self.position),
        )


class Watch:
    """Follows a rule that stops at the first state where it is reached."""

    def __init__(self, rule: Any, problem: Problem) -> None:
        self.rule = rule
        self.stop = Stop.at(problem.start)
        self.done: Any = np.zeros(np.shape(problem.start.loglik), bool)[()]

    def fires(self, state: State) -> Any:
        """Whether ``state`` would end the watch. It must not change anything."""
        return self.rule.reached(state)

    def update(self, state: State) -> None:
        fired = ~self.done & self.fires(state)
        self.stop, self.done = self.stop.moved(fired, state), self.done | fired

    def finish(self, state: State, ending: str) -> None:
        """The path ended at ``state`` before the rule fired."""
        self.stop = self.stop.moved(~self.done, state)

    def stats(self, state: State) -> dict[str, Any]:
        """What to record about the rule at ``state``, after `update`."""
        return {}


class LeastLoss(Watch):
    """Follows a rule that returns the state of least loss once the loss has stopped falling."""

    label = "loss"
    patience = 3.0
    """The loss must fail to improve while time grows by this factor."""

    def __init__(self, rule: Any, problem: Problem) -> None:
        super().__init__(rule, problem)
        self.least: Any = np.inf
        self.seen, self.first_time = -np.inf, np.inf

    def loss(self, state: State) -> Any:
        raise NotImplementedError

    def may_halt(self, state: State, stale: Any) -> Any:
        raise NotImplementedError

    def fires(self, state: State) -> Any:
        return False

    def due(self, state: State) -> bool:
        """Methods with tiny steps are looked at each time that time has grown by 3%."""
        if state.time >= 1.03 * self.seen or state.iteration <= 50 or state.problem.entropic:
            self.seen = state.time
        return self.seen == state.time

    def update(self, state: State) -> None:
        if not self.due(state):
            return
        loss = self.loss(state)
        better = ~self.done & (loss < self.least)
        self.stop, self.least = self.stop.moved(better, state), np.where(better, loss, self.least)
        if state.time > 0:
            self.first_time = min(self.first_time, state.time)
        stale = state.time >= self.patience * np.maximum(self.stop.time, self.first_time)
        self.done = self.done | self.may_halt(state, stale)

    def finish(self, state: State, ending: str) -> None:
        """A path that ran its course has shown its least loss, unless that was still falling."""
        interior = self.stop.time * self.patience <= state.time
        self.done = self.done | (ending == "converged") | ((ending == "diverged") & interior)

    def stats(self, state: State) -> dict[str, Any]:
        return {self.label: self.loss(state) if self.due(state) else np.nan}


def watch(rule: Any, problem: Problem, method: Method) -> Watch:
    return rule.watch(problem, method) if hasattr(rule, "watch") else Watch(rule, problem)
