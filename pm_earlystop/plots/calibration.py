"""Each rule's regret and implied prior over simulated data sets."""

from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.levels import BAND_LEVELS
from ..results.tree import require
from .axes import LOG
from .canvas import GRAY, Canvas, PlotOptions

_MOST_DOTS = 60  # More would hide the interval.


def plot_calibration(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot each rule's regret, and the prior scale that it amounts to, over replicates.

    A fixed prior is one point in the second panel; a stopping rule is a spread. Replicates that
    stop at the start or never have no scale to show, and their share is in the row's label. The
    visuals are ``replicates``, ``interval`` and ``median``.

    Parameters
    ----------
    dt : DataTree
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> figure = pes.plot_calibration(pes.calibrate(pes.datasets.diabetes_model()))
    """
    require(dt, "calibration")
    data = dt["calibration"].to_dataset()
    data = data.isel(replicate=data["finished"].to_numpy())
    rules = data["rule"].to_numpy().tolist()
    canvas = Canvas(2, options, size=(640, 60 + 24 * len(rules)))
    scales = data["prior_scale"].where(data["reached"] & (data["prior_scale"] > 0))
    panels = {"regret (loss over the path's least)": data["regret"], "prior scale": scales}
    for label, values in panels.items():
        panel, ends = canvas.panel(label, x=LOG), []
        missing = zip(rules, values.isnull().mean("replicate").to_numpy(), strict=True)
        rows = panel.rows([f"{r} ({off:.0%} off)" if off >= 0.005 else r for r, off in missing])
        for row, each in zip(rows, values.to_numpy(), strict=True):
            each = each[np.isfinite(each)]
            if each.size == 0:
                continue
            dots = each[:_MOST_DOTS]
            heights = row + np.linspace(-0.28, 0.28, dots.size)
            panel.points("replicates", dots, heights, "a replicate", size=5, color=GRAY, alpha=0.35)
            low, high = np.quantile(each, BAND_LEVELS)
            panel.line("interval", [low, high], [row, row], "89% of replicates", width=2.5)
            panel.points("median", np.median(each), row, "median")
            ends += [low, high]
        if ends:
            panel.limit("x", min(ends) / 1.1, max(ends) * 1.1)
    return canvas.finish()
