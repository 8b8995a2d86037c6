"""Posterior draws by the cheapest route that can be trusted, with that route's diagnostics."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from scipy import special

from ..core.curvature import Eigen
from ..core.entropy.problem import EntropicProblem
from ..core.entropy.sampling import WARM_UP, entropy_draws
from ..core.errors import ModelError
from ..core.marginal import GaussianMarginal, Marginal, marginal_mode
from ..core.matrices import Array
from ..core.memory import require_memory
from ..core.posterior import Draws, exact_draws, laplace_draws, laplace_misfit
from ..model import surgery
from ..model.targets import Target, natural_draws
from .job import Job
from .runtime import progress, stream

CHAINS = 4
ROUTES = ("exact", "laplace", "nuts")
MOST_PARETO_K = 0.7
MOST_R_HAT = 1.05
LEAST_ESS = 100
MOST_DIVERGENT = 0.01
DRAW_BUDGET = 20_000_000


@dataclass
class Posterior:
    """Draws of every free variable, with one leading axis that runs through ``chains`` in turn."""

    route: str
    values: dict[str, Array]
    diagnostics: dict[str, float]
    chains: int = CHAINS
    scales: Array | None = None
    sample_stats: dict[str, Array] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values())))

    @property
    def failure(self) -> str | None:
        """Why the draws cannot be trusted."""
        found = self.diagnostics
        if not found.get("pareto_k", 0) <= MOST_PARETO_K:
            return f"its Pareto k is {found['pareto_k']:.2f}, above {MOST_PARETO_K}"
        if not found.get("r_hat", 1) <= MOST_R_HAT:
            return f"its R-hat is {found['r_hat']:.2f}, above {MOST_R_HAT}"
        if self.route != "exact" and not found["ess"] >= LEAST_ESS:
            return f"its effective sample size is {found['ess']:.0f}, below {LEAST_ESS}"
        if found.get("divergences", 0) > MOST_DIVERGENT * found.get("transitions", 0):
            return f"it has {found['divergences']:.0f} divergent transitions"
        return None


def draw_count(job: Job, asked: int | None) -> int:
    """The number of draws ``asked`` for if they fit in memory, or as many as the size suits."""
    reading = job.reading
    size = sum(value.size for value in reading.shown(reading.variables.point).values())
    most = 1000 if reading.problem.factorized else 200
    count = asked or int(
        np.clip(DRAW_BUDGET // max(size, reading.problem.likelihood.size), 120, most)
    )
    require_memory(
        3 * count * size,
        f"{count:,} draws of {size:,} numbers",
        "Ask for fewer draws, or drop large Deterministics.",
    )
    return count


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """Pareto-smoothed weights that sum to one, and the Pareto k of their tail."""
    finite = np.isfinite(log_weights)
    weights, spread = np.zeros(log_weights.size), log_weights[finite]
    if spread.size < 25:
        return special.softmax(np.nan_to_num(log_weights)), np.inf
    if np.ptp(spread) < 1e-6:
        weights[finite] = 1 / spread.size
        return weights, 0.0
    try:
        with warnings.catch_warnings(action="ignore"):
            spread, pareto_k = array_stats.psislw(-spread)
    except ValueError:
        pareto_k = 0.0  # The largest weights are all equal, so they have no tail.
    weights[finite] = special.softmax(spread)
    # A few weights far below the rest look like a heavy tail, though they are bounded.
    bounded = weights.max() * spread.size < 3
    return weights, float(min(pareto_k, 0.5) if bounded else pareto_k)


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, in random order."""
    levels = (np.arange(count) + rng.random()) / count
    return rng.permutation(np.searchsorted(np.cumsum(weights), levels).clip(0, weights.size - 1))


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
    if isinstance(reading.problem, EntropicProblem):
        if posterior is not None:
            raise ModelError(
                "An entropy prior has its own sampler. Leave posterior out, or pass your own draws."
            )
        return _entropic(job, reading.problem, draws, rng)
    scaled = [name for name in reading.roles.shrunk if name not in reading.roles.own_scale]
    found = _exact(job, count, rng) if posterior in (None, "exact") else None
    if found is None and posterior in (None, "laplace"):
        found = _laplace(job, Target(reading, scaled), count, rng, insist=posterior is not None)
    if found is None and posterior in ("exact", "laplace"):
        raise ModelError(
            f'posterior="{posterior}" cannot reach this model. Leave posterior out, or use "nuts".'
        )
    if found is None or (found.failure and posterior is None):
        found = _nuts(job, lambda centered: surgery.reference(reading, centered), count, rng)
    return found


