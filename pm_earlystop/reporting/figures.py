"""The report's figures: which a result supports, and drawing them."""

import warnings
from base64 import b64encode
from collections.abc import Callable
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
from ..plots.tipping import plot_tipping
from ..plots.tradeoff import plot_tradeoff

_COLORS = "#0072b2 #e69f00 #c2185b #009e73 #6a3d9a #d55e00 #56b4e9 #8c6d31 #333333 #999933"
_STYLE: Any = {
    # Text stays text, so the reader's browser finds fonts for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "pm_earlystop",
    "text.usetex": False,
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=_COLORS.split()),
}


_PLOTS: dict[str, Callable[..., Any]] = {
    "error_curve": plot_error,
    "residuals": plot_images,
    "raking": plot_raking,
    "iteration_stats": plot_discrepancy,
    "comparison": plot_equivalence,
    "iterates": plot_path,
    "estimate": plot_shrinkage,
    "sensitivity": plot_sensitivity,
    "sensitivity_prior": partial(plot_sensitivity, sweep="prior", max_elements=4),
    "sensitivity_tipping": plot_tipping,
    "sensitivity_start": partial(plot_sensitivity, sweep="start"),
    "calibration": plot_calibration,
    "tradeoff": plot_tradeoff,
    "stream": plot_stream,
    "learning_curve": plot_learning_curve,
}


def figures(dt: xr.DataTree) -> dict[str, str]:
    """Each figure that ``dt`` supports, by the name under which the page has its caption."""
    groups = set(dt.children)
    if dt.attrs.get("method") == "ipf":
        groups = {"raking", "iteration_stats"} if dt.attrs["rule"] == "chi2" else {"raking"}
    elif "residuals" in groups or "stream" in groups:
        groups -= {"iterates", "estimate"}
    return {name: _drawn(plot, dt) for name, plot in _PLOTS.items() if name in groups}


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
