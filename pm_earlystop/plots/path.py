"""Parameters against iteration, beside the matched MAP."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.labels import frame_of
from ..results.tree import require
from .axes import iteration_scale
from .canvas import GRAY, Canvas, PlotOptions, shortened
from .shared import mark_stops, matched_modes, most_moved

_MOST_UNNAMED = 80  # More grey lines would only blot the panel.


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

    On a sparse path, unless variables are chosen, one panel shows the effects in the order in
    which they enter. The visuals are ``iterates``, ``map``, ``later`` and ``stops``.

    Parameters
    ----------
    dt : DataTree
    var_names, filter_vars, coords
        As in ArviZ. By default the shrunk variables.
    max_elements : int
        Of more elements than this, those that moved furthest from the start get a panel.
        On a sparse path, this many are named.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.fit(pes.datasets.diabetes_model())
    >>> figure = pes.plot_path(dt, coords={"term": ["bmi", "age"]})
    """
    require(dt, "iterates")
    if (
        var_names is None
        and not coords
        and "entries" in dt.children
        and dt["entries"].sizes["element"]
    ):
        return _entries(dt, max_elements, options)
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


def _entries(dt: xr.DataTree, named: int, options: PlotOptions) -> PlotCollection:
    canvas, steps = Canvas(1, options, size=(640, 340)), dt["iterates"]["iteration"]
    entries = frame_of(dt["entries"]).head(named + _MOST_UNNAMED).itertuples()
    panel = canvas.panel(
        "iteration", "coefficient", title="effects, in the order in which they enter"
    )
    for rank, entry in reversed(list(enumerate(entries))):
        values = dt["iterates"][entry.name].to_numpy().reshape(steps.size, -1)[:, entry.place]
        if rank < named:
            label = f"{rank + 1}. {shortened(entry.Index, 22)}"
            panel.line("iterates", steps, values, label, color=rank, linestyle=rank // 10)
        else:
            panel.line("later", steps, values, "later", color=GRAY, alpha=0.35, width=0.8)
    canvas.entries = dict(reversed(canvas.entries.items()))
    if dt["stops"]["reached"][0]:
        label = f"{dt.attrs['rule']}: {dt.attrs['iteration']:,}"
        panel.rule("stops", "x", dt.attrs["iteration"], label, width=1.2, color=GRAY, linestyle=1)
    return canvas.finish()
