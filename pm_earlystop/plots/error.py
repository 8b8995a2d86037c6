"""The error against iteration."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import iteration_scale, positive_scale
from .canvas import Canvas, Panel, PlotOptions
from .shared import mark_stops


def plot_error(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot the posterior of the error against iteration, with every rule's stop.

    The true error is drawn too if the study was given a ``truth``. For a result of `calibrate`
    alone, the curve is the true error over replicates. Where the verdicts come from an estimate of
    risk, it is that estimate, with no band. The visuals are ``band``, ``mean``,
    ``true`` and ``stops``.

    Parameters
    ----------
    dt : DataTree
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> figure = pes.plot_error(pes.study(pes.datasets.diabetes_model()))
    """
    require(dt)
    simulated = "error_curve" not in dt.children and "true_error" in dt.children
    require(dt, "true_error" if simulated else "error_curve")
    curve = dt["true_error" if simulated else "error_curve"]
    canvas, steps = Canvas(1, options, size=(640, 340)), curve["iteration"]
    if "excess" in curve:
        panel = _excess(canvas, curve)
    else:
        scales = iteration_scale(steps), positive_scale(curve["mean"])
        panel = canvas.panel("iteration", "error (KL divergence, nats)", *scales)
        lower = curve["lower"].clip(min=1e-3 * curve["mean"])
        panel.band("band", steps, lower, curve["upper"], "89% band", color=0)
        label = "mean over replicates" if simulated else "posterior mean"
        panel.line("mean", steps, curve["mean"], label)
        if "true" in curve:
            panel.guide("true", steps, curve["true"], "true error")
    if not simulated:
        mark_stops(panel, dt)
    return canvas.finish()


def _excess(canvas: Canvas, curve: xr.DataTree) -> Panel:
    """The data give the error only up to a constant, so its least is drawn at 1."""
    steps, excess = curve["iteration"], 1 + curve["excess"]
    scales = iteration_scale(steps), positive_scale(excess)
    panel = canvas.panel("iteration", "1 + error above its least (nats)", *scales)
    panel.line("mean", steps, excess, "estimated from the data")
    if "true" in curve:
        panel.guide("true", steps, 1 + curve["true"] - curve["true"].min(), "true error")
    return panel
