"""Training and test loss against the amount of data."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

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
    low, middle, high = (curve.quantile(level, "repeat") for level in (0.055, 0.5, 0.945))
    floor = float(low.to_dataarray().min())
    tame = float(high.sel(estimator=["early_stop", "map"]).to_dataarray().max())
    top = min(float(high.to_dataarray().max()), floor + 2.5 * (tame - floor))
    canvas, sizes = Canvas(1, options, size=(640, 360)), curve["size"]
    panel = canvas.panel("training rows", "loss (nats a row)", x=LOG)
    for color, name in zip((canvas.colors[2], *canvas.colors), _NAMES, strict=False):
        for visual, dash in (("test", 0), ("train", 1)):
            lower, median, upper = (
                each[f"{visual}_loss"].sel(estimator=name) for each in (low, middle, high)
            )
            panel.band("band", sizes, lower, upper, color)
            panel.line(
                visual,
                sizes,
                median,
                color=color,
                width=2 - dash / 2,
                linestyle=canvas.dashes[dash],
                legend=f"{_NAMES[name]}, {visual}"
                + (" (above the plot)" if median.min() > top else ""),
            )
    panel.limit("y", floor, top)
    return canvas.finish()
