"""Checking the stopping rules against a posterior, and the whole study."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.replicates import MOST_REPLICATES, QUANTILES, Rerun, stop_p_values
from ..core.checks.verdicts import Judgement, error_curve, judge
from ..core.levels import BAND
from ..core.parallel import Gathered
from ..core.path.driver import Path
from ..model.posteriors.losses import losses_of, obstacle_to_judging
from ..model.priors.frame import rows_of
from ..results.labels import table, text
from ..results.tree import extended
from .shared.groups import comparison_groups, fit_result
from .shared.job import Job
from .shared.posteriors import arviz_groups, reference_posterior
from .shared.runtime import Seed, public, seed_for, seed_from, warn, whole_number
from .shared.settings import Options
from .shared.simulation import experiment, run_replicates

_MOST_JUDGED = 300  # Iterates: more than a plot can show.
_LEAST_DRAWS, _MOST_DRAWS = 20, 100_000  # One for each end of a band, and 100 times the usual.
_OPTIONAL_GROUPS = ("error_curve", "discrepancy", "log_likelihood", "posterior_predictive")


@public
def study(
    model: Any = None,
    *,
    method: Any = None,
    stop: Any = "chi2_adjusted",
    posterior: Any = None,
    max_iter: int | None = None,
    draws: int | None = None,
    replicates: int | None = None,
    truth: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Run the truncated fit, match it to a prior, and check every stopping rule.

    This is `fit`, `compare` and `check_stopping` in one call, with the path run well past
    every stop. The arguments are theirs.

    Returns
    -------
    DataTree
        With the groups of all three. Pass it to `summary`, the plots, `report` and ArviZ.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.study(pes.datasets.diabetes_model(), random_seed=1)
    >>> pes.summary(dt).loc["chi2_adjusted", "verdict"]
    'ok'
    """
    _check_counts(draws, replicates)
    job, path = Job.create(model, options, method, stop, max_iter).fitted(everything=True)
    dt = fit_result(job, path, everything=True)
    warn(dt.attrs.get("message"))
    try:
        if path.ending != "interrupted":
            dt = extended(dt, comparison_groups(job, path))
            seed = job.settings.seed
            return _checked(dt, job, path, posterior, draws, replicates, truth, seed, executor)
    except KeyboardInterrupt:
        pass
    if dt.attrs["status"] != "interrupted":
        warn("Interrupted. The result holds the fit and whatever else was finished.")
    return extended(dt, {}, partial=1)


