"""The rules' statistics against iteration, and the posterior of the realised discrepancy."""

from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import LINEAR, LOG, iteration_scale, positive_scale
from .canvas import Canvas, PlotOptions
from .shared import GRAY, mark_stops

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
    if len(shown) == 2 and (
        "deviance_level" not in stats or np.allclose(stats["chi2"], stats["deviance"])
    ):
        shown = ["chi2"]
    adjusted = "chi2_adjusted_ratio" in stats
    shown = shown or ([] if adjusted else ["loglik"])
    canvas = Canvas(
        len(shown) + adjusted + ("discrepancy" in dt.children), options, size=(640, 215)
    )
    along = iteration_scale(steps)
    for name in shown:
        values = stats[name]
        positive = bool((values > 0).all())
        panel = canvas.panel(
            "iteration",
            _NAMES.get(name, "log-likelihood"),
            x=along,
            y=LOG if positive else LINEAR,
        )
        panel.line("statistic", steps, values, color=canvas.colors[0], width=2)
        levels = [
            str(key)
            for key in stats.data_vars
            if str(key).startswith(name) and str(key).endswith("_level")
        ]
        for i, level in enumerate(levels):
            label = f"level of {level.removesuffix('_level')}"
            dash = canvas.dashes[3 if name == "deviance" else 1 + i % 2]
            panel.line("level", steps, stats[level], color=GRAY, linestyle=dash, legend=label)
        if levels and positive:
            # The far tail of an interpolating fit would hide the crossing.
            top = max(float(values.max()), *(float(stats[level].max()) for level in levels))
            low = min(float(values.min()), *(float(stats[level].min()) for level in levels))
            panel.limit("y", max(low, float(stats[levels[0]][0]) / 100), top)
        mark_stops(panel, dt)
    if adjusted:
        ratio = stats["chi2_adjusted_ratio"]
        panel = canvas.panel("iteration", "adjusted / its level", x=along, y=positive_scale(ratio))
        panel.line(
            "statistic",
            steps,
            ratio.where((ratio > 0.01) & (ratio < 1e12) | (steps == 0)),
            color=canvas.colors[0],
            width=2,
        )
        panel.rule("level", "y", 1.0, color=GRAY, linestyle=canvas.dashes[1])
        panel.limit("x", 0, float(steps.max()))
        mark_stops(panel, dt)
    if "discrepancy" in dt.children:
        _posterior_panel(canvas, dt)
    return canvas.finish()


def _posterior_panel(canvas: Canvas, dt: xr.DataTree) -> None:
    draws = dt["discrepancy"]
    statistic = draws.attrs["statistic"]
    panel = canvas.panel(f"{_NAMES[statistic]} at a posterior draw", "share of draws")
    pair = {name: draws[name].to_numpy() for name in ("realized", "replicated")}
    pooled = np.concatenate(list(pair.values()))
    edges = np.histogram_bin_edges(
        pooled, 40, tuple(np.quantile(pooled[np.isfinite(pooled)], [0.005, 0.99]))
    )
    for color, (name, values) in zip(canvas.colors, pair.items(), strict=False):
        shares = np.histogram(values, edges)[0] / values.size
        label = "your data" if name == "realized" else "replicated data"
        panel.band(name, np.repeat(edges, 2)[1:-1], 0.0, np.repeat(shares, 2), color, label)
    if statistic == "chi2" and "chi2_level" in dt["iteration_stats"]:
        panel.rule(
            "level",
            "x",
            float(dt["iteration_stats"]["chi2_level"][0]),
            color=GRAY,
            linestyle=canvas.dashes[1],
        )
