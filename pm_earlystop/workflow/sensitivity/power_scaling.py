"""Raising the user's prior or likelihood to a power (Kallioinen et al. 2024)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...core.posterior.draws import Posterior
from ...core.posterior.weights import describe, local_sensitivity, power_weights
from ...model.posteriors.pointwise import likelihoods, log_priors
from ...model.posteriors.targets import OwnTarget
from ...results.labels import text
from ..drawn.posteriors import draws_from
from .quantities import Quantities


def power_scaling(
    target: OwnTarget, posterior: Posterior, wanted: Quantities, powers: Sequence[float], rng: Any
) -> tuple[xr.Dataset, dict[str, Array]]:
    """The quantities at each power, and ArviZ's local sensitivity of each to either component.

    Draws are reweighted where Pareto k allows, and the model is refitted where it does not.
    """
    samples, rows = wanted(posterior.values), []
    logliks = [each.loglik(eta) for each, eta in likelihoods(target.reading, posterior)]
    terms = log_priors(target.reading, posterior).values()
    log_prior: Any = sum(each.reshape(len(each), -1).sum(axis=1) for each in terms)
    logs = {"prior": log_prior, "likelihood": np.array(logliks)}
    for component, power in product(logs, powers):
        weights, pareto_k = power_weights(logs[component], power, component == "likelihood")
        if weights is None:
            pair = (power, 1.0) if component == "prior" else (1.0, power)
            source = draws_from(replace(target, powers=pair), None, posterior.count, rng)
            row = describe(wanted(source.values), np.full(source.count, 1 / source.count))
        else:
            source, row = posterior, describe(samples, weights)
        how = {"pareto_k": pareto_k, "refitted": weights is None, "reliable": not source.failure}
        rows.append(row | how)
    dataset = wanted.table(rows, component=text(list(logs)), power=list(powers))
    local = {f"{name}_sensitivity": local_sensitivity(samples, each) for name, each in logs.items()}
    return dataset.assign_attrs(reference=posterior.route, **posterior.diagnostics), local
