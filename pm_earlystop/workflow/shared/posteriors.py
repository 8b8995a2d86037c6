"""Drawing from a job's posterior, and putting the draws in ArviZ's own groups."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...core.checks.discrepancy import discrepancies
from ...core.posterior import draw_posterior
from ...core.posterior.chains import Given
from ...core.posterior.draws import Posterior
from ...model.outcomes.family import FamilyOutcome
from ...model.posteriors.chains import read_chains
from ...model.posteriors.targets import OwnTarget, ReferenceTarget, likelihoods, log_priors
from ...results.labels import table
from .job import Job
from .runtime import progress, seed_for

_POINTWISE_BUDGET = 30_000_000  # Beyond this many numbers, the pointwise groups are left out.


def draws_from(target: OwnTarget, given: Any, draws: int | None, rng: Any) -> Posterior:
    """The ``given`` draws, or draws from ``target`` by the route that ``given`` names, if any."""
    if given is not None and not isinstance(given, str):
        given = Given(read_chains(target.reading.variables, given))
    bar = partial(progress, "Drawing from the posterior", None, target.progressbar)
    return draw_posterior(target, given, draws, np.random.default_rng(rng), bar)


def reference_posterior(job: Job, given: Any, draws: int | None, seed: int) -> Posterior:
    target = ReferenceTarget(job.reading, job.progressbar)
    return draws_from(target, given, draws, seed_for(seed, "posterior"))


def arviz_groups(
    job: Job, posterior: Posterior, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """ArviZ's groups and ``discrepancy``, and the model's p-value."""
    reading, graph, likelihood = job.reading, job.reading.graph, job.problem.likelihood
    keep = posterior.count * likelihood.size <= _POINTWISE_BUDGET
    seen = discrepancies(likelihood, likelihoods(reading, posterior), keep, rng)
    # Variables that nothing observed depends on were not drawn.
    sources = {name: free.value for name, free in graph.free.items()} | dict(graph.deterministics)
    unused = reading.variables.unused
    drawn = [name for name, each in sources.items() if graph.reaching([each]).isdisjoint(unused)]
    pointwise = zip(reading.variables.outcomes, seen.pointwise, strict=False)
    simulated = zip(reading.variables.of_kind(FamilyOutcome), seen.simulated, strict=False)
    arrays = {
        "posterior": reading.shown.many(posterior.values, drawn),
        "log_prior": log_priors(reading, posterior),
        "log_likelihood": {o.name: each.reshape(-1, *o.row_shape) for o, each in pointwise},
        "posterior_predictive": {outcome.name: outcome.as_data(y) for outcome, y in simulated},
        "sample_stats": posterior.sample_stats or {"diverging": np.zeros(posterior.count, bool)},
    }
    groups = {name: job.label.draws(posterior.chains, v) for name, v in arrays.items() if v}
    if posterior.scales is not None:
        name = "prior_scale_" if "prior_scale" in groups["posterior"].variables else "prior_scale"
        scales = posterior.scales.reshape(posterior.chains, -1)
        groups["posterior"][name] = ("chain", "draw"), scales
    if seen.statistic:
        columns = {"realized": seen.realized, "replicated": seen.replicated}
        by_draw = table(columns, sample=np.arange(posterior.count))
        groups["discrepancy"] = by_draw.assign_attrs(statistic=seen.statistic)
    error = seen.tails.std() / np.sqrt(posterior.diagnostics["ess"] or 1)
    return groups, {"model_p_value": float(seen.tails.mean()), "model_p_value_mcse": float(error)}
