"""What several plots show: the stops, and a legible choice of parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots.plots.utils import process_group_variables_coords as select

from ..core.errors import ModelError
from ..results.focus import effects_of, focus_of, variable_of
from ..results.labels import frame_of
from .canvas import GRAY, Panel, PlotOptions


def mark_stops(panel: Panel, dt: xr.DataTree, only_chosen: bool = False) -> None:
    """A vertical line at each stop. Rules that stop together share a line and a label."""
    if "stops" not in dt.children:
        return
    stops = frame_of(dt["stops"]).iloc[: 1 if only_chosen else None]
    reached = stops[stops["reached"]]
    for i, (iteration, rules) in enumerate(reached.groupby("iteration", sort=False)):
        dash = 0 if dt.attrs["rule"] in rules.index else 1 + i % 3
        label = f"{', '.join(rules.index)}: {iteration:,}"
        panel.rule("stops", "x", iteration, label, width=1.6, color=i + 2, linestyle=dash)
    if missed := ", ".join(stops.index[~stops["reached"]]):
        panel.canvas.entries.setdefault(f"not reached: {missed}", {"color": GRAY, "width": 0})


def matched_modes(dt: xr.DataTree, **iteration: Any) -> xr.Dataset:
    """The mode that matches each compared iterate, or one ``iteration``."""
    scales = dt["comparison"]["prior_scale"].sel(iteration).to_numpy()
    return dt["map_estimates"].to_dataset().sel(prior_scale=scales, method="nearest")


@dataclass(frozen=True)
class Element:
    """One number of one variable."""

    name: str
    index: dict[Any, int]
    label: str

    def of(self, group: xr.DataTree | xr.Dataset) -> Any:
        """Its values in a group, whose leading axis may have taken a name of the user's."""
        array = group[self.name if self.name in group.data_vars else f"{self.name}_"]
        return array.to_numpy()[..., *self.index.values()]


def most_moved(
    dt: xr.DataTree,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
    most: int,
    options: PlotOptions,
) -> tuple[list[Element], int]:
    """``most`` of the selected elements, the focus and then the most moved, and their count."""
    if "roles" not in dt.children:
        raise ModelError("This result is from raking, and has no variables. Use plot_raking.")
    estimate, focus = dt["estimate"].to_dataset(), focus_of(dt)
    if var_names is None:
        roles = frame_of(dt["roles"])
        moving = roles.index[roles["role"].isin(["shrunk", "freed", "focus"])]
        moving = moving.map(lambda name: effects_of(dt).get(name, name))
        var_names, filter_vars = [*focus, *(variable_of(estimate, each) for each in moving)], None
        var_names = list(dict.fromkeys(var_names))
    try:
        chosen = select(dt, "estimate", var_names, filter_vars, coords or {})
    except KeyError as error:
        raise ModelError(f"The result has no such variable or label: {error.args[0]}") from error
    labeller, ranked, total = options.get("labeller") or BaseLabeller(), [], 0
    for name, part in chosen.data_vars.items():
        whole = dt["estimate"][name]
        places = [np.flatnonzero(np.isin(whole[dim], part[dim])) for dim in whole.dims]
        moved = np.array(np.abs(whole.values.astype(float) - dt["start"][name].values))
        moved.flat[focus.get(str(name), [])] = np.inf
        moved = moved[np.ix_(*places)]
        total += moved.size
        for flat in np.argsort(-moved.ravel(), kind="stable")[:most]:
            at = np.unravel_index(flat, moved.shape)
            index = {dim: int(each[i]) for dim, each, i in zip(whole.dims, places, at, strict=True)}
            selection = {dim: whole[dim].to_numpy()[i] for dim, i in index.items()}
            label = labeller.make_label_flat(name, selection, index)
            ranked.append((moved[at], Element(str(name), index, label)))
    ranked.sort(key=lambda pair: -pair[0])
    return [element for _, element in ranked[:most]], total
