"""Training and test loss against the amount of data."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..core.levels import BAND_LEVELS
from ..results.tree import require
from .axes import LOG
from .canvas import Canvas, PlotOptions

_NAMES = {"mle": "maximum likelihood", "early_stop": "early stop", "map": "MAP"}


def plot_learning_curve(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot each estimator's median training and test loss, with 89% bands over repeats.

    A maximum-likelihood loss that blows up is allowed to leave the panel. The visuals are
    ``test``, ``train`` and ``band``.

    Parameters
    ----------
    dt : DataTree
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.learning_curve(pes.datasets.diabetes_model(), repeats=2)
    >>> figure = pes.plot_learning_curve(dt)
    """
    require(dt, "learning_curve")
    curve = dt["learning_curve"].to_dataset()[["train_loss", "test_loss"]].dropna("size", how="all")
    middle, low, high = (curve.quantile(level, "repeat") for level in (0.5, *BAND_LEVELS))
    floor = float(low.to_dataarray().min())
    tame = float(high.sel(estimator=["early_stop", "map"]).to_dataarray().max())
    top = min(float(high.to_dataarray().max()), floor + 2.5 * (tame - floor))
    canvas, sizes = Canvas(1, options, size=(640, 360)), curve["size"]
    panel = canvas.panel("training rows", "loss (nats a row)", x=LOG)
    for color, name in zip((2, 0, 1), _NAMES, strict=True):
        for dash, part in enumerate(("test", "train")):
            lower, median, upper = (
                q[f"{part}_loss"].sel(estimator=name) for q in (low, middle, high)
            )
            label = f"{_NAMES[name]}, {part}{' (above the plot)' if median.min() > top else ''}"
            panel.band("band", sizes, lower, upper, "", color)
            panel.line(part, sizes, median, label, color=color, width=2 - dash / 2, linestyle=dash)
    panel.limit("y", floor, top)
    return canvas.finish()
