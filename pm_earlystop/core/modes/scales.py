"""The posterior mode under the centred prior, at one scale or many."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ..errors import ModelError
from ..families import Pearson
from ..geometry.entropy import EntropicProblem
from ..geometry.maximum_entropy import entropy_mode, entropy_modes
from ..linalg.matrices import TINY, Array
from ..linalg.secant import corrected
from ..path.rule import Stop
from ..problem.curvature import Eigen
from ..problem.likelihood import Likelihood
from ..problem.precision import Precision, factorize
from ..problem.problem import Problem
from ..problem.state import State
from .anderson import solve_together

DEFAULT_SCALES = 40


@dataclass(frozen=True)
class MapPath:
    """Posterior modes, one row a scale."""

    scales: Array
    fitted: Array
    positions: Array
    converged: Array


def default_scales(problem: Problem, count: int = DEFAULT_SCALES) -> Array:
    """From a prior that allows 1% of the best-known direction to one that allows 99% of all."""
    if problem.entropic:
        # In this geometry the largest eigenvalue is about 1 / the noise's share of the mean.
        unit = problem.start.curvature.largest**-0.5 if problem.likelihood.quadratic else 1.0
        return unit * np.geomspace(0.1, 30, count)
    values = problem.start.curvature.values
    if values.size == 0:
        return np.geomspace(0.1, 10, count)
    return np.geomspace(0.1 / np.sqrt(values.max()), 10 / np.sqrt(values.min()), count)


def log_posterior(state: State, variance: float) -> Any:
    return state.loglik - state.problem.penalty(state.position) / variance


def newton(
    state: State, variance: float, tolerance: float = 1e-14
) -> tuple[State, Precision, bool]:
    """Damped Fisher scoring from ``state``: the mode, a precision near it, and convergence.

    Close to the mode the factorisation is kept, and secant corrections make up for what it
    lacks: its age, and the second derivatives of a non-linear predictor.
    """
    problem = state.problem
    precision, previous = factorize(state, variance), np.inf
    history: deque[tuple[Array, Array]] = deque(maxlen=12)
    gradient = state.score - state.position / variance
    for turn in range(500):
        if not problem.quadratic and turn and (previous > 0.05 or turn % 10 == 0):
            precision = factorize(state, variance)
        step = corrected(gradient, history, precision.solve)
        decrement, height = float(gradient @ step), log_posterior(state, variance)
        noise = 1e-11 * (1 + abs(height))
        if not decrement > tolerance or previous <= decrement < noise:
            break
        for shrink in 0.5 ** np.arange(40):
            moved = problem.state(state.position + shrink * step, state)
            if log_posterior(moved, variance) >= height + 0.1 * shrink * decrement - noise:
                break
        else:
            if not history:
                break
            history.clear()
            continue
        change = gradient - (gradient := moved.score - moved.position / variance)
        if decrement > 1:
            history.clear()
        elif not problem.quadratic and step @ change > 0:
            history.append((shrink * step, change))
        state, previous = moved, decrement
    return state, precision, bool(decrement < max(1e-8, noise))


def solve_scales(
    problem: Problem, scales: Array, advance: Callable[[int], None] = lambda count: None
) -> MapPath:
    """The mode at each scale, from 0 (the start) to infinity (the maximum likelihood)."""
    if isinstance(problem, EntropicProblem):
        positions, converged = entropy_modes(problem, scales, advance)
        return MapPath(scales, np.zeros((scales.size, 0)), positions, converged)
    start, form = problem.start, problem.closed_form
    if form is not None:
        positions = form.curvature.expand(
            form.limit / (1 + 1 / (scales[:, None] ** 2 * form.values))
        )
        fitted = start.fitted - positions @ form.curvature.information.coupling.T
        advance(scales.size)
        return MapPath(scales, fitted, positions, np.ones(scales.size, bool))
    fitted = np.tile(start.fitted, (scales.size, 1))
    positions, converged = np.zeros((scales.size, start.position.size)), scales == 0
    inner = np.flatnonzero((scales > 0) & np.isfinite(scales))
    if problem.affine and inner.size > 2 and isinstance(start.curvature, Eigen):
        fitted[inner], positions[inner], converged[inner] = solve_together(problem, scales[inner])
    advance(int(converged.sum()))
    order = np.argsort(scales)
    for rank, i in enumerate(order):
        if converged[i]:
            continue
        if np.isinf(scales[i]):
            state, converged[i] = problem.maximum, problem.maximum.ending == "converged"
        else:
            near = problem.state(positions[order[rank - 1]]) if rank else start
            state, _, converged[i] = newton(near, scales[i] ** 2)
        fitted[i], positions[i] = state.fitted, state.position
        advance(1)
    return MapPath(scales, fitted, positions, converged)


def fitted_volume(fitted: Array) -> float:
    """The log of what integrating the fitted coordinates under a flat prior contributes."""
    # The ridge keeps the value finite where a subset of rows leaves a coordinate unidentified.
    log_det = np.linalg.slogdet(fitted + np.diag(1e-14 * np.diag(fitted) + TINY))[1]
    return float(0.5 * (len(fitted) * np.log(2 * np.pi) - log_det))


def mode_state(problem: Problem, scale: float, fitted: Array, position: Array) -> State:
    if problem.closed_form is not None:
        return problem.closed_form.state(lambda v: 1 / (1 + scale**2 * v), 0, scale**2)
    return problem.restore(Stop(0, scale**2, fitted, position))


def mode_stats(state: State) -> dict[str, float]:
    """What needs the curvature at a mode, whose time is the prior's variance."""
    variance, curvature = np.float64(state.time), state.curvature
    evidence = state.loglik + fitted_volume(curvature.information.fitted)
    if variance > 0:
        evidence -= state.problem.penalty(state.position) / variance
        evidence -= curvature.trace(lambda values: np.log1p(variance * values)) / 2
    df = curvature.trace(lambda values: values / (values + 1 / variance))
    enough = state.problem.likelihood.rows > 1
    return {
        "df": state.fitted.size + df,
        "elpd_loo": state.leave_one_out(lambda v: 1 / (v + 1 / variance)) if enough else np.nan,
        "log_evidence": evidence,
    }


