"""Bambi models, under the names and with the intercept that Bambi's users see."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from ...core.linalg.matrices import Array
from .graph import Hidden, ModelGraph


def is_bambi(model: Any) -> bool:
    return any(kind.__module__.startswith("bambi.") for kind in type(model).__mro__)


def built(model: Any) -> Any:
    """A built copy: building changes a model, and priors may have changed since the last build."""
    model = copy(model)
    model.build()
    return model


def bambi_graph(model: Any) -> ModelGraph:
    from bambi.utils import get_aliased_name

    model = built(model)
    graph = ModelGraph(model.backend.model)
    for component in model.backend.distributional_components.values():
        design, terms = component.design_matrix_without_intercept, component.component
        if design is None:
            continue
        # Bambi samples the intercept of centred predictors, and converts it afterwards.
        name = get_aliased_name(terms.intercept_term)
        slopes = [get_aliased_name(term) for term in terms.common_terms.values()]
        centered = graph.free[name].value
        parts = [graph.free[slope].value.reshape((-1, *centered.shape)) for slope in slopes]
        graph.rename(name, f"{name}_centered")
        graph.deterministics[name] = centered - pt.dot(design.mean(axis=0), pt.concatenate(parts))
        recover = partial(_centered_intercept, name, slopes, design.mean(axis=0))
        graph.hidden[f"{name}_centered"] = Hidden(name, recover)
    for offset in graph.free:
        name = offset.removesuffix("_offset")
        if name != offset and name in graph.deterministics:
            (sigma,) = graph.reaching([graph.deterministics[name]]) - {offset}
            graph.hidden[offset] = Hidden(name, partial(_offset, name, sigma))
    return graph


def _centered_intercept(
    name: str, slopes: list[str], means: Array, shown: Mapping[str, Array]
) -> Array:
    stacked = np.concatenate([shown[slope].reshape(-1, *shown[name].shape) for slope in slopes])
    return np.asarray(shown[name] + means @ stacked)


def _offset(name: str, sigma: str, shown: Mapping[str, Array]) -> Array:
    return np.asarray(shown[name] / shown[sigma])


def bambi_predict(model: Any, estimate: xr.Dataset, data: Any) -> xr.Dataset:
    """The response's mean parameter on a new data frame, by Bambi's own code."""
    from bambi.utils import get_aliased_name

    model = built(model)
    rows = [name for name, value in estimate.data_vars.items() if "__obs__" in value.dims]
    posterior = (
        estimate.drop_vars(rows)
        .drop_dims("__obs__", errors="ignore")
        .expand_dims(chain=[0], draw=[0])
    )
    found = model.predict(xr.DataTree.from_dict({"posterior": posterior}), data=data, inplace=False)
    parent = model.family.likelihood.parent
    parent = model.parameters[parent].alias or parent
    mean = found["posterior"][parent].isel(chain=0, draw=0, drop=True)
    return xr.Dataset({get_aliased_name(model.response_term): mean})
