"""How well a centred prior matches each iterate."""

from typing import Unpack

import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import iteration_scale, positive_scale
from .canvas import Canvas, PlotOptions
from .shared import mark_stops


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
    panel.line("matched", steps, matched, "best match")
    panel.guide("theory", steps, theory, "square root of time")
    distance = canvas.panel("iteration", "distance (posterior sds)", along)
    distance.line("distance", steps, match["distance"])
    for each in (panel, distance):
        each.limit("x", 0, steps.max())
        mark_stops(each, dt)
    return canvas.finish()
