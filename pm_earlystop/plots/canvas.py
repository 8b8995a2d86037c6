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
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from .axes import LINEAR, Scale

_LONGEST_LABEL = 44
_MOST_POINTS = 400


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


def labeller_of(options: PlotOptions) -> Any:
    return options.get("labeller") or BaseLabeller()


class Canvas:
    """A grid of panels with one legend. ``size`` is a panel's width and height in dots."""

    def __init__(
        self, count: int, options: PlotOptions, columns: int = 1, size: tuple[int, int] = (640, 260)
    ) -> None:
        if unknown := sorted(options.keys() - PlotOptions.__optional_keys__):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        collection = options.get("plot_collection")
        self.backend = options.get("backend") or (
            collection.backend if collection else rcParams["plot.backend"]
        )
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
                figure |= {
                    "figsize": np.divide(dots, 100) if inches else dots,
                    "figsize_units": "inches" if inches else "dots",
                }
            if self.backend == "matplotlib":
                figure.setdefault("layout", "constrained")
            panels = xr.Dataset({"panels": ("panel", np.zeros(count))}, {"panel": np.arange(count)})
            collection = PlotCollection.wrap(panels, ["panel"], columns, self.backend, figure)
        self.collection, self.columns = collection, columns
        plots = collection.viz["plot"]
        arrays = plots.data_vars.values() if isinstance(plots, xr.DataTree) else [plots]
        self.targets = [target for each in arrays for target in each.to_numpy().ravel()]
        if len(self.targets) < count:
            raise ModelError(
                f"This plot has {count} panels, but plot_collection has {len(self.targets)}."
            )
        self.visuals = options.get("visuals") or {}
        self.artists: dict[str, list[Any]] = defaultdict(list)
        self.entries: dict[str, dict[str, Any]] = {}
        self.panels: list[Panel] = []
        self.colors = list(self.draw.get_default_aes("color", 10))
        self.dashes = list(self.draw.get_default_aes("linestyle", 4))
        self.markers = list(self.draw.get_default_aes("marker", 6))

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
        title: str = "",
        x: Scale = LINEAR,
        y: Scale = LINEAR,
    ) -> "Panel":
        panel = Panel(self, self.targets[len(self.panels)], x, y)
        self.panels.append(panel)
        for visual, label in (("xlabel", xlabel), ("ylabel", ylabel), ("title", title)):
            if label:
                size: dict[str, Any] = (
                    {"size": 10 if self.backend == "matplotlib" else 13}
                    if visual == "title"
                    else {}
                )
                panel.add(visual, getattr(self.draw, visual), self.literal(label), **size)
        return panel

    def finish(self) -> PlotCollection:
        for panel in self.panels:
            panel.finish()
        for visual, artists in self.artists.items():
            held = np.empty(len(artists), object)
            for i, artist in enumerate(artists):
                held[i] = artist
            self.collection.viz[visual] = xr.Dataset({"artists": (f"{visual}_index", held)})
        if self.entries and self.fresh and self.visuals.get("legend") is not False:
            self._legend()
        return self.collection

    def _legend(self) -> None:
        wide = max(map(len, self.entries)) > 26
        styles = list(self.entries.values())
        placements: dict[str, dict[str, Any]] = {
            "matplotlib": {
                "loc": "outside lower center",
                "ncols": 2 if wide else min(len(styles), 4 - (len(styles) > 4)),
                "frameon": False,
                "fontsize": 9,
            },
            "plotly": {
                "legend_orientation": "h",
                "legend_y": -0.25 / -(-len(self.panels) // self.columns),
            },
            "bokeh": {
                "side": "below",
                "legend_target": divmod(len(self.panels) - 1, self.columns),
                "ncols": 1 if self.columns > 1 else 2,
            },
        }
        placement = placements.get(self.backend, {})
        if self.backend != "matplotlib":
            styles = [
                {k: v for k, v in style.items() if k in ("color", "linestyle", "width")}
                for style in styles
            ]
            styles = [
                s | {"linestyle": self.dashes[0]} if s.get("linestyle") == "none" else s
                for s in styles
            ]
        labels = [self.literal(label) for label in self.entries]
        self.draw.legend(
            self.collection,
            styles,
            labels,
            update_visuals=False,
            **placement | self.visuals.get("legend", {}),
        )


def shortened(label: str, most: int = _LONGEST_LABEL) -> str:
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


class Panel:
    """One set of axes. Coordinates are given untransformed."""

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
        style |= {} if own is True else own
        self.canvas.artists[visual].append(function(*arguments, self.target, **style))
        if legend:
            entry = {
                k: v
                for k, v in style.items()
                if k in ("color", "linestyle", "width", "marker", "alpha")
            }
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

    def line(self, visual: str, x: Any, y: Any, **style: Any) -> None:
        """A line, or a marker where there is only one point."""
        placed = self._series(x, y)
        if placed[0].size == 1:
            self.points(visual, x, y, color=style["color"], legend=style.get("legend", ""))
        elif placed[0].size:
            self.add(visual, self.draw.line, *placed, **style)

    def band(
        self, visual: str, x: Any, lower: Any, upper: Any, color: Any, legend: str = ""
    ) -> None:
        placed = self._series(x, lower, upper)
        if placed[0].size == 1:
            self.add(
                visual,
                self.draw.line,
                np.repeat(placed[0], 2),
                np.concatenate(placed[1:]),
                color=color,
                alpha=0.3,
                width=8,
                legend=legend,
            )
        elif placed[0].size:
            self.add(
                visual, self.draw.fill_between_y, *placed, color=color, alpha=0.2, legend=legend
            )

    def points(self, visual: str, x: Any, y: Any, size: float = 36, **style: Any) -> None:
        across, up = np.broadcast_arrays(self._on("x", x), self._on("y", y))
        kept = np.isfinite(across + up)
        size = (
            np.sqrt(size) * 1.3
            if self.canvas.backend == "bokeh"
            else size * (1.7 if self.canvas.backend == "plotly" else 1)
        )
        if kept.any():
            self.add(visual, self.draw.scatter, across[kept], up[kept], size=size, **style)

    def rule(self, visual: str, axis: str, value: float, **style: Any) -> None:
        """A line across the panel, at ``value`` on ``axis``."""
        place = self._on(axis, value)[0]
        if np.isfinite(place):
            extra: dict[str, Any] = (
                {"exclude_empty_subplots": False} if self.canvas.backend == "plotly" else {}
            )
            self.add(
                visual, self.draw.vline if axis == "x" else self.draw.hline, place, **style, **extra
            )

    def rows(self, labels: Sequence[str]) -> Array:
        """Label the vertical axis with categories, first on top, and return their places."""
        places = np.arange(len(labels))[::-1].astype(float)
        size = 9 if self.canvas.backend == "matplotlib" else 11
        self.draw.yticks(
            places,
            [self.canvas.literal(shortened(each, 30)) for each in labels],
            self.target,
            size=size,
        )
        self.limits["y"] = np.array([-0.6, len(labels) - 0.4])
        return places

    def limit(self, axis: str, low: float, high: float) -> None:
        ends = self.scales[axis]([low, high])
        if np.isfinite(ends).all() and ends[1] > ends[0]:
            self.limits[axis] = ends + 0.04 * np.ptp(ends) * np.array([-1, 1])

    def image(
        self, visual: str, pixels: Array, low: float, high: float, diverging: bool = False
    ) -> None:
        """ArviZ has no image visual, so each backend's own is used."""
        backend, target = self.canvas.backend, self.target
        if backend == "matplotlib":
            artist = target.imshow(
                pixels, vmin=low, vmax=high, cmap="RdBu_r" if diverging else "gray"
            )
            target.set(xticks=[], yticks=[])
        elif backend == "plotly":
            heatmap = import_module("plotly.graph_objects").Heatmap
            artist = heatmap(
                z=pixels[::-1],
                zmin=low,
                zmax=high,
                colorscale="RdBu_r" if diverging else "gray",
                showscale=False,
            )
            target.add_trace(artist)
            target.update_xaxes(visible=False)
            target.update_yaxes(visible=False)
        elif backend == "bokeh":
            mapper = import_module("bokeh.models").LinearColorMapper(
                "RdBu11" if diverging else "Greys256", low=low, high=high
            )
            artist = target.image(
                [pixels[::-1]],
                x=0,
                y=0,
                dw=pixels.shape[1],
                dh=pixels.shape[0],
                color_mapper=mapper,
            )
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
