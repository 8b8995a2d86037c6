"""Reading a sensitivity study: where conclusions tip, and what to say about each quantity."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from ..core.linalg.matrices import Array
from .labels import belongs, text

AS_WRITTEN, SCEPTICAL = "as written", "sceptical"
NEARBY = 3.0  # A prior this many times narrower or wider than the user's is a fair alternative.
NOTABLE_SHIFT = 0.5  # Posterior sds: a smaller shift leaves the intervals mostly overlapping.
SENSITIVE = 0.05  # ArviZ's threshold for power-scaling sensitivity.
CONFLICT = 0.01  # The p-value below which a prior conflicts with the data.
_NO_SIGN = 0.05  # Posterior sds. A mean within Monte Carlo error of zero has no sign to change.
_SLIGHT = 0.25  # Posterior sds. An interval that moves less and so crosses zero was on the edge.
_NEAR = 2.0  # Within this factor of the written scale, a notable shift is sensitivity by itself.
_ROOM = 1.001  # For rounding.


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


def diagnosed(groups: Mapping[str, xr.Dataset], standard: bool) -> xr.Dataset:
    """The sweep over scale, with what the whole study says of each quantity.

    Of ``standard`` alternatives the sceptical one does not count: it is made to move the focus.
    The wider and the narrower count through the sweep, where that reaches as far.
    """
    sweep = groups["sensitivity"].merge(
        tipping_points(groups["sensitivity"]), combine_attrs="override"
    )
    own, checks = sweep.sel(prior_scale=1.0), groups.get("prior_checks", xr.Dataset())
    sweep = sweep.assign(
        {n: checks[n] for n in ("prior_sensitivity", "likelihood_sensitivity") if n in checks}
    )
    if rules := groups.get("sensitivity_rule"):
        moves = (rules["estimate"].max("rule") - rules["estimate"].min("rule")) / own["sd"]
        sweep["moves_with_rule"] = moves.drop_vars("prior_scale")
    if not own["reliable"]:
        words = "unknown: the posterior at your own prior failed its diagnostics"
        return sweep.assign(diagnosis=("quantity", text([words] * sweep.sizes["quantity"])))
    notes: list[list[str]] = [[] for _ in sweep["quantity"]]
    named, scales = groups.get("sensitivity_prior"), sweep["prior_scale"].to_numpy()
    if named and standard:
        reaches = {"wider": scales.max(), "narrower": 1 / scales.min()}
        swept = [label for label, reach in reaches.items() if reach * _ROOM >= NEARBY]
        named = named.drop_sel(prior=[*swept, SCEPTICAL], errors="ignore")
    found = (
        *_of_the_scale(sweep, own),
        *_of_others(named, "prior", "under the prior", own),
        *_of_others(groups.get("sensitivity_start"), "start", "with the centre", own),
        *_of_powers(checks),
        *_of_bounds(checks),
    )
    for i, note in found:
        notes[i].append(note)
    rows = zip(
        notes,
        (_margin(own) > 0).to_numpy(),
        sweep["interval_tipping_scale"].to_numpy(),
        strict=True,
    )
    sentences = [
        "sensitive: " + "; ".join(each) if each else _robust(*rest) for each, *rest in rows
    ]
    return sweep.assign(diagnosis=("quantity", text(sentences)))


def _within(sweep: xr.Dataset, factor: float) -> xr.Dataset:
    return sweep.sel(prior_scale=slice(1 / factor / _ROOM, factor * _ROOM))


def _tipped(other: xr.Dataset, own: xr.Dataset) -> xr.DataArray:
    """Whether the interval moves, and so comes to include zero or to exclude it."""
    ends = np.maximum(abs(other["lower"] - own["lower"]), abs(other["upper"] - own["upper"]))
    crossed = ((_margin(other) > 0) != (_margin(own) > 0)) & (ends > _SLIGHT * own["sd"])
    return crossed & other["reliable"]


def _of_the_scale(sweep: xr.Dataset, own: xr.Dataset) -> Iterator[tuple[int, str]]:
    tipped = _tipped(_within(sweep, NEARBY), own).any("prior_scale").to_numpy()
    excludes, scales = (_margin(own) > 0).to_numpy(), sweep["interval_tipping_scale"].to_numpy()
    for i in np.flatnonzero(tipped).tolist():
        verb = "includes" if excludes[i] else "excludes"
        yield i, f"its interval {verb} zero past scale {scales[i]:.2g}"
    shifts = _shifts(_within(sweep, _NEAR), own).max("prior_scale").to_numpy()
    for i in np.flatnonzero(shifts > NOTABLE_SHIFT).tolist():
        yield i, f"it moves {shifts[i]:.1f} sd with priors up to twice as narrow or wide"


def _of_others(
    others: xr.Dataset | None, dim: str, phrase: str, own: xr.Dataset
) -> Iterator[tuple[int, str]]:
    if others is None:
        return
    shifts, tipped = (
        each(others, own).transpose("quantity", dim).to_numpy() for each in (_shifts, _tipped)
    )
    labels, excludes = others[dim].to_numpy(), (_margin(own) > 0).to_numpy()
    for i in np.flatnonzero(tipped.any(axis=1)).tolist():
        verb, label = "includes" if excludes[i] else "excludes", labels[np.argmax(tipped[i])]
        yield i, f"its interval {verb} zero {phrase} '{label}'"
    for i in np.flatnonzero(shifts.max(axis=1) > NOTABLE_SHIFT).tolist():
        yield i, f"it moves {shifts[i].max():.1f} sd {phrase} '{labels[np.argmax(shifts[i])]}'"


def _of_powers(checks: xr.Dataset) -> Iterator[tuple[int, str]]:
    if "prior_sensitivity" not in checks:
        return
    alone, names = checks["sensitivity"].fillna(0.0).to_numpy(), checks["variable"].to_numpy()
    conflicts = checks["conflict_p_value"].to_numpy() < CONFLICT
    for i in np.flatnonzero(checks["prior_sensitivity"].to_numpy() >= SENSITIVE).tolist():
        most = np.argmax(alone[:, i])
        conflict = ", which conflicts with the data" if conflicts[most] else ""
        yield i, f"power-scaling moves it, most through the prior of {names[most]}{conflict}"


def _of_bounds(checks: xr.Dataset) -> Iterator[tuple[int, str]]:
    if "past_bound" not in checks:
        return
    pressed = (checks["past_bound"] > 0) & (checks["conflict_p_value"] < CONFLICT)
    for name in checks["variable"][pressed].to_numpy():
        for i, label in enumerate(checks["quantity"].to_numpy()):
            if belongs(label, name):
                yield i, "the data lie past a bound of its prior"


def _shifts(other: xr.Dataset, own: xr.Dataset) -> xr.DataArray:
    return (abs(other["mean"] - own["mean"]) / own["sd"]).where(other["reliable"]).fillna(0.0)


def _robust(excludes: bool, tipping: float) -> str:
    state = f"robust: its interval {'excludes' if excludes else 'includes'} zero"
    if np.isnan(tipping):
        return f"{state} under every prior tried"
    return f"{state} {'down' if tipping < 1 else 'up'} to scale {tipping:.2g}"