def own_posterior(
    job: Job, powers: tuple[float, float], count: int, rng: np.random.Generator
) -> Posterior:
    """The posterior of the user's own model, with its prior and likelihood raised to ``powers``."""
    reading = job.reading
    found = _laplace(job, Target(reading, (), *powers), count, rng, insist=False)
    if found is None or found.failure:
        found = _nuts(
            job, lambda centered: (surgery.tempered(reading, *powers, centered), None), count, rng
        )
    return found


def _exact(job: Job, count: int, rng: np.random.Generator) -> Posterior | None:
    reading = job.reading
    density, coordinates, priors = reading.marginal, reading.coordinates, reading.variables.priors
    if not isinstance(density, GaussianMarginal) or reading.problem.closed_form is None:
        return None
    if coordinates.basis.shape[0] != coordinates.basis.shape[1] or len(coordinates.basis) > 10:
        return None
    proper = np.zeros(len(coordinates.basis), bool)
    for name in reading.roles.fitted:
        prior = priors[name]
        if not prior.flat and (not prior.gaussian or prior.parents or name in coordinates.shifts):
            return None
        proper[coordinates.fitted_slices[name]] = not prior.flat
    draws = exact_draws(density, reading.marginal_mode, proper, count, rng)
    return Posterior(
        "exact", natural_draws(coordinates, draws), {"ess": count}, scales=draws.scales
    )


