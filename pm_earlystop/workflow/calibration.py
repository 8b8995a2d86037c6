"""How the stopping rules behave over simulated data sets."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.verdicts import error_curve
from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..model.reader import graph_of
from ..results.labels import table, text
from .shared import simulation
from .shared.job import Job, Options
from .shared.posteriors import reference_posterior
from .shared.runtime import public, warn, whole_number


@public
def calibrate(
    model: Any = None,
    *,
    truth: Mapping[str, Any] | None = None,
    replicates: int = 200,
    method: Any = None,
    stop: Any = "chi2_adjusted",
    scale: float = 1.0,
    posterior: Any = None,
    max_iter: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Simulate data sets, rerun every stopping rule on each, and record how it did.

    Regret is the loss at the stop over the least loss on that data set's path. Two modes stand
    beside the rules: ``"fixed_prior"`` at ``scale``, and ``"evidence"`` at the scale of greatest
    marginal likelihood. A rule is not a fixed prior, and the spread of its ``prior_scale``
    shows by how much.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    truth : dict, optional
        A value for every fitted and shrunk variable, and optionally the held ones. By default
        each replicate draws its own from the reference posterior. A truth outside the model is
        given as each observed variable's mean.
    replicates : int
    method, stop, max_iter
        As in `fit`. The rules in ``stop`` are added to the usual ones.
    scale : float
        The fixed prior's scale. 1 is your own prior.
    posterior
        As in `check_stopping`.
    executor : concurrent.futures.Executor, optional
        Runs the replicates. The results are those of a serial run.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        With ``calibration`` over (rule, replicate), and ``true_error`` against iteration. A
        replicate that failed has NaN, and its message in ``error``. Each ``loss`` is the sum of
        the ``approximation_error`` (the least that the model allows), the ``estimation_error``
        (what the maximum-likelihood fit adds) and the ``optimization_error`` (what stopping adds
        to that, negative where it helps).

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.calibrate(pes.datasets.diabetes_model(), replicates=50, random_seed=1)
    >>> bool(pes.summary(dt).loc["chi2_adjusted", "regret"] < 1.15)
    True
    """
    count = whole_number(replicates, "replicates", 1, simulation.MOST_REPLICATES)
    if not 0 < scale < np.inf:
        raise ModelError(f"scale must be a positive number, not {scale!r}.")
    graph = graph_of(model)
    means = {name: truth[name] for name in graph.observed if truth is not None and name in truth}
    if truth is not None and means:
        truth = {name: truth[name] for name in truth if name not in means}
    job = Job.create(graph, options, method, stop, max_iter, estimated=truth)
    outside, approximation = simulation.outside_truth(job, means) if means else (None, 0.0)
    for outcome in job.reading.variables.outcomes:
        if (
            outcome in job.reading.variables.densities
            or not job.reading.problem.likelihood.has_sampler
        ):
            raise ModelError(
                f"`{outcome.name}` is known only by its log-density, so its data cannot be "
                "simulated. Use learning_curve, or a distribution from the supported families."
            )
    attrs: dict[str, Any] = {"truth": "given", "fixed_scale": float(scale)}
    if truth is None:
        draws = reference_posterior(job, posterior, None, job.seed)
        attrs |= {"truth": "posterior", "reference": draws.route, **draws.diagnostics}
        if draws.failure:
            warn(
                "The truths come from a reference posterior that cannot be trusted: "
                f"{draws.failure}. Pass truth= or posterior=."
            )
        picks = np.linspace(0, draws.count - 1, count).astype(int)
        truths = {name: each[picks] for name, each in draws.values.items()}
    else:
        values = (
            job.reading.coordinates.held_values(job.reading.held)
            if means
            else job.reading.true_values(truth)
        )
        truths = {name: np.broadcast_to(v, (count, *np.shape(v))) for name, v in values.items()}
    found = simulation.run_replicates(
        job, simulation.experiment(job, scale), truths, job.seed, executor, outside
    )
    message = simulation.trouble(found)
    if not found.finished.any():
        raise KeyboardInterrupt if found.interrupted else ModelError(str(message))
    if message:
        warn(message)
    at_maximum = found.outcome.pop("mle")["loss"]
    least = np.full(count, np.nan)
    least[found.finished] = [curve["loss"].min() for curve in found.curves]

    def column(key: str, absent: Any = np.nan) -> Array:
        return np.stack([each.get(key, np.full(count, absent)) for each in found.outcome.values()])

    loss = column("loss")
    columns = {
        "iteration": column("iteration"),
        "reached": (column("reached", 1.0) > 0) & found.finished,
        "prior_scale": column("prior_scale"),
        "loss": loss,
        "regret": np.maximum(loss, 1e-300) / np.maximum(least, 1e-300),
        "excess": loss - least,
        "optimization_error": loss - at_maximum,
    }
    calibration = table(columns, rule=text(list(found.outcome)), replicate=np.arange(count))
    calibration["estimation_error"] = "replicate", at_maximum - approximation
    calibration["approximation_error"] = approximation
    calibration["finished"] = "replicate", found.finished
    calibration["error"] = "replicate", text(found.errors)
    groups = {
        "calibration": calibration.assign_attrs(attrs),
        "true_error": _true_error(found.curves),
    }
    status = "interrupted" if found.interrupted else "finished"
    return job.result(
        groups, {"replicates": count}, status=status, partial=int(not found.finished.all())
    )


def _true_error(curves: list[dict[str, Array]]) -> xr.Dataset:
    """The loss against iteration, as far as half of the replicates' paths go."""
    grid = sorted((curve["iteration"] for curve in curves), key=lambda each: each[-1])[
        len(curves) // 2
    ]
    grid = (
        grid[np.unique(np.geomspace(1, grid.size, 300).round().astype(int) - 1)]
        if grid.size > 300
        else grid
    )
    losses = np.stack([np.interp(grid, curve["iteration"], curve["loss"]) for curve in curves])
    return table(error_curve(losses), iteration=grid)
