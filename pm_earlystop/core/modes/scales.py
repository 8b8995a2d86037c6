"""The modes over a range of scales: their statistics, and the one with a given chi-squared."""

from dataclasses import replace
from typing import cast

import numpy as np
import scipy

from ..errors import ModelError
from ..linalg.matrices import Array, batches
from ..linalg.spectrum import ridge_gain
from ..problem.curvature import Eigen, Perturbed
from ..problem.problem import MapPath, Problem, Progress
from ..problem.state import State, still_holds
from .newton import fitted_volume

DEFAULT_SCALES = 40  # Enough for a smooth curve over five decades.
_BATCH_ENTRIES = 1_000_000  # Of the predictors evaluated at once, which then stay in cache.
_DEAR, _TALL = 1e8, 10  # Multiplications, and rows a column: the error is about p² / 25 n nats.
_NARROWING, _WIDENING = 2.0, 0.7  # Steps in the log scale. Short ones keep each search warm.
_LEVELLED = 0.97  # Past the widest scale, an excess that falls by less than this will stay.
_SCALE_TOLERANCE = 1e-8  # On the log scale, which gives chi-squared about as many digits.


def default_scales(problem: Problem, count: int = DEFAULT_SCALES) -> Array:
    return np.geomspace(*problem.geometry.scale_range(problem.start), count)


def elpd_loo(mode: State, variance: float) -> float:
    """The approximate leave-one-out log-likelihood of a mode, or NaN with a single row."""
    return mode.leave_one_out(ridge_gain(variance)) if mode.likelihood.rows > 1 else np.nan


def fit_stats(problem: Problem, modes: MapPath) -> dict[str, Array]:
    """The log-likelihood and chi-squared of each mode."""
    likelihood, loglik, chi2 = problem.likelihood, [], []
    for rows in batches(modes.scales.size, max(_BATCH_ENTRIES // likelihood.size, 1)):
        eta = problem.predictor(modes.fitted[rows], modes.positions[rows])
        loglik.append(likelihood.loglik(eta) + likelihood.penalty(eta))
        chi2.append(np.broadcast_to(likelihood.chi2(eta), len(eta)))
    return {"loglik": np.concatenate(loglik), "chi2": np.concatenate(chi2)}


def curvature_stats(problem: Problem, modes: MapPath, advance: Progress) -> dict[str, Array]:
    """The degrees of freedom, leave-one-out and evidence of each mode."""
    rows = []
    anchor: Eigen | None = None
    for row, variance in enumerate(modes.scales**2):
        mode = problem.restore_mode(modes, row)
        if anchor and still_holds(anchor.information, mode.information):
            mode = replace(mode, inherited=Perturbed(mode.information, anchor))
        elif _is_dear(problem):
            anchor = cast(Eigen, mode.curvature)
        evidence = problem.log_posterior(mode, variance) if variance else mode.loglik
        evidence = evidence if problem.geometry.has_evidence else np.nan
        mode = problem.geometry.whitened(problem, mode)
        values, counts = mode.curvature.values, mode.curvature.counts
        evidence += fitted_volume(mode) - np.log1p(variance * values) @ counts / 2
        df = mode.fitted.size + values * ridge_gain(variance)(values) @ counts
        rows.append((df, elpd_loo(mode, variance), evidence))
        advance(1)
    return dict(zip(("df", "elpd_loo", "log_evidence"), np.transpose(rows), strict=True))


def _is_dear(problem: Problem) -> bool:
    """Whether a decomposition at each scale would dwarf the search, and first order will do."""
    likelihood, size = problem.likelihood, problem.predictor.n_shrunk
    if not (problem.affine and likelihood.scalar) or likelihood.quadratic:
        return False
    curvature, rows = problem.start.curvature, likelihood.size
    exact = problem.geometry.has_evidence and isinstance(curvature, Eigen) and curvature.has_rows
    return exact and type(problem.start) is State and rows > _TALL * size and rows * size**2 > _DEAR


def mode_at_level(problem: Problem, level: float) -> MapPath:
    """The mode whose chi-squared is ``level``."""
    if not problem.likelihood.has_chi2:
        raise ModelError("chi2_level needs outcomes with a Pearson chi-squared. Give scales.")
    problem = problem.geometry.constrained(problem)
    state, converged = problem.start, True
    if not 0 < level < state.chi2:
        raise ModelError(
            f"chi2_level must be positive and below the start's {state.chi2:.6g}; got {level}."
        )

    def excess(log_scale: float) -> float:
        nonlocal state, converged
        state, converged = problem.geometry.mode(problem, state, np.exp(2 * log_scale))
        return float(state.chi2 - level)

    low, widest = np.log(problem.geometry.scale_range(problem.start))
    high, previous = low + _WIDENING, np.inf
    while excess(low) < 0:
        low -= _NARROWING
    while (left := excess(high)) > 0:
        if (left > _LEVELLED * previous and high > widest) or not converged:
            raise ModelError(
                f"No mode has a chi-squared as low as {level:g}: it levels off near "
                f"{state.chi2:.6g}. Raise chi2_level."
            )
        low, high, previous = high, high + _WIDENING, left
    log_scale = scipy.optimize.brentq(excess, low, high, xtol=_SCALE_TOLERANCE)
    excess(log_scale)
    return MapPath.of(np.exp([log_scale]), [state], [converged])
