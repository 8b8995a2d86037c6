"""A focus coefficient's conclusion, over the centre and the width of its prior."""

from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.levels import BAND
from ..core.linalg.matrices import Array
from ..results.tree import require
from .axes import LOG
from .canvas import GRAY, Canvas, Panel, PlotOptions, shortened


def plot_tipping(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot the normal priors under which the focus's 89% interval excludes zero.

    The named priors are marked at their median and half their central 68%. The visuals are
    ``above``, ``below``, ``edge``, ``unknown``, ``zero`` and ``priors``.

    Parameters
    ----------
    dt : DataTree
        From `sensitivity`, with a coefficient in its ``focus``.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model(pairwise=False)
    >>> figure = pes.plot_tipping(pes.sensitivity(model, focus="beta[bmi]", scales=(), powers=()))
    """
    require(dt, "sensitivity_tipping")
    data = dt["sensitivity_tipping"].to_dataset()
    canvas = Canvas(data.sizes["element"], options, size=(640, 320))
    for i, label in enumerate(data["element"].to_numpy()):
        title = f"normal priors for {shortened(label)}"
        _map(canvas.panel("prior sd", "prior centre", x=LOG, title=title), data.isel(element=i))
    return canvas.finish()


def _map(panel: Panel, data: xr.Dataset) -> None:
    centers, widths = data["center"].to_numpy(), data["width"].to_numpy()
    for visual, end, limit, color in (("above", "lower", -1, 0), ("below", "upper", 0, 1)):
        edge = _crossings(centers, data[end].to_numpy())
        if np.any(edge != centers[limit]):
            low, high = np.sort([edge, np.full(widths.size, centers[limit])], axis=0)
            panel.band(visual, widths, low, high, f"{BAND:.0%} interval {visual} zero", color)
            inside = (edge > centers[0]) & (edge < centers[-1])
            panel.line("edge", widths, np.where(inside, edge, np.nan), color=color, width=1.5)
    rows, columns = np.nonzero(~data["reliable"].to_numpy())
    panel.points("unknown", widths[columns], centers[rows], "extrapolated", color=GRAY, size=2)
    panel.rule("zero", "y", 0.0, linestyle=0, width=0.8)
    for i, name in enumerate(data["prior"].to_numpy()):
        mark = data["prior_width"][i], data["prior_center"][i]
        panel.points("priors", *mark, shortened(name), color=i + 2, marker=i, size=50)
    panel.limit("x", widths[0], widths[-1])
    panel.limit("y", centers[0], centers[-1])


def _crossings(centers: Array, ends: Array) -> Array:
    """At each width, the centre at which an end of the interval, which rises with it, is zero."""
    return np.array([np.interp(0.0, np.maximum.accumulate(each), centers) for each in ends.T])
