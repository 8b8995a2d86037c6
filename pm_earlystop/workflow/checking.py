"""Checking the stopping rules against a posterior, and the whole study."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.verdicts import BAND, error_curve, judge
from ..core.linalg.matrices import Array
from ..core.path.driver import Path
from ..model.priors.frame import rows_of
from ..results.labels import table, text
from ..results.tree import extended
from .comparison import comparison_groups
from .fitting import fit_result
from .shared import simulation
from .shared.arviz_groups import evaluate_draws
from .shared.draws import Posterior
from .shared.job import Job, Options
from .shared.posteriors import reference_posterior
from .shared.runtime import Seed, public, seed_from, stream, warn, whole_number

LOSS_ROWS = 30_000
"""Beyond this many rows, the loss is summed over a random subset and scaled up."""
MOST_JUDGED = 300
MOST_DRAWS = 100_000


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
    job = Job.create(model, options, method, stop, max_iter)
    path = job.run(everything=True)
    dt = fit_result(job, path, everything=True)
    try:
        if path.ending != "interrupted":
            dt = extended(dt, comparison_groups(job, path))
            return _checked(dt, job, path, posterior, draws, replicates, truth, job.seed, executor)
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
    longer = fit_result(job, path, everything=True, quiet=True)
    groups = {name: child.to_dataset() for name, child in longer.children.items()}
    if "comparison" in dt.children:
        groups |= comparison_groups(job, path)
    stale = [name for name in _CHECK_GROUPS if name in dt.children]
    dt = extended(dt.drop_nodes(stale), groups, **longer.attrs)
    seed = job.seed if random_seed is None else seed_from(random_seed)
    return _checked(dt, job, path, posterior, draws, replicates, truth, seed, executor)


_CHECK_GROUPS = ("error_curve", "discrepancy", "log_likelihood", "posterior_predictive")


def _check_counts(draws: int | None, replicates: int | None) -> None:
    if draws is not None:
        whole_number(draws, "draws", 20, MOST_DRAWS)
    if replicates is not None:
        whole_number(replicates, "replicates", 0, simulation.MOST_REPLICATES)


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
    reading, likelihood = job.reading, job.reading.problem.likelihood
    known = None if truth is None else job.reading.true_values(truth)
    posterior = reference_posterior(job, given, draws, seed)
    rng = np.random.default_rng(stream(seed, "checks"))
    evaluated = evaluate_draws(job, posterior, rng)
    groups, obstacle = dict(evaluated.groups), posterior.failure
    if obstacle:
        obstacle = (
            f"The reference posterior cannot be trusted: {obstacle}. Pass better draws with "
            "posterior=."
        )
    iterates = path.thinned(MOST_JUDGED)
    numbers = [int(each.iteration) for each in iterates]
    columns: dict[str, Any] = dict.fromkeys(
        ("regret", "regret_mcse", "excess", "share_poor"), np.full(len(path.stops), np.nan)
    )
    verdicts = ["unknown"] * len(path.stops)
    if not all(block.family.calibrated for block in likelihood.blocks):
        obstacle = "A pseudo-likelihood defines no error to judge a stop by. Use its holdout loss."
    elif not likelihood.has_sampler and likelihood.rows < 10:
        obstacle = (
            "The loss cannot be estimated from a log-density with so few terms. Give it one term "
            "a row."
        )
    else:
        truths = [*rows_of(posterior.values), *([] if known is None else [known])]
        losses = _losses(job, iterates, truths, rng)
        curve = error_curve(losses[: posterior.count]) | (
            {} if known is None else {"true": losses[-1]}
        )
        groups["error_curve"] = table(curve, iteration=numbers).assign_attrs(probability=BAND)
        ess = min(posterior.diagnostics["ess"], posterior.count) or 1
        judged = [
            judge(losses[: posterior.count], numbers.index(s.iteration), ess)
            for s in path.stops.values()
        ]
        columns = {name: [getattr(each, name) for each in judged] for name in columns}
        verdicts = verdicts if obstacle else [each.verdict for each in judged]
    verdicts = [
        v if reached else "not_reached"
        for v, reached in zip(verdicts, path.reached.values(), strict=True)
    ]
    checks = table(columns | {"verdict": text(verdicts)}, rule=text(list(path.stops)))
    replicated, partial = _replicated(job, path, posterior, replicates, seed, executor)
    groups["checks"] = checks.merge(replicated).assign_attrs(
        replicated.attrs,
        reference=posterior.route,
        draws=posterior.count,
        seed=seed,
        **posterior.diagnostics,
        model_p_value=evaluated.model_p_value,
        model_p_value_mcse=evaluated.model_p_value_mcse,
        model_p_value_informative=int(not reading.roles.noise and not likelihood.single_trial),
        **({"message": obstacle} if obstacle else {}),
    )
    if obstacle:
        warn(f"No verdicts. {obstacle}")
    return extended(dt, groups, **({"partial": 1} if partial else {}))


def _losses(job: Job, iterates: list[Any], truths: list[Any], rng: np.random.Generator) -> Array:
    """The loss of each iterate (columns) under each truth (rows)."""
    problem = job.reading.problem
    likelihood, places = problem.likelihood, np.arange(problem.likelihood.size)
    if likelihood.rows > LOSS_ROWS:
        likelihood, places = likelihood.take(rng.choice(likelihood.rows, LOSS_ROWS, replace=False))
    fits = np.stack([problem.predictor(each.fitted, each.position)[places] for each in iterates])
    parts = [
        likelihood.divergence(
            np.stack([job.reading.true_predictor(v)[places] for v in truths[i : i + 250]]), fits
        )
        for i in range(0, len(truths), 250)
    ]
    return np.asarray(np.concatenate(parts) * problem.likelihood.rows / likelihood.rows)


def _replicated(
    job: Job,
    path: Path,
    posterior: Posterior,
    count: int | None,
    seed: int,
    executor: Executor | None,
) -> tuple[xr.Dataset, bool]:
    """Where each rule stops on data simulated from the posterior, and if that was cut short."""
    levels = np.round([(1 - BAND) / 2, 0.5, (1 + BAND) / 2], 3)
    p_values, errors = np.full((2, len(path.stops)), np.nan)
    iterations, scales = np.full((2, len(path.stops), levels.size), np.nan)
    finished, failed, interrupted = 0, 0, False
    if job.reading.problem.likelihood.has_sampler and count != 0:
        plan = simulation.experiment(job)
        count = count or simulation.default_replicates(plan, path)
    if job.reading.problem.likelihood.has_sampler and count:
        picks = np.linspace(0, posterior.count - 1, count).astype(int)
        truths = {name: each[picks] for name, each in posterior.values.items()}
        found = simulation.run_replicates(job, plan, truths, seed, executor)
        finished, failed, interrupted = (
            int(found.finished.sum()),
            sum(map(bool, found.errors)),
            found.interrupted,
        )
        if message := simulation.trouble(found):
            warn(message)
        for i, name in enumerate(path.stops if finished else ()):
            each = {key: value[found.finished] for key, value in found.outcome[name].items()}
            stops = np.where(each["reached"] > 0, each["iteration"], np.inf)
            p_values[i] = np.mean(
                stops >= (path.stops[name].iteration if path.reached[name] else np.inf)
            )
            smooth = (p_values[i] * finished + 1) / (finished + 2)
            errors[i] = np.sqrt(smooth * (1 - smooth) / finished)
            iterations[i] = np.quantile(stops, levels, method="nearest")
            matched = np.where(each["reached"] > 0, each["prior_scale"], np.inf)
            scales[i] = np.quantile(matched, levels, method="nearest")
    dataset = xr.Dataset(
        {
            "p_value": ("rule", p_values),
            "p_value_mcse": ("rule", errors),
            "replicated_iteration": (("rule", "quantile"), iterations),
            "replicated_prior_scale": (("rule", "quantile"), scales),
        },
        {"rule": text(list(path.stops)), "quantile": levels},
        {"replicates": finished, "failed_replicates": failed},
    )
    return dataset, interrupted
