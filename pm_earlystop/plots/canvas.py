"""A thin layer over ``PlotCollection`` that draws arrays, and keeps the user's text as text."""

import html
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypedDict

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from .axes import LINEAR, Scale

GRAY = "#666666"
_LONGEST_LABEL = 44  # Characters that fit beside a legend's key.
_MOST_POINTS = 400  # Of a line: about one a pixel.
_IN_LEGEND = ("color", "linestyle", "width", "marker", "alpha")


class PlotOptions(TypedDict, total=False):
    """The keyword arguments that every plot accepts, with ArviZ's meanings.

    Attributes
    ----------
    backend : {"matplotlib", "plotly", "bokeh", "none"}
    plot_collection : PlotCollection
        Draw into the panels of an earlier call.
    labeller : arviz_base.labels.BaseLabeller
    visuals : dict
        By the name of a visual, keyword arguments for it, or False to leave it out.
    col_wrap : int
        The number of columns of panels.
    figure_kwargs : dict
        Passed to ``PlotCollection.wrap``.
    """

    backend: str | None
    plot_collection: PlotCollection | None
    labeller: Any
    visuals: Mapping[str, Any] | None
    col_wrap: int
    figure_kwargs: Mapping[str, Any] | None


class Canvas:
    """A grid of panels with one legend. ``size`` is a panel's width and height in dots."""

    def __init__(
        self, count: int, options: PlotOptions, columns: int = 1, size: tuple[int, int] = (640, 260)
    ) -> None:
        if unknown := sorted(options.keys() - PlotOptions.__optional_keys__):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        collection = options.get("plot_collection")
        default = collection.backend if collection else rcParams["plot.backend"]
        self.backend = options.get("backend") or default
        if self.backend not in ("matplotlib", "plotly", "bokeh", "none"):
            raise ModelError(
                f'backend must be "matplotlib", "plotly", "bokeh" or "none", not {self.backend!r}.'
            )
        if self.backend in ("plotly", "bokeh") and find_spec(self.backend) is None:
            raise ModelError(
                f"The {self.backend} backend is not installed. Install the extra "
                f"pm_earlystop[{self.backend}], or use matplotlib."
            )
        self.draw = import_module(f"arviz_plots.backend.{self.backend}")
        self.fresh = collection is None
        if collection is None:
            columns = min(options.get("col_wrap", columns), count)
            dots = max(size[0] * columns, 520), size[1] * -(-count // columns) + 70
            figure = dict(options.get("figure_kwargs") or {})
            if "figsize" not in figure:
                inches = self.backend == "matplotlib"
                figure["figsize"] = np.divide(dots, 100) if inches else dots
                figure["figsize_units"] = "inches" if inches else "dots"
            if self.backend == "matplotlib":
                figure.setdefault("layout", "constrained")
            panels = xr.Dataset({"panels": ("panel", np.zeros(count))}, {"panel": np.arange(count)})
            collection = PlotCollection.wrap(panels, ["panel"], columns, self.backend, figure)
        self.collection, self.columns = collection, columns
        plots = collection.viz["plot"]
        arrays = plots.data_vars.values() if isinstance(plots, xr.DataTree) else [plots]
        self.targets = [target for each in arrays for target in each.to_numpy().ravel()]
        if len(self.targets) < count:
            raise ModelError(f"This plot has {count} panels, plot_collection {len(self.targets)}.")
        self.visuals = options.get("visuals") or {}
        self.artists: dict[str, list[Any]] = defaultdict(list)
        self.entries: dict[str, dict[str, Any]] = {}
        self.panels: list[Panel] = []
        lengths = {"color": 10, "linestyle": 4, "marker": 6}
        self.cycles = {key: list(self.draw.get_default_aes(key, n)) for key, n in lengths.items()}

    def literal(self, label: str) -> str:
        """``label`` in a form that the backend will not read as markup or mathematics."""
        if self.backend == "matplotlib":
            return label.replace("$", r"\$")
        if self.backend == "plotly":
            return html.escape(label, quote=False).replace("$", "&#36;")
        if self.backend == "bokeh":
            return label.replace("$", "$\u200b").replace("\\", "\\\u200b")
        return label

    def panel(
        self,
        xlabel: str = "",
        ylabel: str = "",
        x: Scale = LINEAR,
        y: Scale = LINEAR,
        title: str = "",
    ) -> Panel:
        panel = Panel(self, self.targets[len(self.panels)], x, y)
        self.panels.append(panel)
        small: Any = {"size": 10 if self.backend == "matplotlib" else 13}
        for visual, label in (("xlabel", xlabel), ("ylabel", ylabel), ("title", title)):
            if label:
                style = small if visual == "title" else {}
                panel.add(visual, getattr(self.draw, visual), self.literal(label), **style)
        return panel

    def finish(self) -> PlotCollection:
        for panel in self.panels:
            panel.finish()
        for visual, artists in self.artists.items():
            held = np.fromiter(artists, object, len(artists))
            self.collection.viz[visual] = xr.Dataset({"artists": (f"{visual}_index", held)})
        if self.entries and self.fresh and self.visuals.get("legend") is not False:
            self._legend()
        return self.collection

    def _legend(self) -> None:
        styles, placement = list(self.entries.values()), dict[str, Any]()
        if self.backend == "matplotlib":
            wide = max(map(len, self.entries)) > 26
            placement = {"loc": "outside lower center", "frameon": False, "fontsize": 9}
            placement["ncols"] = 2 if wide else min(len(styles), 4 - (len(styles) > 4))
        else:
            styles = [{k: v for k, v in s.items() if k not in ("marker", "alpha")} for s in styles]
            solid = {"linestyle": self.cycles["linestyle"][0]}
            styles = [s | solid if s.get("linestyle") == "none" else s for s in styles]
        row, column = divmod(len(self.panels) - 1, self.columns)
        if self.backend == "plotly":
            placement = {"legend_orientation": "h", "legend_y": -0.25 / (row + 1)}
        elif self.backend == "bokeh":
            placement = {"side": "below", "legend_target": (row, column)}
            placement["ncols"] = 1 if self.columns > 1 else 2
        labels = [self.literal(label) for label in self.entries]
        placement |= self.visuals.get("legend", {})
        self.draw.legend(self.collection, styles, labels, update_visuals=False, **placement)


def shortened(label: str, most: int = _LONGEST_LABEL) -> str:
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


class Panel:
    """One set of axes. Coordinates are given untransformed.

    A colour, line style or marker may be given as its place in the backend's cycle.
    """

    def __init__(self, canvas: Canvas, target: Any, x: Scale, y: Scale) -> None:
        self.canvas, self.target, self.draw = canvas, target, canvas.draw
        self.scales = {"x": x, "y": y}
        self.seen: dict[str, list[Array]] = {"x": [], "y": []}
        self.limits: dict[str, Array] = {}

    def add(
        self, visual: str, function: Any, *arguments: Any, legend: str = "", **style: Any
    ) -> None:
        own = self.canvas.visuals.get(visual, {})
        if own is False:
            return
        for key, cycle in self.canvas.cycles.items():
            if isinstance(style.get(key), int):
                style[key] = cycle[style[key] % len(cycle)]
        style |= {} if own is True else own
        self.canvas.artists[visual].append(function(*arguments, self.target, **style))
        if legend:
            entry = {key: value for key, value in style.items() if key in _IN_LEGEND}
            if function is self.draw.fill_between_y:
                entry["width"] = 8
            if function is self.draw.scatter:
                entry["linestyle"] = "none"
            self.canvas.entries.setdefault(legend, entry)

    def _on(self, axis: str, values: Any) -> Array:
        placed = np.atleast_1d(self.scales[axis](values))
        self.seen[axis].append(placed)
        return placed

    def _series(self, x: Any, *ys: Any) -> list[Array]:
        """Finite points only, and no more than can be told apart."""
        columns = np.broadcast_arrays(self._on("x", x), *(self._on("y", y) for y in ys))
        kept = np.flatnonzero(np.isfinite(columns).all(axis=0))
        if kept.size > _MOST_POINTS:
            along = np.maximum.accumulate(columns[0][kept])
            picks = np.searchsorted(along, np.linspace(along[0], along[-1], _MOST_POINTS))
            kept = kept[np.unique(picks.clip(0, kept.size - 1))]
        return [column[kept] for column in columns]

    def line(self, visual: str, x: Any, y: Any, legend: str = "", **style: Any) -> None:
        """A line, or a marker where there is only one point."""
        placed, style = self._series(x, y), {"color": 0, "width": 2} | style
        if placed[0].size == 1:
            self.points(visual, x, y, legend, color=style["color"])
        elif placed[0].size:
            self.add(visual, self.draw.line, *placed, legend=legend, **style)

    def guide(self, visual: str, x: Any, y: Any, legend: str, linestyle: int = 1) -> None:
        """A line to compare with."""
        self.line(visual, x, y, legend, color=GRAY, linestyle=linestyle, width=1.5)

    def band(self, visual: str, x: Any, lower: Any, upper: Any, legend: str, color: int) -> None:
        along, *ends = self._series(x, lower, upper)
        style: Any = {"color": color, "legend": legend}
        if along.size == 1:
            bar = np.repeat(along, 2), np.concatenate(ends)
            self.add(visual, self.draw.line, *bar, alpha=0.3, width=8, **style)
        elif along.size:
            self.add(visual, self.draw.fill_between_y, along, *ends, alpha=0.2, **style)

    def points(self, visual: str, x: Any, y: Any, legend: str, **style: Any) -> None:
        """Markers, whose ``size`` is Matplotlib's."""
        across, up = np.broadcast_arrays(self._on("x", x), self._on("y", y))
        area = style.get("size", 36)
        size = {"bokeh": 1.3 * np.sqrt(area), "plotly": 1.7 * area}.get(self.canvas.backend, area)
        if (kept := np.isfinite(across + up)).any():
            style = {"color": 0, "marker": 0} | style | {"size": size, "legend": legend}
            self.add(visual, self.draw.scatter, across[kept], up[kept], **style)

    def rule(self, visual: str, axis: str, value: Any, legend: str = "", **style: Any) -> None:
        """A line across the panel, at ``value`` on ``axis``."""
        place, function = self._on(axis, value)[0], {"x": self.draw.vline, "y": self.draw.hline}
        if self.canvas.backend == "plotly":
            style["exclude_empty_subplots"] = False
        if np.isfinite(place):
            style = {"color": GRAY, "linestyle": 1} | style
            self.add(visual, function[axis], place, legend=legend, **style)

    def rows(self, labels: Sequence[str]) -> Array:
        """Label the vertical axis with categories, first on top, and return their places."""
        places = np.arange(len(labels))[::-1].astype(float)
        size = 9 if self.canvas.backend == "matplotlib" else 11
        labels = [self.canvas.literal(shortened(each, 30)) for each in labels]
        self.draw.yticks(places, labels, self.target, size=size)
        self.limits["y"] = np.array([-0.6, len(labels) - 0.4])
        return places

    def limit(self, axis: str, low: Any, high: Any) -> None:
        ends = self.scales[axis]([low, high])
        if np.isfinite(ends).all() and ends[1] > ends[0]:
            self.limits[axis] = ends + 0.04 * np.ptp(ends) * np.array([-1, 1])

    def image(self, visual: str, pixels: Array, low: float, high: float, diverging: bool) -> None:
        """A picture. ArviZ has no image visual, so each backend's own is used."""
        backend, target, upward = self.canvas.backend, self.target, pixels[::-1]
        colors = "RdBu_r" if diverging else "gray"
        if backend == "matplotlib":
            artist = target.imshow(pixels, vmin=low, vmax=high, cmap=colors)
            target.set(xticks=[], yticks=[])
        elif backend == "plotly":
            heatmap = import_module("plotly.graph_objects").Heatmap
            artist = heatmap(z=upward, zmin=low, zmax=high, colorscale=colors, showscale=False)
            target.add_trace(artist)
            target.update_xaxes(visible=False)
            target.update_yaxes(visible=False)
        elif backend == "bokeh":
            palette = "RdBu11" if diverging else "Greys256"
            mapper = import_module("bokeh.models").LinearColorMapper(palette, low=low, high=high)
            height, width = pixels.shape
            artist = target.image([upward], x=0, y=0, dw=width, dh=height, color_mapper=mapper)
            target.axis.visible = target.grid.visible = False
        else:
            target.append(artist := {"function": "image", "pixels": pixels})
        self.canvas.artists[visual].append(artist)

    def finish(self) -> None:
        for axis, scale in self.scales.items():
            seen = np.concatenate([[], *self.seen[axis]])
            seen = seen[np.isfinite(seen)]
            if seen.size and np.ptp(seen) == 0 and axis not in self.limits and scale != LINEAR:
                self.limits[axis] = seen[0] + np.array([-1, 1]) * (0.5 if scale.whole else 0.3)
            ends = self.limits.get(axis, seen)
            if ends.size and (ticks := scale.ticks(ends.min(), ends.max())) and ticks[0].size:
                getattr(self.draw, f"{axis}ticks")(ticks[0].tolist(), ticks[1], self.target)
            if axis in self.limits:
                getattr(self.draw, f"{axis}lim")(tuple(self.limits[axis].tolist()), self.target)
