"""Predicting from the stopped fit."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from ..core.errors import ModelError
from ..model.graph import bambi
from ..model.predict import means as prediction
from ..model.reader import graph_of
from ..results import tree
from ..results.labels import Labels
from .shared.runtime import public
from .shared.settings import stored_values


@public
def predict(
    dt: xr.DataTree,
    model: Any = None,
    *,
    data: Mapping[str, Any] | pd.DataFrame | None = None,
    rule: str | None = None,
) -> xr.Dataset:
    """Compute each observed variable's mean at the estimate.

    Categorical and ordinal outcomes give each class's probability, and Student-t ones their
    location. Rows whose outcome is missing are predicted too.

    Parameters
    ----------
    dt : DataTree
        From `fit` or `study`.
    model : pymc.Model or bambi.Model, optional
        The model that made it. It is not changed.
    data : dict or DataFrame, optional
        New values by ``pm.Data`` name, or a data frame for a Bambi model.
    rule : str, optional
        Predict at this rule's stop instead.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> train, test = pes.datasets.diabetes_split()
    >>> model = pes.datasets.diabetes_model()
    >>> pes.predict(pes.fit(model), model, data={"X": test.drop(columns="y")})["y"].shape
    (221,)
    """
    tree.require(dt, "estimate")
    estimate = dt["estimate"].to_dataset()
    if rule is not None:
        if rule not in dt["stops"]["rule"]:
            raise ModelError(
                f"rule must be one of {dt['stops']['rule'].values.tolist()}, not {rule!r}."
            )
        iteration = int(dt["stops"]["iteration"].sel(rule=rule))
        stop = dt["iterates"].to_dataset().sel(iteration=iteration, drop=True)
        estimate = stop.rename(iteration_="iteration") if "iteration_" in stop.variables else stop
    if bambi.is_bambi(model) and data is not None:
        if not isinstance(data, pd.DataFrame):
            raise ModelError("For a Bambi model, data must be a frame with the formula's columns.")
        return bambi.bambi_predict(model, estimate, data)
    graph = graph_of(model)
    data = None if data is None else {str(name): data[name] for name in data}
    means = prediction.means(graph, stored_values(estimate, graph), data)
    replaced = {graph.dims[name][0] for name in data or () if name in graph.dims}
    coords = {dim: values for dim, values in graph.coords.items() if dim not in replaced}
    dims = {
        name: (*known, *[f"{name}_class"] * (mean.ndim - len(known)))
        for name, mean in means.items()
        if (known := graph.dims.get(name, ()))
    }
    if data:
        # New rows are not the old ones, even when there are as many.
        by_row = {each[0] for each in dims.values()}
        coords = {dim: labels for dim, labels in coords.items() if dim not in by_row}
    return Labels(dims, coords).dataset(means)
