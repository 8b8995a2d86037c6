"""The report's figures: which a result supports, their captions, and drawing them."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import matplotlib
import xarray as xr
from matplotlib import pyplot
from matplotlib.rcsetup import cycler

from ..plots.calibration import plot_calibration
from ..plots.discrepancy import plot_discrepancy
from ..plots.equivalence import plot_equivalence
from ..plots.error import plot_error
from ..plots.images import plot_images
from ..plots.learning_curve import plot_learning_curve
from ..plots.path import plot_path
from ..plots.raking import plot_raking
from ..plots.sensitivity import plot_sensitivity
from ..plots.shrinkage import plot_shrinkage
from ..plots.stream import plot_stream
from ..plots.tradeoff import plot_tradeoff

_STYLE: Any = {
    # Text stays text, so the reader's browser finds fonts for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "pm_earlystop",
    "text.usetex": False,
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(
        color=[
            "#0072b2",
            "#e69f00",
            "#c2185b",
            "#009e73",
            "#6a3d9a",
            "#d55e00",
            "#56b4e9",
            "#8c6d31",
            "#333333",
            "#999933",
        ]
    ),
}


@dataclass(frozen=True)
class Figure:
    section: str
    alt: str
    caption: str
    source: str


@dataclass(frozen=True)
class _Kind:
    group: str
    section: str
    plot: Callable[..., Any]
    alt: str
    caption: str


_KINDS = (
    _Kind(
        "error_curve",
        "stopping",
        plot_error,
        "Line chart of the error against iteration, with a band and a vertical line at each stop",
        "The error of each iterate, with posterior draws in the place of the truth. A good rule "
        "stops near the bottom.",
    ),
    _Kind(
        "residuals",
        "stopping",
        plot_images,
        "A grid of pictures: the data, the start, each stop and the last iterate, with residuals",
        "Reconstructions on one grey scale. Their residuals run from -3 (blue) to 3 (red), and "
        "should look like noise.",
    ),
    _Kind(
        "raking",
        "stopping",
        plot_raking,
        "Line chart of the largest margin error against the design effect",
        "Each sweep brings the margins closer, and pays with more variable weights.",
    ),
    _Kind(
        "iteration_stats",
        "stopping",
        plot_discrepancy,
        "Line charts of each rule's statistic against iteration, with its level",
        "A rule fires where its statistic falls to its level; the adjusted rule also waits until "
        "no gain is left further on. Any histograms compare your data's discrepancy with that of "
        "replicated data, draw by draw.",
    ),
    _Kind(
        "comparison",
        "prior",
        plot_equivalence,
        "Line charts of the matched prior scale, and of the remaining distance, against iteration",
        "The scale of the centred prior whose mode is nearest to each iterate, and how far apart "
        "the two still are.",
    ),
    _Kind(
        "iterates",
        "prior",
        plot_path,
        "Small line charts of the parameters that moved most, against iteration",
        "The parameters that moved furthest from the start, along the path.",
    ),
    _Kind(
        "estimate",
        "prior",
        plot_shrinkage,
        "Dot plot of each parameter's start, stop, matched mode and maximum likelihood",
        "How far the stop takes each parameter on the way from its start to its "
        "maximum-likelihood value.",
    ),
    _Kind(
        "sensitivity",
        "sensitivity",
        plot_sensitivity,
        "Small line charts of posterior means and intervals against the prior's scale",
        "Posterior means and 89% intervals as the prior narrows and widens. The most sensitive "
        "quantities come first.",
    ),
    _Kind(
        "sensitivity_start",
        "sensitivity",
        partial(plot_sensitivity, sweep="start"),
        "Interval plots of each quantity under each centre of the prior",
        "The same quantities with the prior centred elsewhere.",
    ),
    _Kind(
        "calibration",
        "calibration",
        plot_calibration,
        "Interval plots of each rule's regret and prior scale over simulated data sets",
        "Each rule over simulated data sets. A fixed prior is a single point in the lower panel, "
        "and a rule is a spread. 'Off' is the share that stops at the start or never.",
    ),
    _Kind(
        "tradeoff",
        "stopping",
        plot_tradeoff,
        "Line charts of the optimisation error and the test loss against elapsed time",
        "The training loss keeps falling long after the test loss has stopped improving.",
    ),
    _Kind(
        "stream",
        "stream",
        plot_stream,
        "Line charts of a stream's predictive loss, rate, memory and coefficients against rows "
        "seen",
        "Each row is predicted before it is learned from. A higher rate means a shorter memory.",
    ),
    _Kind(
        "learning_curve",
        "learning_curve",
        plot_learning_curve,
        "Line chart of training and test loss against the number of training rows",
        "Median loss on the training rows (dashed) and on one fixed test set (solid), with 89% "
        "bands over repeats.",
    ),
)


def figures(dt: xr.DataTree) -> Iterator[Figure]:
    groups = set(dt.children)
    if dt.attrs.get("method") == "ipf":
        groups = {"raking", *["iteration_stats"] * (dt.attrs["rule"] == "chi2")}
    elif "residuals" in groups or "stream" in groups:
        groups -= {"iterates", "estimate"}
    for kind in _KINDS:
        if kind.group in groups:
            yield Figure(kind.section, kind.alt, kind.caption, _drawn(kind.plot, dt))


def _drawn(plot: Callable[..., Any], dt: xr.DataTree) -> str:
    """The plot as a data URL. The user's style and open figures are left as they were."""
    with matplotlib.style.context(["default", _STYLE]), pyplot.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, buffer = plot(dt, backend="matplotlib").viz["figure"].item(), BytesIO()
        try:
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        finally:
            pyplot.close(figure)
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
