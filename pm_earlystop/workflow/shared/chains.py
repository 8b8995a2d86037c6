"""Posteriors from Markov chains: the user's own, and NUTS."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.problem.curvature import Eigen
from ...model.graph.given import aligned_draws
from ...model.rebuild import models as surgery
from .draws import CHAINS, DRAW_BUDGET, Posterior
from .job import Job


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


def nuts_posterior(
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
    fit = reading.marginal_fit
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
        str(n): aligned_draws(graph, str(n), group[n])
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
