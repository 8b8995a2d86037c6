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

_ROUNDING = 0.02  # Totals that differ by more than this share never differ by rounding alone.
_SAME, _SLACK = 1e-12, 1e-9  # Relative: equal but for floating point, and what sums add to that.
_DECIMALS, _UNROUNDED = range(-3, 7), 12  # People round to thousands at most, millionths at least.
_FEW, _SEVERAL = 5, 20  # Labels that a message quotes: of the faulty ones, and of all.


def amounts_in(values: Any, what: str) -> Array:
    try:
        amounts = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} must hold numbers: {error}") from error
    if not np.isfinite(amounts).all() or amounts.min(initial=0.0) < 0 or not amounts.any():
        raise ModelError(
            f"{what} must hold finite numbers, none negative, not all zero. Write 0 for a blank."
        )
    return amounts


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
            f"{what} must have labels: give a DataArray, a pandas Series or crosstab, or a dict."
        )
    if name is not None:
        names = list(name) if isinstance(name, tuple) else [name]
        if len(names) != given.index.nlevels:
            levels = f"{given.index.nlevels} level(s) of labels"
            raise ModelError(f"{what} has {levels}, but names {len(names)} column(s).")
        given = given if set(given.index.names) == set(names) else given.rename_axis(names)
    if None in given.index.names:
        raise ModelError(
            f"{what} has labels with no name. Name its index, or pass a dict of margins."
        )
    if given.index.has_duplicates:
        repeated = given.index[given.index.duplicated()].tolist()[:_FEW]
        raise ModelError(f"{what} repeats the labels {repeated}. Add them up first.")
    return given


def as_table(table: Any) -> xr.DataArray:
    """Combinations that a Series leaves out are empty cells."""
    if not isinstance(table, xr.DataArray):
        long = _long(table, "The table")
        amounts_in(long, "The table")
        if long.index.to_frame().isna().any(axis=None):
            raise ModelError("The table has a missing label. Drop those cells, or label them.")
        levels = map(long.index.get_level_values, long.index.names)
        places, labels = zip(*map(pd.factorize, levels), strict=True)
        cells = np.zeros([len(each) for each in labels])
        cells[places] = long.to_numpy(float)
        table = xr.DataArray(cells, [*map(np.asarray, labels)], [*map(str, long.index.names)])
    values = amounts_in(table, "The table")
    for axis, dim in enumerate(table.dims):
        index, along = table.get_index(dim), np.moveaxis(values, axis, 0)
        named_total = str(index[-1]).lower() in ("all", "total")
        if named_total and np.allclose(along[-1], along[:-1].sum(axis=0)):
            return as_table(table.isel({dim: slice(-1)}))  # The totals of crosstab(margins=True).
        if index.has_duplicates:
            repeated = index[index.duplicated()].tolist()[:_FEW]
            raise ModelError(f"The table repeats the labels {repeated} of `{dim}`.")
    return table.copy(data=values)


def table_columns(table: xr.DataArray) -> dict[Any, Column]:
    """Codes here broadcast against the table, and are flattened only once combined."""
    grids = np.indices(table.shape, sparse=True)
    return {dim: (grid, table.get_index(dim)) for dim, grid in zip(table.dims, grids, strict=True)}


def frame_columns(frame: pd.DataFrame, names: Sequence[Any]) -> dict[Any, Column]:
    columns = {}
    for name in dict.fromkeys(names):
        if name not in frame.columns:
            present = list(frame.columns)[:_SEVERAL]
            raise ModelError(f"A margin is over `{name}`, but the frame's columns are {present}.")
        column = frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, labels = column.cat.codes.to_numpy(), column.cat.categories
        else:
            codes, labels = pd.factorize(column)
        if codes.min() < 0:
            rows = frame.index[codes < 0]
            raise ModelError(
                f"`{name}` is missing in {len(rows)} row(s), such as {rows[:_FEW].tolist()}. Fill "
                "those in, or drop them yourself: no row is dropped silently."
            )
        columns[name] = codes, pd.Index(labels)
    return columns


@dataclass(frozen=True)
class Totals:
    """A margin's totals, with the size of the sample behind them if they are estimates."""

    series: pd.Series
    sample_size: float | None

    @property
    def dims(self) -> list[Any]:
        return list(self.series.index.names)

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.dims))


def as_totals(margins: Any, sample_sizes: Any) -> list[Totals]:
    if isinstance(margins, xr.DataArray | pd.Series | pd.DataFrame):
        margins = [margins]
    keys = list(margins) if isinstance(margins, Mapping) else [None] * len(margins)
    given = list(margins.values()) if isinstance(margins, Mapping) else list(margins)
    if not given:
        raise ModelError("margins is empty. Give at least one.")
    series = []
    for i, (key, each) in enumerate(zip(keys, given, strict=True)):
        long = _long(each, f"Margin {i + 1 if key is None else repr(key)}", key)
        amounts = amounts_in(long, f"The margin over {list(long.index.names)}")
        series.append(pd.Series(amounts, long.index))
    if isinstance(sample_sizes, Mapping):
        by_dims = {
            frozenset(k if isinstance(k, tuple) else [k]): n for k, n in sample_sizes.items()
        }
        sizes = [by_dims.pop(frozenset(each.index.names), None) for each in series]
        if by_dims:
            stray = sorted(map(str, next(iter(by_dims))))
            raise ModelError(f"sample_sizes names {stray}, which is not a margin.")
    else:
        sizes = list(sample_sizes) if np.ndim(sample_sizes) else [sample_sizes] * len(series)
    if len(sizes) != len(series) or not all(size is None or 0 < size < np.inf for size in sizes):
        raise ModelError("sample_sizes must have one positive number, or None, for each margin.")
    return [Totals(*pair) for pair in zip(series, sizes, strict=True)]


