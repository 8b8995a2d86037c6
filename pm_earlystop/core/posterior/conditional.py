"""Draws at fixed hyperparameters."""

import numpy as np

from ..linalg.matrices import Array, batches
from ..modes.newton import Conditional
from ..problem.linear_gaussian import Quadratic
from ..problem.state import Iterate

_BATCH_ENTRIES, _LEAST_BATCH = 500_000, 8  # Of the predictors evaluated at once, to stay in cache.


def conditional_draws(
    fit: Conditional, count: int, rng: np.random.Generator, shift: Array | None = None
) -> tuple[Array, Array, Array]:
    """Fitted coordinates, positions and log importance ratios under one Laplace approximation.

    A ``shift`` moves its center, in the fitted and then the shrunk coordinates.
    """
    problem, variance = fit.problem, fit.precision.variance
    gaps = fit.precision.sample(count, rng)
    noise = rng.standard_normal((len(gaps), problem.predictor.n_fitted))
    points, log_ratios = fit.displaced(noise, gaps), np.zeros(count)
    if shift is not None:
        fitted, moved = np.split(shift, [problem.predictor.n_fitted])
        moved = moved / np.where(fit.factors > 0, fit.factors, np.inf)
        points = Iterate(0, 0.0, points.fitted + fitted, points.position + moved)
    if shift is not None or not isinstance(problem, Quadratic):
        log_ratios = (fit.precision.squares(gaps) + np.vecdot(noise, noise)) / 2
        log_ratios -= problem.log_posterior(fit.state, variance)
        for rows in batches(count, max(_BATCH_ENTRIES // problem.likelihood.size, _LEAST_BATCH)):
            states = problem.restore(Iterate(0, 0.0, points.fitted[rows], points.position[rows]))
            log_ratios[rows] += problem.log_posterior(states, variance)
    log_ratios = np.nan_to_num(log_ratios, nan=-np.inf, neginf=-np.inf)
    return points.fitted, points.position * fit.factors, log_ratios
