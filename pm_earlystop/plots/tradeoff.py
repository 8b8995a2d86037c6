"""Optimisation error and test loss against elapsed time."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import LINEAR, LOG, Scale, positive_scale
from .canvas import Canvas, PlotOptions


def plot_tradeoff(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot the optimisation error, and any test loss, against elapsed time.

    The visuals are ``error``, ``test`` and ``stop``.

    Parameters
    ----------
    dt : DataTree
        From `tradeoff`.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> figure = pes.plot_tradeoff(pes.tradeoff(pes.fit(model), model))
    """
    require(dt, "tradeoff")
    data = dt["tradeoff"].to_dataset()
    canvas = Canvas(1 + ("test_loss" in data), options, size=(640, 230))
    elapsed, at = data["elapsed"], dt.attrs["iteration"]

    def draw(visual: str, label: str, values: xr.DataArray, scale: Scale) -> None:
        panel = canvas.panel("elapsed time (s)", f"{label}\n(nats a row)", LOG, scale)
        panel.line(visual, elapsed, values)
        stop = f"{dt.attrs['rule']}: {at:,}"
        panel.rule("stop", "x", elapsed.sel(iteration=at), stop, color=2, linestyle=0)
        panel.limit("x", elapsed.min(), elapsed.max())

    error = data["optimization_error"].where(data["optimization_error"] > 1e-10)
    draw("error", "optimisation error", error, positive_scale(error))
    if "test_loss" in data:
        draw("test", "test loss", data["test_loss"], LINEAR)
    return canvas.finish()
