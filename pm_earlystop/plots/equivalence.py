"""How well a centred prior matches each iterate."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import iteration_scale, positive_scale
from .canvas import Canvas, PlotOptions
from .shared import GRAY, mark_stops


def plot_equivalence(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot the prior scale that best matches each iterate, and the distance that remains.

    The visuals are ``matched``, ``theory``, ``distance`` and ``stops``.

    Parameters
    ----------
    dt : DataTree
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> figure = pes.plot_equivalence(pes.study(pes.datasets.diabetes_model()))
    """
    require(dt, "comparison")
    match = dt["comparison"]
    canvas, steps = Canvas(2, options, size=(640, 215)), match["iteration"]
    along, theory = iteration_scale(steps), match["prior_scale_theory"]
    panel = canvas.panel("", "prior scale", x=along, y=positive_scale(theory))
    # Once the fit has converged, every wide prior matches and the best scale means nothing.
    matched = match["prior_scale"].where(match["prior_scale"] <= 100 * theory)
    panel.line("matched", steps, matched, color=canvas.colors[0], width=2, legend="best match")
    panel.line(
        "theory",
        steps,
        theory,
        color=GRAY,
        linestyle=canvas.dashes[1],
        legend="square root of time",
    )
    panel.limit("x", 0, float(steps.max()))
    mark_stops(panel, dt)
    panel = canvas.panel("iteration", "distance (posterior sds)", x=along)
    panel.line("distance", steps, match["distance"], color=canvas.colors[0], width=2)
    panel.limit("x", 0, float(steps.max()))
    mark_stops(panel, dt)
    return canvas.finish()
