"""A stream's loss, rate and weights."""

from typing import Any, Unpack

from arviz_plots import PlotCollection

from ..core.errors import ModelError
from ..results.tree import require
from .axes import positive_scale
from .canvas import Canvas, PlotOptions, shortened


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
    panel.line("loss", rows, recent, "recent", width=1.5)
    panel.guide("running", rows, data["running_loss"], "since the start")
    for name, label in (("rate", "rate"), ("memory", "memory (rows)")):
        panel = canvas.panel("", label, y=positive_scale(data[name]))
        panel.line(name, rows, data[name], width=1.5)
    panel = canvas.panel("rows seen" if unit == 1 else "thousands of rows seen", "coefficient")
    for i, label in enumerate(data["coefficient"].to_numpy()[:max_elements]):
        values = data["coefficients"][:, i]
        panel.line("coefficients", rows, values, shortened(label, 26), color=1 + i % 9, width=1.5)
    return canvas.finish()
