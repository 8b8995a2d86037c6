"""Parameters against iteration, beside the matched MAP."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import iteration_scale
from .canvas import Canvas, PlotOptions, shortened
from .shared import mark_stops, matched_modes, most_moved


def plot_path(
    dt: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    max_elements: int = 6,
    **options: Unpack[PlotOptions],
) -> PlotCollection:
    """Plot parameters against iteration and, after `compare`, the MAP at each matched scale.

    The visuals are ``iterates``, ``map`` and ``stops``.

    Parameters
    ----------
    dt : DataTree
    var_names, filter_vars, coords
        As in ArviZ. By default the shrunk variables.
    max_elements : int
        Of more elements than this, those that moved furthest from the start get a panel.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.fit(pes.datasets.diabetes_model())
    >>> figure = pes.plot_path(dt, coords={"term": ["bmi", "age"]})
    """
    require(dt, "iterates")
    elements, _ = most_moved(dt, var_names, filter_vars, coords, max_elements, options)
    canvas = Canvas(len(elements), options, columns=2, size=(320, 180))
    steps = dt["iterates"]["iteration"]
    modes = matched_modes(dt) if "comparison" in dt.children else xr.Dataset()
    for i, element in enumerate(elements):
        label = "iteration" if i >= len(elements) - canvas.columns else ""
        panel = canvas.panel(label, title=shortened(element.label, 36), x=iteration_scale(steps))
        panel.line("iterates", steps, element.of(dt["iterates"]), "iterate")
        if {element.name, f"{element.name}_"} & set(modes.data_vars):
            matched = dt["comparison"]["iteration"], element.of(modes)
            panel.line("map", *matched, "MAP at the matched scale", color=1, linestyle=1, width=1.5)
        mark_stops(panel, dt, only_chosen=True)
    return canvas.finish()
