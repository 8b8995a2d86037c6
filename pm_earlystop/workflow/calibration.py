"""How the stopping rules behave over simulated data sets."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.replicates import MEAN_LINKS, MOST_REPLICATES, approximation, column, true_error
from ..core.checks.verdicts import error_curve
from ..core.errors import ModelError
from ..core.linalg.matrices import TINY, Array
from ..model.reader import graph_of
from ..results.labels import table, text
from .drawn.posteriors import has_reference, reference_posterior
from .drawn.simulation import calibration_plan, run_replicates, truths_of
from .shared.job import Job
from .shared.runtime import public, warn, whole_number
from .shared.settings import Options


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
        each replicate draws its own from the reference posterior, and an image takes its
        estimate. A truth outside the model is
        given as each observed variable's mean.
    replicates : int
    method, stop, max_iter
        As in `fit`. The rules in ``stop`` are added to the usual ones.
    scale : float
        The fixed prior's scale. 1 is your own prior, or a sparse one as wide.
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
    count = whole_number(replicates, "replicates", 1, MOST_REPLICATES)
    if not 0 < scale < np.inf:
        raise ModelError(f"scale must be a positive number, not {scale!r}.")
    graph = graph_of(model)
    means = {name: truth[name] for name in graph.observed if truth is not None and name in truth}
    if truth is not None and means:
        truth = {name: truth[name] for name in truth if name not in means}
    job = Job.create(graph, options, method, stop, max_iter, known=truth)
    if truth is None:
        job, path = job.fitted(everything=False)
    reading, seed = job.reading, job.settings.seed
    for block in job.problem.likelihood.blocks:
        if not block.family.has_sampler:
            raise ModelError(
                f"`{block.name}` is known only by its log-density, so its data cannot be "
                "simulated. Use learning_curve, or a distribution from the supported families."
            )
    outside, least_possible = _outside_truth(job, means) if means else (None, 0.0)
    attrs: dict[str, Any] = {"truth": "given", "fixed_scale": float(scale)}
    if truth is None:
        drawable = has_reference(job) or not isinstance(posterior, str | None)
        draws = reference_posterior(job, posterior, None, seed) if drawable else None
        attrs["truth"] = "posterior" if draws else "estimate"
        attrs |= {"reference": draws.route, **draws.diagnostics} if draws else {}
        if draws and draws.failure:
            warn(
                "The truths come from a reference posterior that cannot be trusted: "
                f"{draws.failure}. Pass truth= or posterior=."
            )
        truths = truths_of(job, path, draws, count)
    else:
        held = reading.coordinates.held_values(reading.held)
        values = held if means else reading.true_values(truth)
        truths = {name: np.broadcast_to(v, (count, *np.shape(v))) for name, v in values.items()}
    reruns = run_replicates(job, calibration_plan(job, scale), truths, seed, executor, outside)
    reruns.require_any("replicates")
    warn(reruns.trouble("replicates"))
    names = [name for name in next(iter(reruns.results.values())).fits if name != "mle"]
    loss, at_maximum = column(reruns, names, "loss"), column(reruns, ["mle"], "loss")[0]
    done = reruns.results
    least = np.array([done[i].losses.min() if i in done else np.nan for i in range(count)])
    columns = {key: column(reruns, names, key) for key in ("iteration", "reached", "prior_scale")}
    columns |= {"reached": columns["reached"] > 0, "loss": loss}
    columns["regret"] = np.maximum(loss, TINY) / np.maximum(least, TINY)
    columns |= {"excess": loss - least, "optimization_error": loss - at_maximum}
    calibration = table(columns, rule=text(names), replicate=np.arange(count))
    calibration["estimation_error"] = "replicate", at_maximum - least_possible
    calibration["approximation_error"] = least_possible
    calibration["finished"] = "replicate", [i in done for i in range(count)]
    calibration["error"] = "replicate", text([reruns.failures.get(i, "") for i in range(count)])
    iterations, losses = true_error(reruns)
    curve = table(error_curve(losses), iteration=iterations)
    groups = {"calibration": calibration.assign_attrs(attrs), "true_error": curve}
    return job.result(groups, {"replicates": count}, **reruns.status)


def _outside_truth(job: Job, means: Mapping[str, Any]) -> tuple[Array, float]:
    outcomes = job.reading.variables.observed
    for outcome, block in zip(outcomes, job.problem.likelihood.blocks, strict=True):
        fits = outcome.name in means and np.shape(means[outcome.name]) == outcome.data.shape
        if not (fits and type(block.family) in MEAN_LINKS):
            raise ModelError(
                f"truth must give a mean of shape {outcome.data.shape} for `{outcome.name}`, which "
                "must be a Normal, logistic or log-linear outcome. Otherwise give the truth as "
                "values of the free variables."
            )
    return approximation(job.problem, [np.ravel(means[o.name]).astype(float) for o in outcomes])
