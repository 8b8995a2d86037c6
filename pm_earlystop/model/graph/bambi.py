"""Bambi models, under the names and with the intercept that Bambi's users see."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from ...core.linalg.matrices import Array
from .copying import copy_model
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
    graph = copy_model(model.backend.model)
    dims, deterministics, hidden, renamed = dict(graph.dims), dict(graph.deterministics), {}, {}
    for component in model.backend.distributional_components.values():
        design, terms = component.design_matrix_without_intercept, component.component
        if design is None:
            continue
        # Bambi samples the intercept of centred predictors, and converts it afterwards.
        name = get_aliased_name(terms.intercept_term)
        slopes = [get_aliased_name(term) for term in terms.common_terms.values()]
        # A term under a horseshoe is a Deterministic.
        named = {**graph.deterministics, **{n: each.value for n, each in graph.free.items()}}
        centered, means, own = named[name], design.mean(axis=0), (named[each] for each in slopes)
        parts = [each.reshape((-1, *centered.shape)) for each in own]
        deterministics[name] = centered - pt.dot(means, pt.concatenate(parts))
        if name in graph.free:
            renamed[name] = f"{name}_centered"
            hidden[renamed[name]] = Hidden(name, partial(_centered_intercept, name, slopes, means))
    for offset in graph.free:
        name = offset.removesuffix("_offset")
        if name != offset and name in graph.deterministics:
            (sigma,) = graph.reaching([graph.deterministics[name]]) - {offset}
            hidden[offset] = Hidden(name, partial(_offset, name, sigma))
    dims |= {new: dims[old] for old, new in renamed.items() if old in dims}
    every = (replace(each, name=renamed.get(name, name)) for name, each in graph.free.items())
    free = {each.name: each for each in every}
    return replace(graph, free=free, dims=dims, deterministics=deterministics, hidden=hidden)


def _centered_intercept(
    name: str, slopes: list[str], means: Array, shown: Mapping[str, Array]
) -> Array:
    joined = np.concatenate([shown[slope].reshape(-1, *shown[name].shape) for slope in slopes])
    return np.asarray(shown[name] + means @ joined)


def _offset(name: str, sigma: str, shown: Mapping[str, Array]) -> Array:
    return np.asarray(shown[name] / shown[sigma])


def bambi_predict(model: Any, estimate: xr.Dataset, data: Any) -> xr.Dataset:
    """The response's mean parameter on a new data frame, by Bambi's own code."""
    from bambi.utils import get_aliased_name

    model = built(model)
    rows = [name for name, value in estimate.data_vars.items() if "__obs__" in value.dims]
    point = estimate.drop_vars(rows).drop_dims("__obs__", errors="ignore")
    posterior = xr.DataTree.from_dict({"posterior": point.expand_dims(chain=[0], draw=[0])})
    predicted = model.predict(posterior, data=data, inplace=False)
    parent = model.family.likelihood.parent
    parent = model.parameters[parent].alias or parent
    mean = predicted["posterior"][parent].isel(chain=0, draw=0, drop=True)
    return xr.Dataset({get_aliased_name(model.response_term): mean})
