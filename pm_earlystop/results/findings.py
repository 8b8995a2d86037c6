"""What a result found, in a few plain sentences."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from .summary import summary
from .tree import require


def findings(dt: xr.DataTree) -> list[str]:
    """Say what a result found, as the report does.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> pes.findings(pes.fit(pes.datasets.diabetes_model()))[0][:38]
    'The rule chi2_adjusted stops the fit a'
    """
    require(dt)
    sentences = (
        ["This result is partial: some of the work was interrupted or failed."]
        if dt.attrs.get("partial")
        else []
    )
    for group, describe in _BY_GROUP.items():
        if group in dt.children:
            sentences += describe(dt)
    return sentences


def _stop(dt: xr.DataTree) -> Iterator[str]:
    rule, iteration, status = dt.attrs["rule"], dt.attrs["iteration"], dt.attrs["status"]
    row = summary(dt, kind="stops").loc[rule]
    if "message" in dt.attrs:
        yield dt.attrs["message"]
    elif status == "stopped_at_start":
        yield (
            f"The rule {rule} stops at the start: by its measure the data give no reason to leave "
            "it."
        )
    elif status == "converged":
        yield f"The fit converged at iteration {iteration:,}."
    else:
        who = "As asked, the fit stops" if rule == "iteration" else f"The rule {rule} stops the fit"
        used = (
            f", having used {row['df']:.1f} degrees of freedom on {dt.attrs['rows']:,} rows"
            if np.isfinite(row.get("df", np.nan))
            else ""
        )
        yield f"{who} at iteration {iteration:,}{used}."
        if np.isfinite(row["prior_scale"]):
            unit = (
                "an entropy prior of scale {:.3g}"
                if dt.attrs.get("prior") == "entropy"
                else "a normal prior {:.3g} times as wide as the model's own"
            )
            yield f"That amounts to {unit.format(row['prior_scale'])}, centred at the start."
        if np.isfinite(row.get("distance", np.nan)):
            closeness = (
                "close"
                if row["distance"] < 0.35
                else "fairly close"
                if row["distance"] < 1
                else "not close"
            )
            yield (
                f"The stopped fit is {closeness} to that prior's mode: {row['distance']:.2f} "
                "posterior standard deviations."
            )
    if "design_effect" in row:
        yield (
            f"The margins are then off by at most {row['margin_error']:.2g} of their targets, and "
            f"the design effect is {row['design_effect']:.3g}."
        )
    if dt.attrs.get("notes"):
        yield dt.attrs["notes"]
    if dt.attrs.get("dispersion", 1) > 1.5:
        yield (
            f"The counts vary {dt.attrs['dispersion']:.1f} times more than their distribution "
            "allows. The default "
            "rule allows for that, but the posterior does not, so its verdicts lean towards "
            "'early'."
        )


def _checks(dt: xr.DataTree) -> Iterator[str]:
    attrs, table = dt["checks"].attrs, summary(dt, kind="stops")
    if "message" in attrs:
        yield f"There are no verdicts. {attrs['message']}"
        return
    textbook = next(
        (name for name in ("chi2", "deviance") if name in table.index), dt.attrs["rule"]
    )
    for rule in dict.fromkeys([dt.attrs["rule"], textbook]):
        row = table.loc[rule]
        name = (
            "this stop"
            if rule == dt.attrs["rule"]
            else f"the textbook {rule} rule, which stops at iteration {row['iteration']:,}"
        )
        cost = (
            f"its expected error is {row['regret']:.2f} times the least on the path, "
            f"{row['excess']:.2g} nats more"
        )
        cost = cost if row["regret"] > 1.005 else "its expected error is the least on the path"
        if row["verdict"] == "ok" and row["regret"] > 1.25:
            yield f"The posterior is too uncertain to fault {name}, though {cost}."
        elif row["verdict"] == "ok":
            yield f"The posterior finds no fault with {name}: {cost}."
        elif row["verdict"] != "not_reached":
            yield f"The posterior disagrees with {name}: it is too {row['verdict']}, and {cost}."
        elif rule != dt.attrs["rule"]:
            yield f"The textbook {rule} rule {row['diagnosis']}."
    p_value = attrs["model_p_value"]
    if attrs["model_p_value_informative"] and (p_value < 0.025 or p_value > 0.975):
        amount = "more" if p_value < 0.5 else "less"
        yield (
            f"The data scatter {amount} than the model expects (p = {p_value:.3f}), so check the "
            "noise model."
        )


def _modes(dt: xr.DataTree) -> Iterator[str]:
    stats = dt["map_stats"]
    if "elpd_loo" in stats and stats["elpd_loo"].notnull().any() and "stops" not in dt.children:
        yield f"Of the scales tried, leave-one-out prefers {float(stats['elpd_loo'].idxmax()):.3g}."
    elif dt.attrs["status"] == "stopped" and "stops" not in dt.children:
        yield f"SGD ran for its epochs at {stats['converged'].size} scale(s)."
    elif "stops" not in dt.children:
        yield (
            f"The mode was found at {int(stats['converged'].sum())} of {stats['converged'].size} "
            "scales."
        )


def _calibration(dt: xr.DataTree) -> Iterator[str]:
    table = summary(dt, kind="calibration")
    rules = table.drop(["fixed_prior", "evidence"], errors="ignore")
    first = rules.index[0]
    yield (
        f"Over {int(dt['calibration']['finished'].sum())} simulated data sets, the median regret "
        f"of {first} is "
        f"{rules.loc[first, 'regret']:.2f}; the worst rule is {rules['regret'].idxmax()}, at "
        f"{rules['regret'].max():.2f}."
    )
    rule = "chi2" if "chi2" in rules.index else first
    words = rules.loc[rule, "diagnosis"]
    yield f"The {rule} rule {words if words.startswith('always') else f'is {words}'}."


def _sensitivity(dt: xr.DataTree) -> Iterator[str]:
    diagnoses = dt["sensitivity"]["diagnosis"].to_series()
    moved = diagnoses.index[~diagnoses.str.startswith("robust")]
    if diagnoses.str.startswith("unknown").all():
        yield (
            "Prior sensitivity is unknown: the posterior at the model's own prior failed its "
            "diagnostics."
        )
    elif moved.empty:
        yield "No quantity studied is sensitive to the prior."
    else:
        more = f" and {moved.size - 4} more" if moved.size > 4 else ""
        yield (
            f"Sensitive to the prior: {', '.join(moved[:4])}{more} ({moved.size} of "
            f"{diagnoses.size} quantities)."
        )


def _learning_curve(dt: xr.DataTree) -> Iterator[str]:
    yield f"The learning curve's diagnosis is {dt['learning_curve'].attrs['diagnosis']}"


def _stream(dt: xr.DataTree) -> Iterator[str]:
    if dt["stream"].sizes["row"]:
        last = dt["stream"].isel(row=-1)
        yield (
            f"Over {int(last['row']):,} rows the predictive loss is "
            f"{float(last['running_loss']):.4g} a row, and the fit now remembers about "
            f"{float(last['memory']):,.0f} rows."
        )


_BY_GROUP = {
    "stream": _stream,
    "stops": _stop,
    "checks": _checks,
    "map_stats": _modes,
    "calibration": _calibration,
    "sensitivity": _sensitivity,
    "learning_curve": _learning_curve,
}
