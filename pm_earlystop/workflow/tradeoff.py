"""Optimisation error and test loss along a path."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..model.predict.new_rows import NewRows
from ..model.priors.frame import rows_of
from ..results.labels import table
from ..results.tree import extended
from .shared.job import Job
from .shared.runtime import public, warn

_MOST_ITERATES = 100  # Each costs a pass over the test rows.


@public
def tradeoff(
    dt: xr.DataTree, model: Any = None, *, data: Mapping[str, Any] | None = None
) -> xr.DataTree:
    """Set the optimisation error and the test loss against elapsed time (Bottou and Bousquet 2008).

    Test loss stops improving once the optimisation error is below the estimation error, which is
    about the degrees of freedom over twice the rows. Work beyond that is wasted.

    Parameters
    ----------
    dt : DataTree
        From `fit`. It is not changed.
    model : pymc.Model, optional
        The model that made it.
    data : dict, optional
        Test rows, by ``pm.Data`` name, with their outcomes.

    Returns
    -------
    DataTree
        ``dt`` with the group ``tradeoff``: ``elapsed`` seconds, ``optimization_error`` (the mean
        training loss above its least value) and ``test_loss``, in nats a row.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model, test = pes.datasets.diabetes_model(), pes.datasets.diabetes_split()[1]
    >>> data = {"X": test.drop(columns="y"), "y": test["y"]}
    >>> loss = pes.tradeoff(pes.fit(model, stop=None), model, data=data)["tradeoff"]["test_loss"]
    >>> bool(loss.min() < loss[-1])
    True
    """
    job = Job.resume(dt, model)
    reading, problem = job.reading, job.problem
    iterates = job.rerun(dt)[1].thinned(_MOST_ITERATES)
    stats = dt["iteration_stats"].to_dataset().sel(iteration=[int(i.iteration) for i in iterates])
    best = float(stats["loglik"].max())
    maximum = problem.maximum_from(problem.restore(iterates[-1]))
    if maximum is None or maximum.ending is None:
        warn("The least training loss was not found, so errors are measured from the best seen.")
    best = max(best, -np.inf if maximum is None else float(maximum.data_loglik))
    error = (best - stats["loglik"]) / problem.likelihood.rows
    columns = {"elapsed": stats["elapsed"], "optimization_error": error}
    if data is not None:
        rows = NewRows(reading)
        columns["test_loss"] = [rows.loss(values, data) for values in rows_of(reading.at(iterates))]
    return extended(dt, {"tradeoff": table(columns, iteration=stats["iteration"].to_numpy())})
