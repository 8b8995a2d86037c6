"""Sentences about a sensitivity study."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ..core.levels import BAND
from .effects import NAMED, listed
from .labels import belongs
from .tipping import AS_WRITTEN, CONFLICT
from .tree import settings_of


def alternatives(dt: xr.DataTree) -> Iterator[str]:
    """The focus under the model as written, and the range over the alternatives."""
    data, focus = dt["sensitivity_prior"].to_dataset(), settings_of(dt).get("focus") or ()
    labels = data["quantity"].to_numpy().tolist()
    chosen = [label for name in focus for label in labels if belongs(label, name)]
    for label in chosen[:NAMED] if data["reliable"][0] else ():
        frame = data.sel(quantity=label).to_dataframe().query("reliable")
        own, others = frame.loc[AS_WRITTEN], frame.drop(AS_WRITTEN)
        yield (
            f"As written, {label} is {own['mean']:.3g}, with {BAND:.0%} between "
            f"{own['lower']:.3g} and {own['upper']:.3g}."
        )
        if len(others):
            means, positive = others["mean"], others["p_positive"]
            yield (
                f"Under {len(others)} other prior(s) its mean runs from {means.min():.3g} "
                f"({means.idxmin()}) to {means.max():.3g} ({means.idxmax()}), and its chance of "
                f"being positive from {positive.min():.3f} to {positive.max():.3f}."
            )


def tipping(dt: xr.DataTree) -> Iterator[str]:
    data = dt["sensitivity_tipping"].to_dataset()[["sceptical_width", "sceptical_rows"]]
    for label, width, rows in data.to_dataframe().itertuples():
        if np.isnan(width):
            yield f"The interval of {label} includes zero under any normal prior centred at zero."
        else:
            yield (
                f"A prior centred at zero needs an sd below {width:.2g} before the interval of "
                f"{label} reaches zero. That prior is worth {float(f'{rows:.2g}'):,.0f} "
                f"observations, beside your {dt.attrs['rows']:,}."
            )


def diagnoses(dt: xr.DataTree) -> Iterator[str]:
    words = dt["sensitivity"]["diagnosis"].to_series()
    moved = words.index[~words.str.startswith("robust")]
    if words.str.startswith("unknown").all():
        yield "Prior sensitivity is unknown: the posterior at your prior failed its diagnostics."
    elif moved.empty:
        yield "No quantity studied is sensitive to the prior."
    else:
        names = listed(list(moved))
        yield f"Sensitive to the prior: {names} ({moved.size} of {words.size} quantities)."
    if rigid := dt["sensitivity"].attrs.get("unstretchable"):
        yield (
            f"The priors of {rigid} have no scale to stretch, so the sweeps leave them as written. "
            "Name others for them in priors=."
        )
    skipped = (dt.children.get(f"sensitivity_{each}") for each in ("variable", "rule"))
    if any(group is not None and not group["reliable"].all() for group in skipped):
        yield (
            "The sweeps over one variable and over the rules have gaps, where weights failed and a "
            "refit was too dear or failed too. Name any such prior in priors=."
        )


def conflicts(dt: xr.DataTree) -> Iterator[str]:
    frame = dt["prior_checks"].to_dataset()[["written", "conflict_p_value"]].to_dataframe()
    frame = frame[frame["conflict_p_value"] < CONFLICT]
    if len(frame):
        words = [f"{name}, {prior} (p = {p:.1g})" for name, prior, p in frame.itertuples()]
        yield f"The data conflict with the prior of {listed(words, separator='; and of ')}."
