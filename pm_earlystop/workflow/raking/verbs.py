"""Raking tables and survey weights to margins."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.path.choices import as_rule
from ...core.path.driver import KEPT_ENTRIES, Path
from ...core.path.rules.discrepancy import ChiSquared
from ...core.path.rules.fixed import Convergence, Iteration
from ...core.tables.margins import Margin
from ...core.tables.path import rake_path
from ...core.tables.raking import TOLERANCE, RakingProblem
from ...model.graph.distributions import entropy_prior
from ...model.tape.operators import linear_map
from ...results import tree
from ...results.labels import Labels, storable
from ..shared.groups import path_groups
from ..shared.runtime import public, warn, whole_number
from ..shared.settings import stored
from . import margins as reading

type Margins = Sequence[Any] | Mapping[Any, Any]
type Sizes = float | Sequence[float | None] | Mapping[Any, float] | None

_MAX_ITER = 5000  # Sweeps: seconds of work, and enough for a damped path.
_FEW_CELLS = 1000  # So small a table costs nothing, even with more cells than rows.
_KEPT_WEIGHTS = KEPT_ENTRIES // 4  # Spreading more iterates over rows takes longer than raking.


@public
def rake(
    table: xr.DataArray | pd.DataFrame | pd.Series,
    margins: Margins,
    *,
    sample_sizes: Sizes = None,
    stop: Any = "auto",
    max_iter: int = _MAX_ITER,
) -> xr.DataTree:
    """Scale a table to its margins by iterative proportional fitting (Deming and Stephan 1940).

    The limit is the table of greatest entropy, relative to ``table``, that meets the margins.
    Empty cells stay empty. If the margins are estimates, meeting them exactly fits their noise:
    given their ``sample_sizes``, the steps are damped, and stop when the margins' chi-squared
    falls to its expected level.

    Parameters
    ----------
    table : DataArray, crosstab or MultiIndex Series
    margins : list or dict
        DataArrays, Series or crosstabs over any dimensions of the table, matched by label. They
        may overlap, and may be counts or proportions. A dict is keyed by dimension, or by a
        tuple of them.
    sample_sizes : float, list or dict, optional
        For each margin, the size of the sample that estimated it, or None if it is known.
    stop : "auto", int, None or ChiSquared
        By default, the expected chi-squared if any margin is an estimate, else convergence.
    max_iter : int

    Returns
    -------
    DataTree
        ``estimate["table"]`` and its path. ``iteration_stats`` has ``margin_error``,
        ``design_effect`` and ``effective_sample_size``. The status is ``"converged"`` only if
        every margin is met, and ``attrs["notes"]`` tells of any rounding that was reconciled.

    Raises
    ------
    ModelError
        If labels or totals disagree, or no table with these empty cells meets the margins.

    Examples
    --------
    >>> table = pd.crosstab(pd.Series(list("aabb"), name="u"), pd.Series(list("xyxy"), name="v"))
    >>> dt = rake(table, {"u": {"a": 6, "b": 4}, "v": {"x": 5, "y": 5}})
    >>> dt["estimate"]["table"].values
    array([[3., 3.],
           [2., 2.]])
    """
    labelled, coded, notes = _read_table(table, margins, sample_sizes)
    cells = labelled.to_numpy().ravel()
    squares = np.divide(1.0, cells, np.zeros(cells.size), where=cells > 0)
    problem = RakingProblem.of(cells, coded, squares=squares, units=cells.sum())
    coords = {str(dim): labelled.get_index(dim) for dim in labelled.dims}
    labels = Labels({"table": list(coords)}, coords)

    def shown(positions: Array, **leading: Any) -> xr.Dataset:
        tables = positions.reshape(*positions.shape[:-1], *labelled.shape)
        return labels.dataset({"table": tables}, **leading)

    return _raked(problem, shown, KEPT_ENTRIES // cells.size, stop, max_iter, notes)


@public
def rake_weights(
    frame: pd.DataFrame,
    margins: Margins,
    weights: str | Sequence[float] | Array | pd.Series | None = None,
    *,
    bounds: tuple[float | None, float | None] | None = None,
    sample_sizes: Sizes = None,
    stop: Any = "auto",
    max_iter: int = _MAX_ITER,
) -> xr.DataTree:
    """Rake survey weights to margins. No row is dropped or moved.

    Parameters
    ----------
    frame : DataFrame
        One row a respondent. It is not changed.
    margins : dict
        From a column, or a tuple of columns, to a Series or dict of totals or proportions.
    weights : str or array, optional
        The design weights, or their column. By default ones.
    bounds : (float, float), optional
        The least and greatest final weight. Either may be None.
    sample_sizes, stop, max_iter
        As in `rake`.

    Returns
    -------
    DataTree
        ``estimate["weights"]``, in the frame's order, and the rest as from `rake`.

    Examples
    --------
    >>> frame = pd.DataFrame({"cell": list("AAB"), "design": [1, 3, 2]})
    >>> rake_weights(frame, {"cell": {"A": 8, "B": 4}}, "design")["estimate"]["weights"].values
    array([2., 6., 4.])
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise ModelError("frame must be a pandas DataFrame with at least one row.")
    design = _design_weights(frame, weights)
    targets, notes = reading.reconciled(reading.as_totals(margins, sample_sizes), design.sum())
    columns = reading.frame_columns(frame, [dim for target in targets for dim in target.dims])
    shape = [len(labels) for _, labels in columns.values()]
    limits = None
    if bounds is None and np.prod(shape, dtype=float) <= max(len(frame), _FEW_CELLS):
        # Rows that agree in every column get the same factor, so only their cells are iterated.
        which = np.zeros(len(frame), np.intp)
        for (codes, _), length in zip(columns.values(), shape, strict=True):
            which *= length
            which += codes
        cells = np.bincount(which, design, int(np.prod(shape)))
        within = design / np.where(cells > 0, cells, 1.0)[which]
        grids = np.unravel_index(np.arange(cells.size), shape)
        columns = {n: (grid, columns[n][1]) for n, grid in zip(columns, grids, strict=True)}
    else:
        which, cells, within = np.arange(len(frame)), design, np.ones(len(frame))
        if bounds is not None:
            low, high = bounds
            low, high = low or 0.0, np.inf if high is None else high
            if not 0 <= low < high:
                raise ModelError(f"bounds (low, high) must have 0 <= low < high; got {bounds}.")
            limits = np.where(design > 0, low, 0.0), np.where(design > 0, high, 0.0)
    coded = [reading.coded(target, columns, cells) for target in targets]
    squares = np.bincount(which, within**2, cells.size)
    problem = RakingProblem.of(cells, coded, squares, int(np.count_nonzero(design)), limits)
    labels = Labels({"weights": ["row"]}, {"row": frame.index})

    def shown(positions: Array, **leading: Any) -> xr.Dataset:
        spread = positions.take(which, axis=-1)
        return labels.dataset({"weights": np.multiply(spread, within, out=spread)}, **leading)

    return _raked(problem, shown, _KEPT_WEIGHTS // len(frame), stop, max_iter, notes)


def raking_model(
    table: xr.DataArray | pd.DataFrame | pd.Series,
    margins: Margins,
    sample_sizes: Sizes,
    *,
    scale: float = 1.0,
) -> pm.Model:
    """Build the model in which margins are estimates, and the prior is centred on the sample table.

    Each margin is a Poisson sample of the population table. The cells have the entropy prior of
    `centered_model`, so `study` uses EM, and compares and checks it like any other model.

    Parameters
    ----------
    table, margins
        As in `rake`.
    sample_sizes : float, list or dict
        For every margin. Give a known one a very large size.
    scale : float
        The prior's.

    Returns
    -------
    pymc.Model
        Its free variable ``cells`` holds the cells that are not empty, and the Deterministic
        ``table`` holds them all.

    Examples
    --------
    >>> table = xr.DataArray([[20.0, 30.0], [35.0, 15.0]], dims=["u", "v"])
    >>> model = raking_model(table, [xr.DataArray([0.7, 0.3], dims="u")], sample_sizes=200)
    >>> list(model.named_vars)
    ['cells', 'table', 'margin_u']
    """
    labelled, coded, _ = _read_table(table, margins, sample_sizes)
    if known := [margin.name for margin in coded if margin.sample_size is None]:
        remedy = "Give a known margin a very large one."
        raise ModelError(f"The margin over `{known[0]}` has no sample size. {remedy}")
    if not 0 < scale < np.inf:
        raise ModelError(f"scale must be a positive number, not {scale!r}.")
    cells = labelled.to_numpy().ravel()
    alive = np.flatnonzero(cells)
    center = cells[alive] * coded[0].targets.sum() / cells.sum()
    dims = [str(dim) for dim in labelled.dims]
    with pm.Model(coords={dim: labelled.get_index(dim) for dim in dims}, model=None) as model:
        strength = sum(margin.exposure for margin in coded) / scale**2
        free = entropy_prior("cells", center, np.full(alive.size, strength))
        every = pt.zeros(cells.size)[alive].set(free)
        pm.Deterministic("table", every.reshape(labelled.shape), dims=dims)
        for margin in coded:
            seen = margin.totals(cells) > 0
            name = "margin_" + storable(margin.name.replace(", ", "_"))
            while name in model.named_vars:
                name += "_again"
            mean = linear_map(margin.exposure * margin.matrix()[seen][:, alive], free)
            counts = np.round(margin.exposure * margin.targets[seen]).astype(int)
            pm.Poisson(name, mean, observed=counts)
    return model


def _read_table(
    table: Any, margins: Margins, sample_sizes: Sizes
) -> tuple[xr.DataArray, list[Margin], list[str]]:
    labelled = reading.as_table(table)
    cells = labelled.to_numpy()
    targets, notes = reading.reconciled(reading.as_totals(margins, sample_sizes), cells.sum())
    columns = reading.table_columns(labelled)
    return labelled, [reading.coded(target, columns, cells) for target in targets], notes


def _design_weights(frame: pd.DataFrame, weights: Any) -> Array:
    if weights is None:
        return np.ones(len(frame))
    if isinstance(weights, str):
        if weights not in frame.columns:
            raise ModelError(f"weights names `{weights}`, which is not a column of the frame.")
        weights = frame[weights]
    elif isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        if not (weights.index.is_unique and frame.index.isin(weights.index).all()):
            raise ModelError("weights has another index than the frame. Pass its bare values.")
        weights = weights.loc[frame.index]
    design = reading.amounts_in(weights, "weights")
    if design.shape != (len(frame),):
        raise ModelError(f"weights has shape {design.shape}, but the frame has {len(frame)} rows.")
    return design


def _rule(problem: RakingProblem, stop: Any) -> tuple[str, Any]:
    if stop == "auto":
        stop = "chi2" if problem.noisy else None
    rule = as_rule(stop)
    if type(rule) is ChiSquared and problem.noisy:
        return "chi2", ChiSquared(problem.expected_chi2()) if rule.level is None else rule
    if not isinstance(rule, Convergence | Iteration):
        raise ModelError('For raking, stop is an iteration, None or, with sample_sizes, "chi2".')
    return rule.name, rule


def _raked(
    problem: RakingProblem,
    shown: Callable[..., xr.Dataset],
    room: int,
    stop: Any,
    max_iter: int,
    notes: list[str],
) -> xr.DataTree:
    name, rule = _rule(problem, stop)
    max_iter = whole_number(max_iter, "max_iter", 0)
    path, forced = rake_path(problem, name, rule, max_iter)
    if forced:
        note = f"The margins can be met only with {forced} more cell(s) at zero, which were set so."
        notes = [*notes, note]
    status, chosen = path.status(name), path.stops[name]
    iterates = path.thinned(max(room, 2))
    groups = path_groups(path, lambda each: np.sqrt(each.time) if problem.noisy else np.nan)
    positions = np.stack([each.position for each in iterates])
    groups["estimate"] = shown(chosen.position)
    groups["iterates"] = shown(positions, iteration=[int(each.iteration) for each in iterates])
    groups["iteration_stats"] = groups["iteration_stats"].drop_vars("df")
    attrs: Any = {"status": status, "iteration": int(chosen.iteration), "rule": name}
    attrs |= {"method": "ipf", "prior": "entropy", "rows": problem.likelihood.rows}
    if not path.reached[name]:
        attrs["message"] = _shortfall(problem, path, name)
        warn(attrs["message"])
    settings = {
        "margins": [margin.name for margin in problem.margins],
        "sample_sizes": [m.sample_size and float(m.sample_size) for m in problem.margins],
        "stop": [stored(rule)],
        "max_iter": max_iter,
    }
    return tree.build(groups, settings, 0, notes=" ".join(notes), **attrs)


def _shortfall(problem: RakingProblem, path: Path, rule: str) -> str:
    off = f"off by up to {path.stats['margin_error'][-1]:.2g} of their targets"
    if path.status(rule) == "not_reached":
        doubt = " They disagree by more than their sample sizes explain: check both."
        fact = f"The fit converged before the rule {rule!r} fired, with the margins {off}."
        return fact + doubt if problem.noisy else fact
    return (
        f"Raking ended at iteration {path.iterates[-1].iteration} with the margins still {off}, "
        f"against a tolerance of {TOLERANCE:g}. It is slow or cannot meet them: raise max_iter, "
        "or merge sparse categories."
    )
