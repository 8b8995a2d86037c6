"""Sentences about the estimates and their priors."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from ..core.levels import BAND
from .estimates import estimates, table_of
from .focus import focus_of
from .labels import frame_of

NAMED = 4  # Quantities in one sentence,
_LISTED = 30  # and bare labels.
_ENTRIES = 8  # Of a sparse path, in order.
_CLEAR = 2.0  # Standard errors from which one prior is said to predict better.


def listed(items: Sequence[str], most: int = NAMED, separator: str = ", ") -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def _has_posterior(dt: xr.DataTree) -> bool:
    return "posterior" in dt.children and "failure" not in dt["posterior"].attrs


def is_matched(dt: xr.DataTree) -> bool:
    """Whether the stop's scale is known. The root of the time says little of a sparse prior's."""
    return dt.attrs["prior"] != "sparse" or "comparison" in dt.children


def focus(dt: xr.DataTree) -> Iterator[str]:
    if not (places := focus_of(dt)):
        return
    frame = table_of(dt, places)
    for label, row in frame.head(NAMED).iterrows():
        words = f"{label} is estimated at {row['estimate']:.3g}"
        if _has_posterior(dt) and np.isfinite(row["mean"]):
            words += (
                f". Under your model its posterior is {row['mean']:.3g} ± {row['sd']:.2g}, with "
                f"{BAND:.0%} between {row['lower']:.3g} and {row['upper']:.3g}"
            )
        yield f"{words}."
    if len(frame) > NAMED:
        yield f'The other {len(frame) - NAMED:,} in focus are in summary(dt, kind="estimates").'


def implied_priors(dt: xr.DataTree) -> Iterator[str]:
    if "priors" not in dt.children:
        return
    roles = frame_of(dt["roles"])
    frame = frame_of(dt["priors"]).join(roles)
    if not (freed := frame[frame["role"] == "freed"]).empty:
        freed = freed.sort_values("z", key=abs, ascending=False)
        names = listed([f"{label} (z = {z:.1f})" for label, z in freed["z"].items()])
        yield f"Too large for the common scale, and so freed from it: {names}."
    shrunk = frame[frame["role"] == "shrunk"].sort_values("size", ascending=False, kind="stable")
    if (
        dt.attrs["iteration"]
        and is_matched(dt)
        and len(shrunk)
        and shrunk["implied_sd"].notna().all()
    ):
        rows = shrunk[["implied", "written"]].itertuples()
        words = ["the prior of {} is {}, where you wrote {}".format(*row) for row in rows]
        yield f"In the variables' own units, {listed(words, separator='; ')}."


def entries(dt: xr.DataTree) -> Iterator[str]:
    entered = frame_of(dt["entries"]).query(f"iteration <= {int(dt.attrs['iteration'])}").index
    if entered.size:
        names = listed(list(entered), _ENTRIES)
        yield f"By the stop, these effects have entered, in this order: {names}."


def against_posterior(dt: xr.DataTree) -> Iterator[str]:
    attrs = dt["checks"].attrs
    if "posterior" in dt.children and (failure := dt["posterior"].attrs.get("failure")):
        yield (
            f"Your model's posterior cannot be trusted: {failure}. Sample it yourself, with more "
            "draws or in another parameterisation, and pass posterior=."
        )
    if "elpd_written" in attrs:
        gain, error = attrs["elpd_implied"] - attrs["elpd_written"], attrs["elpd_difference_se"]
        winner = "neither the implied prior nor the written one predicts clearly better"
        if abs(gain) > _CLEAR * error:
            pair = (
                ("implied prior", "written one") if gain > 0 else ("written prior", "implied one")
            )
            winner = "the {} predicts better than the {}".format(*pair)
        yield (
            f"By leave-one-out, {winner}: they differ by {abs(gain):.1f} ± {error:.1f} nats. "
            "The implied prior was tuned on these data."
        )
    if not _has_posterior(dt):
        return
    frame = estimates(dt).dropna(subset="gap")
    outside = frame.query("estimate < lower or estimate > upper")
    if len(outside := outside.sort_values("gap", key=abs, ascending=False)):
        words = [
            f"{label} at {row['estimate']:.3g} ({row['lower']:.3g} to {row['upper']:.3g})"
            for label, row in outside.head(NAMED).iterrows()
        ]
        advice = "Put any that matter in focus, or use a sparse prior if few effects are real."
        advice = "Report the posterior for those." if dt.attrs["prior"] == "sparse" else advice
        yield (
            f"Estimates outside their {BAND:.0%} posterior intervals, {len(outside):,} of "
            f"{len(frame):,}: {listed([*words, *outside.index[NAMED:]], _LISTED)}. {advice}"
        )
