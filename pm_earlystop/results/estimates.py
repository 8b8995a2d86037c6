"""Each element's estimate, beside its start, its modes and its posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.levels import BAND_LEVELS
from ..core.linalg.matrices import Array
from .focus import effects_of, focus_of, variable_of
from .labels import element_labels

_POINTS = {"start": "start", "estimate": "estimate", "map": "map_estimates", "mle": "mle"}


def estimates(dt: xr.DataTree) -> pd.DataFrame:
    """The focus, and then the free variables, with coefficients in place of sparse offsets."""
    point, focus = dt["estimate"].to_dataset(), focus_of(dt)
    names = [str(name) for name in point.data_vars]
    if "roles" in dt.children:
        used = dt["roles"]["variable"].to_numpy()[dt["roles"]["role"].to_numpy() != "unused"]
        used = [effects_of(dt).get(each, each) for each in used]
        names = [name for name in {variable_of(point, each): 0 for each in used} if name in point]
    rest = {name: np.setdiff1d(np.arange(point[name].size), focus.get(name, [])) for name in names}
    return pd.concat([table_of(dt, each) for each in (focus, rest) if each])


def table_of(dt: xr.DataTree, places: Mapping[str, Array]) -> pd.DataFrame:
    """The same for some elements, by variable."""
    groups = {name: child.to_dataset() for name, child in dt.children.items()}
    if "comparison" in groups:
        scale = groups["comparison"]["prior_scale"].sel(iteration=dt.attrs["iteration"]).item()
        groups["map_estimates"] = groups["map_estimates"].sel(prior_scale=scale, method="nearest")
    else:
        groups.pop("map_estimates", None)
    frames = []
    for name, at in places.items():
        whole = groups["estimate"][name]

        def rows(group: str, name: str = name, at: Array = at, size: int = whole.size) -> Any:
            """One a draw. A leading axis may have taken a name of the user's."""
            own = groups.get(group, xr.Dataset()).data_vars
            array = own.get(name, own.get(f"{name}_", np.full(size, np.nan)))
            return np.asarray(array, float).reshape(-1, max(size, 1))[:, at]

        columns, draws = {key: rows(group)[0] for key, group in _POINTS.items()}, rows("posterior")
        columns |= {"mean": draws.mean(axis=0), "sd": draws.std(axis=0)}
        columns |= dict(zip(("lower", "upper"), np.quantile(draws, BAND_LEVELS, 0), strict=True))
        frames.append(pd.DataFrame(columns, np.take(element_labels(whole), at)))
    frame = pd.concat(frames).rename_axis("element")
    varies = frame["upper"] > frame["lower"]
    return frame.assign(gap=(frame["estimate"] - frame["mean"]) / frame["sd"].where(varies))