@public
def check_stopping(
    dt: xr.DataTree,
    model: Any = None,
    *,
    posterior: Any = None,
    draws: int | None = None,
    replicates: int | None = None,
    truth: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Judge every stopping rule with posterior draws in the place of the truth.

    The loss is the Kullback-Leibler divergence of the fitted from the true data distribution.
    A stop is ``"early"`` or ``"late"`` when over 80% of draws put its loss above 1.25 times
    their own best, and its regret is above 1.1. ``p_value`` is the share of replicated data
    sets on which the rule stops no earlier, and ``model_p_value`` is the realised-discrepancy
    p-value of Gelman, Meng and Stern (1996).

    Parameters
    ----------
    dt : DataTree
        From `fit`. It is not changed; the new tree has the path run well past every stop.
    model : pymc.Model or bambi.Model, optional
        The model that made it.
    posterior : DataTree or {"exact", "laplace", "nuts"}, optional
        Your own draws, or a route to the reference posterior: the centred model with a free
        scale. By default, the first route that passes its diagnostics.
    draws, replicates : int, optional
        By default they follow from the problem's size. ``replicates=0`` skips ``p_value``.
    truth : dict, optional
        The values that simulated the data. ``error_curve`` then has the ``true`` error too.
    random_seed : int or Generator, optional
        By default the seed of ``dt``.
    progressbar : bool
    executor : concurrent.futures.Executor, optional
        Runs the replicates.

    Returns
    -------
    DataTree
        ``dt`` with ``error_curve``, ``checks``, ``discrepancy`` and ArviZ's groups.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> dt = pes.check_stopping(pes.fit(model, random_seed=1), model)
    >>> dt["checks"].attrs["reference"]
    'exact'
    """
    _check_counts(draws, replicates)
    job = Job.resume(dt, model, progressbar)
    path = job.rerun(dt, everything=True)
    longer = fit_result(job, path, everything=True)
    groups = {name: child.to_dataset() for name, child in longer.children.items()}
    if "comparison" in dt.children:
        groups |= comparison_groups(job, path)
    stale = [name for name in _OPTIONAL_GROUPS if name in dt.children]
    dt = extended(dt.drop_nodes(stale), groups, **longer.attrs)
    seed = job.settings.seed if random_seed is None else seed_from(random_seed)
    return _checked(dt, job, path, posterior, draws, replicates, truth, seed, executor)


def _check_counts(draws: int | None, replicates: int | None) -> None:
    if draws is not None:
        whole_number(draws, "draws", _LEAST_DRAWS, _MOST_DRAWS)
    if replicates is not None:
        whole_number(replicates, "replicates", 0, MOST_REPLICATES)


def _checked(
    dt: xr.DataTree,
    job: Job,
    path: Path,
    given: Any,
    draws: int | None,
    replicates: int | None,
    truth: Mapping[str, Any] | None,
    seed: int,
    executor: Executor | None,
) -> xr.DataTree:
    reading, likelihood = job.reading, job.problem.likelihood
    known = [] if truth is None else [reading.true_values(truth)]
    posterior = reference_posterior(job, given, draws, seed)
    rng = np.random.default_rng(seed_for(seed, "checks"))
    groups, attrs = arviz_groups(job, posterior, rng)
    judged = [Judgement()] * len(path.stops)
    if not (obstacle := obstacle_to_judging(reading)):
        iterates = path.thinned(_MOST_JUDGED)
        numbers = [int(each.iteration) for each in iterates]
        truths = [*rows_of(posterior.values), *known]
        losses, true = np.split(losses_of(reading, iterates, truths, rng), [posterior.count])
        curve = error_curve(losses) | ({"true": true[0]} if known else {})
        groups["error_curve"] = table(curve, iteration=numbers).assign_attrs(probability=BAND)
        ess = min(posterior.diagnostics["ess"], posterior.count) or 1
        judged = [judge(losses, numbers.index(stop.iteration), ess) for stop in path.stops.values()]
        if failure := posterior.failure:
            obstacle = f"The reference posterior cannot be trusted: {failure}. Pass posterior=."
    verdicts = ["unknown" if obstacle else each.verdict for each in judged]
    columns: dict[str, Any] = dict(zip(Judgement._fields, zip(*judged, strict=True), strict=True))
    columns["verdict"] = np.where(list(path.reached.values()), verdicts, "not_reached")
    reruns = Gathered[Rerun](0)
    if likelihood.has_sampler and replicates != 0:
        plan = experiment(job)
        count = replicates or plan.default_count(len(path.stats["iteration"]))
        reruns = run_replicates(job, plan, posterior.spaced(count), seed, executor)
        warn(reruns.trouble("replicates"))
    checks = table(columns, rule=text(list(path.stops))).assign_coords(quantile=QUANTILES)
    for name, values in stop_p_values(reruns, path).items():
        checks[name] = ("rule", "quantile")[: values.ndim], values
    attrs |= {
        "replicates": len(reruns.results),
        "failed_replicates": len(reruns.failures),
        "seed": seed,
    }
    attrs |= dict(reference=posterior.route, draws=posterior.count, **posterior.diagnostics)
    attrs["model_p_value_informative"] = int(not (reading.roles.noise or likelihood.single_trial))
    groups["checks"] = checks.assign_attrs(attrs | {"message": obstacle} if obstacle else attrs)
    warn(obstacle and f"No verdicts. {obstacle}")
    return extended(dt, groups, **({"partial": 1} if reruns.interrupted else {}))
