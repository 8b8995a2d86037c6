"""Quantities and their intervals along a sweep of priors."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.labels import belongs
from ..results.tree import require, settings_of
from .axes import LINEAR, LOG
from .canvas import Canvas, Panel, PlotOptions, shortened

_SWEEPS = {
    "scale": ("prior_scale", None),
    "variable": ("prior_scale", "variable"),
    "power": ("power", "component"),
    "prior": ("prior", None),
    "start": ("start", None),
    "rule": ("rule", None),
}


def plot_sensitivity(
    dt: xr.DataTree,
    *,
    sweep: str = "scale",
    var_names: str | Sequence[str] | None = None,
    max_elements: int = 6,
    **options: Unpack[PlotOptions],
) -> PlotCollection:
    """Plot each quantity's mean and 89% interval along one sweep.

    The visuals are ``mean``, ``band``, ``zero``, ``own``, ``tipping`` and ``estimate``.

    Parameters
    ----------
    dt : DataTree
    sweep : {"scale", "prior", "variable", "start", "rule", "power"}
        ``"prior"`` is the forest plot of the named alternatives.
    var_names : str or list of str, optional
        Quantities, as a whole (``"beta"``) or by element (``"beta[age]"``).
    max_elements : int
        Of more than this, the focus, the sensitive ones and the clearest come first.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model(pairwise=False)
    >>> dt = pes.sensitivity(model, scales=[0.1, 3], powers=())
    >>> figure = pes.plot_sensitivity(dt, var_names="beta")
    """
    if sweep not in _SWEEPS:
        raise ModelError(f"sweep must be one of {list(_SWEEPS)}, not {sweep!r}.")
    group = "sensitivity" if sweep == "scale" else f"sensitivity_{sweep}"
    require(dt, "sensitivity", group)
    along, split = _SWEEPS[sweep]
    focus = settings_of(dt).get("focus") or ()
    chosen = _chosen(dt["sensitivity"].to_dataset(), var_names, focus)[:max_elements]
    data, numeric = dt[group].to_dataset(), along in ("prior_scale", "power")
    height = 180 if numeric else max(180, 50 + 20 * data.sizes[along])
    canvas = Canvas(len(chosen), options, columns=2, size=(320 if numeric else 380, height))
    for i, index in enumerate(chosen):
        one = data.isel(quantity=index)
        label = along.replace("_", " ") if numeric and i >= len(chosen) - canvas.columns else ""
        title = shortened(one["quantity"].item(), 36)
        panel = canvas.panel(label, title=title, x=LOG if numeric else LINEAR)
        shown = one.where(one["reliable"])
        if not numeric:
            _intervals(panel, shown, along)
            continue
        parts, interval = {"posterior mean": shown}, "" if split else "89% interval"
        if split:
            parts = {str(name): shown.sel({split: name}) for name in one[split].to_numpy()[:6]}
        for color, (name, part) in enumerate(parts.items()):
            panel.band("band", part[along], part["lower"], part["upper"], interval, color)
            panel.line("mean", part[along], part["mean"], shortened(name), color=color)
        panel.rule("own", "x", 1.0, "your own model")
        low, high = shown["lower"].min(), shown["upper"].max()
        if low < 0.3 * high and high > 0.3 * low:
            panel.rule("zero", "y", 0.0, linestyle=0, width=0.8)
        if sweep == "scale":
            tipping = one["interval_tipping_scale"]
            panel.rule("tipping", "x", tipping, "interval reaches zero", color=2, linestyle=2)
    return canvas.finish()


def _intervals(panel: Panel, data: xr.Dataset, along: str) -> None:
    rows = panel.rows(data[along].to_numpy().tolist())
    for row, ends in zip(rows, np.c_[data["lower"], data["upper"]], strict=True):
        panel.line("band", ends, [row, row], "89% interval")
    panel.points("mean", data["mean"], rows, "posterior mean")
    if along == "prior":
        panel.rule("own", "x", data["mean"][0], "mean as written")
    if (
        data["lower"].min() < 0.3 * data["upper"].max()
        and data["upper"].max() > 0.3 * data["lower"].min()
    ):
        panel.rule("zero", "x", 0.0, linestyle=0, width=0.8)
    if "estimate" in data:
        panel.points("estimate", data["estimate"], rows, "stopped fit", color=1, marker=3)


def _chosen(
    data: xr.Dataset, var_names: str | Sequence[str] | None, focus: Sequence[str]
) -> list[int]:
    labels = data["quantity"].to_numpy().tolist()
    wanted = list(range(len(labels)))
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else var_names
        matches = [[i for i in wanted if belongs(labels[i], n)] for n in names]
        if not (matches and all(matches)):
            raise ModelError(f"var_names must name quantities of the study, such as {labels[:3]}.")
        wanted = [i for each in matches for i in each]
        if len(wanted) == len(names):
            return wanted
    own = data.sel(prior_scale=1.0)
    size = np.nan_to_num(np.abs(own["mean"] / own["sd"]).to_numpy())
    robust = [each.startswith("robust") for each in data["diagnosis"].to_numpy()]
    aside = [not any(belongs(label, each) for each in focus) for label in labels]
    return sorted(wanted, key=lambda i: (aside[i], robust[i], -size[i]))
