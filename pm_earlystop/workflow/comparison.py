"""Setting the path beside the centred prior's modes."""

from typing import Any

import numpy as np
import xarray as xr

from ..core.geometry.matching import distance, matched_scale
from ..core.linalg.matrices import Array
from ..core.modes.scales import default_scales, mode_state
from ..core.path.driver import Path
from ..core.path.rule import Stop
from ..core.problem.state import State
from ..results.labels import table
from ..results.tree import extended, settings_of
from .fitting import image_views, kept_iterates, path_groups, room_for
from .priors import map_groups
from .shared.images import residual_group
from .shared.job import Job
from .shared.runtime import progress, public

MOST_COMPARED = 120


@public
def compare(dt: xr.DataTree, model: Any = None, *, progressbar: bool = True) -> xr.DataTree:
    """Find the prior scale that each iterate amounts to, and how close the two fits are.

    The best match minimises the distance between the iterate and the posterior mode, in that
    posterior's standard deviations. Theory says ``s = sqrt(t)``, to first order.

    Parameters
    ----------
    dt : DataTree
        From `fit`. It is not changed.
    model : pymc.Model or bambi.Model, optional
        The model that made it.
    progressbar : bool

    Returns
    -------
    DataTree
        ``dt`` with ``comparison``, ``map_estimates``, ``map_stats`` and, where the likelihood
        has a maximum, ``mle``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> dt = pes.compare(pes.fit(model), model)
    >>> bool(dt["comparison"]["distance"].sel(iteration=dt.attrs["iteration"]) < 0.5)
    True
    """
    job = Job.resume(dt, model, progressbar)
    path = job.rerun(dt, settings_of(dt)["past_every_stop"])
    return extended(dt, comparison_groups(job, path))


def comparison_groups(job: Job, path: Path) -> dict[str, xr.Dataset]:
    problem = job.reading.problem
    room = room_for(job.point(problem.start.fitted, problem.start.position))
    # Without a factorisation, each mode costs about as much as a whole fit.
    most = min(MOST_COMPARED if problem.factorized else 14, room)
    iterates = kept_iterates(path, most)
    numbers = [int(each.iteration) for each in iterates]
    searched = problem.entropic or not problem.affordable
    if searched:
        times = [each.time for each in iterates if each.time > 0] or [1.0]
        scales = np.append(
            0.0,
            np.geomspace(np.sqrt(min(times)) / 1.5, np.sqrt(max(times)) * 2, min(most + 10, 80)),
        )
    else:
        matched = _matched_scales(job, path, iterates)
        beyond = default_scales(problem, min(20, room)) if problem.factorized else np.zeros(0)
        scales = np.unique([*matched, *beyond[beyond > 1.1 * matched.max()]])
    found, groups = map_groups(job, scales, stats=problem.affordable)

    def mode_at(j: int) -> State:
        return mode_state(problem, scales[j], found.fitted[j], found.positions[j])

    def gap_between(mode: State, state: State) -> float:
        divergence = problem.likelihood.divergence(mode.eta[None], state.eta[None])[0, 0]
        return float(np.sqrt(2 * divergence / problem.likelihood.rows))

    if searched:
        table_of_distances = [
            [distance(mode, each.position) if each.time > 0 else mode.time for each in iterates]
            for mode in map(mode_at, range(1, scales.size))
        ]
        matched = scales[1 + np.argmin(table_of_distances, axis=0)] * [
            each.time > 0 for each in iterates
        ]
        groups["stops"] = path_groups(path, lambda stop: matched[numbers.index(stop.iteration)])[
            "stops"
        ]
    distances, gaps = np.full((2, len(iterates)), np.nan)
    for i, (iterate, j) in enumerate(zip(iterates, np.searchsorted(scales, matched), strict=True)):
        if found.converged[j]:
            mode = mode_at(j)
            distances[i], gaps[i] = (
                distance(mode, iterate.position),
                gap_between(mode, problem.restore(iterate)),
            )
    j = np.searchsorted(scales, matched[numbers.index(next(iter(path.stops.values())).iteration)])
    groups |= residual_group(job, image_views(path) | {"map": Stop.at(mode_at(int(j)))})
    columns = {
        "prior_scale": matched,
        "prior_scale_theory": np.sqrt([float(each.time) for each in iterates]),
        "distance": distances,
        "prediction_gap": gaps,
    }
    groups["comparison"] = table(columns, iteration=numbers)
    if path.ending == "converged":
        groups["mle"] = job.point(path.iterates[-1].fitted, path.iterates[-1].position)
    elif (
        path.ending != "diverged"
        and not searched
        and problem.factorized
        and problem.maximum.ending == "converged"
    ):
        groups["mle"] = job.point(problem.maximum.fitted, problem.maximum.position)
    return groups


def _matched_scales(job: Job, path: Path, iterates: list[Stop]) -> Array:
    problem, stops = job.reading.problem, {int(stop.iteration) for stop in path.stops.values()}
    matched, nearby = np.zeros(len(iterates)), None
    with progress("Matching scales", len(iterates), job.progressbar) as advance:
        for i, iterate in enumerate(iterates):
            # A stop gets its own curvature, so that its scale is the one that `stops` reports.
            state = problem.restore(iterate, None if iterate.iteration in stops else nearby)
            matched[i], nearby = matched_scale(state), state.nearby
            advance(1)
    return matched
