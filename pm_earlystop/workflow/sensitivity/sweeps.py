"""The sweeps over the priors' scale, one prior's scale, their centre and the stopping rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ...core.checks.comparison import matched_scale
from ...core.linalg.matrices import Array
from ...core.modes.scales import DEFAULT_SCALES
from ...core.path.driver import Path
from ...model.alternatives.targets import Priors
from ...model.priors.prior import Values
from ...results.labels import storable, text
from ...results.tipping import NEARBY
from ..shared.job import Job
from ..shared.settings import Options
from .parts import Part, Row, Task, filled, walk
from .pool import Change, Source

_ONE_AT_A_TIME = (0.1, 0.3, 1.0, 3.0, 10.0)  # Half decades, to ten times the user's own either way.
_MOST_VARIABLES = 20  # That are moved one at a time, since each costs that many fits.
_DEAR_SCALES = 9  # Where each refit needs NUTS.
_NARROWEST = 0.3  # In posterior sds. Under a narrower prior the data have no say.
_LEAST_SCALE = 1e-3  # Of the narrowest swept, for a rule that stops at the start.


def is_dear(base: Source) -> bool:
    """Whether refits need NUTS, so that only those that a diagnosis needs are made."""
    return base.posterior.route == "nuts" or bool(base.reading.roles.at_median)


def default_scales(base: Source) -> Array:
    """From where the priors decide nearly all to ten times the user's own, through 1."""
    if is_dear(base):
        return np.asarray(NEARBY ** np.linspace(-1, 1, _DEAR_SCALES))
    priors, low = base.priors, _ONE_AT_A_TIME[0]
    for name in priors.coefficients.keys() & priors.stretched.keys():
        prior, places = priors.variables.priors[name], priors.coefficients[name]
        if prior.elementwise and prior.free.transform is None:
            ratios = base.values[name].std(axis=0) / prior.widths(priors.variables.point)
            low = min(low, _NARROWEST * np.median(np.ravel(ratios)[places]))
    step = np.log(_ONE_AT_A_TIME[-1] / low) / (DEFAULT_SCALES - 1)
    return np.exp(step * (np.arange(DEFAULT_SCALES) + np.round(np.log(low) / step)))


def _outward(priors: Priors, names: Sequence[str], scales: Array, refits: bool) -> list[Task]:
    """Walks down from 1 and up from it, so that each refit serves the next scales."""
    halves = scales[scales <= 1][::-1], scales[scales > 1]
    places = {name: priors.stretched[name] for name in names}
    return [walk([priors.stretching(places, each) for each in half], refits) for half in halves]


def _in_order(base: Source, results: list[Any], scales: Array) -> list[Row]:
    below = int(np.sum(scales <= 1))
    rows = filled(base, results, [below, scales.size - below])
    return [*rows[:below][::-1], *rows[below:]]


def by_scale(base: Source, scales: Array) -> Part:
    priors, label = base.priors, base.reading.graph.shown_name

    def group(results: list[Any]) -> xr.Dataset:
        table = base.wanted.table(_in_order(base, results, scales), prior_scale=scales)
        others = [name for name in priors.top_level if name not in priors.stretched]
        rigid = [n for n in priors.coefficients | priors.hyperpriors if n not in priors.stretched]
        names = {"stretched": priors.stretched, "untouched": others, "unstretchable": rigid}
        return table.assign_attrs({k: ", ".join(map(label, each)) for k, each in names.items()})

    return Part(_outward(priors, list(priors.stretched), scales, True), group)


def by_variable(base: Source) -> Part:
    priors, scales = base.priors, np.array(_ONE_AT_A_TIME)
    names = list(priors.stretched)[:_MOST_VARIABLES] if len(priors.stretched) > 1 else []

    def group(results: list[Any]) -> xr.Dataset | None:
        pairs = (results[i : i + 2] for i in range(0, len(results), 2))
        rows = [row for pair in pairs for row in _in_order(base, pair, scales)]
        labels = text([storable(priors.variables.graph.shown_name(name)) for name in names])
        return base.wanted.table(rows, variable=labels, prior_scale=scales) if names else None

    return Part([t for n in names for t in _outward(priors, [n], scales, not is_dear(base))], group)


