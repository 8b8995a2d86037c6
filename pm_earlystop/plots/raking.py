"""What raking gains in margin error and pays in design effect."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.tree import require
from .axes import LOG
from .canvas import GRAY, Canvas, PlotOptions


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
    panel.line("path", effect, error, "iterates")
    panel.points("start", effect[0], error[0], "start", color=GRAY, marker=5)
    at = dt.attrs["iteration"]
    label = f"{dt.attrs['status'].replace('_', ' ')}: {at:,}"
    panel.points("stop", effect.sel(iteration=at), error.sel(iteration=at), label, color=2)
    return canvas.finish()
