"""Raising the user's prior or likelihood to a power (Kallioinen et al. 2024)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from ...core.linalg.matrices import Array
from ...model.priors.frame import rows_of
from ...results.labels import text
from ..shared.arviz_groups import log_priors
from ..shared.draws import MOST_PARETO_K, Posterior, smoothed
from ..shared.job import Job
from ..shared.posteriors import own_posterior
from .quantities import Quantities
from .sweeps import describe

COMPONENTS = ("prior", "likelihood")
_NUDGE = 0.99
"""ArviZ's powers for the local sensitivity are this and its inverse."""


def power_scaling(
    job: Job,
    posterior: Posterior,
    quantities: Quantities,
    powers: Sequence[float],
    rng: np.random.Generator,
) -> tuple[xr.Dataset, dict[str, Array]]:
    """The quantities at each power, and ArviZ's local sensitivity of each to either component.

    Draws are reweighted where Pareto k allows, and the model is refitted where it does not.
    """
    coordinates, samples = job.reading.coordinates, quantities(posterior.values)
    logs: dict[str, Any] = {
        "prior": sum(log_priors(job, posterior).values()),
        "likelihood": np.array(
            [
                coordinates.tapes.likelihood(v).loglik(coordinates.tapes.eta(v))
                for v in rows_of(posterior.values)
            ]
        ),
    }
    rows: list[dict[str, Any]] = []
    for component, log_density in logs.items():
        for power in powers:
            weights, pareto_k = smoothed((power - 1) * log_density)
            # Below a power of one half, the weights of a normal posterior have no variance.
            risky = power <= 0.5 and np.ptp(log_density) > 1e-9 and component == "likelihood"
            refit = risky or pareto_k > MOST_PARETO_K or 1 / np.sum(weights**2) < weights.size / 10
            source = posterior
            if refit:
                pair = (power, 1.0) if component == "prior" else (1.0, power)
                source = own_posterior(job, pair, posterior.count, rng)
                weights = np.full(source.count, 1 / source.count)
            found = describe(quantities(source.values) if refit else samples, weights)
            rows.append(
                found | {"pareto_k": pareto_k, "refitted": refit, "reliable": not source.failure}
            )
    dataset = stacked_rows(rows, quantities, component=text(COMPONENTS), power=list(powers))
    local = {
        f"{name}_sensitivity": _local(samples, np.asarray(each)) for name, each in logs.items()
    }
    return dataset.assign_attrs(reference=posterior.route, **posterior.diagnostics), local


def _local(samples: Array, log_density: Array) -> Array:
    """What ``arviz.psense`` computes; it cannot take a constant log density or quantity."""
    result, varies = np.zeros(samples.shape[1]), np.ptp(samples, axis=0) > 0
    if np.ptp(log_density) > 1e-9 and varies.any():
        lower, upper = (smoothed((power - 1) * log_density)[0] for power in (_NUDGE, 1 / _NUDGE))
        result[varies] = [
            array_stats.power_scale_sense(each[None], lower[None], upper[None], _NUDGE, 1 / _NUDGE)
            for each in samples.T[varies]
        ]
    return result


def stacked_rows(rows: list[dict[str, Any]], quantities: Quantities, **index: Any) -> xr.Dataset:
    """A Dataset from one row for each combination of ``index``."""
    shape, variables = [len(each) for each in index.values()], {}
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        dims = (*index, "quantity")[: len(index) + values.ndim - 1]
        variables[name] = dims, values.reshape(*shape, *values.shape[1:])
    return xr.Dataset(variables, {**index, "quantity": text(quantities.labels)})
