"""The mean of each observed variable, on the model's own data or on new data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import sparse

from ...core.errors import ModelError, blaming
from ...core.linalg.matrices import Array
from ..graph.graph import Expression, ModelGraph, stripped
from ..outcomes.family import FamilyOutcome
from ..outcomes.forms import read_form
from ..outcomes.outcome import ObservedOutcome
from ..outcomes.reader import read_outcomes
from ..priors.prior import Values
from ..private import mean
from ..tape.tape import evaluate


def new_data(graph: ModelGraph, data: Mapping[str, Any] | None) -> dict[Any, Any]:
    """Values for the graph's Data and for the lengths of their dims."""
    inputs: dict[Any, Any] = {}
    for name, value in (data or {}).items():
        if name not in graph.data:
            raise ModelError(
                f"data names `{name}`, which is not a pm.Data of the model. Those are "
                f"{list(graph.data)}; wrap an input in pm.Data to be able to replace it."
            )
        source = graph.data[name]
        array = value if sparse.issparse(value) else np.asarray(_by_label(graph, name, value))
        if array.ndim != source.ndim:
            raise ModelError(f"data[{name!r}] needs {source.ndim} dimension(s), not {array.ndim}.")
        entries: Any = array.data if sparse.issparse(array) else array
        if entries.dtype.kind not in "biuf" or not np.isfinite(entries).all():
            raise ModelError(f"data[{name!r}] must hold finite numbers. Drop or fill in the rest.")
        exact = np.array_equal(entries.astype(source.dtype, copy=False), entries)
        inputs[source] = array.astype(source.dtype, copy=False) if exact else array
        for dim, length in zip(graph.dims.get(name, ()), array.shape, strict=False):
            if dim is not None and graph.dim_lengths[dim].owner is None:
                inputs[graph.dim_lengths[dim]] = np.asarray(length)
    return inputs


def _by_label(graph: ModelGraph, name: str, value: Any) -> Any:
    """A data frame's columns are matched to the model's labels, where they are those labels."""
    dims = graph.dims.get(name, ())
    labels = graph.coords.get(dims[-1]) if len(dims) == 2 else None
    if labels is not None and hasattr(value, "columns") and set(labels) <= set(value.columns):
        return value[list(labels)]
    return value


def _complete(graph: ModelGraph, outcome: ObservedOutcome) -> tuple[str, Expression]:
    """The distribution over all rows, where PyMC has split off the missing ones."""
    name, rv = outcome.name.removesuffix("_observed"), outcome.rv
    if (complete := graph.observed[outcome.name].complete) is not None:
        return name, complete
    if f"{name}_unobserved" not in graph.free or not hasattr(rv.owner.op, "ndims_params"):
        return outcome.name, rv
    params = [
        each.owner.inputs[0]
        if each.owner and isinstance(each.owner.op, AdvancedSubtensor)
        else each
        for each in map(stripped, rv.owner.op.dist_params(rv.owner))
    ]
    return name, rv.owner.op.make_node(rv.owner.inputs[0], None, *params).default_output()


def means(graph: ModelGraph, values: Values, data: Mapping[str, Any] | None) -> dict[str, Array]:
    inputs, predicted = {**graph.by_input(values), **new_data(graph, data)}, {}
    for outcome in cast(list[ObservedOutcome], read_outcomes(graph, ())):
        name, rv = _complete(graph, outcome)
        with blaming(
            f"`{name}` cannot be predicted from the new data: {{}}. Replace every pm.Data that has "
            "one entry a row, with the same number of rows and the same columns."
        ):
            keep_rows = not data and name == outcome.name
            predicted[name] = _mean(outcome, rv, inputs, keep_rows)
    return predicted


def _mean(
    outcome: ObservedOutcome, rv: Expression, inputs: dict[Any, Any], keep_rows: bool
) -> Array:
    form = read_form(rv)
    if form is None:
        try:
            return evaluate(mean(rv), inputs)
        except NotImplementedError as error:
            raise ModelError(
                f"PyMC knows no mean for the distribution of `{outcome.name}`. Put the quantity "
                "to predict in a Deterministic and read it from the estimate."
            ) from error
    whole = FamilyOutcome(outcome.name, [form.mean], rv, outcome.data, form, form.link)
    eta = evaluate(pt.as_tensor(whole.predictor), inputs).astype(float)
    shapes = [evaluate(each, inputs) for each in form.shapes]
    layout = eta.shape if form.vector else np.broadcast_shapes(*map(np.shape, (eta, *shapes)))
    if keep_rows:
        classes = eta.shape[-1:] if whole.has_labels else ()
        layout = np.broadcast_shapes(layout, (*outcome.data.shape, *classes))
    rows = np.broadcast_to(eta, layout).reshape(-1, *(layout[-1:] if form.vector else ()))
    return replace(whole, layout=layout).family(shapes).mean(np.array(rows)).reshape(layout)
