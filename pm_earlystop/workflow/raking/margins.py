"""Tables, survey rows and margins as people have them, matched by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.tables.margins import Margin

type Column = tuple[Array, pd.Index]
"""A code for each cell, and the labels that the codes stand for."""

_ROUNDING = 0.02
"""Totals that differ by more than this share never differ by rounding alone."""


def _amounts(values: Any, what: str) -> Array:
    try:
        amounts = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} must hold numbers: {error}") from error
    if not np.isfinite(amounts).all() or amounts.min(initial=0.0) < 0 or not amounts.any():
        raise ModelError(
            f"{what} must hold finite numbers, none negative and not all zero. Write 0 for an "
            "empty cell."
        )
    return amounts


def as_weights(values: Any) -> Array:
    return _amounts(values, "weights")


def _long(given: Any, what: str, name: Any = None) -> pd.Series:
    """A margin as a Series with a named index. ``name`` names the index, if given."""
    if isinstance(given, xr.DataArray):
        given = given.to_series()
    elif isinstance(given, pd.DataFrame):
        given = given.stack(list(range(given.columns.nlevels)))
    elif isinstance(given, Mapping):
        given = pd.Series(given)
    if not isinstance(given, pd.Series):
        raise ModelError(
            f"{what} must be a DataArray, a pandas Series or crosstab, or a dict, so that it has "
            "labels."
        )
    if name is not None:
        names = list(name) if isinstance(name, tuple) else [name]
        if len(names) != given.index.nlevels:
            raise ModelError(
                f"{what} has {given.index.nlevels} level(s) of labels, but names {len(names)} "
                "column(s)."
            )
        given = given if set(given.index.names) == set(names) else given.rename_axis(names)
    if None in given.index.names:
        raise ModelError(
            f"{what} has labels with no name. Name its index, or pass margins as a dict by "
            "dimension."
        )
    if given.index.has_duplicates:
        raise ModelError(
            f"{what} repeats the labels {given.index[given.index.duplicated()].tolist()[:5]}. Add "
            "them up first."
        )
    return given


def as_table(table: Any) -> xr.DataArray:
    """Combinations that a Series leaves out are empty cells."""
    if not isinstance(table, xr.DataArray):
        long = _long(table, "The table")
        _amounts(long, "The table")
        if long.index.to_frame().isna().any(axis=None):
            raise ModelError(
                "The table has a missing label. Drop those cells, or give them a label."
            )
        places, labels = zip(
            *(pd.factorize(long.index.get_level_values(n)) for n in long.index.names), strict=True
        )
        cells = np.zeros([len(each) for each in labels])
        cells[places] = long.to_numpy(float)
        table = xr.DataArray(
            cells,
            [(str(n), np.asarray(each)) for n, each in zip(long.index.names, labels, strict=True)],
        )
    values = _amounts(table, "The table")
    for axis, dim in enumerate(table.dims):
        index, along = table.get_index(dim), np.moveaxis(values, axis, 0)
        if str(index[-1]).lower() in ("all", "total") and np.allclose(
            along[-1], along[:-1].sum(axis=0)
        ):
            return as_table(table.isel({dim: slice(-1)}))  # The totals of crosstab(margins=True).
        if index.has_duplicates:
            raise ModelError(
                f"The table repeats the labels {index[index.duplicated()].tolist()[:5]} of `{dim}`."
            )
    return table.copy(data=values)


def table_columns(table: xr.DataArray) -> dict[Any, Column]:
    """Codes here broadcast against the table, and are flattened only once combined."""
    grids = np.indices(table.shape, sparse=True)
    return {dim: (grid, table.get_index(dim)) for dim, grid in zip(table.dims, grids, strict=True)}


def frame_columns(frame: pd.DataFrame, names: Sequence[Any]) -> dict[Any, Column]:
    columns = {}
    for name in dict.fromkeys(names):
        if name not in frame.columns:
            raise ModelError(
                f"A margin is over `{name}`, but the frame's columns are "
                f"{list(frame.columns)[:20]}."
            )
        column = frame[name]
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        codes, labels = (
            (column.cat.codes.to_numpy(), column.cat.categories)
            if categorical
            else pd.factorize(column)
        )
        if codes.min() < 0:
            rows = frame.index[codes < 0]
            raise ModelError(
                f"`{name}` is missing in {len(rows)} row(s), such as {rows[:5].tolist()}. Fill "
                "those in, or drop them yourself: no row is dropped silently."
            )
        columns[name] = codes, pd.Index(labels)
    return columns


@dataclass(frozen=True)
class Target:
    """A margin's totals, with the size of the sample behind them if they are estimates."""

    totals: pd.Series
    sample_size: float | None

    @property
    def dims(self) -> list[Any]:
        return list(self.totals.index.names)

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.dims))