def _rounding(totals: pd.Series) -> float:
    """Half of the last digit that the totals are given to."""
    values = totals.to_numpy()
    exact = (digits for digits in _DECIMALS if np.allclose(values, values.round(digits), _SAME, 0))
    return 0.5 * 10.0 ** -next(exact, _UNROUNDED)


def reconciled(targets: list[Totals], own_total: float) -> tuple[list[Totals], list[str]]:
    """Margins with one grand total and agreeing overlaps, and notes on what that took."""
    sums = [float(each.series.sum()) for each in targets]
    errors = [_rounding(each.series) for each in targets]
    slack = [error * each.series.size for error, each in zip(errors, targets, strict=True)]
    shares = np.abs(np.subtract(sums, 1)) <= np.minimum(_ROUNDING, np.add(slack, _SLACK))
    counted = [i for i, t in enumerate(targets) if t.sample_size is None and not shares[i]]
    total = sums[counted[0]] if counted else own_total
    alike = np.ptp(sums) <= _ROUNDING * sums[0] and sums[0] != targets[0].sample_size
    if alike and not counted and not any(shares):
        total = sums[0]
    notes = []
    for i, target in enumerate(targets):
        if i in counted and abs(sums[i] - total) > _SAME * total:
            first = targets[counted[0]]
            allowed = slack[i] + slack[counted[0]] + _SLACK * total
            if abs(sums[i] - total) > min(allowed, _ROUNDING * total):
                raise ModelError(
                    f"The margin over `{first.name}` totals {total:.10g}, but the one over "
                    f"`{target.name}` totals {sums[i]:.10g}. Make them agree, or give them as "
                    "proportions."
                )
            change = f"{sums[i]:.10g}, and was rescaled to {total:.10g}"
            notes.append(f"The margin over {target.name} totalled {change}.")
        elif shares[i] and abs(sums[i] - 1) > _SLACK:
            change = f"{sums[i]:.10g}, and were rescaled to 1"
            notes.append(f"The proportions over {target.name} summed to {change}.")
    errors = [error * total / own for error, own in zip(errors, sums, strict=True)]
    targets = [
        replace(t, series=t.series * (total / s)) for t, s in zip(targets, sums, strict=True)
    ]
    for i, j in combinations([i for i, t in enumerate(targets) if t.sample_size is None], 2):
        if shared := [dim for dim in targets[i].dims if dim in targets[j].dims]:
            targets[j], note = _agreeing(targets[i], targets[j], shared, errors[i], errors[j])
            notes += note
    return targets, notes


def _agreeing(
    first: Totals, second: Totals, shared: list[Any], *errors: float
) -> tuple[Totals, list[str]]:
    groups = [each.series.groupby(level=shared, observed=True) for each in (first, second)]
    one, other = groups[0].sum().align(groups[1].sum(), fill_value=0.0)
    gap = (one - other).abs()
    if (gap <= _SAME * one).all():
        return second, []
    allowed = sum(error * group.size().max() for error, group in zip(errors, groups, strict=True))
    bad = gap > np.minimum(2 * allowed + _SLACK * one, _ROUNDING * one)
    if bad.any():
        label = gap[bad].idxmax()
        raise ModelError(
            f"The margins over `{first.name}` and `{second.name}` disagree about {shared} = "
            f"{label!r}: {one[label]:.10g} against {other[label]:.10g}. Make them agree, or give "
            "their sample_sizes."
        )
    factors = (one / other).fillna(1.0)
    adjusted = second.series * groups[1].transform(lambda group: factors[group.name])
    note = f"The margin over {second.name} was adjusted, within rounding, to agree with that over"
    return replace(second, series=adjusted), [f"{note} {first.name}."]


def coded(target: Totals, columns: Mapping[Any, Column], cells: Array) -> Margin:
    """Match each of the ``cells`` to one of the target's totals."""
    if unknown := [dim for dim in target.dims if dim not in columns]:
        raise ModelError(f"A margin is over `{unknown[0]}`, but the table is over {list(columns)}.")
    labels = [columns[dim][1] for dim in target.dims]
    shape, index = [len(each) for each in labels], target.series.index
    levels = map(index.get_level_values, target.dims)
    places = np.array([own.get_indexer(given) for own, given in zip(labels, levels, strict=True)])
    known = (places >= 0).all(axis=0)
    lookup = np.full(int(np.prod(shape)), -1)
    lookup[np.ravel_multi_index(places[:, known], shape)] = np.flatnonzero(known)
    combined = np.ravel_multi_index([columns[dim][0] for dim in target.dims], shape)
    codes = lookup[combined]
    if codes.min() < 0:
        strays = np.unique(np.broadcast_to(combined, cells.shape)[(codes < 0) & (cells > 0)])
        if strays.size:
            lacked = pd.MultiIndex(labels, np.unravel_index(strays[:_FEW], shape))
            listed = [each[0] if len(each) == 1 else each for each in lacked.tolist()]
            raise ModelError(
                f"The data have {listed} for `{target.name}`, which its margin lacks; the margin "
                f"has {index.tolist()[:_SEVERAL]}. Give the labels the same spelling and type."
            )
        codes = np.maximum(codes, 0)
    margin = Margin(target.name, codes, cells.shape, target.series.to_numpy(), target.sample_size)
    empty = (margin.totals(cells.ravel()) == 0) & (margin.targets > 0)
    if empty.any():
        raise ModelError(
            f"`{target.name}` = {index[empty].tolist()[:_FEW]} is empty in the data, so it cannot "
            f"reach its target of {margin.targets[empty][0]:.10g}. Merge it with another "
            "category, or check its spelling."
        )
    return margin
