"""What several plots show: the stops, and a legible choice of parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots.plots.utils import process_group_variables_coords

from ..core.errors import ModelError
from .canvas import Panel

GRAY = "#666666"


def mark_stops(panel: Panel, dt: xr.DataTree, only_chosen: bool = False) -> None:
    """A vertical line at each stop. Rules that stop together share a line and a label."""
    if "stops" not in dt.children:
        return
    stops = dt["stops"].to_dataset().to_dataframe()
    stops = stops.iloc[:1] if only_chosen else stops
    canvas = panel.canvas
    for i, (iteration, rules) in enumerate(
        stops[stops["reached"]].groupby("iteration", sort=False)
    ):
        chosen = dt.attrs["rule"] in rules.index
        style = {
            "color": canvas.colors[(i + 2) % 10],
            "linestyle": canvas.dashes[0 if chosen else 1 + i % 3],
        }
        label = f"{', '.join(rules.index)}: {iteration:,}"
        panel.rule("stops", "x", float(iteration), legend=label, width=1.6, **style)
    if not stops["reached"].all():
        canvas.entries.setdefault(
            f"not reached: {', '.join(stops.index[~stops['reached']])}", {"color": GRAY, "width": 0}
        )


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
    labeller: Any,
) -> tuple[list[Element], int]:
    """The ``most`` selected elements that moved furthest, and how many were selected."""
    if "roles" not in dt.children:
        raise ModelError(
            "This result is from raking, and has no model's variables. Use plot_raking."
        )
    if var_names is None:
        roles = dt["roles"].to_dataset().to_dataframe()
        var_names, filter_vars = roles.index[roles["role"] == "shrunk"].tolist(), None
    try:
        chosen = process_group_variables_coords(
            dt, "estimate", var_names, filter_vars, coords or {}
        )
    except KeyError as error:
        raise ModelError(f"The result has no such variable or label: {error.args[0]}") from error
    estimate, ranked, total = dt["estimate"], [], 0
    for name, part in chosen.data_vars.items():
        whole = estimate[name]
        places = [np.flatnonzero(np.isin(whole[dim], part[dim])) for dim in whole.dims]
        moved = np.abs(whole.to_numpy().astype(float) - dt["start"][name].to_numpy())[
            np.ix_(*places)
        ]
        total += moved.size
        for flat in np.argsort(-moved.ravel(), kind="stable")[:most]:
            at = np.unravel_index(flat, moved.shape)
            index = {dim: int(each[i]) for dim, each, i in zip(whole.dims, places, at, strict=True)}
            selection = {dim: whole[dim].to_numpy()[i] for dim, i in index.items()}
            ranked.append(
                (
                    moved[at],
                    Element(str(name), index, labeller.make_label_flat(name, selection, index)),
                )
            )
    ranked.sort(key=lambda pair: -pair[0])
    return [element for _, element in ranked[:most]], total
