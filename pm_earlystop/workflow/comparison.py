"""Setting the path beside the centred prior's modes."""

from typing import Any

import numpy as np
import xarray as xr

from ..core.checks.comparison import compare_path
from ..core.path.driver import Path
from ..core.problem.state import Iterate
from ..results.labels import table
from ..results.tree import extended, settings_of
from .fitting import image_views, path_groups, room_for
from .priors import map_groups
from .shared.images import residual_group
from .shared.job import Job
from .shared.runtime import progress, public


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
    with progress("Finding modes", None, job.progressbar) as advance:
        comparison = compare_path(problem, path, room, advance)
    iterates, modes = comparison.iterates, comparison.modes
    columns = {
        "prior_scale": [comparison.scale_of(each) for each in iterates],
        "prior_scale_theory": np.sqrt([float(each.time) for each in iterates]),
        "distance": comparison.distances,
        "prediction_gap": comparison.prediction_gaps,
    }
    chosen = next(iter(path.stops.values()))
    mode = problem.restore_mode(modes, comparison.rows[int(chosen.iteration)])
    groups = {
        "comparison": table(columns, iteration=list(comparison.rows)),
        "stops": path_groups(path, comparison.scale_of)["stops"],
        **map_groups(job, modes, problem.budget.statistics),
        **residual_group(job, image_views(path) | {"map": Iterate.at(mode)}),
    }
    if comparison.maximum is not None:
        groups["mle"] = job.point(comparison.maximum.fitted, comparison.maximum.position)
    return groups
