"""An image's data, start, stops, matched MAP and overfitted limit."""

from typing import Any, Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..results.labels import frame_of
from ..results.tree import require
from .canvas import GRAY, Canvas, PlotOptions
from .shared import matched_modes

_MOST_PIXELS = 256  # Along a side: more than a panel has.
_GREY_RANGE = (0.001, 0.999)  # Quantiles, so that a few bright pixels do not darken the rest.


def plot_images(
    dt: xr.DataTree,
    *,
    var_name: str | None = None,
    residuals: bool = True,
    **options: Unpack[PlotOptions],
) -> PlotCollection:
    """Show the data, the start, each rule's stop, the matched MAP and the last iterate.

    Reconstructions share one grey scale, and their Pearson residuals run from -3 (blue) to
    3 (red). A signal is drawn as a line, and a volume by its middle slice. The visuals are
    ``image`` and ``residual``.

    Parameters
    ----------
    dt : DataTree
        From `fit` or `study` on a model that uses `convolve` or `linear_map`.
    var_name : str, optional
        The image. By default the largest shrunk variable.
    residuals : bool
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pymc as pm, pm_earlystop as pes
    >>> counts = np.random.default_rng(0).poisson(5 + 20 * np.eye(16))
    >>> with pm.Model():
    ...     image = pm.HalfFlat("image", shape=(16, 16))
    ...     y = pm.Poisson("y", pes.convolve(image, np.ones((3, 3)) / 9), observed=counts)
    ...     figure = pes.plot_images(pes.fit())
    """
    require(dt, "iterates")
    if "residuals" not in dt.children:
        raise ModelError(
            "This result is not of an image model. Write one with pes.convolve or pes.linear_map."
        )
    group = dt["residuals"].to_dataset()
    name = var_name or group.attrs["image"]
    if name not in dt["iterates"].data_vars or not 1 <= dt["estimate"][name].ndim <= 3:
        raise ModelError(f"var_name must name a variable of 1 to 3 dimensions; got {name!r}.")
    views = _views(dt, name)
    shown = [key for key in views if residuals and key in group["view"]]
    canvas = Canvas(1 + len(views) + len(shown), options, 4 if shown else 3, size=(175, 190))
    limits = np.quantile(dt["estimate"][name], _GREY_RANGE)
    _draw(canvas, "image", "data", group["data"].to_numpy(), None)
    for key, (title, image) in views.items():
        _draw(canvas, "image", title, image.to_numpy(), limits)
        if key in shown:
            residual = group["residual"].sel(view=key).to_numpy()
            _draw(canvas, "residual", "its residuals", residual, (-3, 3))
    return canvas.finish()


def _views(dt: xr.DataTree, name: str) -> dict[str, tuple[str, xr.DataArray]]:
    """Each picture's title and pixels, by its key among the residuals."""
    iterates, views = dt["iterates"][name], {"start": ("start", dt["start"][name])}
    for rule, at in frame_of(dt["stops"]).query("reached")["iteration"].items():
        views.setdefault(f"iteration {at}", (f"{rule}: {at}", iterates.sel(iteration=at)))
    if "comparison" in dt.children and name in dt["map_estimates"]:
        mode = matched_modes(dt, iteration=dt.attrs["iteration"])[name]
        views["map"] = f"MAP, scale {mode['prior_scale'].item():.3g}", mode
    last = int(iterates["iteration"][-1])
    views.setdefault(f"iteration {last}", (f"last iterate: {last}", iterates[-1]))
    return views


def _draw(canvas: Canvas, visual: str, title: str, pixels: Array, limits: Any) -> None:
    panel, signed = canvas.panel(title=title), visual == "residual"
    if pixels.ndim == 1:
        panel.line(visual, np.arange(pixels.size), pixels, color=GRAY if signed else 0, width=1)
        return
    pixels = pixels[len(pixels) // 2] if pixels.ndim == 3 else pixels
    stride = -(-max(pixels.shape) // _MOST_PIXELS)
    low, high = np.nanquantile(pixels, _GREY_RANGE) if limits is None else limits
    panel.image(visual, pixels[::stride, ::stride], low, max(high, low + 1e-12), signed)
