"""The residuals of an image model, kept so that its plot needs no model."""

from itertools import chain

import numpy as np
import xarray as xr

from ...core.linalg.matrices import Array
from ...core.path.driver import Path
from ...core.problem.state import State
from ...model.geometries.entropy import is_image_model
from ...model.problem.reading import Reading
from ...model.roles.variables import Variables
from ...results.labels import storable, text


def residual_group(reading: Reading, path: Path, **more: State) -> dict[str, xr.Dataset]:
    """The data, and the Pearson residuals at each stop, the last iterate and ``more`` states."""
    variables, problem = reading.variables, reading.problem
    likelihood = problem.likelihood
    if not (is_image_model(variables) and likelihood.has_chi2 and likelihood.scalar):
        return {}
    views = {f"iteration {at.iteration}": at for at in (*path.stops.values(), path.iterates[-1])}
    seen, states = _seen(variables), chain(map(problem.restore, views.values()), more.values())

    def placed(values: Array) -> Array:
        """The values in the data's shape, with NaN where masked."""
        whole = np.full(seen.shape, np.nan, np.float32)
        whole[seen] = values
        return whole

    parts = (problem.likelihood.split(state.eta)[0] for state in states)
    residuals = np.stack([placed(block.residuals(eta)) for block, eta in parts])
    dims = [f"data_axis_{axis}" for axis in range(seen.ndim)]
    image = max(reading.roles.shrunk, key=lambda name: variables.point[name].size)
    data = placed(variables.observed[0].data.ravel())
    arrays = {"data": (dims, data), "residual": (["view", *dims], residuals)}
    coords = {"view": text([*views, *more])}
    return {"residuals": xr.Dataset(arrays, coords, {"image": storable(image)})}


def _seen(variables: Variables) -> Array:
    """Which pixels were observed, where PyMC has split the missing ones off."""
    graph, outcome, point = variables.graph, variables.observed[0], variables.point
    name = outcome.name.removesuffix("_observed")
    if (missing := f"{name}_unobserved") not in graph.free:
        return np.ones(outcome.data.shape, bool)
    fills = ({**point, missing: np.full_like(point[missing], fill)} for fill in (0, 1))
    return np.equal(*(graph.evaluate(graph.deterministics[name], each) for each in fills))
