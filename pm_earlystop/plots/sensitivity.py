"""Quantities and their intervals along a sweep of priors."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.tree import require
from .axes import LINEAR, LOG
from .canvas import Canvas, Panel, PlotOptions, shortened
from .shared import GRAY

_SWEEPS = {
    "scale": ("prior_scale", None),
    "variable": ("prior_scale", "variable"),
    "power": ("power", "component"),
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
    sweep : {"scale", "variable", "start", "rule", "power"}
    var_names : str or list of str, optional
        Quantities, as a whole (``"beta"``) or by element (``"beta[age]"``).
    max_elements : int
        Of more than this, the sensitive ones and those furthest from zero come first.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.sensitivity(pes.datasets.diabetes_model(pairwise=False), powers=())
    >>> figure = pes.plot_sensitivity(dt, var_names="beta")
    """
    if sweep not in _SWEEPS:
        raise ModelError(f"sweep must be one of {list(_SWEEPS)}, not {sweep!r}.")
    group = "sensitivity" if sweep == "scale" else f"sensitivity_{sweep}"
    require(dt, "sensitivity", group)
    along, split = _SWEEPS[sweep]
    chosen = _chosen(dt["sensitivity"].to_dataset(), var_names)[:max_elements]
    data, numeric = dt[group].to_dataset(), along in ("prior_scale", "power")
    canvas = Canvas(len(chosen), options, columns=2, size=(320, 180))
    for i, index in enumerate(chosen):
        one = data.isel(quantity=index)
        label = along.replace("_", " ") * (numeric and i >= len(chosen) - canvas.columns)
        panel = canvas.panel(
            label, title=shortened(one["quantity"].item(), 36), x=LOG if numeric else LINEAR
        )
        shown = one.where(one["reliable"])
        if not numeric:
            _intervals(panel, shown, along)
            continue
        parts = (
            [("posterior mean", shown)]
            if split is None
            else [(str(n), shown.sel({split: n})) for n in one[split].to_numpy()[:6]]
        )
        for color, (name, part) in zip(canvas.colors, parts, strict=False):
            panel.band(
                "band",
                part[along],
                part["lower"],
                part["upper"],
                color,
                "89% interval" * (split is None),
            )
            panel.line(
                "mean", part[along], part["mean"], color=color, width=2, legend=shortened(name)
            )
        panel.rule("own", "x", 1.0, color=GRAY, linestyle=canvas.dashes[1], legend="your own model")
        if (
            shown["lower"].min() < 0.3 * shown["upper"].max()
            and shown["upper"].max() > 0.3 * shown["lower"].min()
        ):
            panel.rule("zero", "y", 0.0, color=GRAY, width=0.8)
        if sweep == "scale":
            tipping = float(one["interval_tipping_scale"])
            panel.rule(
                "tipping",
                "x",
                tipping,
                color=canvas.colors[2],
                linestyle=canvas.dashes[2],
                legend="interval reaches zero",
            )
    return canvas.finish()


def _intervals(panel: Panel, data: xr.Dataset, along: str) -> None:
    canvas, rows = panel.canvas, panel.rows(data[along].to_numpy().tolist())
    for row, low, high in zip(
        rows, data["lower"].to_numpy(), data["upper"].to_numpy(), strict=True
    ):
        panel.line(
            "band", [low, high], [row, row], color=canvas.colors[0], width=2, legend="89% interval"
        )
    panel.points(
        "mean",
        data["mean"],
        rows,
        color=canvas.colors[0],
        marker=canvas.markers[0],
        legend="posterior mean",
    )
    if "estimate" in data:
        panel.points(
            "estimate",
            data["estimate"],
            rows,
            color=canvas.colors[1],
            marker=canvas.markers[3],
            legend="stopped fit",
        )


def _chosen(data: xr.Dataset, var_names: str | Sequence[str] | None) -> list[int]:
    labels = data["quantity"].to_numpy().tolist()
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else var_names
        found = [
            [i for i, label in enumerate(labels) if label == n or label.startswith(f"{n}[")]
            for n in names
        ]
        if not (found and all(found)):
            raise ModelError(f"var_names must name quantities of the study, such as {labels[:3]}.")
        if all(len(each) == 1 for each in found):
            return [each[0] for each in found]
        wanted = [i for each in found for i in each]
    else:
        wanted = list(range(len(labels)))
    own = data.sel(prior_scale=1.0)
    size = np.nan_to_num(np.abs(own["mean"] / own["sd"]).to_numpy())
    robust = [each.startswith("robust") for each in data["diagnosis"].to_numpy()]
    return sorted(wanted, key=lambda i: (robust[i], -size[i]))
