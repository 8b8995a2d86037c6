"""The contract of a stopping rule, and how the driver follows one along a path."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..families.base import Family
from ..problem.problem import Problem
from ..problem.state import Iterate, State
from .method import Choice, Method

_EVERY_ITERATE = 50  # A loss is looked at in each of this many first iterates, however short.


class Rule(Choice):
    """A test of whether a state is far enough. The first such state is the stop.

    Only `reached` must be written, and any object that has it will do in its place.
    """

    least_iteration = 0
    """The path goes on at least this far, even past convergence or the method's own limit."""
    uses_df = True
    """Whether the degrees of freedom are recorded beside it, where they cost extra."""

    def reached(self, state: State) -> Any:
        """Whether ``state`` is far enough."""
        raise NotImplementedError

    def obstacle(self, problem: Problem) -> str | None:
        """Why it cannot be used on ``problem``, if it cannot."""
        return None

    def suited(self, problem: Problem, method: Method) -> Rule:
        """Itself, or the rule that stands in for it on ``problem``."""
        return self

    def watch(self, problem: Problem, method: Method) -> Watch:
        """What follows it along one path. A rule that must remember the path overrides this."""
        return Watch(self, problem, method)


class Watch:
    """One path's progress towards a rule. This one stops at the first state where it is reached."""

    criterion: str | None = None
    """Its name in results, where a rule has several ways to stop."""

    def __init__(self, rule: Any, problem: Problem, method: Method) -> None:
        self.rule, self.problem, self.method = rule, problem, method
        self.uses_df: bool = rule.uses_df
        self.stop = Iterate.at(problem.start)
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

    def is_hopeless(self) -> bool:
        """Whether a path cut short by its limit could never have met the rule."""
        return False


class MetAtMaximum(Watch):
    """A watch on a rule that a zero score always meets, whatever rounding says."""

    def finish(self, state: State, ending: str) -> None:
        super().finish(state, ending)
        self.done = self.done | (ending == "converged")


class LeastLoss(Watch):
    """A watch that returns the state of least loss, by default the leave-one-out loss."""

    label = "loo_loss"
    patience = 3.0
    """The loss must fail to improve while time grows by this factor."""
    least: Any = np.inf
    _seen, _first_time = -np.inf, np.inf

    def loss(self, state: State) -> Any:
        return state.loo_loss

    def may_halt(self, state: State, stale: Any) -> Any:
        return False

    def fires(self, state: State) -> Any:
        return False

    def due(self, state: State) -> bool:
        """Whether to look at ``state``. It is asked of each state in turn."""
        if state.time >= self.method.glance * self._seen or state.iteration <= _EVERY_ITERATE:
            self._seen = state.time
        return self._seen == state.time

    def update(self, state: State) -> None:
        if not self.due(state):
            return
        loss = self.loss(state)
        better = ~self.done & (loss < self.least)
        self.stop = self.stop.moved(better, state)
        self.least = np.where(better, loss, self.least)
        if state.time > 0:
            self._first_time = min(self._first_time, state.time)
        stale = state.time >= self.patience * np.maximum(self.stop.time, self._first_time)
        self.done = self.done | self.may_halt(state, stale)

    def finish(self, state: State, ending: str) -> None:
        """A path that ran its course has shown its least loss, unless that was still falling."""
        interior = self.stop.time * self.patience <= state.time
        self.done = self.done | (ending == "converged") | ((ending == "diverged") & interior)

    def stats(self, state: State) -> dict[str, Any]:
        return {self.label: self.loss(state) if self.due(state) else np.nan}


def lacking(problem: Problem, has: Callable[[Family], bool], statistic: str) -> str | None:
    """An obstacle: the first outcome whose family does not have ``statistic``."""
    for block in problem.likelihood.blocks:
        if not has(block.family):
            return f"the distribution of `{block.name}` has no {statistic}"
    return None


def lacking_likelihood(problem: Problem) -> str | None:
    return lacking(problem, lambda family: family.calibrated, "likelihood behind it")
