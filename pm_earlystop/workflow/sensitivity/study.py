"""How conclusions move with the prior's scale, its centre, the stopping rule and the powers."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ...core.checks.comparison import matched_scale
from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.modes.scales import DEFAULT_SCALES, default_scales
from ...core.parallel import gather
from ...results.labels import storable, text
from ...results.tipping import diagnose, tipping_points
from ..fitting import stacked
from ..priors import as_scales
from ..shared.chains import users_posterior
from ..shared.draws import draw_count
from ..shared.job import Job, Options
from ..shared.posteriors import own_posterior
from ..shared.runtime import progress, public, stream, warn, whole_number
from .power_scaling import power_scaling, stacked_rows
from .quantities import Quantities, Wanted
from .sweeps import Sweeper

_ONE_AT_A_TIME = (0.1, 0.3, 1.0, 3.0, 10.0)
_POWERS = (0.8, 1.25)
_MOST_VARIABLES = 20


@public
def sensitivity(
    model: Any = None,
    *,
    scales: Sequence[float] | Array | None = None,
    starts: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]] | None = None,
    powers: Sequence[float] | None = None,
    quantities: Wanted = None,
    posterior: Any = None,
    draws: int | None = None,
    method: Any = "flow",
    stop: Any = "chi2_adjusted",
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Find how quantities and their 89% intervals depend on the prior.

    Four sweeps move the centred prior, with held values fixed and fitted variables under your
    own priors: its scale, one variable's scale at a time, its centre, and the scale that each
    stopping rule amounts to. Power-scaling (Kallioinen et al. 2024) then perturbs your model as
    written. Importance weights are checked by Pareto k, and a refit replaces bad ones.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    scales : sequence of float, optional
        Scale 1, your own prior, is always added. By default about 40.
    starts : dict or list of dict, optional
        Other centres for the prior, each like ``start``. A dict gives them labels.
    powers : sequence of float, optional
        By default 0.8 and 1.25. An empty sequence leaves power-scaling out.
    quantities : str, list of str or dict, optional
        Variables or Deterministics, or a dict from labels to functions of a Dataset of draws.
        By default the fitted and shrunk variables of up to 200 elements.
    posterior : DataTree, optional
        Your own draws, for power-scaling.
    draws : int, optional
    method, stop
        As in `fit`, for the sweep over rules.
    executor : concurrent.futures.Executor, optional
        Runs the sweeps. The results are those of a serial run.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        ``sensitivity`` holds the sweep over scale, the tipping points and each quantity's
        diagnosis. The others are in ``sensitivity_variable``, ``sensitivity_start``,
        ``sensitivity_rule`` and ``sensitivity_power``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.sensitivity(pes.datasets.diabetes_model(pairwise=False), random_seed=1)
    >>> pes.summary(dt).loc["beta[bmi]", "diagnosis"][:6]
    'robust'
    """
    grid = None if scales is None else as_scales(scales)
    powers = list(_POWERS if powers is None else np.atleast_1d(np.asarray(powers, float)))
    if not all(0 < each < np.inf for each in (*powers, *(() if grid is None else grid))):
        raise ModelError("scales and powers must be positive and finite.")
    job = Job.create(model, options, method, stop)
    job.require_normal_prior("sensitivity")
    reading, wanted = job.reading, Quantities(job, quantities)
    count = 2 * draw_count(job, draws and whole_number(draws, "draws", 200, 100_000) // 2)
    grid = np.union1d(_default_grid(job) if grid is None else grid, [1.0])
    shrunk, seed = reading.roles.shrunk, stream(job.seed, "sweeps")
    centers = {"given" if reading.variables.start else "prior": job} | _other_starts(job, starts)
    sweepers = [Sweeper.of(each.reading, wanted, count, seed) for each in centers.values()]
    path = job.run(everything=True)
    stops = {name: stop for name, stop in path.stops.items() if path.reached[name]}
    matched = [float(matched_scale(reading.problem, stop)) for stop in stops.values()]
    singled = shrunk[:_MOST_VARIABLES] if len(shrunk) > 1 else []
    names = [reading.graph.hidden[n].shown_as if n in reading.graph.hidden else n for n in singled]
    sweeps: dict[str, tuple[dict[str, Any], list[Any]]] = {
        "sensitivity": ({"prior_scale": grid}, [(0, dict.fromkeys(shrunk, s)) for s in grid]),
        "sensitivity_variable": (
            {
                "variable": text([storable(name) for name in names]),
                "prior_scale": list(_ONE_AT_A_TIME),
            },
            [(0, {name: scale}) for name in singled for scale in _ONE_AT_A_TIME],
        ),
        "sensitivity_start": (
            {"start": text(list(centers))},
            [(i, {}) for i in range(len(centers)) if starts],
        ),
        "sensitivity_rule": (
            {"rule": text(list(stops))},
            [(0, dict.fromkeys(shrunk, s)) for s in matched],
        ),
    }
    tasks = [task for _, each in sweeps.values() for task in each]
    with progress("Sweeping priors", len(tasks), job.progressbar) as advance:
        harvest = gather(lambda task: sweepers[task[0]](task[1]), tasks, executor, advance)
    if not harvest.results:
        raise (
            KeyboardInterrupt
            if harvest.interrupted
            else ModelError(f"Every fit failed: {harvest.failures[0]}")
        )
    example = next(iter(harvest.results.values()))
    blank = {
        key: False if isinstance(v, bool) else np.full(np.shape(v), np.nan)
        for key, v in example.items()
    }
    rows = iter(harvest.results.get(i, blank) for i in range(len(tasks)))
    groups = {
        name: stacked_rows([next(rows) for _ in each], wanted, **index)
        for name, (index, each) in sweeps.items()
        if each
    }
    if stops:
        groups["sensitivity_rule"]["prior_scale"] = "rule", matched
        groups["sensitivity_rule"]["estimate"] = (
            ("rule", "quantity"),
            wanted(reading.many(*stacked(list(stops.values())))),
        )
    interrupted = harvest.interrupted
    try:
        if starts and not interrupted:
            groups["sensitivity_start"]["estimate"] = (
                ("start", "quantity"),
                _stopped_at_each(centers, wanted),
            )
        if powers and not interrupted:
            rng = np.random.default_rng(stream(job.seed, "powers"))
            base = (
                own_posterior(job, (1.0, 1.0), count, rng)
                if posterior is None
                else users_posterior(job, posterior, draws)
            )
            groups["sensitivity_power"], local = power_scaling(
                job, base, wanted, sorted({*powers, 1.0}), rng
            )
            for name, values in local.items():
                groups["sensitivity"][name] = (
                    "quantity",
                    np.nan * values if base.failure else values,
                )
    except KeyboardInterrupt:
        interrupted = True
    groups["sensitivity"] = groups["sensitivity"].merge(tipping_points(groups["sensitivity"]))
    groups["sensitivity"]["diagnosis"] = "quantity", text(diagnose(groups))
    _report_trouble(groups, list(harvest.failures.values()), interrupted)
    status = "interrupted" if interrupted else "finished"
    return job.result(
        groups, {"draws": count}, status=status, partial=int(interrupted or bool(harvest.failures))
    )


def _default_grid(job: Job) -> Array:
    """From where the prior decides nearly everything to ten times the user's own, through 1."""
    low = min(default_scales(job.reading.problem)[0], 0.1)
    step = np.log(10 / low) / (DEFAULT_SCALES - 1)
    return np.exp(step * (np.arange(DEFAULT_SCALES) + np.round(np.log(low) / step)))


def _other_starts(job: Job, starts: Any) -> dict[str, Job]:
    """The same job, with the same held values, at each other centre."""
    if not starts:
        return {}
    if isinstance(starts, Mapping) and set(starts) <= set(job.reading.graph.free):
        starts = [starts]
    labelled = (
        starts
        if isinstance(starts, Mapping)
        else {f"start {i + 1}": each for i, each in enumerate(starts)}
    )
    reading, others = job.reading, {}
    for label, start in labelled.items():
        merged = reading.variables.start | reading.variables.checked(start, "starts")
        options = job.options | Options(start=merged, random_seed=job.seed)
        label = f"{label}_" if label in ("prior", "given") else str(label)
        others[label] = Job.create(
            reading.graph, options, job.method, job.chosen, None, reading.frame.known
        )
    return others


def _stopped_at_each(centers: dict[str, Job], wanted: Quantities) -> Array:
    rows = []
    for each in centers.values():
        path = each.run(everything=False)
        rule = next(iter(path.stops))
        found = wanted(each.reading.many(*stacked([path.stops[rule]])))[0]
        rows.append(found if path.reached[rule] else np.nan * found)
    return np.array(rows)


def _report_trouble(groups: dict[str, xr.Dataset], failures: list[str], interrupted: bool) -> None:
    if interrupted:
        warn("Interrupted. Fits that were not finished are NaN.")
    elif failures:
        warn(f"{len(failures)} fits failed and are NaN, the first with {failures[0]}")
    elif doubtful := [name for name, group in groups.items() if not group["reliable"].all()]:
        warn(
            f"Some posteriors in {', '.join(doubtful)} failed their diagnostics and are left out "
            "of the diagnosis; see `reliable`. Sample centered_model at those scales, or pass "
            "posterior=."
        )
