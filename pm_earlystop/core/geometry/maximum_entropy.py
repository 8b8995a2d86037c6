"""The posterior mode under the entropy prior."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ..linalg.matrices import TINY, Array, times
from .entropy import EntropicProblem, EntropicState


def entropy_mode(state: EntropicState, variance: float) -> tuple[EntropicState, bool]:
    """Newton steps in the local metric, by conjugate gradients, applied multiplicatively."""
    problem = state.problem
    size, tolerance = state.position.size, 1e-12 * max(1.0, state.position.size / 100) ** 2

    def height(at: EntropicState) -> float:
        return float(at.loglik - problem.penalty(at.position) / variance)

    here = height(state)
    for _ in range(200):
        pull = problem.weights * np.log(np.maximum(state.position, TINY) / problem.origin)
        gradient = state.score - state.unit * pull / variance
        bend = problem.bend(state.eta)

        def precision(v: Array, unit: Array = state.unit, bend: Array = bend) -> Array:
            moved = times(problem.operator, unit * v)
            return np.asarray(unit * times(problem.operator.T, bend * moved) + v / variance)

        step, _ = cg(
            LinearOperator((size, size), precision, dtype=float), gradient, rtol=0.03, maxiter=300
        )
        decrement = gradient @ step
        if not decrement > tolerance:
            return state, bool(np.isfinite(decrement))
        relative = step / np.maximum(state.unit * problem.weights, TINY)
        for shrink in 0.5 ** np.arange(30):
            # Growth is linear, as Newton's model has it; a fall is exponential, to stay positive.
            change = shrink * relative
            factor = np.where(change > 0, 1 + change, np.exp(np.clip(change, -6, 0)))
            moved = problem.state(np.maximum(state.position * factor, 1e-200))
            if (there := height(moved)) > here - 1e-13 * abs(here):
                break
        else:
            break
        state, here = moved, there
    return state, bool(decrement < 1e-6 * size)


def entropy_modes(
    problem: EntropicProblem, scales: Array, advance: Callable[[int], None]
) -> tuple[Array, Array]:
    """The mode at each scale, and whether it was found. Each starts from the last."""
    positions, converged = np.empty((scales.size, problem.origin.size)), np.ones(scales.size, bool)
    state = problem.start
    for i in np.argsort(scales):
        if scales[i] > 0:
            state, converged[i] = entropy_mode(state, min(scales[i] ** 2, 1e12))
        positions[i] = state.position
        advance(1)
    return positions, converged
