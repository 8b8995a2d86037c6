"""Raising top-level priors or the likelihood to a power (Kallioinen et al. 2024), and conflicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...core.checks.conflict import conflict_p_value
from ...core.errors import ModelError
from ...model.alternatives.bounds import opened
from ...model.priors.wording import written
from ...results.labels import storable, table, text
from .parts import Part, Row, Task, filled, walk
from .pool import Found, Pool, Source

_MOST_SINGLED = 30  # Priors whose power is changed alone: those whose log density varies most.
_UNBOUNDED = 0.5  # With the likelihood at this power, a normal's weights have no variance.


def by_power(base: Source, powers: Sequence[float]) -> Part:
    names = [name for name, each in base.log_priors.items() if np.ptp(each)]
    ordered, variants = sorted({*powers, 1.0}), base.priors.variants

    def tempered(pool: Pool, power: float) -> Row:
        weights = base.likelihood_weights(power)
        if weights.usable and power > _UNBOUNDED:
            return Found(base, weights, weights.pareto_k, False).row
        return pool.refitted((), weights.pareto_k, power).row

    def group(results: list[Any]) -> xr.Dataset:
        rows = filled(base, results, [len(ordered)] * 2)
        found = base.wanted.table(rows, component=text(["prior", "likelihood"]), power=ordered)
        return found.assign_attrs(reference=base.posterior.route, **base.posterior.diagnostics)

    raised = [[variants[name].raised(power) for name in names if power != 1] for power in ordered]
    return Part(
        [walk(raised), Task(lambda pool: [tempered(pool, each) for each in ordered])], group
    )


def by_prior(base: Source, with_powers: bool) -> Part:
    """Each top-level prior's conflict with the data, and each quantity's sensitivity to it."""
    priors, variables = base.priors, base.priors.variables

    def work(pool: Pool) -> xr.Dataset:
        past = np.array([_past_bound(pool, name) for name in priors.top_level])
        scores = (priors.normal_scores(name, base.values) for name in priors.top_level)
        sizes = (variables.priors[name].size for name in priors.top_level)
        columns = {
            "written": text(
                [written(variables.priors[n], variables.prior_point) for n in priors.top_level]
            ),
            "conflict_p_value": list(map(conflict_p_value, scores, past, sizes, strict=True)),
            "past_bound": past,
        }
        labels = [storable(variables.graph.shown_name(name)) for name in priors.top_level]
        found = table(columns, variable=text(labels)).assign_coords(
            quantity=text(base.wanted.labels)
        )
        return found.assign(_local(base)) if with_powers else found

    return Part(
        [Task(work)] * (not base.posterior.failure), lambda results: next(iter(results), None)
    )


def _past_bound(pool: Pool, name: str) -> float:
    """How many standard errors past a bound of its prior the data put a variable, if it is near."""
    base = pool.sources[0]
    if (wider := opened(base.priors, name, base.values[name])) is None:
        return np.nan
    try:
        source = pool.refitted(wider.edits, np.nan).source
    except ModelError:
        return np.nan
    return np.nan if source.posterior.failure else wider.past(source.values[name])


def _local(base: Source) -> dict[str, Any]:
    logs, sense = base.log_priors, base.sample.power_sensitivity
    singled = sorted(logs, key=lambda name: -logs[name].var())[:_MOST_SINGLED]
    whole = sense(sum(logs.values(), np.zeros(base.posterior.count)))
    alone = [sense(each) if name in singled else np.nan * whole for name, each in logs.items()]
    return {
        "sensitivity": (("variable", "quantity"), np.reshape(alone, (len(logs), whole.size))),
        "prior_sensitivity": ("quantity", whole),
        "likelihood_sensitivity": ("quantity", sense(base.pointwise[0])),
    }
