"""The posterior of chosen quantities under one centred prior after another, held values fixed."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, cast

import numpy as np
import xarray as xr

from ...core.checks.comparison import matched_scale
from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.modes.scales import DEFAULT_SCALES
from ...core.parallel import Gathered, gather
from ...core.path.driver import Path
from ...core.posterior.conditional import conditional_posterior
from ...core.posterior.weights import describe
from ...core.problem.problem import Problem
from ...model.posteriors.stand_ins import StandIns, stand_ins
from ...model.problem.reading import Reading
from ...results.labels import storable, text
from ..shared.job import Job
from ..shared.runtime import progress, seed_for
from ..shared.settings import Options
from .quantities import Quantities

_ONE_AT_A_TIME = (0.1, 0.3, 1.0, 3.0, 10.0)  # Half decades, to ten times the user's own either way.
_MOST_VARIABLES = 20  # That are moved one at a time, since each costs that many fits.


def sweep_groups(
    job: Job,
    path: Path,
    wanted: Quantities,
    scales: Array | None,
    starts: dict[str, Job],
    count: int,
    executor: Executor | None,
) -> tuple[dict[str, xr.Dataset], Gathered[Any]]:
    """The sweeps over the scale, one variable's scale, the centre and the stopping rule."""
    reading, seed = job.reading, seed_for(job.settings.seed, "sweeps")
    shrunk = reading.roles.shrunk
    grid = np.union1d(_default_scales(job.problem) if scales is None else scales, [1.0])
    by_start = [stand_ins(each.reading, shrunk, held_free=False) for each in starts.values()]
    if None in by_start:
        raise ModelError("Too many variables are fitted for sensitivity. Name more in shrink.")
    helds = [each.reading.held for each in starts.values()]

    def summarize(task: tuple[int, dict[str, Any]]) -> dict[str, Any]:
        """One prior's summary. All get the same random numbers, so their differences are smooth."""
        problems = cast(StandIns, by_start[task[0]])
        widths = np.ones(problems.scaled.size)
        for name, scale in task[1].items():
            widths[problems.coordinates.shrunk_slices[name]] = scale
        rng = np.random.default_rng(seed)
        draws, weights, stats = conditional_posterior(problems, helds[task[0]], widths, count, rng)
        return describe(wanted(problems.natural(draws)), weights) | stats

    stops = {name: stop for name, stop in path.stops.items() if path.reached[name]}
    states = map(job.problem.restore, stops.values())
    matched = [float(matched_scale(job.problem, state)) for state in states]
    singled = shrunk[:_MOST_VARIABLES] if len(shrunk) > 1 else []
    names = text([storable(reading.graph.label(name)) for name in singled])
    sweeps: dict[str, tuple[dict[str, Any], list[Any]]] = {
        "sensitivity": ({"prior_scale": grid}, [(0, dict.fromkeys(shrunk, s)) for s in grid]),
        "sensitivity_variable": (
            {"variable": names, "prior_scale": list(_ONE_AT_A_TIME)},
            [(0, {name: scale}) for name in singled for scale in _ONE_AT_A_TIME],
        ),
        "sensitivity_start": (
            {"start": text(list(starts))},
            [(i, {}) for i in range(len(starts)) if len(starts) > 1],
        ),
        "sensitivity_rule": (
            {"rule": text(list(stops))},
            [(0, _implied_widths(reading, s)) for s in matched],
        ),
    }
    tasks = [task for _, each in sweeps.values() for task in each]
    with progress("Sweeping priors", len(tasks), job.progressbar) as advance:
        fits = gather(summarize, tasks, executor, advance)
    fits.require_any("fits")
    example = next(iter(fits.results.values()))
    blank = {k: False if isinstance(v, bool) else np.nan * np.array(v) for k, v in example.items()}
    rows = iter(fits.results.get(i, blank) for i in range(len(tasks)))
    groups = {
        n: wanted.table([next(rows) for _ in each], **index)
        for n, (index, each) in sweeps.items()
        if each
    }
    if stops:
        groups["sensitivity_rule"]["prior_scale"] = "rule", matched
        estimates = wanted(reading.at(stops.values()))
        groups["sensitivity_rule"]["estimate"] = ("rule", "quantity"), estimates
    return groups, fits


def _implied_widths(reading: Reading, scale: float) -> dict[str, Array]:
    """A stop's prior for each shrunk variable, with the exempt elements at their own widths."""
    exempt, widths = reading.problems.exempt, np.full(reading.coordinates.scaled.size, scale)
    widths[exempt.moved] = exempt.widths[exempt.places >= 0]
    return {name: widths[part] for name, part in reading.coordinates.shrunk_slices.items()}


def _default_scales(problem: Problem) -> Array:
    """Scales from where the prior decides nearly all to ten times the user's own, through 1."""
    low = min(problem.geometry.scale_range(problem.start)[0], _ONE_AT_A_TIME[0])
    step = np.log(_ONE_AT_A_TIME[-1] / low) / (DEFAULT_SCALES - 1)
    return np.exp(step * (np.arange(DEFAULT_SCALES) + np.round(np.log(low) / step)))


def centers(job: Job, starts: Any) -> dict[str, Job]:
    """The job, then the same with its held values at each of the other ``starts``."""
    reading, settings, graph = job.reading, job.settings, job.reading.graph
    if (
        starts
        and isinstance(starts, Mapping)
        and set(starts) <= {*graph.free, *graph.whole_names(graph.free)}
    ):
        starts = [starts]
    if not isinstance(starts, Mapping):
        starts = {f"start {i}": each for i, each in enumerate(starts or (), 1)}
    jobs = {"given" if reading.variables.start else "prior": job}
    for label, start in starts.items():
        merged = reading.variables.start | reading.variables.checked(start, "starts")
        options = settings.options | Options(start=merged, random_seed=settings.seed)
        label = f"{label}_" if label in ("prior", "given") else str(label)
        choices = settings.method, settings.rules
        jobs[label] = Job.create(graph, options, *choices, known=reading.frame.known)
    return jobs


def estimate(job: Job, wanted: Quantities) -> Array:
    """The quantities at the job's stop, or NaN if its rule never fires."""
    job, path = job.fitted(everything=False)
    rule = next(iter(path.stops))
    return np.where(path.reached[rule], wanted(job.reading.at([path.stops[rule]]))[0], np.nan)
