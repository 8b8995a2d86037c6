"""An image's data, start, stops, matched MAP and overfitted limit."""

from typing import Any, Unpack

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..results.tree import require
from .canvas import Canvas, PlotOptions
from .shared import GRAY

_MOST_PIXELS = 256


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
            "This result is not of an image model. Write the model with pes.convolve or "
            "pes.linear_map."
        )
    group = dt["residuals"].to_dataset()
    name = var_name or group.attrs["image"]
    if name not in dt["iterates"].data_vars or not 1 <= dt["estimate"][name].ndim <= 3:
        raise ModelError(f"var_name must name a variable of 1 to 3 dimensions; got {name!r}.")
    views = _views(dt, name)
    shown = [view for view in views if residuals and view[0] in group["view"]]
    canvas = Canvas(
        1 + len(views) + len(shown), options, columns=4 if shown else 3, size=(175, 190)
    )
    limits = np.quantile(dt["estimate"][name], [0.001, 0.999])
    _draw(canvas, "image", "data", group["data"].to_numpy(), None)
    for key, title, pixels in views:
        _draw(canvas, "image", title, pixels, limits)
        if any(key == view[0] for view in shown):
            _draw(
                canvas,
                "residual",
                "its residuals",
                group["residual"].sel(view=key).to_numpy(),
                (-3, 3),
            )
    return canvas.finish()


def _views(dt: xr.DataTree, name: str) -> list[tuple[str, str, Array]]:
    """Each picture's key among the residuals, its title and its pixels."""
    iterates, stops = dt["iterates"][name], dt["stops"].to_dataset().to_dataframe()
    views = [("start", "start", dt["start"][name].to_numpy())]
    for iteration, rules in stops[stops["reached"]].groupby("iteration", sort=False):
        views.append(
            (
                f"iteration {iteration}",
                f"{rules.index[0]}: {iteration}",
                iterates.sel(iteration=iteration).to_numpy(),
            )
        )
    if "comparison" in dt.children and name in dt["map_estimates"]:
        scale = dt["comparison"]["prior_scale"].sel(iteration=dt.attrs["iteration"]).item()
        views.append(
            (
                "map",
                f"MAP, scale {scale:.3g}",
                dt["map_estimates"][name].sel(prior_scale=scale).to_numpy(),
            )
        )
    last = int(iterates["iteration"][-1])
    if last not in stops["iteration"][stops["reached"]].to_numpy():
        views.append(
            (f"iteration {last}", f"last iterate: {last}", iterates.sel(iteration=last).to_numpy())
        )
    return views


def _draw(canvas: Canvas, visual: str, title: str, pixels: Array, limits: Any) -> None:
    panel = canvas.panel(title=title)
    if pixels.ndim == 1:
        panel.line(
            visual,
            np.arange(pixels.size),
            pixels,
            color=GRAY if visual == "residual" else canvas.colors[0],
            width=1,
        )
        return
    pixels = pixels[len(pixels) // 2] if pixels.ndim == 3 else pixels
    stride = -(-max(pixels.shape) // _MOST_PIXELS)
    low, high = np.nanquantile(pixels, [0.001, 0.999]) if limits is None else limits
    panel.image(
        visual,
        pixels[::stride, ::stride],
        low,
        max(high, low + 1e-12),
        diverging=visual == "residual",
    )
