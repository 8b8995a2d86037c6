"""What a result found, in a few plain sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from ..core.levels import TOLERATED
from . import effects, robustness
from .summary import summary
from .tree import require, upgraded

_CLOSE = 0.35  # Posterior sds. Such a gap is hard to see in a plot of intervals.
_OVERDISPERSED = 1.5  # Less may be chance, in a small data set.
_SHOWN_AS_ONE = 1.005  # A smaller regret would be printed as 1.00.
_TAIL = 0.025  # Of the realised discrepancy's p-value: a two-sided test at 5%.


def findings(dt: xr.DataTree) -> list[str]:
    """Say what a result found, as the report does.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> pes.findings(pes.fit(pes.datasets.diabetes_model()))[0][:38]
    'The rule chi2_adjusted stops the fit a'
    """
    require(dt)
    dt = upgraded(dt)
    partial = "This result is partial: some of the work was interrupted or failed."
    sentences = [partial] if dt.attrs.get("partial") else []
    for group, describe in _BY_GROUP:
        if group in dt.children:
            sentences += describe(dt)
    return [*sentences, dt.attrs["notes"]] if dt.attrs.get("notes") else sentences


def _stop(dt: xr.DataTree) -> Iterator[str]:
    rule, iteration, status = dt.attrs["rule"], dt.attrs["iteration"], dt.attrs["status"]
    row = summary(dt, kind="stops").loc[rule]
    if "message" in dt.attrs:
        yield dt.attrs["message"]
    elif status == "stopped_at_start":
        yield f"The rule {rule} stops at the start: by its measure the data give no reason to go."
    elif status == "stopped" and iteration == 0:
        yield f"The rule {rule} leaves all that shares the common scale at its start."
    elif status == "converged":
        yield f"The fit converged at iteration {iteration:,}."
    else:
        who = "As asked, the fit stops" if rule == "iteration" else f"The rule {rule} stops the fit"
        used = ""
        if np.isfinite(row.get("df", np.nan)):
            used = f", having used {row['df']:.1f} degrees of freedom on {dt.attrs['rows']:,} rows"
        yield f"{who} at iteration {iteration:,}{used}."
        prior, scale, distance = dt.attrs["prior"], row["prior_scale"], row.get("distance", np.nan)
        if np.isfinite(scale) and effects.is_matched(dt):
            words = f"the {prior} prior of scale {scale:.3g}"
            if prior == "normal":
                words = f"a normal prior {scale:.3g} times as wide as the model's own"
            yield f"That amounts to {words}, centred at the start."
        if np.isfinite(distance):
            close = (
                "close" if distance < _CLOSE else "fairly close" if distance < 1 else "not close"
            )
            gap = f"{distance:.2f} posterior standard deviations"
            yield f"The stopped fit is {close} to that prior's mode: {gap}."
    if "design_effect" in row:
        yield (
            f"The margins are then off by at most {row['margin_error']:.2g} of their targets, and "
            f"the design effect is {row['design_effect']:.3g}."
        )
    if dt.attrs.get("dispersion", 1) > _OVERDISPERSED:
        yield (
            f"The counts vary {dt.attrs['dispersion']:.1f} times more than their distribution "
            "allows. The default rule and the verdicts allow for that, but your model's intervals "
            "do not."
        )


def _checks(dt: xr.DataTree) -> Iterator[str]:
    attrs, table = dt["checks"].attrs, summary(dt, kind="stops")
    if "message" in attrs:
        yield f"There are no verdicts. {attrs['message']}"
        return
    if "reason" in attrs:
        yield f"The verdicts come from {attrs['judge']}, with no band or regret: {attrs['reason']}."
    chosen = dt.attrs["rule"]
    textbook = next((name for name in ("chi2", "deviance") if name in table.index), chosen)
    for rule in dict.fromkeys([chosen, textbook]):
        row, name = table.loc[rule], "this stop"
        if rule != chosen:
            name = f"the textbook {rule} rule, which stops at iteration {row['iteration']:,}"
        if row["verdict"] == "not_reached":
            yield from [f"The textbook {rule} rule {row['diagnosis']}."] * (rule != chosen)
        elif row["verdict"] != "off_path":
            yield _by_risk(row, name) if "reason" in attrs else _by_posterior(row, name)
    if (table["verdict"] == "off_path").any():
        regret = table["path_regret"].iloc[0]
        times = f"{regret:.1f} times" if np.isfinite(regret) else "over twice"
        yield (
            f"No iteration is good: the best has {times} the error of the posterior's own "
            "prediction. Try another start, or use the posterior."
        )


def _by_posterior(row: pd.Series, name: str) -> str:
    cost = "the least on the path"
    if row["regret"] > _SHOWN_AS_ONE:
        cost = f"{row['regret']:.2f} times {cost}, {row['excess']:.2g} nats more"
    cost = f"its expected error is {cost}"
    if row["verdict"] != "ok":
        return f"The posterior disagrees with {name}: it is too {row['verdict']}, and {cost}."
    if row["regret"] > TOLERATED:
        return f"The posterior is too uncertain to fault {name}, though {cost}."
    return f"The posterior finds no fault with {name}: {cost}."


def _by_risk(row: pd.Series, name: str) -> str:
    cost = "the least on the path"
    if row["excess"] > 0:
        cost = f"{row['excess']:,.1f} ± {row['excess_se']:,.1f} nats above {cost}"
    if row["verdict"] == "ok":
        return f"They find no fault with {name}: its estimated error is {cost}."
    return f"They disagree with {name}: it is too {row['verdict']}, with an error {cost}."


def _model(dt: xr.DataTree) -> Iterator[str]:
    attrs = dt["checks"].attrs
    yield from effects.against_posterior(dt)
    p_value = attrs["model_p_value"]
    if attrs["model_p_value_informative"] and min(p_value, 1 - p_value) < _TAIL:
        amount = "more" if p_value < 0.5 else "less"
        misfit = f"The data scatter {amount} than the model expects (p = {p_value:.3f})"
        yield f"{misfit}, so check the noise model."
    if attrs.get("skipped"):
        yield attrs["skipped"]


def _modes(dt: xr.DataTree) -> Iterator[str]:
    stats, converged = dt["map_stats"], dt["map_stats"]["converged"]
    if "stops" in dt.children:
        return
    if "elpd_loo" in stats and stats["elpd_loo"].notnull().any():
        yield f"Of the scales tried, leave-one-out prefers {float(stats['elpd_loo'].idxmax()):.3g}."
    elif dt.attrs["status"] == "stopped":
        yield f"SGD ran for its epochs at {converged.size} scale(s)."
    else:
        yield f"The mode was found at {int(converged.sum())} of {converged.size} scales."


def _calibration(dt: xr.DataTree) -> Iterator[str]:
    table = summary(dt, kind="calibration")
    rules = table.drop(["fixed_prior", "evidence"], errors="ignore")
    first = rules.index[0]
    yield (
        f"Over {int(dt['calibration']['finished'].sum())} simulated data sets, the median regret "
        f"of {first} is {rules.loc[first, 'regret']:.2f}; the worst rule is "
        f"{rules['regret'].idxmax()}, at {rules['regret'].max():.2f}."
    )
    rule = "chi2" if "chi2" in rules.index else first
    words = rules.loc[rule, "diagnosis"]
    yield f"The {rule} rule {words if words.startswith('always') else f'is {words}'}."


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


_BY_GROUP = (
    ("estimate", effects.focus),
    ("stream", _stream),
    ("stops", _stop),
    ("entries", effects.entries),
    ("stops", effects.implied_priors),
    ("checks", _checks),
    ("checks", _model),
    ("map_stats", _modes),
    ("calibration", _calibration),
    ("sensitivity_prior", robustness.alternatives),
    ("sensitivity_tipping", robustness.tipping),
    ("sensitivity", robustness.diagnoses),
    ("prior_checks", robustness.conflicts),
    ("learning_curve", _learning_curve),
)
