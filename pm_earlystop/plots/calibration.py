"""Each rule's regret and implied prior over simulated data sets."""

from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import LOG
from .canvas import Canvas, PlotOptions
from .shared import GRAY

_MOST_DOTS = 60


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
    for values, label in (
        (data["regret"], "regret (loss over the path's least)"),
        (scales, "prior scale"),
    ):
        panel = canvas.panel(label, x=LOG)
        missing = values.isnull().mean("replicate").to_numpy()
        rows = panel.rows(
            [
                f"{rule} ({share:.0%} off)" if share >= 0.005 else rule
                for rule, share in zip(rules, missing, strict=True)
            ]
        )
        ends = []
        for row, each in zip(rows, values.to_numpy(), strict=True):
            each = each[np.isfinite(each)]
            if each.size == 0:
                continue
            dots = each[:_MOST_DOTS]
            panel.points(
                "replicates",
                dots,
                row + np.linspace(-0.28, 0.28, dots.size),
                size=5,
                color=GRAY,
                marker=canvas.markers[0],
                alpha=0.35,
                legend="a replicate",
            )
            low, middle, high = np.quantile(each, [0.055, 0.5, 0.945])
            panel.line(
                "interval",
                [low, high],
                [row, row],
                color=canvas.colors[0],
                width=2.5,
                legend="89% of replicates",
            )
            panel.points(
                "median",
                middle,
                row,
                color=canvas.colors[0],
                marker=canvas.markers[0],
                legend="median",
            )
            ends += [low, high]
        if ends:
            panel.limit("x", min(ends) / 1.1, max(ends) * 1.1)
    return canvas.finish()
