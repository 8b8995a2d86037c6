"""A result as one table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.errors import ModelError
from ..core.levels import BAND_LEVELS
from .estimates import estimates
from .labels import frame_of
from .tree import require, upgraded

_ROUNDING = 1e-9  # Of a scale.
_STREAM_ROWS = 10  # Enough to show a trend.
GROUP_OF = {"estimates": "estimate", "alternatives": "sensitivity_prior"}
"""The tables whose group has another name."""
_VERDICTS = {
    "ok": "not shown to be wrong",
    "early": "stops too early: going on would lower the error",
    "late": "stops too late: it has begun to fit noise",
    "off_path": "no iteration is good: the path passes far from the best fit",
    "unknown": "no verdict: neither a posterior nor the data can support one",
}


def summary(dt: xr.DataTree, *, kind: str | None = None) -> pd.DataFrame:
    """Tabulate a result: one row a stopping rule, with a verdict in words.

    Parameters
    ----------
    dt : DataTree
        Any result of this package.
    kind : str, optional
        Which table: ``"stops"``, ``"calibration"``, ``"sensitivity"``, ``"learning_curve"``,
        ``"stream"``, ``"map_stats"`` or ``"roles"``. By default the first of these that ``dt`` has.
        ``"estimates"`` sets each element's estimate beside its posterior under your model, with
        their ``gap`` in sds. ``"priors"`` sets each prior as written beside the one that the
        stop amounts to, in the variable's own units. After `sensitivity`, ``"alternatives"`` has
        each quantity under each named prior, and ``"prior_checks"`` a row for each prior.

    Returns
    -------
    DataFrame
        Its ``attrs`` hold the status and, after a check, the reference posterior's diagnostics.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> table = pes.summary(pes.fit(pes.datasets.diabetes_model()))
    >>> bool(table.loc["chi2_adjusted", "reached"])
    True
    """
    require(dt)
    if kind is None:
        kind = next((name for name in TABLES if name in dt.children), "stops")
    if kind not in TABLES:
        raise ModelError(f"kind must be one of {list(TABLES)}, not {kind!r}.")
    require(dt, GROUP_OF.get(kind, kind))
    frame = TABLES[kind](upgraded(dt))
    frame.attrs = {"status": dt.attrs["status"]}
    if kind == "stops" and "checks" in dt.children:
        frame.attrs |= {key: np.asarray(v).tolist() for key, v in dt["checks"].attrs.items()}
    return frame


def reference_line(checks: xr.DataTree | xr.Dataset) -> str:
    """What gave the verdicts: an estimate of risk, or draws with their diagnostics."""
    attrs = checks.attrs
    if "reason" in attrs or "reference" not in attrs:
        return str(attrs["judge"]) if "reason" in attrs else "none"
    return route_line(attrs["reference"], attrs)


def route_line(route: str, attrs: Mapping[str, Any]) -> str:
    routes = {"exact": "exact draws", "laplace": "weighted Laplace", "nuts": "NUTS"}
    routes |= {"hmc": "Hamiltonian Monte Carlo", "user": "your draws"}
    routes["reweighted"] = "your model's draws, reweighted"
    formats = {"pareto_k": "k {:.2f}", "r_hat": "R-hat {:.2f}", "ess": "ESS {:.0f}"}
    formats["divergences"] = "{:.0f} divergences"
    seen = ", ".join(form.format(attrs[key]) for key, form in formats.items() if key in attrs)
    return f"{routes.get(route, route)} ({seen})"


def _stops(dt: xr.DataTree) -> pd.DataFrame:
    frame = frame_of(dt["stops"])[["iteration", "reached", "prior_scale"]]
    stats = frame_of(dt["iteration_stats"])
    for name in ("df", "chi2", "margin_error", "design_effect"):
        if name in stats and stats[name].notna().any():
            frame[name] = stats[name].reindex(frame["iteration"]).to_numpy()
    if "comparison" in dt.children:
        frame["distance"] = frame["iteration"].map(dt["comparison"]["distance"].to_series())
    verb = {"converged": "converges", "diverged": "diverges"}.get(dt["stops"].attrs["ending"])
    ended = f"has not fired by iteration {stats.index[-1]}"
    ended = f"never fires: the fit {verb} first" if verb else ended
    words = pd.Series("not checked against a posterior", frame.index)
    if "checks" in dt.children:
        shown = ["regret", "regret_mcse", "excess", "p_value", "p_value_mcse", "verdict"]
        shown[3:3] = [name for name in ("excess_se", "path_regret") if name in dt["checks"]]
        frame = frame.join(dt["checks"].to_dataset()[shown].to_dataframe())
        words = frame["verdict"].map(_VERDICTS)
    words = words.where(frame["iteration"] > 0, "stops at the start; " + words)
    frame["diagnosis"] = words.where(frame["reached"], ended)
    if "checks" in dt.children:
        frame["reference"] = reference_line(dt["checks"])
        # A terminal hides the middle columns of a wide frame.
        frame.insert(0, "verdict", frame.pop("verdict"))
    return frame


def _calibration(dt: xr.DataTree) -> pd.DataFrame:
    data = dt["calibration"].to_dataset()
    long = data[["reached", "iteration", "prior_scale", "regret", "excess"]].to_dataframe()
    long = long[long["regret"].notna()].groupby("rule", sort=False)
    frame = pd.DataFrame(
        {
            "reached": long["reached"].mean(),
            "iteration": long["iteration"].median(),
            "regret": long["regret"].median(),
            "regret_90%": long["regret"].quantile(0.9),
            "excess": long["excess"].mean(),
            "excess_mcse": long["excess"].sem(),
            "prior_scale": long["prior_scale"].median(),
            "prior_scale_5.5%": long["prior_scale"].quantile(BAND_LEVELS[0]),
            "prior_scale_94.5%": long["prior_scale"].quantile(BAND_LEVELS[1]),
        }
    )
    frame["diagnosis"] = [_variation(row) for _, row in frame.iterrows()]
    return frame


def _variation(row: pd.Series) -> str:
    low, high = row["prior_scale_5.5%"], row["prior_scale_94.5%"]
    if np.isclose(low, high, rtol=_ROUNDING, atol=0):
        return "always stops at the start" if high == 0 else "the same prior on every data set"
    if row["reached"] < BAND_LEVELS[1]:
        return f"not a fixed prior: it never fires on {1 - row['reached']:.0%} of data sets"
    if low == 0:
        return f"not a fixed prior: its scale runs from 0 to {high:.3g} over data sets"
    return f"not a fixed prior: its scale varies {high / low:.3g}-fold over data sets"


def _sensitivity(dt: xr.DataTree) -> pd.DataFrame:
    data = dt["sensitivity"].to_dataset()
    at_own = data[["mean", "lower", "upper"]].sel(prior_scale=1.0, drop=True)
    return at_own.to_dataframe().join(data.drop_dims("prior_scale").to_dataframe())


def _alternatives(dt: xr.DataTree) -> pd.DataFrame:
    frame = dt["sensitivity_prior"].to_dataset().to_dataframe(["quantity", "prior"])
    first = ["mean", "sd", "lower", "upper", "p_positive", "mean_mcse", "interval_mcse"]
    first += ["p_positive_mcse", "elpd_loo", "elpd_difference", "elpd_difference_se"]
    return frame[[*first, *frame.columns.drop(first)]]


def _prior_checks(dt: xr.DataTree) -> pd.DataFrame:
    data = dt["prior_checks"].to_dataset()
    frame = data[["written", "conflict_p_value"]].to_dataframe()
    if "sensitivity" in data:
        alone = data["sensitivity"].to_pandas().dropna(how="all")
        frame = frame.assign(sensitivity=alone.max(axis=1), moves_most=alone.idxmax(axis=1))
    return frame


def _learning_curve(dt: xr.DataTree) -> pd.DataFrame:
    losses = dt["learning_curve"].to_dataset()[["train_loss", "test_loss"]].to_dataframe()
    grouped = losses.groupby(["estimator", "size"], sort=False)
    return grouped.mean().assign(test_loss_mcse=grouped["test_loss"].sem())


def _stream(dt: xr.DataTree) -> pd.DataFrame:
    frame = dt["stream"].to_dataset().drop_dims("coefficient").to_dataframe()
    rows = np.linspace(0, len(frame) - 1, min(len(frame), _STREAM_ROWS))
    return frame.iloc[rows.round().astype(int)]


TABLES: dict[str, Callable[[xr.DataTree], pd.DataFrame]] = {
    "stops": _stops,
    "calibration": _calibration,
    "sensitivity": _sensitivity,
    "alternatives": _alternatives,
    "prior_checks": _prior_checks,
    "learning_curve": _learning_curve,
    "stream": _stream,
    "map_stats": lambda dt: frame_of(dt["map_stats"]),
    "roles": lambda dt: frame_of(dt["roles"]),
    "estimates": estimates,
    "priors": lambda dt: frame_of(dt["roles"])[["role"]].join(frame_of(dt["priors"]), how="inner"),
}
