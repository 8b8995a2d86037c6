"""Posterior modes under the hyperbolic entropy."""

from dataclasses import replace

import numpy as np

from ...linalg.line_search import SUFFICIENT_GAIN, backtrack
from ...linalg.matrices import TINY
from ...modes.newton import EXACT_MODE, ROUGH_MODE
from ...problem.problem import Problem
from ...problem.state import LOGLIK_ROUNDING, State
from .entropy import HyperbolicEntropy
from .spaces import space_for

_RUNG = 1.5  # The greatest ratio of one variance to the last, since few effects then enter at once.
_MOST_STEPS = 200  # An entering effect about doubles in each.
_FURTHEST = 30.0  # Of a dual coordinate in one step: no knee is that many e-folds deep.
_HALVINGS = 30  # The step is of no use at a billionth of its length.
_CONVERGED = 1e-8  # A decrement, if rounding ends the search first.


class Modes:
    """Newton's method in the local metric, keeping what it can from one mode to the next."""

    def __init__(self, problem: Problem, prior: HyperbolicEntropy) -> None:
        self.problem, self.prior = problem, prior
        self._space = space_for(problem.start.information, problem.affine)

    def __call__(self, near: State, variance: float) -> tuple[State, bool]:
        """The mode, by way of those between the time of ``near`` and ``variance``."""
        rung = _RUNG * max(near.time, self.problem.stable_step())
        while rung < variance:
            near, rung = self._newton(near, rung, ROUGH_MODE)[0], _RUNG * rung
        state, converged = self._newton(near, variance, EXACT_MODE)
        return replace(state, time=variance), converged

    def _newton(self, state: State, variance: float, tolerance: float) -> tuple[State, bool]:
        problem, prior, space = self.problem, self.prior, self._space

        def attempt(length: float) -> State | None:
            # Growth is linear, as Newton's model has it; a fall is exponential, to stop near zero.
            linear = length * metric * change
            bent = prior.position(dual + np.clip(length * change, -_FURTHEST, _FURTHEST))
            bent -= state.position
            step = np.where(np.abs(bent) < np.abs(linear), bent, linear)
            moved = problem.state(state.position + step, state)
            needed = here + SUFFICIENT_GAIN * length * decrement - rounding
            return moved if problem.log_posterior(moved, variance) >= needed else None

        for _ in range(_MOST_STEPS):
            dual, metric = prior.dual(state.position), prior.metric(state.position)
            space.step = variance
            space.update(state.curvature.information, metric)
            space.factorize(variance)
            residual = variance * state.score - dual
            change = space.solve(residual) * space.metric / metric
            decrement = residual @ (metric * change) / max(variance, TINY)
            here = problem.log_posterior(state, variance)
            rounding = LOGLIK_ROUNDING * (1 + abs(here))
            if not decrement > tolerance:
                break
            if (accepted := backtrack(attempt, halvings=_HALVINGS)) is None:
                break
            state = accepted[0]
        return state, bool(abs(decrement) < max(_CONVERGED, rounding))