def _entropic(
    job: Job, problem: EntropicProblem, draws: int | None, rng: np.random.Generator
) -> Posterior:
    size = problem.origin.size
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
    means = np.array([problem.mean(chain)[:, probes] for chain in positions]).transpose(2, 0, 1)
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
    job: Job, target: Target, count: int, rng: np.random.Generator, insist: bool
) -> Posterior | None:
    if not target.reachable(held_free=True):
        return None
    density, mode, spread = Marginal(target, job.reading.held), np.zeros(0), np.zeros(0)
    if density.has_scale:
        density.spectrum = job.reading.marginal.spectrum
    if density.has_scale or density.anchor.size:
        try:
            mode, spread = marginal_mode(density)
        except ModelError:
            return None
    if not job.reading.problem.factorized:
        # So many directions pin the hyperparameters down, and each further value costs a fit.
        spread = np.zeros(mode.size)
    if not insist and laplace_misfit(density, mode, rng) > 2.0:
        return None
    problem = density.base
    pool = int(np.clip(DRAW_BUDGET // max(problem.predictor.n_shrunk, 1), count, 4 * count))
    points = 1 if mode.size == 0 else 64 if mode.size == 1 else 256 if mode.size <= 4 else 512
    if problem.quadratic and mode.size:
        points = 128 if mode.size <= 3 else points
    elif not problem.affine:
        points = max(points // 2, min(points, 64))
    if not spread.any():
        points, pool = 1, count if problem.quadratic else pool
    with progress("Drawing from the posterior", points * 3 // 2, job.progressbar) as advance:
        draws = laplace_draws(density, mode, spread, points, -(-pool // points), rng, advance)
    assert draws.log_weights is not None
    log_weights = draws.log_weights + target.log_corrections(draws)
    which = np.unique(np.column_stack([draws.held, draws.scales]), axis=0, return_inverse=True)[1]
    if problem.quadratic and not target.corrected and spread.any():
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


@contextmanager
def _hushed() -> Iterator[None]:
    """The sampler's remarks concern a model that the user never sees. Diagnostics are kept."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _nuts(
    job: Job,
    build: Callable[[bool], tuple[pm.Model, str | None]],
    count: int,
    rng: np.random.Generator,
) -> Posterior:
    """Sample in the parameterisation that the data favour, then harder and in the other one."""
    reading, attempts = job.reading, []
    centered = _data_dominate(job)
    for form, acceptance, draws in ((centered, 0.9, count // 2), (not centered, 0.98, count)):
        model, log_scale = build(form)
        names = [name for name in (*reading.variables.priors, log_scale) if name]
        with _hushed():
            try:
                sampled = pm.sample(
                    draws=max(draws, 100),
                    tune=max(draws, 500),
                    chains=CHAINS,
                    target_accept=acceptance,
                    model=model,
                    random_seed=int(rng.integers(2**31)),
                    progressbar=job.progressbar,
                    compute_convergence_checks=False,
                    initvals=surgery.initial_values(reading, model, log_scale),
                )
            except (RuntimeError, pm.SamplingError) as error:
                problem = error
                continue
        found = _from_chains(job, sampled, names, count, "nuts")
        if log_scale:
            found = replace(found, scales=np.exp(found.values.pop(log_scale)))
        attempts.append(found)
        if not found.failure:
            return found
    if not attempts:
        raise ModelError(
            f"NUTS could not sample the reference model: {problem}. Pass your own draws with "
            "posterior=."
        )
    return max(attempts, key=lambda each: np.nan_to_num(each.diagnostics["ess"]))


def _data_dominate(job: Job) -> bool:
    """Whether the data, more than the prior, set most shrunk directions: then centred is best."""
    reading = job.reading
    fit = reading.marginal.conditional(*reading.marginal.split(reading.marginal_mode))
    curvature, variance = fit.state.curvature, fit.precision.variance
    df = curvature.trace(lambda values: values / (values + 1 / variance))
    return bool(df > 0.7 * fit.state.position.size) and isinstance(curvature, Eigen)


def users_posterior(job: Job, posterior: Any, draws: int | None) -> Posterior:
    if isinstance(posterior, xr.Dataset):
        posterior = xr.DataTree.from_dict({"posterior": posterior})
    elif isinstance(posterior, xr.DataTree) and posterior.name == "posterior":
        posterior = posterior.parent or xr.DataTree.from_dict({"posterior": posterior.to_dataset()})
    if not isinstance(posterior, xr.DataTree) or "posterior" not in posterior.children:
        raise ModelError("posterior must be what pm.sample returns, or its posterior group.")
    size = job.reading.problem.likelihood.size
    count = draws or int(np.clip(DRAW_BUDGET // size, 120, 4000))
    return _from_chains(job, posterior, list(job.reading.variables.priors), count, "user")


def _from_chains(
    job: Job, sampled: xr.DataTree, names: list[str], count: int, route: str
) -> Posterior:
    """Diagnose all the draws, and keep ``count`` of them."""
    variables, graph, group = (
        job.reading.variables,
        job.reading.graph,
        sampled["posterior"].to_dataset(),
    )
    if not {"chain", "draw"} <= set(group.dims):
        raise ModelError("posterior must have the dims `chain` and `draw`, as from pm.sample.")
    chains, length = group.sizes["chain"], group.sizes["draw"]
    shown = {
        str(n): variables.aligned_draws(str(n), group[n])
        for n in group.data_vars
        if n in names or graph.hidden
    }
    if any(name not in shown for name in names):
        rows = [
            graph.free_values({name: each[index] for name, each in shown.items()})
            for index in np.ndindex(chains, length)
        ]
        shown |= {
            n: np.stack([row[n] for row in rows]).reshape(chains, length, *np.shape(rows[0][n]))
            for n in rows[0]
        }
    for name in names:
        if name not in shown:
            raise ModelError(
                f"posterior has no `{name}`. Pass draws of this model, with all its free variables."
            )
        if name in variables.point and shown[name].shape[2:] != variables.point[name].shape:
            raise ModelError(
                f"`{name}` has shape {shown[name].shape[2:]} in posterior, but "
                f"{variables.point[name].shape} in the model. Pass draws of this model."
            )
    flat = np.concatenate([shown[name].reshape(chains, length, -1) for name in names], axis=2)
    if not np.isfinite(flat).all():
        raise ModelError("posterior holds NaN or infinity. Sample again.")
    flat = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
    flat = np.moveaxis(flat[..., :: flat.shape[2] // 500 + 1], 2, 0)
    diagnostics = {
        "ess": float(np.min(array_stats.ess(flat), initial=np.inf))
        if flat.size and length > 7
        else 0.0
    }
    if chains > 1 and flat.size and length > 7:
        diagnostics["r_hat"] = float(np.max(array_stats.rhat(flat)))
    kept = np.unique(np.linspace(0, length - 1, max(count // chains, 1)).astype(int))
    stats = (
        sampled["sample_stats"].to_dataset() if "sample_stats" in sampled.children else xr.Dataset()
    )
    if "diverging" in stats:
        diagnostics |= {
            "divergences": int(stats["diverging"].sum()),
            "transitions": chains * length,
        }

    def thinned(draws: Array) -> Array:
        return draws[:, kept].reshape(-1, *draws.shape[2:])

    total = chains * kept.size
    values = {name: np.broadcast_to(v, (total, *v.shape)) for name, v in variables.point.items()}
    values |= {name: thinned(shown[name]) for name in names}
    sample_stats = {
        str(name): thinned(each.to_numpy())
        for name, each in stats.data_vars.items()
        if each.dims == ("chain", "draw") and each.dtype.kind in "biuf"
    }
    return Posterior(route, values, diagnostics, chains, sample_stats=sample_stats)