def as_targets(margins: Any, sample_sizes: Any) -> list[Target]:
    if isinstance(margins, xr.DataArray | pd.Series | pd.DataFrame):
        margins = [margins]
    keys = list(margins) if isinstance(margins, Mapping) else [None] * len(margins)
    given = list(margins.values()) if isinstance(margins, Mapping) else list(margins)
    if not given:
        raise ModelError("margins is empty. Give at least one.")
    series = [
        _long(each, f"Margin {i + 1 if key is None else repr(key)}", key)
        for i, (key, each) in enumerate(zip(keys, given, strict=True))
    ]
    series = [
        pd.Series(_amounts(each, f"The margin over {list(each.index.names)}"), each.index)
        for each in series
    ]
    if isinstance(sample_sizes, Mapping):
        by_dims = {
            frozenset(k if isinstance(k, tuple) else [k]): size for k, size in sample_sizes.items()
        }
        sizes = [by_dims.pop(frozenset(each.index.names), None) for each in series]
        if by_dims:
            raise ModelError(
                f"sample_sizes names {sorted(map(str, next(iter(by_dims))))}, which is not a "
                "margin."
            )
    else:
        sizes = list(sample_sizes) if np.ndim(sample_sizes) else [sample_sizes] * len(series)
    if len(sizes) != len(series) or not all(size is None or 0 < size < np.inf for size in sizes):
        raise ModelError("sample_sizes must have one positive number, or None, for each margin.")
    return [Target(*pair) for pair in zip(series, sizes, strict=True)]


def _rounding(totals: pd.Series) -> float:
    """Half of the last digit that the totals are given to."""
    values = totals.to_numpy()
    digits = next((d for d in range(-3, 7) if np.allclose(values, values.round(d), 1e-12, 0)), 12)
    return 0.5 * 10.0**-digits


def reconciled(targets: list[Target], own_total: float) -> tuple[list[Target], list[str]]:
    """Margins with one grand total and agreeing overlaps, and notes on what that took."""
    sums = [float(each.totals.sum()) for each in targets]
    errors = [_rounding(each.totals) for each in targets]
    shares = [
        abs(s - 1) <= min(_ROUNDING, e * t.totals.size + 1e-9)
        for s, e, t in zip(sums, errors, targets, strict=True)
    ]
    counted = [i for i, t in enumerate(targets) if t.sample_size is None and not shares[i]]
    total = sums[counted[0]] if counted else own_total
    if (
        not counted
        and not any(shares)
        and np.ptp(sums) <= _ROUNDING * sums[0]
        and sums[0] != targets[0].sample_size
    ):
        total = sums[0]
    notes = []
    for i, target in enumerate(targets):
        if i in counted and abs(sums[i] - total) > 1e-12 * total:
            first = targets[counted[0]]
            allowed = (
                errors[i] * target.totals.size
                + errors[counted[0]] * first.totals.size
                + 1e-9 * total
            )
            if abs(sums[i] - total) > min(allowed, _ROUNDING * total):
                raise ModelError(
                    f"The margin over `{first.name}` totals {total:.10g}, but the one over "
                    f"`{target.name}` totals {sums[i]:.10g}. Make them agree, or give them as "
                    "proportions."
                )
            notes.append(
                f"The margin over {target.name} totalled {sums[i]:.10g}, and was rescaled to "
                f"{total:.10g}."
            )
        elif shares[i] and abs(sums[i] - 1) > 1e-9:
            notes.append(
                f"The proportions over {target.name} summed to {sums[i]:.10g}, and were rescaled "
                "to 1."
            )
    errors = [error * total / own for error, own in zip(errors, sums, strict=True)]
    targets = [
        replace(t, totals=t.totals * (total / own)) for t, own in zip(targets, sums, strict=True)
    ]
    for i, j in combinations([i for i, t in enumerate(targets) if t.sample_size is None], 2):
        if shared := [dim for dim in targets[i].dims if dim in targets[j].dims]:
            targets[j], note = _agreeing(targets[i], targets[j], shared, errors[i], errors[j])
            notes += note
    return targets, notes


