"""Giving arrays the user's names, dims and coords, in a form that netCDF can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.linalg.matrices import Array


def storable(name: str) -> str:
    """A slash separates groups in a DataTree, so a look-alike takes its place in a name."""
    return name.replace("/", "\N{DIVISION SLASH}")


def coordinate(values: Sequence[Any] | Array) -> Array:
    """Numbers, naive times and booleans stay as they are; other labels become text."""
    index = values if isinstance(values, pd.Index) else pd.Index(list(values), tupleize_cols=False)
    index = index if isinstance(index, pd.MultiIndex) else index.infer_objects()
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufMm":
        return index.to_numpy()
    return text([str(value) for value in values])


def text(values: Sequence[str]) -> Array:
    return np.array(values, dtype=str)


@dataclass(frozen=True)
class Labels:
    """The dims of each variable and the coords of each dim."""

    dims: Mapping[str, Sequence[str | None]]
    coords: Mapping[str, Sequence[Any] | None]
    _converted: dict[str, Array] = field(default_factory=dict, repr=False)

    def _coordinate(self, dim: str, length: int) -> Array:
        values = self.coords.get(dim)
        if values is None or len(values) != length:
            return np.arange(length)
        if dim not in self._converted:
            self._converted[dim] = coordinate(values)
        return self._converted[dim]

    def dataset(self, values: Mapping[str, Array], **leading: Any) -> xr.Dataset:
        """The labelled values. ``leading`` has the coords of axes before each variable's own.

        A name of the user's that one of those axes has taken gets a trailing underscore.
        """

        def free(name: str) -> str:
            return f"{name}_" if name in leading else storable(name)

        variables, coords = {}, dict(leading)
        for name, value in values.items():
            shape, named = np.shape(value)[len(leading) :], list(self.dims.get(name, ()))
            named = named if len(named) == len(shape) else [None] * len(shape)
            dims: list[str] = []
            for axis, (dim, length) in enumerate(zip(named, shape, strict=True)):
                label = free(dim or "")
                if not label or label in dims or len(coords.get(label, range(length))) != length:
                    label = f"{free(name)}_dim_{axis}"
                coords.setdefault(label, self._coordinate(dim or "", length))
                dims.append(label)
            variables[free(name)] = ((*leading, *dims), value)
        return xr.Dataset(variables, coords)


def table(columns: Mapping[str, Any], **index: Any) -> xr.Dataset:
    """A Dataset whose variables all have the dims of ``index``."""
    return xr.Dataset({name: (tuple(index), np.asarray(v)) for name, v in columns.items()}, index)


def element_labels(array: xr.DataArray, skip: Sequence[str] = ()) -> list[str]:
    """A label such as ``beta[age]`` for each element, in the order of flattening."""
    dims = [dim for dim in array.dims if dim not in skip]
    if not dims:
        return [str(array.name)]
    grid = pd.MultiIndex.from_product([array[dim].to_numpy() for dim in dims])
    return [f"{array.name}[{', '.join(map(str, labels))}]" for labels in grid]


def belongs(label: str, name: str) -> bool:
    """Whether ``label`` is ``name``, or one of its elements."""
    return f"{label}[".startswith(f"{name}[")


def frame_of(group: xr.DataTree) -> pd.DataFrame:
    return group.to_dataset().to_dataframe()
