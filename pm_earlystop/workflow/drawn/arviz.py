"""Draws in ArviZ's own groups, as ``pm.sample`` and its companions make them."""

from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from ...core.checks.discrepancy import Discrepancies, discrepancies
from ...core.linalg.matrices import Array
from ...core.posterior.draws import Posterior
from ...model.outcomes.family import FamilyOutcome
from ...model.posteriors.pointwise import completed, likelihoods, log_priors
from ...results.labels import table
from ..shared.job import Job

GROUPS = (
    *("posterior", "sample_stats", "log_likelihood", "log_prior", "posterior_predictive"),
    *("constant_data", "discrepancy"),
)
_POINTWISE_BUDGET = 30_000_000  # Beyond this many numbers, a group over the rows is left out.
_USUAL_DRAWS = 1000  # Fewer are made only where rows are so many that these groups fill a file.
_TOO_LARGE = (
    "The pointwise groups were left out for their size. pm.compute_log_likelihood(dt, model=model) "
    "and pm.sample_posterior_predictive(dt, model=model) make them."
)
_DATA_TOO_LARGE = "The group constant_data was left out for its size."


def described(posterior: Posterior) -> dict[str, Any]:
    """Its route, its diagnostics, and why it cannot be trusted if it cannot."""
    failure = {"failure": posterior.failure} if posterior.failure else {}
    return {"route": posterior.route, **posterior.diagnostics, **failure}


def reference_group(job: Job, posterior: Posterior) -> xr.Dataset:
    """A judge's draws of the free variables, and of its common scale."""
    reading, graph = job.reading, job.reading.graph
    names = [graph.shown_name(name) for name in reading.variables.priors]
    group = job.label.draws(posterior.chains, reading.shown.many(posterior.values, names))
    if posterior.scales is not None:
        name = "prior_scale_" if "prior_scale" in group.variables else "prior_scale"
        group[name] = ("chain", "draw"), posterior.scales.reshape(posterior.chains, -1)
    return group.assign_attrs(described(posterior))


def arviz_groups(
    job: Job, posterior: Posterior, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], Discrepancies, list[str]]:
    """The groups of the model as written, its discrepancies, and what was left out for size."""
    reading, likelihood = job.reading, job.problem.likelihood
    keep = max(posterior.count, _USUAL_DRAWS) * likelihood.size <= _POINTWISE_BUDGET
    seen = discrepancies(likelihood, likelihoods(reading, posterior), keep, rng)
    pointwise = zip(reading.variables.outcomes, seen.pointwise, strict=False)
    simulated = zip(reading.variables.of_kind(FamilyOutcome), seen.simulated, strict=False)
    arrays = {
        "posterior": reading.shown.following(completed(reading, posterior, rng)),
        "log_prior": log_priors(reading, posterior),
        "log_likelihood": {o.name: each.reshape(-1, *o.row_shape) for o, each in pointwise},
        "posterior_predictive": {outcome.name: outcome.as_data(y) for outcome, y in simulated},
        "sample_stats": posterior.sample_stats or {"diverging": np.zeros(posterior.count, bool)},
    }
    groups = {name: job.label.draws(posterior.chains, v) for name, v in arrays.items() if v}
    groups["posterior"].attrs |= described(posterior)
    if seen.statistic:
        columns = {"realized": seen.realized, "replicated": seen.replicated}
        by_draw = table(columns, sample=np.arange(posterior.count))
        groups["discrepancy"] = by_draw.assign_attrs(statistic=seen.statistic)
    data, skipped = _constant_data(job), [] if keep else [_TOO_LARGE]
    if sum(each.size for each in data.values()) > _POINTWISE_BUDGET:
        skipped.append(_DATA_TOO_LARGE)
    elif data:
        groups["constant_data"] = job.label.dataset({n: each.copy() for n, each in data.items()})
    return groups, seen, skipped


def _constant_data(job: Job) -> dict[str, Array]:
    """The dense ``pm.Data``, less any that are only outcomes."""
    graph, observed = job.reading.graph, job.reading.graph.observed.values()
    users = [each.rv for each in graph.free.values()] + [each.rv for each in observed]
    users += graph.potentials.values()
    outcomes = set(ancestors(each.data for each in observed)) - set(ancestors(users))
    values = {
        n: each.get_value(borrow=True) for n, each in graph.data.items() if each not in outcomes
    }
    return {name: each for name, each in values.items() if isinstance(each, np.ndarray)}