def mode_at_level(problem: Problem, level: float) -> MapPath:
    """The mode whose chi-squared is ``level``.

    With the entropy prior, chi-squared itself replaces the Poisson likelihood, so that the
    mode has the greatest entropy of all images at that level.
    """
    if not problem.likelihood.has_chi2:
        raise ModelError(
            "chi2_level needs outcomes that have a Pearson chi-squared. Give scales instead."
        )
    if problem.entropic and not problem.likelihood.quadratic:
        blocks = (
            replace(b, family=b.family if b.family.quadratic else Pearson())
            for b in problem.likelihood.blocks
        )
        problem = problem.with_outcomes(Likelihood(blocks))
    state, converged = problem.start, True
    if not 0 < level < state.chi2:
        raise ModelError(
            f"chi2_level must be positive and below the start's chi-squared, {state.chi2:.6g}; "
            f"got {level}."
        )

    def excess(log_scale: float) -> float:
        nonlocal state, converged
        solve = entropy_mode if problem.entropic else newton
        state, *_, converged = solve(state, np.exp(2 * log_scale))  # type: ignore[arg-type]
        return float(state.chi2 - level)

    low, widest = np.log(default_scales(problem, 2))
    high = low
    while excess(low) < 0:
        low -= 2
    previous = np.inf
    while (left := excess(high := high + 0.7)) > 0:
        if (left > 0.97 * previous and high > widest) or not converged:
            raise ModelError(
                f"No mode has a chi-squared as low as {level:g}: it levels off near "
                f"{state.chi2:.6g}. Raise chi2_level."
            )
        low, previous = high, left
    excess(log_scale := scipy.optimize.brentq(excess, low, high, xtol=1e-8))
    return MapPath(
        np.exp([log_scale]), state.fitted[None], state.position[None], np.array([converged])
    )
