"""Start, stop, MAP and maximum likelihood, parameter by parameter."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..results.tree import require
from .axes import Scale
from .canvas import GRAY, Canvas, PlotOptions
from .shared import matched_modes, most_moved


def plot_shrinkage(
    dt: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    max_elements: int = 20,
    **options: Unpack[PlotOptions],
) -> PlotCollection:
    """Plot each parameter's start and stop and, after `compare`, its MAP and maximum likelihood.

    The axis turns logarithmic where the maximum likelihood lies far out. The visuals are
    ``span``, ``start``, ``stop``, ``map`` and ``mle``.

    Parameters
    ----------
    dt : DataTree
    var_names, filter_vars, coords
        As in ArviZ. By default the shrunk variables.
    max_elements : int
        Of more elements than this, those that moved furthest from the start are shown.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> figure = pes.plot_shrinkage(pes.study(pes.datasets.diabetes_model()))
    """
    require(dt, "estimate")
    elements, total = most_moved(dt, var_names, filter_vars, coords, max_elements, options)
    groups = {name: dt[name] for name in ("start", "mle") if name in dt.children}
    if "comparison" in dt.children:
        groups["map"] = matched_modes(dt, iteration=dt.attrs["iteration"])
    groups["stop"] = dt["estimate"]
    values = {n: np.array([e.of(each) for e in elements], float) for n, each in groups.items()}
    every = np.array(list(values.values()))
    near = np.abs([values["start"], values["stop"]]).max()
    knee = 10 ** np.floor(np.log10(near)) if 0 < 6 * near < np.abs(every).max() else None
    canvas = Canvas(1, options, size=(640, 70 + 20 * max(len(elements), 4)))
    title = f"the {len(elements)} of {total:,} that moved most" if total > len(elements) else ""
    panel = canvas.panel("value", title=title, x=Scale(knee=knee))
    rows = panel.rows([element.label for element in elements])
    for row, low, high in zip(rows, every.min(axis=0), every.max(axis=0), strict=True):
        panel.line("span", [low, high], [row, row], color=GRAY, alpha=0.3, width=1)
    styles: dict[str, Any] = {
        "start": {"color": GRAY, "marker": "|", "legend": "start", "size": 70},
        "mle": {"color": 2, "marker": 3, "legend": "maximum likelihood"},
        "map": {"color": 1, "marker": 5, "legend": "matched MAP", "size": 55},
        "stop": {"color": 0, "marker": 0, "legend": "stop", "size": 24},
    }
    for name, each in values.items():
        panel.points(name, each, rows, **styles[name])
    return canvas.finish()
