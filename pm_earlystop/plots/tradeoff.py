"""Optimisation error and test loss against elapsed time."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import LINEAR, LOG, positive_scale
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
    shown = [
        ("error", "optimization_error", "optimisation error"),
        ("test", "test_loss", "test loss"),
    ]
    shown = [each for each in shown if each[1] in data]
    canvas, stop = (
        Canvas(len(shown), options, size=(640, 230)),
        float(data["elapsed"].sel(iteration=dt.attrs["iteration"])),
    )
    for visual, name, label in shown:
        values = data[name].where(data[name] > 1e-10) if visual == "error" else data[name]
        scale = positive_scale(values) if visual == "error" else LINEAR
        panel = canvas.panel("elapsed time (s)", f"{label}\n(nats a row)", x=LOG, y=scale)
        panel.line(visual, data["elapsed"], values, color=canvas.colors[0], width=2)
        panel.rule(
            "stop",
            "x",
            stop,
            color=canvas.colors[2],
            legend=f"{dt.attrs['rule']}: {dt.attrs['iteration']:,}",
        )
        panel.limit("x", float(data["elapsed"].min()), float(data["elapsed"].max()))
    return canvas.finish()
