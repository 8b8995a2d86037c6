"""What raking gains in margin error and pays in design effect."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.tree import require
from .axes import LOG
from .canvas import Canvas, PlotOptions
from .shared import GRAY


def plot_raking(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot the largest margin error against the design effect, along the path.

    The visuals are ``path``, ``start`` and ``stop``.

    Parameters
    ----------
    dt : DataTree
        From `rake` or `rake_weights`.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pandas as pd, pm_earlystop as pes
    >>> dt = pes.rake_weights(pd.DataFrame({"cell": list("AAB")}), {"cell": {"A": 8, "B": 8}})
    >>> figure = pes.plot_raking(dt)
    """
    require(dt, "iteration_stats")
    stats = dt["iteration_stats"].to_dataset()
    if "design_effect" not in stats:
        raise ModelError("This result is not from raking. Make it with rake or rake_weights.")
    effect, error = stats["design_effect"], stats["margin_error"].clip(min=1e-12)
    canvas = Canvas(1, options, size=(640, 320))
    panel = canvas.panel("design effect", "worst relative margin error", y=LOG)
    panel.line("path", effect, error, color=canvas.colors[0], width=2, legend="iterates")
    panel.points("start", effect[0], error[0], color=GRAY, marker=canvas.markers[5], legend="start")
    at = {"iteration": dt.attrs["iteration"]}
    label = f"{dt.attrs['status'].replace('_', ' ')}: {dt.attrs['iteration']:,}"
    panel.points(
        "stop",
        effect.sel(at),
        error.sel(at),
        color=canvas.colors[2],
        marker=canvas.markers[0],
        legend=label,
    )
    return canvas.finish()
