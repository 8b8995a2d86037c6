"""Reading a sensitivity study: where conclusions tip, and what to say about each quantity."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ..core.linalg.matrices import Array

NEARBY = 3.0  # A prior this many times narrower or wider than the user's is a fair alternative.
NOTABLE_SHIFT = 0.5  # Posterior sds: a smaller shift leaves the intervals mostly overlapping.
SENSITIVE = 0.05  # ArviZ's threshold for power-scaling sensitivity.
_NO_SIGN = 0.05  # Posterior sds. A mean within Monte Carlo error of zero has no sign to change.
_NEAR_SCALES = slice(0.999 / NEARBY, 1.001 * NEARBY)  # With room for rounding.
_NEAR_SCALES_ALONE = slice(0.299, 3.001)  # The same for one variable's sweep, which has 0.3 and 3.
_OTHER_SWEEPS = {
    "variable": "with the prior of",
    "start": "with the centre",
    "rule": "under the rule",
}


def _crossing(log_scales: Array, values: Array) -> float:
    """The scale nearest to 1 at which ``values`` changes sign."""
    usable = np.isfinite(values)
    log_scales, values = log_scales[usable], values[usable]
    at = np.flatnonzero(values[:-1] * values[1:] < 0)
    roots = log_scales[at] + np.diff(log_scales)[at] * values[at] / (values[at] - values[at + 1])
    return float(np.exp(roots[np.argmin(np.abs(roots))])) if at.size else np.nan


def _margin(sweep: xr.Dataset) -> xr.DataArray:
    """Positive where the interval excludes zero: by how many sds."""
    return np.maximum(sweep["lower"], -sweep["upper"]) / sweep["sd"]


def tipping_points(sweep: xr.Dataset) -> xr.Dataset:
    """The scales nearest to 1 at which each mean's sign, and each interval's verdict, change."""
    sweep = sweep.where(sweep["reliable"]).transpose("quantity", "prior_scale")
    log_scales = np.log(sweep["prior_scale"].to_numpy())
    signed = (sweep["mean"] / sweep["sd"]).where(abs(sweep["mean"]) > _NO_SIGN * sweep["sd"])
    series = {"sign_tipping_scale": signed, "interval_tipping_scale": _margin(sweep)}
    scales = {name: [_crossing(log_scales, r) for r in v.to_numpy()] for name, v in series.items()}
    return xr.Dataset({name: ("quantity", each) for name, each in scales.items()})


def diagnose(groups: Mapping[str, xr.Dataset]) -> list[str]:
    """A sentence for each quantity, beginning with "robust", "sensitive" or "unknown"."""
    sweep = groups["sensitivity"]
    own = sweep.sel(prior_scale=1.0)
    excludes = (_margin(own) > 0).to_numpy()
    if not own["reliable"]:
        return ["unknown: the posterior at your own prior failed its diagnostics"] * excludes.size
    notes: list[list[str]] = [[] for _ in excludes]
    shifts = _shifts(sweep.sel(prior_scale=_NEAR_SCALES), own).max("prior_scale").to_numpy()
    signs, intervals = (sweep[f"{kind}_tipping_scale"].to_numpy() for kind in ("sign", "interval"))
    for i, each in enumerate(notes):
        if 1 / NEARBY <= intervals[i] <= NEARBY:
            verb = "includes" if excludes[i] else "excludes"
            each.append(f"its interval {verb} zero past scale {intervals[i]:.2g}")
        if 1 / NEARBY <= signs[i] <= NEARBY and (excludes[i] or shifts[i] > NOTABLE_SHIFT):
            each.append(f"its sign changes at scale {signs[i]:.2g}")
        if shifts[i] > NOTABLE_SHIFT:
            other_prior = f"a prior {NEARBY:g} times narrower or wider"
            each.append(f"it moves {shifts[i]:.1f} sd with {other_prior}")
    for dim, phrase in _OTHER_SWEEPS.items():
        if (other := groups.get(f"sensitivity_{dim}")) is None:
            continue
        if "prior_scale" in other.dims:
            other = other.sel(prior_scale=_NEAR_SCALES_ALONE)
        moved = _shifts(other, own)
        if dim == "rule":
            # A rule that stops at the start says nothing of any one quantity.
            tipped = (_margin(other) > 0) != (_margin(own) > 0)
            moved = moved.where(tipped & (other["prior_scale"] > 0), 0.0)
        moved = moved.max(set(moved.dims) - {dim, "quantity"}).transpose("quantity", dim)
        for each, by_label in zip(notes, moved.to_numpy(), strict=True):
            if by_label.max() > NOTABLE_SHIFT:
                label = other[dim].to_numpy()[np.argmax(by_label)]
                each.append(f"it moves {by_label.max():.1f} sd {phrase} '{label}'")
    if "prior_sensitivity" in sweep:
        for i in np.flatnonzero(sweep["prior_sensitivity"].to_numpy() >= SENSITIVE).tolist():
            conflict = sweep["likelihood_sensitivity"][i] >= SENSITIVE
            cause = "prior and data conflict" if conflict else "the data say little"
            notes[i].append(f"power-scaling suggests that {cause}")
    return [
        "sensitive: " + "; ".join(each) if each else _robust(excludes[i], intervals[i])
        for i, each in enumerate(notes)
    ]


def _shifts(other: xr.Dataset, own: xr.Dataset) -> xr.DataArray:
    return (abs(other["mean"] - own["mean"]) / own["sd"]).where(other["reliable"]).fillna(0.0)


def _robust(excludes: bool, tipping: float) -> str:
    state = f"robust: its interval {'excludes' if excludes else 'includes'} zero"
    if np.isnan(tipping):
        return f"{state} at every scale tried"
    return f"{state} {'down' if tipping < 1 else 'up'} to scale {tipping:.2g}"
