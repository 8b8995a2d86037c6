"""Setting the path beside the centred prior's modes."""

from typing import Any

import numpy as np
import xarray as xr

from ..core.driver import Path
from ..core.map_solver import default_scales, mode_state
from ..core.matching import distance, matched_scale
from ..results.labels import table
from ..results.tree import extended, settings_of
from .fitting import kept_iterates, room_for
from .job import Job
from .priors import map_groups
from .runtime import progress, public

MOST_COMPARED = 120


@public
def compare(dt: xr.DataTree, model: Any = None, *, progressbar: bool = True) -> xr.DataTree:
    r"""Find the prior scale that each iterate amounts to, and how close the two fits are.

    The best match minimises the distance between the iterate and the posterior mode, in that
    posterior's standard deviations. Theory says :math:`s = \sqrt{t}`, to first order.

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
    example = job.point(problem.start.fitted, problem.start.position)
    iterates = kept_iterates(path, min(MOST_COMPARED, room_for(example)))
    matched, state = np.zeros(len(iterates)), None
    with progress("Matching scales", len(iterates), job.progressbar) as advance:
        for i, iterate in enumerate(iterates):
            state = job.state(iterate, state)
            matched[i] = matched_scale(state)
            advance(1)
    # The scales that `stops` reports must be on the grid, to the last digit.
    numbers = [int(each.iteration) for each in iterates]
    for stop in {int(each.iteration): each for each in path.stops.values()}.values():
        matched[numbers.index(stop.iteration)] = matched_scale(job.state(stop))
    beyond = default_scales(problem, min(20, room_for(example)))
    scales = np.unique([*matched, *beyond[beyond > 1.1 * matched.max()]])
    found, groups = map_groups(job, scales, stats=True)
    distances, gaps = np.zeros((2, len(iterates)))
    for i, (iterate, j) in enumerate(zip(iterates, np.searchsorted(scales, matched), strict=True)):
        state, mode = job.state(iterate), mode_state(problem, scales[j], found.fitted[j], found.positions[j])
        information = problem.start.information if problem.quadratic else mode.information
        distances[i] = distance(information, problem.start.curvature.rank, state.position - mode.position, scales[j])
        divergence = problem.likelihood.divergence(mode.eta[None], state.eta[None])[0, 0]
        gaps[i] = np.sqrt(2 * divergence / problem.likelihood.rows)
        if not found.converged[j]:
            distances[i] = gaps[i] = np.nan
    columns = {
        "prior_scale": matched,
        "prior_scale_theory": np.sqrt([float(each.time) for each in iterates]),
        "distance": distances,
        "prediction_gap": gaps,
    }
    groups["comparison"] = table(columns, iteration=numbers)
    if path.ending == "converged":
        groups["mle"] = job.point(path.iterates[-1].fitted, path.iterates[-1].position)
    elif path.ending != "diverged" and problem.factorized and problem.maximum.ending == "converged":
        groups["mle"] = job.point(problem.maximum.fitted, problem.maximum.position)
    return groups
