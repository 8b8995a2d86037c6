"""Names and values as the user gives them, matched to the graph's free variables."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from .graph import ModelGraph


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def resolve(graph: ModelGraph, name: str, argument: str) -> str:
    """``name``, if it is a free variable."""
    if name in graph.free:
        return name
    if name in graph.deterministics:
        raise ModelError(
            f"{argument} names `{name}`, which is a Deterministic. Name the free variables behind "
            f"it instead: {listed(sorted(graph.reaching([graph.deterministics[name]])))}."
        )
    close = get_close_matches(str(name), graph.free, 1)
    hint = f"Did you mean `{close[0]}`?" if close else f"The free variables are {list(graph.free)}."
    raise ModelError(f"{argument} names `{name}`, which is not a free variable. {hint}")


def by_free_name(
    graph: ModelGraph, given: Mapping[str, Any] | None, argument: str
) -> dict[str, Any]:
    if isinstance(given, xr.DataTree | xr.Dataset):
        # An earlier estimate also holds Deterministics, which follow from the rest.
        return graph.free_values({str(name): value for name, value in given.data_vars.items()})
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"{argument} must map variable names to values, as {{'beta': ...}} does.")
    given = given or {}
    recovered = graph.free_values(given) if argument == "truth" else {}
    for name, part in graph.parts.items():
        if (whole := part.shown_as) in given:
            value = shaped(graph, whole, given[whole], np.zeros(part.shape), argument)
            recovered[name] = part.recover({whole: value})
    aliases = {graph.shown_name(name) for name in recovered}
    plain = {resolve(graph, n, argument): v for n, v in given.items() if n not in aliases}
    return recovered | plain


def shaped(graph: ModelGraph, name: str, value: Any, like: Array, argument: str) -> Array:
    try:
        array = np.asarray(_aligned(graph, name, value), float)
        array = np.array(np.broadcast_to(array, like.shape))
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(
            f"{argument}[{name!r}] must be numbers of shape {like.shape}, with the variable's "
            f"own labels if it has any: {error}"
        ) from error
    if not np.isfinite(array).all():
        raise ModelError(f"{argument}[{name!r}] holds NaN or infinity. Give finite values.")
    return array if like.dtype.kind == "f" else array.astype(like.dtype)


def _aligned(graph: ModelGraph, name: str, value: Any) -> Any:
    """``value`` in the order of the variable's labels, if it has labels of its own."""
    dims = graph.dims.get(name, ())
    labels = {dim: list(graph.coords[dim]) for dim in dims if graph.coords.get(dim) is not None}
    if isinstance(value, pd.Series) and len(dims) == len(labels) == 1:
        return value if isinstance(value.index, pd.RangeIndex) else value.loc[labels[dims[0]]]
    if isinstance(value, xr.DataArray) and set(value.dims) == set(dims):
        return value.sel({d: labels[d] for d in labels if d in value.coords}).transpose(*dims)
    return value


def aligned_draws(graph: ModelGraph, name: str, draws: xr.DataArray) -> Array:
    """Draws with the axes (chain, draw, ...), in the order of the model's own labels."""
    dims = graph.dims.get(name, ())
    if set(draws.dims) == {"chain", "draw", *dims}:
        draws = draws.transpose("chain", "draw", *dims)
        for dim in dims:
            labels = list(graph.coords.get(dim) or ())
            if len(set(labels)) == len(labels) and set(labels) == set(draws[dim].values.tolist()):
                draws = draws.sel({dim: labels})
    return draws.transpose("chain", "draw", ...).to_numpy()
