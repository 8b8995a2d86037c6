"""Posterior draws by the cheapest route that can be trusted, with that route's diagnostics."""

from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from ...core.errors import ModelError
from ...core.geometry.entropy import Entropy
from ...core.memory import require_memory
from ...core.modes.marginal import GaussianMarginal, Marginal, Walk
from ...core.modes.marginal_mode import marginal_mode
from ...core.posterior.entropy import WARM_UP, entropy_draws
from ...core.posterior.laplace import Draws, exact_draws, laplace_draws, laplace_misfit
from ...core.problem.linear_gaussian import LinearGaussian, Quadratic
from ...core.problem.problem import Problem
from ...model.posteriors.stand_ins import StandIns, stand_ins
from ...model.rebuild import models as surgery
from .chains import nuts_posterior, users_posterior
from .draws import CHAINS, DRAW_BUDGET, Posterior, draw_count, resample, smoothed
from .job import Job
from .runtime import progress, stream

ROUTES = ("exact", "laplace", "nuts")


def reference_posterior(job: Job, posterior: Any, draws: int | None, seed: int) -> Posterior:
    """The user's ``posterior``, or draws from the reference model by the route it names."""
    if posterior is not None and not isinstance(posterior, str):
        return users_posterior(job, posterior, draws)
    if posterior not in (None, *ROUTES):
        raise ModelError(
            f"posterior must be a DataTree of draws, or one of {ROUTES}; got {posterior!r}."
        )
    reading, rng = job.reading, np.random.default_rng(stream(seed, "posterior"))
    count = -(-draw_count(job, draws) // CHAINS) * CHAINS
    if isinstance(reading.problem.geometry, Entropy):
        if posterior is not None:
            raise ModelError(
                "An entropy prior has its own sampler. Leave posterior out, or pass your own draws."
            )
        return _entropic(job, reading.problem, draws, rng)
    scaled = [name for name in reading.roles.shrunk if name not in reading.roles.own_scale]
    found = _exact(job, count, rng) if posterior in (None, "exact") else None
    if found is None and posterior in (None, "laplace"):
        found = _laplace(
            job, stand_ins(reading, scaled, True), count, rng, insist=posterior is not None
        )
    if found is None and posterior in ("exact", "laplace"):
        raise ModelError(
            f'posterior="{posterior}" cannot reach this model. Leave posterior out, or use "nuts".'
        )
    if found is None or (found.failure and posterior is None):
        found = nuts_posterior(
            job, lambda centered: surgery.reference(reading, centered), count, rng
        )
    return found


def own_posterior(
    job: Job, powers: tuple[float, float], count: int, rng: np.random.Generator
) -> Posterior:
    """The posterior of the user's own model, with its prior and likelihood raised to ``powers``."""
    reading = job.reading
    found = _laplace(job, stand_ins(reading, (), True, powers), count, rng, insist=False)
    if found is None or found.failure:
        found = nuts_posterior(
            job, lambda centered: (surgery.tempered(reading, *powers, centered), None), count, rng
        )
    return found


def _exact(job: Job, count: int, rng: np.random.Generator) -> Posterior | None:
    reading = job.reading
    density, coordinates, priors = reading.marginal, reading.coordinates, reading.variables.priors
    if not isinstance(density, GaussianMarginal) or not isinstance(reading.problem, LinearGaussian):
        return None
    if coordinates.basis.shape[0] != coordinates.basis.shape[1] or len(coordinates.basis) > 10:
        return None
    proper = np.zeros(len(coordinates.basis), bool)
    for name in reading.roles.fitted:
        prior = priors[name]
        if not prior.flat and (not prior.gaussian or prior.parents or name in coordinates.shifts):
            return None
        proper[coordinates.fitted_slices[name]] = not prior.flat
    draws = exact_draws(density, reading.marginal_mode.point, proper, count, rng)
    return Posterior(
        "exact",
        coordinates.natural(draws.held, draws.fitted, draws.positions),
        {"ess": count},
        scales=draws.scales,
    )


def _entropic(job: Job, problem: Problem, draws: int | None, rng: np.random.Generator) -> Posterior:
    size = problem.start.position.size
    length = -(-(draws or (1600 if size <= 500 else 400 if size <= 20_000 else 240)) // CHAINS)
    require_memory(
        CHAINS * (length + 15) * size,
        f"{CHAINS * length:,} draws of {size:,} pixels",
        "Use fit and compare, or a smaller image.",
    )
    with progress("Drawing from the posterior", WARM_UP + length, job.progressbar) as advance:
        positions, scale = entropy_draws(problem, CHAINS, length, rng, advance)
    # The fitted means are what the loss depends on, so theirs is the mixing that matters.
    probes = np.linspace(0, problem.likelihood.size - 1, 100).astype(int)
    means = np.array(
        [problem.predictor(np.zeros(0), chain)[:, probes] for chain in positions]
    ).transpose(2, 0, 1)
    means = means[np.ptp(means, axis=(1, 2)) > 0]
    diagnostics = {
        "ess": np.median(array_stats.ess(means)),
        "r_hat": np.quantile(array_stats.rhat(means), 0.9),
    }
    count = min(length, max(DRAW_BUDGET // size // CHAINS, 10))
    kept = positions[:, np.linspace(0, length - 1, count).astype(int)].reshape(-1, size)
    values = job.reading.many(np.zeros((len(kept), 0)), kept)
    return Posterior("hmc", values, diagnostics, scales=np.full(len(kept), scale))


def _laplace(
    job: Job, target: StandIns | None, count: int, rng: np.random.Generator, insist: bool
) -> Posterior | None:
    if target is None:
        return None
    held, mode, spread, warm = job.reading.held, np.zeros(0), np.zeros(0), None
    scale_prior = job.reading.marginal.scale_prior if target.scaled.any() else None
    density = Marginal(target, held, target.problem(held), scale_prior)
    if density.has_scale or density.anchor.size:
        try:
            mode, spread, warm = marginal_mode(density)
        except ModelError:
            return None
    walk = Walk(density, warm)
    if not job.reading.problem.budget.refits:
        # So many directions pin the hyperparameters down, and each further value costs a fit.
        spread = np.zeros(mode.size)
    if not insist and laplace_misfit(walk, mode, rng) > 2.0:
        return None
    problem = density.base
    pool = int(np.clip(DRAW_BUDGET // max(problem.predictor.n_shrunk, 1), count, 4 * count))
    points = 1 if mode.size == 0 else 64 if mode.size == 1 else 256 if mode.size <= 4 else 512
    if isinstance(problem, Quadratic) and mode.size:
        points = 128 if mode.size <= 3 else points
    elif not problem.affine:
        points = max(points // 2, min(points, 64))
    # More draws at the same few points would leave the hyperparameters' error where it was.
    points *= 2 ** max(int(np.log2(count / 1000)), 0)
    if not spread.any():
        points, pool = 1, count if isinstance(problem, Quadratic) else pool
    with progress("Drawing from the posterior", points * 3 // 2, job.progressbar) as advance:
        draws = laplace_draws(walk, mode, spread, points, -(-pool // points), rng, advance)
    assert draws.log_weights is not None
    log_weights = draws.log_weights + target.log_corrections(draws)
    which = np.unique(np.column_stack([draws.held, draws.scales]), axis=0, return_inverse=True)[1]
    if isinstance(problem, Quadratic) and not target.corrected and spread.any():
        # Draws that share hyperparameters share a weight, and ties would mislead the tail fit.
        weights, pareto_k = smoothed(log_weights[np.unique(which, return_index=True)[1]])
        weights = weights[which] / weights[which].sum()
    else:
        weights, pareto_k = smoothed(log_weights)
    ess = 1 / np.sum(weights**2)
    if spread.any() and 1 / np.sum(np.bincount(which, weights) ** 2) < 25:
        ess = 1 / np.sum(np.bincount(which, weights) ** 2)
    kept: Draws = draws.take(resample(weights, count, rng))
    diagnostics = {"pareto_k": pareto_k, "ess": min(ess, count)}
    return Posterior(
        "laplace",
        target.natural(kept),
        diagnostics,
        scales=kept.scales if density.has_scale else None,
    )
