"""A posterior in ArviZ's own groups, with the realised discrepancy of each draw."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special

from ...core.families import Normal
from ...core.linalg.matrices import Array
from ...model.outcomes.family import FamilyOutcome
from ...model.priors.frame import rows_of
from ...model.reader import prior_of
from ...results.labels import table
from .draws import DRAW_BUDGET, Posterior
from .job import Job


def _by_chain(job: Job, posterior: Posterior, values: dict[str, Array]) -> xr.Dataset:
    chains, length = posterior.chains, posterior.count // posterior.chains
    shaped = {name: each.reshape(chains, length, *each.shape[1:]) for name, each in values.items()}
    dataset = job.labels.dataset(shaped, chain=np.arange(chains), draw=np.arange(length))
    return dataset.assign_attrs(sample_dims=["chain", "draw"])


def posterior_group(job: Job, posterior: Posterior, names: list[str] | None = None) -> xr.Dataset:
    """The draws, without variables that were not drawn because nothing observed depends on them."""
    graph, unused = job.reading.graph, set(job.reading.variables.unused)
    drawn = [name for name in graph.free if name not in unused]
    drawn += [
        name for name, each in graph.deterministics.items() if not graph.reaching([each]) & unused
    ]
    values = job.reading.shown.many(
        posterior.values, [n for n in drawn if names is None or n in names]
    )
    return _by_chain(job, posterior, values)


def log_priors(job: Job, posterior: Posterior) -> dict[str, Array]:
    """Each variable's total log prior, under the model that the draws are from."""
    reading = job.reading
    found: dict[str, Array] = {}
    priors, roles, graph = reading.variables.priors, reading.roles, reading.graph
    scaled = (
        [] if posterior.scales is None else [n for n in roles.shrunk if n not in roles.own_scale]
    )
    own = [name for name in priors if name not in scaled]
    tape = graph.tape([priors[name].log_prior for name in own])
    columns = np.array([tape(graph.by_input(row)) for row in rows_of(posterior.values)], float)
    found.update(zip(own, columns.T, strict=True))
    for name in scaled:
        assert posterior.scales is not None
        found[name] = prior_of(reading).log_density(
            reading, name, posterior.values, posterior.scales
        )
    return {graph.hidden[n].shown_as if n in graph.hidden else n: v for n, v in found.items()}


@dataclass
class Evaluated:
    """What each draw says about the data."""

    groups: dict[str, xr.Dataset]
    model_p_value: float
    model_p_value_mcse: float


def evaluate_draws(job: Job, posterior: Posterior, rng: np.random.Generator) -> Evaluated:
    reading, base = job.reading, job.reading.problem.likelihood
    coordinates, outcomes = reading.coordinates, reading.variables.outcomes
    keep = posterior.count * base.size <= 1.5 * DRAW_BUDGET
    statistic = "chi2" if base.has_chi2 else "deviance" if base.has_deviance else None
    pointwise: list[list[Array]] = []
    simulated: list[list[Array]] = []
    discrepancies = np.full((posterior.count, 2), np.nan)
    for i, values in enumerate(rows_of(posterior.values)):
        likelihood = coordinates.tapes.likelihood(values) if reading.held.size else base
        parts = likelihood.split(coordinates.tapes.eta(values))
        replicas = [b.family.sample(part, rng) for b, part in parts] if base.has_sampler else []
        if statistic:
            for column, ys in enumerate(([b.y for b, _ in parts], replicas)):
                terms = (
                    getattr(b.family, statistic)(y, part)
                    for (b, part), y in zip(parts, ys, strict=True)
                )
                discrepancies[i, column] = sum(term.sum() for term in terms)
        if keep:
            pointwise.append([b.family.log_density(b.y, part) for b, part in parts])
            simulated.append(
                [
                    o.as_data(y)[0]
                    for o, y in zip(
                        reading.variables.of_kind(FamilyOutcome), replicas, strict=False
                    )
                ]
            )
    shown = posterior_group(job, posterior)
    if posterior.scales is not None:
        name = "prior_scale_" if "prior_scale" in shown.variables else "prior_scale"
        shown[name] = ("chain", "draw"), posterior.scales.reshape(posterior.chains, -1)
    groups = {
        "posterior": shown,
        "log_prior": _by_chain(job, posterior, log_priors(job, posterior)),
    }
    if keep:
        logs = {
            o.name: np.stack(each)
            for o, each in zip(outcomes, zip(*pointwise, strict=True), strict=True)
        }
        logs = {o.name: logs[o.name].reshape(-1, *o.row_shape) for o in outcomes}
        groups["log_likelihood"] = _by_chain(job, posterior, logs)
    if keep and base.has_sampler:
        replicas_by_name = {
            o.name: np.stack(y) for o, y in zip(outcomes, zip(*simulated, strict=True), strict=True)
        }
        groups["posterior_predictive"] = _by_chain(job, posterior, replicas_by_name)
    sample_stats = dict(posterior.sample_stats) or {"diverging": np.zeros(posterior.count, bool)}
    groups["sample_stats"] = _by_chain(job, posterior, sample_stats)
    if statistic is None:
        return Evaluated(groups, np.nan, np.nan)
    realized, replicated = discrepancies.T
    if all(isinstance(block.family, Normal) or block.family.quadratic for block in base.blocks):
        tails = special.chdtrc(base.expected_chi2, realized)
    else:
        tails = (replicated > realized) + 0.5 * (replicated == realized)
    columns = {"realized": realized, "replicated": replicated}
    groups["discrepancy"] = table(columns, sample=np.arange(posterior.count)).assign_attrs(
        statistic=statistic
    )
    return Evaluated(
        groups, float(tails.mean()), float(tails.std() / np.sqrt(posterior.diagnostics["ess"] or 1))
    )
