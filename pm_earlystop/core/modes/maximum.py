"""Steps along the flow of the local quadratic, and the search for the maximum that they make."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..linalg.line_search import backtrack
from ..linalg.spectrum import flow_gain
from ..problem.problem import Problem
from ..problem.state import State
from .newton import ROUGH_MODE

FIRST_STEP = 0.04  # Of a stable step: it fits 2% of the best known direction.
COARSE_GROWTH = 6  # Of steps that only explore.
MOST_TO_ARRIVE = 150  # Steps of a flow: they span any raw units.
_HALVINGS = 120  # Times run over the squared range of the design's units.
_MOST_STEPS = 500  # Separated labels gain about one unit a step, and flatten long before this.
_REACH = 1.0  # In prior sds: the longest step on a curve, or as long as the way already come.
_WIDENING = 10  # After a step that held, the next is trusted this many times as long.


def flow_step(
    problem: Problem, state: State, time: float, timed: bool = True
) -> tuple[State, float] | None:
    """Follow the flow of the local quadratic for ``time``, or for as long as it is trusted."""
    # Where a curve is saturated its quadratic is wide, and a step could leap over the basin.
    score, far = state.components, np.abs(state.position).max(initial=_REACH)
    reach = far if timed and not problem.affine else np.inf

    def attempt(time: float) -> State | None:
        gain = flow_gain(time)(score.values)
        expected = score.coefficients**2 @ (gain - score.values * gain**2 / 2)
        step = score.expand(gain * score.coefficients)
        if np.abs(step).max(initial=0.0) > reach:
            return None
        moved = problem.advance(state, step, time if timed else 0.0)
        return moved if moved.improves_on(state, expected) else None

    return backtrack(attempt, time, _HALVINGS, longest=2 / score.values.min(initial=np.inf))


def flow(problem: Problem, state: State, growth: float) -> Iterator[State]:
    """The flow from ``state``, each step ``growth`` times as long as the last."""
    step = FIRST_STEP * problem.geometry.stable_step(state)
    while True:
        yield state
        if state.ending or (accepted := flow_step(problem, state, step)) is None:
            return
        state, step = accepted[0], growth * accepted[1]


def arrival(problem: Problem, begin: State, growth: float) -> State:
    """The flow at the time that the priors as written amount to, or sooner at the top."""
    for state in islice(flow(problem, begin, growth), MOST_TO_ARRIVE):
        if state.time >= 1 or state.decrement < ROUGH_MODE:
            break
    return state


def damped_maximum(problem: Problem, state: State) -> State:
    """Where Newton steps from ``state`` lead, each damped to a step of the flow."""
    horizon = np.inf
    for _ in range(_MOST_STEPS):
        if state.ending or (step := flow_step(problem, state, horizon, timed=False)) is None:
            break
        state, horizon = step[0], _WIDENING * step[1]
    return state
