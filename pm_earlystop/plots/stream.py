"""A stream's loss, rate and weights."""

from typing import Any, Unpack

from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.tree import require
from .axes import LOG, positive_scale
from .canvas import Canvas, PlotOptions, shortened
from .shared import GRAY


def plot_stream(
    stream: Any, *, max_elements: int = 6, **options: Unpack[PlotOptions]
) -> PlotCollection:
    """Plot a stream's predictive loss, its rate, its effective memory and its first coefficients.

    The visuals are ``loss``, ``running``, ``rate``, ``memory`` and ``coefficients``.

    Parameters
    ----------
    stream : Stream or DataTree
        A stream, or its ``result()``.
    max_elements : int
        How many coefficients to draw, of at most 12.
    **options
        See `PlotOptions`.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> stream, rows = pes.Stream(pes.datasets.diabetes_model()), pes.datasets.diabetes_split()[1]
    >>> predicted = stream.update({"X": rows.drop(columns="y"), "y": rows["y"]})
    >>> figure = pes.plot_stream(stream)
    """
    dt = stream.result() if callable(getattr(stream, "result", None)) else stream
    require(dt, "stream")
    data = dt["stream"].to_dataset()
    if data.sizes["row"] == 0:
        raise ModelError("The stream has seen no rows yet. Call update first.")
    canvas, rows = Canvas(4, options, size=(640, 160)), data["row"]
    unit = 1000 if rows[-1] >= 20_000 else 1
    rows = rows / unit
    recent = data["loss"].rolling(row=data.sizes["row"] // 40 + 1, min_periods=1).mean()
    panel = canvas.panel("", "predictive loss")
    panel.line("loss", rows, recent, color=canvas.colors[0], legend="recent")
    panel.line(
        "running",
        rows,
        data["running_loss"],
        color=GRAY,
        linestyle=canvas.dashes[1],
        legend="since the start",
    )
    canvas.panel("", "rate", y=positive_scale(data["rate"])).line(
        "rate", rows, data["rate"], color=canvas.colors[0]
    )
    canvas.panel("", "memory (rows)", y=LOG).line(
        "memory", rows, data["memory"], color=canvas.colors[0]
    )
    panel = canvas.panel("rows seen" if unit == 1 else "thousands of rows seen", "coefficient")
    for i, label in enumerate(data["coefficient"].to_numpy()[:max_elements]):
        panel.line(
            "coefficients",
            rows,
            data["coefficients"][:, i],
            color=canvas.colors[1 + i % 9],
            legend=shortened(label, 26),
        )
    return canvas.finish()
