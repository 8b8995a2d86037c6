"""The posterior mode under the centred normal prior, and Laplace's approximation there."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ..linalg.line_search import SUFFICIENT_GAIN, backtrack
from ..linalg.matrices import TINY, Array
from ..linalg.secant import corrected
from ..problem.linear_gaussian import Quadratic
from ..problem.precision import Precision
from ..problem.problem import Problem
from ..problem.state import LOGLIK_ROUNDING, Iterate, State

EXACT_MODE = 1e-14  # The Newton decrement that leaves seven digits of a posterior sd.
ROUGH_MODE = 1e-2  # A tenth of an sd: enough for a proposal, which weights correct anyway.
_CONVERGED = 1e-8  # A search that rounding ends short of its tolerance still has four digits.
_MOST_STEPS = 500  # Smooth problems take ten; this allows for crawling along a corner.
_HALVINGS = 40  # A step 1e-12 of Newton's is lost in rounding.
_CUT, _NEGLIGIBLE = 1e-3, 1e-5  # A step cut to this share that gains fewer nats has met a kink,
_MOST_BLOCKED = 3  # and after this many the secant pairs will not get round it.
_ACROSS, _ON_KINK = 1e-3, 1e-5  # In sds, where its other side is probed; a decrement that allows.
_SLIDES = 20  # Steps along a kink. One or two suffice where it is straight.
_FAR = 0.05  # After a step with a larger decrement, the factorisation is out of date,
_OLDEST = 10  # as it is after this many steps of any size.
_MEMORY = 12  # Secant pairs: those of one factorisation's life, and a few more.
_RIDGE = 1e-14  # Keeps a volume finite where a subset of rows leaves a coordinate unidentified.


def newton(
    problem: Problem, state: State, variance: float, tolerance: float = EXACT_MODE
) -> tuple[State, Precision, bool]:
    """Damped Fisher scoring from ``state``: the mode, a precision near it, and convergence.

    Close to the mode the factorisation is kept, and secant corrections make up for what it
    lacks: its age, and the second derivatives of a non-linear predictor.
    """

    def attempt(length: float) -> State | None:
        moved = problem.state(state.position + length * step, state)
        needed = log_density + SUFFICIENT_GAIN * length * decrement - rounding
        return moved if problem.log_posterior(moved, variance) >= needed else None

    precision, blocked = state.precision(variance), 0
    previous = least = np.inf
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    gradient = state.score - state.position / variance
    for turn in range(_MOST_STEPS):
        if (previous > _FAR or turn % _OLDEST == 0) and state.curvature is not precision.curvature:
            precision = state.precision(variance)
        step = corrected(gradient, history, precision.solve)
        decrement, log_density = float(gradient @ step), problem.log_posterior(state, variance)
        rounding = LOGLIK_ROUNDING * (1 + abs(log_density))
        if not decrement > tolerance or previous <= decrement < rounding:
            break
        if (accepted := backtrack(attempt, halvings=_HALVINGS)) is None:
            if not history:
                break
            history.clear()
            continue
        state, length = accepted
        before, gradient = gradient, state.score - state.position / variance
        if decrement > 1:
            history.clear()
        elif step @ (before - gradient) > 0:
            history.append((length * step, before - gradient))
        previous, least = decrement, min(decrement, least)
        blocked += length < _CUT and length * decrement < _NEGLIGIBLE
        if blocked == _MOST_BLOCKED:
            # No gradient vanishes at a kink, but one corrected by pairs from both sides does.
            if least < _CONVERGED:
                return state, precision, True
            return _along_kink(problem, state, variance, precision)
    return state, precision, bool(decrement < max(_CONVERGED, rounding))


def _along_kink(
    problem: Problem, state: State, variance: float, precision: Precision
) -> tuple[State, Precision, bool]:
    """Steps by the shortest mean of the gradients on both sides, which is zero at a mode there."""

    def attempt(length: float) -> State | None:
        moved = problem.state(state.position + length * step, state)
        gain = problem.log_posterior(moved, variance) - problem.log_posterior(state, variance)
        return moved if gain > 0 else None

    for _ in range(_SLIDES):
        gradient = state.score - state.position / variance
        step = precision.solve(gradient)
        other = problem.state(state.position + _ACROSS * step / np.sqrt(gradient @ step), state)
        jump = gradient - (other.score - other.position / variance)
        turn = precision.solve(jump)
        share = np.clip(jump @ step / max(float(jump @ turn), TINY), 0.0, 1.0)
        step = step - share * turn
        if (gradient - share * jump) @ step < _ON_KINK:
            return state, precision, True
        if (accepted := backtrack(attempt, halvings=_HALVINGS)) is None:
            break
        state = accepted[0]
    return state, precision, False


def fitted_volume(state: State) -> float:
    """The log of what integrating the fitted coordinates under a flat prior contributes."""
    fitted = state.information.fitted
    log_det = np.linalg.slogdet(fitted + np.diag(_RIDGE * np.diag(fitted) + TINY))[1]
    return float(0.5 * (len(fitted) * np.log(2 * np.pi) - log_det))


@dataclass(frozen=True)
class Conditional:
    """Laplace's approximation given the hyperparameters.

    The positions of its ``problem`` times ``factors`` are those of the ``unscaled`` one.
    """

    problem: Problem
    state: State
    precision: Precision
    factors: Array
    log_evidence: float
    unscaled: Problem

    @property
    def position(self) -> Array:
        """The mode, in the original problem."""
        return np.asarray(self.state.position * self.factors)

    @property
    def mode(self) -> Iterate:
        """The same with the fitted coordinates, for a later search to start from."""
        return Iterate(0, 0.0, self.state.fitted, self.position)

    def displaced(self, fitted_noise: Array, gaps: Array) -> Iterate:
        """The points at ``gaps`` from the mode, the fitted coordinates moved by white noise."""
        mode, info = self.state, self.precision.information
        fitted = mode.fitted - gaps @ info.coupling.T + fitted_noise @ info.fitted_root.T
        return Iterate(0, 0.0, fitted, mode.position + gaps)


def laplace(
    problem: Problem, scales: Array, warm: Iterate | None = None, tolerance: float = EXACT_MODE
) -> Conditional:
    """The approximation under independent priors of sd ``scales``, searching from ``warm``."""
    factors, variance = np.ones(scales.size), float(scales[0]) ** 2 if scales.size else 1.0
    unscaled = problem
    if np.any(scales != scales[:1]) or variance == 0:
        factors, variance, problem = scales, 1.0, problem.rescaled(scales)
    if warm is not None and not isinstance(problem, Quadratic):
        position = warm.position / np.where(factors > 0, factors, np.inf)
        there, center = (
            problem.likelihood.loglik(problem.predictor(warm.fitted, each))
            for each in (position, 0 * position)
        )
        if there - problem.penalty(position) / variance > np.nan_to_num(center, nan=-np.inf):
            problem = replace(problem, begin=replace(warm, position=position))
    state, precision, _ = newton(problem, problem.start, variance, tolerance)
    if precision.information is not state.information:
        if state.curvature.information is not state.information:
            state = replace(state, inherited=None)
        precision = state.precision(variance)
    evidence = problem.log_posterior(state, variance) - precision.log_det() / 2
    return Conditional(
        problem, state, precision, factors, evidence + fitted_volume(state), unscaled
    )
