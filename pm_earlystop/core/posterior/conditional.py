"""Draws at fixed hyperparameters."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ..linalg.matrices import Array, batches
from ..modes.newton import Conditional, laplace
from ..modes.scales import elpd_loo
from ..problem.linear_gaussian import Quadratic
from ..problem.state import Iterate
from .draws import LEAST_ESS, Draws
from .hamiltonian import hamiltonian_draws
from .route import Correctable
from .weights import effective_size, most_pareto_k, smoothed

_BATCH_ENTRIES, _LEAST_BATCH = 500_000, 8  # Of the predictors evaluated at once, to stay in cache.
_LEAST_EFFICIENCY = 0.2  # Weights that keep a smaller share of the draws give way to chains.


def conditional_draws(
    fit: Conditional, count: int, rng: np.random.Generator, antithetic: bool = False
) -> tuple[Array, Array, Array]:
    """Fitted coordinates, positions and log importance ratios under one Laplace approximation.

    ``antithetic`` draws come in mirrored pairs, so that a normal posterior's mean is exact.
    """
    problem, variance = fit.problem, fit.precision.variance
    gaps = fit.precision.sample(count // 2 if antithetic else count, rng)
    noise = rng.standard_normal((len(gaps), problem.predictor.n_fitted))
    if antithetic:
        gaps, noise = np.vstack([gaps, -gaps]), np.vstack([noise, -noise])
    points, log_ratios = fit.displaced(noise, gaps), np.zeros(count)
    if not isinstance(problem, Quadratic):
        log_ratios = (fit.precision.squares(gaps) + np.vecdot(noise, noise)) / 2
        log_ratios -= problem.log_posterior(fit.state, variance)
        for rows in batches(count, max(_BATCH_ENTRIES // problem.likelihood.size, _LEAST_BATCH)):
            states = problem.restore(Iterate(0, 0.0, points.fitted[rows], points.position[rows]))
            log_ratios[rows] += problem.log_posterior(states, variance)
    log_ratios = np.nan_to_num(log_ratios, nan=-np.inf, neginf=-np.inf)
    return points.fitted, points.position * fit.factors, log_ratios


def conditional_posterior(
    problems: Correctable, held: Array, scales: Array, count: int, rng: np.random.Generator
) -> tuple[Draws, Array, dict[str, Any]]:
    """Draws, their weights and the fit's statistics, under priors of sd ``scales``."""
    fit = laplace(problems.problem(held), scales)
    fitted, positions, log_ratios = conditional_draws(fit, count, rng, antithetic=True)
    draws = Draws(np.tile(held, (count, 1)), np.ones(count), fitted, positions)
    log_weights = log_ratios + problems.log_corrections(draws)
    weights, pareto_k = smoothed(log_weights)
    reliable = _usable(weights, pareto_k)
    correction = special.logsumexp(log_weights, b=1 / count) if reliable else 0
    stats = {"elpd_loo": elpd_loo(fit.state, fit.precision.variance)}
    stats |= {"log_evidence": fit.log_evidence + correction, "pareto_k": pareto_k}
    stats["refitted"] = not reliable and fit.problem.affine
    if stats["refitted"]:
        fitted, positions, settled = hamiltonian_draws(fit, count, rng)
        draws = replace(draws, fitted=fitted, positions=positions)
        weights, left = smoothed(problems.log_corrections(draws))
        reliable = settled and _usable(weights, left)
    return draws, weights, stats | {"reliable": reliable}


def _usable(weights: Array, pareto_k: float) -> bool:
    enough = effective_size(weights) >= max(LEAST_ESS, _LEAST_EFFICIENCY * weights.size)
    return enough and pareto_k <= most_pareto_k(weights)
