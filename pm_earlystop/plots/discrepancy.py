"""The rules' statistics against iteration, and the posterior of the realised discrepancy."""

import fnmatch
from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import LINEAR, LOG, iteration_scale, positive_scale
from .canvas import Canvas, PlotOptions
from .shared import mark_stops

_NAMES = {"chi2": "chi-squared", "deviance": "deviance"}


def plot_discrepancy(dt: xr.DataTree, **options: Unpack[PlotOptions]) -> PlotCollection:
    """Plot each rule's statistic and level against iteration.

    After a check, a last panel sets the posterior of the realised discrepancy beside that of
    replicated data. The visuals are ``statistic``, ``level``, ``stops``, ``realized`` and
    ``replicated``.

    Parameters
    ----------
    dt : DataTree
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> figure = pes.plot_discrepancy(pes.fit(pes.datasets.diabetes_model()))
    """
    require(dt, "iteration_stats")
    stats = dt["iteration_stats"].to_dataset()
    steps = stats["iteration"]
    shown = [name for name in _NAMES if name in stats and stats[name].notnull().any()]
    alike = len(shown) == 2 and np.allclose(stats["chi2"], stats["deviance"])
    if alike or (len(shown) == 2 and "deviance_level" not in stats):
        shown = ["chi2"]
    adjusted, checked = "chi2_adjusted_ratio" in stats, "discrepancy" in dt.children
    shown = shown or ([] if adjusted else ["loglik"])
    canvas = Canvas(len(shown) + adjusted + checked, options, size=(640, 215))
    along = iteration_scale(steps)
    for name in shown:
        values = stats[name]
        scale = LOG if (values > 0).all() else LINEAR
        panel = canvas.panel("iteration", _NAMES.get(name, "log-likelihood"), along, scale)
        panel.line("statistic", steps, values)
        levels = fnmatch.filter(map(str, stats.data_vars), f"{name}*_level")
        for i, level in enumerate(levels):
            label = f"level of {level.removesuffix('_level')}"
            panel.guide("level", steps, stats[level], label, 3 if name == "deviance" else 1 + i % 2)
        if levels and scale is LOG:
            # The far tail of an interpolating fit would hide the crossing.
            drawn = stats[[name, *levels]].to_dataarray()
            panel.limit("y", max(drawn.min(), stats[levels[0]][0] / 100), drawn.max())
        mark_stops(panel, dt)
    if adjusted:
        ratio = stats["chi2_adjusted_ratio"]
        panel = canvas.panel("iteration", "adjusted / its level", along, positive_scale(ratio))
        panel.line("statistic", steps, ratio.where((ratio > 0.01) & (ratio < 1e12) | (steps == 0)))
        panel.rule("level", "y", 1.0)
        panel.limit("x", 0, steps.max())
        mark_stops(panel, dt)
    if checked:
        _posterior_panel(canvas, dt)
    return canvas.finish()


def _posterior_panel(canvas: Canvas, dt: xr.DataTree) -> None:
    draws = dt["discrepancy"]
    statistic = draws.attrs["statistic"]
    panel = canvas.panel(f"{_NAMES[statistic]} at a posterior draw", "share of draws")
    labels = {"realized": "your data", "replicated": "replicated data"}
    pooled = np.concatenate([draws[name] for name in labels])
    ends = np.quantile(pooled[np.isfinite(pooled)], [0.005, 0.99])
    edges = np.histogram_bin_edges(pooled, 40, tuple(ends))
    for color, (name, label) in enumerate(labels.items()):
        shares = np.histogram(draws[name], edges)[0] / draws[name].size
        panel.band(name, np.repeat(edges, 2)[1:-1], 0.0, np.repeat(shares, 2), label, color)
    if statistic == "chi2" and "chi2_level" in dt["iteration_stats"]:
        panel.rule("level", "x", dt["iteration_stats"]["chi2_level"][0])
