"""Checking the stopping rules against a posterior, and the whole study."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.replicates import MOST_REPLICATES, QUANTILES, Rerun, stop_p_values
from ..core.checks.verdicts import Judgement
from ..core.parallel import Gathered
from ..core.path.driver import Path
from ..core.posterior.draws import Posterior
from ..core.problem.state import Iterate
from ..results.labels import table, text
from ..results.tree import JUDGES_GROUPS, extended, upgraded
from .drawn.arviz import GROUPS, arviz_groups, reference_group
from .drawn.judging import judged
from .drawn.posteriors import Posteriors, posteriors
from .drawn.simulation import experiment, run_replicates, truths_of
from .drawn.two_priors import compared
from .shared.groups import comparison_groups, fit_result
from .shared.job import Job
from .shared.runtime import Seed, public, seed_for, seed_from, warn, whole_number
from .shared.settings import Options

_LEAST_DRAWS, _MOST_DRAWS = 20, 100_000  # One for each end of a band, and 100 times the usual.
_REMADE = (*GROUPS, *JUDGES_GROUPS.values(), "error_curve")
_DEAR_REPLICATES = "Replicates were skipped for cost, so stops have no p-values. Pass replicates=."
_NO_SAMPLER = "Stops have no p-values, since these outcomes cannot be simulated."
_FIXED = "For cost, the reference posterior has its scale and held values at their mode."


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
    """Draw from your model's posterior, and judge every stopping rule.

    The judge is the centred model with a free scale, or your own posterior if your model
    estimates every scale or you pass draws. Its draws stand in for the truth, and the loss is the
    Kullback-Leibler divergence of the fitted from the true data distribution. A stop is
    ``"early"`` or ``"late"`` when its regret is above 1.25 and its excess above 3 nats, or when
    its regret is above 1.1 and over 80% of draws put its loss above 1.25 times their own best. It
    is ``"off_path"`` when no iterate is good. Where the judge fails or the data contradict it, an
    estimate of risk gives the verdict instead.

    ``p_value`` is the share of replicated data sets on which the rule stops no earlier, and
    ``model_p_value`` is the realised-discrepancy p-value of Gelman, Meng and Stern (1996).

    Parameters
    ----------
    dt : DataTree
        From `fit`. It is not changed; the new tree has the path run well past every stop.
    model : pymc.Model or bambi.Model, optional
        The model that made it.
    posterior : DataTree or {"exact", "laplace", "nuts"}, optional
        Your own draws, or a route to both posteriors. By default, the first route that passes
        its diagnostics.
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
        ``dt`` with ``checks``, ``error_curve`` and the judge's draws in ``reference``. ArviZ's
        groups and ``discrepancy`` are those of your model as written.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> dt = pes.check_stopping(pes.fit(model, random_seed=1), model)
    >>> dt["checks"].attrs["reference"]
    'exact'
    """
    _check_counts(draws, replicates)
    job, path = Job.resume(dt, model, progressbar).rerun(dt, everything=True)
    longer = fit_result(job, path, everything=True)
    groups = {name: child.to_dataset() for name, child in longer.children.items()}
    if "comparison" in dt.children:
        groups |= comparison_groups(job, path)
    dt = upgraded(dt)
    stale = [name for name in _REMADE if name in dt.children]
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
    known = None if truth is None else job.reading.true_values(truth)
    both, rng = posteriors(job, given, draws, seed), np.random.default_rng(seed_for(seed, "checks"))
    stop = next(iter(path.stops.values()))
    groups, attrs, skipped = _as_written(dt, job, stop, both, rng)
    judgements, found, curve = judged(job, path, both, known, rng)
    if source := both.judge or both.own:
        attrs |= {"reference": source.route, "draws": source.count, **source.diagnostics}
    attrs["judge"] = "posterior" if both.judge is both.own else "reference"
    if both.judge and both.judge is not both.own:
        groups["reference"] = reference_group(job, both.judge)
        skipped += [_FIXED] * (both.judge.route == "laplace" and not job.problem.budget.refits)
    columns: dict[str, Any] = dict(
        zip(Judgement._fields, zip(*judgements, strict=True), strict=True)
    )
    columns["verdict"] = np.where(list(path.reached.values()), columns["verdict"], "not_reached")
    reruns, reason = _rerun(job, path, both.judge, replicates, seed, executor)
    checks = table(columns, rule=text(list(path.stops))).assign_coords(quantile=QUANTILES)
    for name, values in stop_p_values(reruns, path).items():
        checks[name] = ("rule", "quantile")[: values.ndim], values
    attrs |= {"replicates": len(reruns.results), "failed_replicates": len(reruns.failures)}
    attrs |= {"seed": seed, "skipped": " ".join([*skipped, *reason])}
    groups["checks"] = checks.assign_attrs(attrs | found)
    groups |= {} if curve is None else {"error_curve": curve}
    warn(both.own and both.own.failure and f"The posterior cannot be trusted: {both.own.failure}.")
    warn("message" in found and f"No verdicts. {found['message']}")
    return extended(dt, groups, **({"partial": 1} if reruns.interrupted else {}))


def _as_written(
    dt: xr.DataTree, job: Job, stop: Iterate, both: Posteriors, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], dict[str, Any], list[str]]:
    """The groups and the checks of the model as written, and what was left out of them."""
    informative = not (job.reading.roles.noise or job.problem.likelihood.single_trial)
    attrs: dict[str, Any] = dict.fromkeys(("model_p_value", "model_p_value_mcse"), np.nan)
    attrs["model_p_value_informative"] = int(informative)
    if both.own is None:
        return {}, attrs, [both.absence]
    groups, seen, skipped = arviz_groups(job, both.own, rng)
    attrs["model_p_value"] = float(seen.tails.mean())
    attrs["model_p_value_mcse"] = float(
        seen.tails.std() / np.sqrt(both.own.diagnostics["ess"] or 1)
    )
    scale = float(dt["stops"]["prior_scale"][0])
    attrs |= compared(job, job.problem.restore(stop), scale, both.own, seen.pointwise)
    return groups, attrs, skipped


def _rerun(
    job: Job,
    path: Path,
    judge: Posterior | None,
    replicates: int | None,
    seed: int,
    executor: Executor | None,
) -> tuple[Gathered[Rerun], list[str]]:
    """The rules' stops on replicated data or, if there are none that was not asked, why."""
    if replicates == 0 or not job.problem.likelihood.has_sampler:
        return Gathered[Rerun](0), [] if replicates == 0 else [_NO_SAMPLER]
    plan = experiment(job)
    if not (count := replicates or plan.default_count(len(path.stats["iteration"]))):
        return Gathered[Rerun](0), [_DEAR_REPLICATES]
    reruns = run_replicates(job, plan, truths_of(job, path, judge, count), seed, executor)
    warn(reruns.trouble("replicates"))
    return reruns, []
