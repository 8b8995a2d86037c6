"""The report's page."""

import json
import os
import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import arviz_stats
import jinja2
import numpy as np
import pandas as pd
import xarray as xr

from ..results import tree
from ..results.findings import findings
from ..results.summary import TABLES, reference_line, route_line, summary
from .figures import figures

_MOST_ROWS, _LONGEST_CELL = 40, 400  # A page of a table, and a paragraph.
_LOO_ROWS, _LOO_DRAWS = range(3, 2001), 100  # PSIS is quick on so few rows, and needs these draws.


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    omitted: int


def report(
    dt: xr.DataTree, path: str | os.PathLike[str], *, title: str = "Early stopping study"
) -> Path:
    """Write a result as one self-contained HTML file, which needs no network and no scripts.

    It opens with the findings, and has a section for each kind of study in ``dt``: use `combine`
    to report several together.

    Parameters
    ----------
    dt : DataTree
        Any result, fresh or loaded. The model is not needed.
    path : str or path
        An existing file is replaced only once the new one is whole.
    title : str

    Returns
    -------
    Path
        The file's absolute path.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> pes.report(pes.study(pes.datasets.diabetes_model()), "study.html").name
    'study.html'
    """
    tree.require(dt)
    dt, target = tree.upgraded(dt), tree.check_writable(path)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    own = dt["posterior"].attrs if "posterior" in dt.children else {}
    page = environment.get_template("report.html.jinja").render(
        title=title,
        findings=findings(dt),
        tables=_tables(dt),
        figures=figures(dt),
        attrs=dt.attrs,
        groups={name: group.attrs for name, group in dt.children.items()},
        reference=reference_line(dt["checks"]) if "checks" in dt.children else "",
        own=route_line(own["route"], own) if "route" in own else "",
        loo=_loo(dt),
    )
    with tree.replacing(target) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return target.resolve()


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        if np.isnan(float(value)):
            return "\N{EN DASH}"
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"  # type: ignore[operator]
    return str(value)[:_LONGEST_CELL]


def _table(frame: pd.DataFrame) -> Table:
    shown = frame.head(_MOST_ROWS).reset_index()
    return Table(
        header=[str(name).replace("_", " ") for name in shown.columns],
        rows=[[_cell(value) for value in row] for row in shown.itertuples(index=False)],
        numeric=[kind.kind in "iuf" for kind in shown.dtypes],
        omitted=len(frame) - len(shown),
    )


def _tables(dt: xr.DataTree) -> dict[str, Table]:
    frames = {kind: summary(dt, kind=kind) for kind in TABLES if kind in dt.children}
    if "stops" in frames:
        frames.pop("map_stats", None)
        unshown = ["reference", "reached", "regret_mcse", "p_value_mcse", "verdict"]
        frames["stops"] = frames["stops"].drop(columns=unshown, errors="ignore")
        if "roles" in frames and "residuals" not in dt.children:
            frames["estimates"] = summary(dt, kind="estimates")
    if "priors" in frames:
        frames["priors"] = frames["priors"][["role", "written", "implied"]]
    if "calibration" in frames:
        shown = ["reached", "iteration", "regret", "regret_90%", "prior_scale", "diagnosis"]
        frames["calibration"] = frames["calibration"][shown]
    if "sensitivity" in frames:
        frame = frames["sensitivity"][["mean", "lower", "upper", "diagnosis"]]
        robust = frame["diagnosis"].str.startswith("robust")
        frames["sensitivity"] = pd.concat([frame[~robust], frame[robust]])
    if "sensitivity_prior" in dt.children:
        shown = ["mean", "lower", "upper", "p_positive", "elpd_difference", "change"]
        frame = summary(dt, kind="alternatives").query("reliable")[shown]
        frames["alternatives"] = frame.loc[frame.index.unique("quantity")[:1]]
    settings = {"seed": str(dt.attrs["seed"])}
    settings |= {k: json.dumps(v, ensure_ascii=False) for k, v in tree.settings_of(dt).items()}
    for name, group in dt.children.items():
        if "settings" in group.attrs and name in TABLES:
            settings[name] = f"seed {group.attrs['seed']}, {group.attrs['settings']}"
    settings["versions"] = ", ".join(map(" ".join, json.loads(dt.attrs["versions"]).items()))
    frames["settings"] = pd.Series(settings, name="value").rename_axis("setting").to_frame()
    return {kind: _table(frame.dropna(axis=1, how="all")) for kind, frame in frames.items()}


def _loo(dt: xr.DataTree) -> dict[str, Any] | None:
    """ArviZ's PSIS leave-one-out, where there is one outcome of a size that keeps it quick."""
    if "log_likelihood" not in dt.children or len(dt["log_likelihood"].data_vars) != 1:
        return None
    (logs,) = dt["log_likelihood"].data_vars.values()
    if logs[0, 0].size not in _LOO_ROWS or np.prod(logs.shape[:2]) < _LOO_DRAWS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            loo = arviz_stats.loo(dt, pointwise=True, reff=1.0)
    except ValueError:
        return None  # A row that every draw fits alike has no tail to smooth.
    return {"elpd": loo.elpd, "se": loo.se, "bad": int((loo.pareto_k > loo.good_k).sum())}