def centers(priors: Priors, start: Any, starts: Any) -> dict[str, Values]:
    """By label: no start, then any that the call has, and then each of ``starts`` on top of it."""
    variables = priors.variables
    if starts and isinstance(starts, Mapping) and set(starts) <= variables.graph.free.keys():
        starts = [starts]
    if not isinstance(starts, Mapping):
        starts = {f"start {i}": each for i, each in enumerate(starts or (), 1)}
    given = variables.checked(start, "start")
    found: dict[str, Values] = {"prior": {}, **({"given": given} if given else {})}
    for label, each in starts.items():
        label = f"{label}_" if label in ("prior", "given") else str(label)
        found[label] = given | variables.checked(each, "starts")
    return found


def by_start(base: Source, job: Job, starts: dict[str, Values]) -> Part:
    priors, settings = base.priors, job.settings
    moving = {priors.whole(name)[0] for name in base.reading.roles.moving}

    def task(start: Values) -> Task:
        moved = (priors.variants[name].centered(start[name]) for name in start if name in moving)
        change, options = list(filter(None, moved)), settings.options | Options(start=start or None)

        def work(pool: Any) -> list[Row]:
            own = Job.create(priors.variables.graph, options, settings.method, settings.rules)
            own, path = own.fitted(everything=False)
            rule = next(iter(path.stops))
            estimate = base.wanted(own.reading.at([path.stops[rule]]), own.reading)[0]
            return [
                pool.under(change).row
                | {"estimate": np.where(path.reached[rule], estimate, np.nan)}
            ]

        return Task(work)

    def group(results: list[Any]) -> xr.Dataset | None:
        rows = filled(base, results, [1] * len(results))
        rows = [{"estimate": np.nan * row["mean"]} | row for row in rows]
        return base.wanted.table(rows, start=text(list(starts))) if rows else None

    return Part([task(each) for each in starts.values()] if len(starts) > 1 else [], group)


def by_rule(base: Source, job: Job, path: Path, least: float) -> Part:
    """Coefficients at the scale that each stop amounts to. Scales that the model has stay free."""
    stops = {name: stop for name, stop in path.stops.items() if path.reached[name]}
    matched = [float(matched_scale(job.problem, job.problem.restore(s))) for s in stops.values()]
    distinct = sorted(set(matched), key=lambda scale: abs(np.log(scale or least)))
    changes = [_implied(base.priors, job, max(each, _LEAST_SCALE * least)) for each in distinct]

    def group(results: list[Any]) -> xr.Dataset | None:
        if not stops:
            return None
        rows = dict(zip(distinct, filled(base, results, [len(distinct)]), strict=True))
        table = base.wanted.table([rows[each] for each in matched], rule=text(list(stops)))
        estimates = base.wanted(job.reading.at(stops.values()), job.reading)
        return table.assign(
            prior_scale=("rule", matched), estimate=(("rule", "quantity"), estimates)
        )

    return Part([walk(changes, not is_dear(base))], group)


def _implied(priors: Priors, job: Job, scale: float) -> Change:
    """With the exempt elements at their own widths, and centred at the job's start."""
    reading, exempt = job.reading, job.reading.problems.exempt
    if reading.problem.geometry.name != "normal" or not np.isfinite(scale):
        return []
    widths = np.full(reading.coordinates.scaled.size, scale)
    widths[exempt.moved] = np.where(np.isnan(exempt.z), 1.0, exempt.widths)[exempt.places >= 0]
    factors: dict[str, Array] = {}
    for name in reading.roles.scaled:
        (whole, places), own = priors.whole(name), widths[reading.coordinates.shrunk_slices[name]]
        if whole in priors.stretched:
            own = own if priors.variants[whole].by_element else np.median(own)
            factors[whole] = factors.get(whole, 1.0) * priors.factors(whole, places, own)
    start = priors.variables.checked(job.settings.options.get("start"), "start")
    return [
        priors.variants[name].stretched(each, start.get(name)) for name, each in factors.items()
    ]
