"""The residuals of an image model, kept so that its plot needs no model."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...core.problem.state import Iterate
from ...model.geometries.entropy import is_image_model
from ...results.labels import storable, text
from .job import Job


def residual_group(job: Job, views: Mapping[str, Iterate]) -> dict[str, xr.Dataset]:
    """The data and the Pearson residuals of each view, in the data's shape, NaN where masked."""
    reading = job.reading
    likelihood = reading.problem.likelihood
    if not is_image_model(reading.variables) or not likelihood.has_chi2 or not likelihood.scalar:
        return {}
    seen, outcome = _seen(job), reading.variables.observed[0]

    def placed(values: Array) -> Array:
        whole = np.full(seen.shape, np.nan, np.float32)
        whole[seen] = values
        return whole

    residuals = []
    for stop in views.values():
        block, eta = likelihood.split(reading.problem.restore(stop).eta)[0]
        residuals.append(
            placed((block.y - block.family.mean(eta)) / np.sqrt(block.family.variance(eta)))
        )
    dims = [f"data_axis_{axis}" for axis in range(seen.ndim)]
    image = max(reading.roles.shrunk, key=lambda name: reading.variables.point[name].size)
    variables = {
        "data": (dims, placed(outcome.data.ravel())),
        "residual": (["view", *dims], np.stack(residuals)),
    }
    return {
        "residuals": xr.Dataset(variables, {"view": text(list(views))}, {"image": storable(image)})
    }


def _seen(job: Job) -> Array:
    """Which pixels were observed, where PyMC has split the missing ones off."""
    graph, variables = job.reading.graph, job.reading.variables
    outcome = variables.observed[0]
    name = outcome.name.removesuffix("_observed")
    missing = f"{name}_unobserved"
    if missing not in graph.free:
        return np.ones(outcome.data.shape, bool)
    one, other = (
        graph.evaluate(
            graph.deterministics[name],
            {**variables.point, missing: np.full_like(variables.point[missing], fill)},
        )
        for fill in (0, 1)
    )
    return np.asarray(one == other)