def _agreeing(
    first: Target, second: Target, shared: list[Any], *errors: float
) -> tuple[Target, list[str]]:
    groups = [each.totals.groupby(level=shared, observed=True) for each in (first, second)]
    one, other = groups[0].sum().align(groups[1].sum(), fill_value=0.0)
    gap = (one - other).abs()
    if (gap <= 1e-12 * one).all():
        return second, []
    allowed = sum(error * group.size().max() for error, group in zip(errors, groups, strict=True))
    bad = gap > np.minimum(2 * allowed + 1e-9 * one, _ROUNDING * one)
    if bad.any():
        label = gap[bad].idxmax()
        raise ModelError(
            f"The margins over `{first.name}` and `{second.name}` disagree about {shared} = "
            f"{label!r}: "
            f"{one[label]:.10g} against {other[label]:.10g}. Make them agree, or give their "
            "sample_sizes."
        )
    factors = (one / other).fillna(1.0)
    adjusted = second.totals * groups[1].transform(lambda group: factors[group.name])
    return replace(second, totals=adjusted), [
        f"The margin over {second.name} was adjusted, within rounding, to agree with that over "
        f"{first.name}."
    ]


def coded(target: Target, columns: Mapping[Any, Column], cells: Array) -> Margin:
    """Match each of the ``cells`` to one of the target's totals."""
    if unknown := [dim for dim in target.dims if dim not in columns]:
        raise ModelError(
            f"A margin is over `{unknown[0]}`, but the table's dimensions are {list(columns)}."
        )
    labels = [columns[dim][1] for dim in target.dims]
    shape, index = [len(each) for each in labels], target.totals.index
    places = np.array(
        [
            each.get_indexer(index.get_level_values(dim))
            for dim, each in zip(target.dims, labels, strict=True)
        ]
    )
    known = (places >= 0).all(axis=0)
    lookup = np.full(int(np.prod(shape)), -1)
    lookup[np.ravel_multi_index(places[:, known], shape)] = np.flatnonzero(known)
    combined = np.ravel_multi_index([columns[dim][0] for dim in target.dims], shape)
    codes = lookup[combined]
    if codes.min() < 0:
        strays = np.unique(np.broadcast_to(combined, cells.shape)[(codes < 0) & (cells > 0)])
        if strays.size:
            found = pd.MultiIndex.from_arrays(
                [
                    each[at]
                    for each, at in zip(labels, np.unravel_index(strays[:10], shape), strict=True)
                ]
            )
            listed = [each[0] if len(each) == 1 else each for each in found.tolist()]
            raise ModelError(
                f"The data have {listed} for `{target.name}`, which its margin lacks; the margin "
                f"has {index.tolist()[:20]}. Spell the labels alike and give them the same type."
            )
        codes = np.maximum(codes, 0)
    margin = Margin(target.name, codes, cells.shape, target.totals.to_numpy(), target.sample_size)
    empty = (margin.totals(cells.ravel()) == 0) & (margin.targets > 0)
    if empty.any():
        raise ModelError(
            f"`{target.name}` = {index[empty].tolist()[:10]} is empty in the data, so it cannot "
            "reach its target of "
            f"{margin.targets[empty][0]:.10g}. Merge it with another category, or check its "
            "spelling."
        )
    return margin
