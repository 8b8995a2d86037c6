"""Training and test loss against the amount of training data."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.lack_of_fit import curvature_p_value
from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..core.parallel import gather
from ..core.path.driver import run
from ..core.path.method import Method
from ..core.path.splits import group_codes, split, strata, stratified_order
from ..core.problem.likelihood import Likelihood
from ..model.problem.problems import Problems
from ..model.problem.reading import hold
from ..results.labels import table, text
from .shared.job import Job, Options
from .shared.runtime import progress, public, stream, warn, whole_number

ESTIMATORS = ("mle", "early_stop", "map")
NOTABLE_LOSS = 0.01
"""Nats a row. For a normal outcome, this is 2% of the mean squared error."""


@public
def learning_curve(
    model: Any = None,
    *,
    sizes: Sequence[float] | Array | None = None,
    groups: Sequence[Any] | Array | None = None,
    ordered: bool = False,
    test_fraction: float = 0.25,
    repeats: int = 10,
    scale: float = 1.0,
    method: Any = "flow",
    stop: Any = "chi2_adjusted",
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Fit on growing subsets of the training rows, and score each fit on one fixed test set.

    The estimators are the maximum likelihood, the early stop and the MAP. Losses are mean
    negative log-likelihoods. Held values are estimated from each training subset alone.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    sizes : sequence, optional
        Numbers of training rows, or shares of them up to 1.0. By default six.
    groups : sequence, optional
        One label a row. The test set is then made of whole groups. Otherwise splits are
        stratified by outcome.
    ordered : bool
        The rows are in time order: test on the last ones, and train on those just before.
        There is then one repeat.
    test_fraction : float
    repeats : int
        Random subsets of each size.
    scale : float
        The MAP's prior scale. 1 is your own prior.
    method, stop
        As in `fit`.
    executor : concurrent.futures.Executor, optional
        Runs the fits. The results are those of a serial run.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        ``learning_curve`` has ``train_loss``, ``test_loss`` and ``converged`` over (estimator,
        size, repeat). Its ``attrs["diagnosis"]`` begins with "overfitting", "underfitting" or
        "neither".

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.learning_curve(pes.datasets.diabetes_model(), repeats=3, random_seed=1)
    >>> dt["learning_curve"].attrs["diagnosis"].split(":")[0]
    'overfitting'
    """
    repeats = 1 if ordered else whole_number(repeats, "repeats", 1, 10_000)
    if not (0 < test_fraction < 1 and 0 < scale < np.inf):
        raise ModelError("test_fraction must lie between 0 and 1, and scale must be positive.")
    if ordered and groups is not None:
        raise ModelError("Give groups or ordered=True, not both.")
    job = Job.create(model, options, method, stop)
    job.require_normal_prior("learning_curve")
    likelihood, rng = (
        job.reading.problem.likelihood,
        np.random.default_rng(stream(job.seed, "splits")),
    )
    if likelihood.rows < 4:
        raise ModelError(
            f"A learning curve needs at least 4 rows, and the likelihood has {likelihood.rows}."
        )
    if ordered:
        train, test = _split_in_time(likelihood, test_fraction)
        orders = [train]
    else:
        train, test = split(likelihood, test_fraction, rng, groups)
        labels = strata(likelihood)[train]
        orders = [train[stratified_order(labels, rng)] for _ in range(repeats)]
    if groups is not None:
        # Whole groups join one by one, as new groups would.
        codes = group_codes(groups, likelihood.rows)
        orders = [
            o[np.argsort(rng.permutation(codes.max() + 1)[codes[o]], kind="stable")] for o in orders
        ]
    counts = _sizes(sizes, train.size)
    fitter = _Fitter(
        job.reading.problems, job.method, next(iter(job.rules(False).values())), scale, test
    )
    # Every repeat of the full training set is the same fit.
    cells = [(i, r) for i, n in enumerate(counts) for r in range(1 if n == train.size else repeats)]
    with progress("Fitting subsets", len(cells), job.progressbar) as advance:
        harvest = gather(fitter, [orders[r][: counts[i]] for i, r in cells], executor, advance)
    if not harvest.results:
        raise (
            KeyboardInterrupt
            if harvest.interrupted
            else ModelError(f"Every fit failed: {harvest.failures[0]}")
        )
    found = np.full((len(_Fitter.COLUMNS), len(ESTIMATORS), counts.size, repeats), np.nan)
    errors = np.full((counts.size, repeats), "", object)
    for index, (i, r) in enumerate(cells):
        where = slice(None) if counts[i] == train.size else slice(r, r + 1)
        errors[i, where] = harvest.failures.get(index, "")
        if index in harvest.results:
            found[:, :, i, where] = harvest.results[index][..., None]
    columns = dict(zip(_Fitter.COLUMNS, found, strict=True))
    curve = table(
        columns | {"converged": columns["converged"] > 0},
        estimator=text(ESTIMATORS),
        size=counts,
        repeat=np.arange(repeats),
    )
    curve["error"] = ("size", "repeat"), errors.astype(str)
    if harvest.interrupted:
        warn(
            f"Interrupted with {len(harvest.results)} of {len(cells)} fits finished. The others "
            "are NaN."
        )
    elif harvest.failures:
        warn(
            f"{len(harvest.failures)} of {len(cells)} fits failed and are NaN, the first with "
            f"{next(iter(harvest.failures.values()))}"
        )
    diagnosis = _diagnosis(curve, job, train)
    curve.attrs = {
        "diagnosis": diagnosis,
        "test_rows": test.size,
        "split": "time" if ordered else "stratified" if groups is None else "groups",
    }
    return job.result(
        {"learning_curve": curve},
        {
            "test_fraction": test_fraction,
            "repeats": repeats,
            "scale": float(scale),
            "ordered": bool(ordered),
        },
        status="interrupted" if harvest.interrupted else "finished",
        partial=int(len(harvest.results) < len(cells)),
        diagnosis=diagnosis,
    )


def _split_in_time(likelihood: Likelihood, fraction: float) -> tuple[Array, Array]:
    """The last rows of each outcome for testing; the others, latest first, for training."""
    age = np.concatenate([1 - (np.arange(b.rows) + 0.5) / b.rows for b in likelihood.blocks])
    order = np.argsort(age, kind="stable")
    cut = int(np.clip(round(fraction * age.size), 1, age.size - 2))
    return order[cut:], np.sort(order[:cut])


def _sizes(sizes: Any, available: int) -> Array:
    if sizes is None:
        return np.unique(
            np.geomspace(min(max(available / 16, 10), max(available / 2, 2)), available, 6)
            .round()
            .astype(int)
        )
    given = np.atleast_1d(np.asarray(sizes, float))
    counts = np.round(given * available if given.size and given.max() <= 1 else given)
    if given.ndim != 1 or not given.size or not np.all((counts >= 2) & (counts <= available)):
        raise ModelError(
            f"sizes must be from 2 to the {available} training rows, or shares up to 1.0; got "
            f"{sizes!r}."
        )
    return np.unique(counts.astype(int))


@dataclass(frozen=True)
class _Fitter:
    problems: Problems
    method: Method
    rule: Any
    scale: float
    test: Array

    COLUMNS = ("train_loss", "test_loss", "test_loss_se", "start_loss", "converged")

    def __call__(self, rows: Array) -> Array:
        """Each of the columns, for each estimator."""
        training = hold(replace(self.problems, rows=rows), {})
        problem, test = (
            training.problem,
            replace(training.problems, rows=self.test).problem(training.held),
        )
        path = run(problem, self.method, {"stop": self.rule}, record=False)
        stop = path.stops["stop"]
        mode, found = problem.geometry.mode(problem, problem.restore(stop), self.scale**2)
        maximum = problem.maximum_from(mode)
        assert maximum is not None
        fits = (maximum, maximum.ending == "converged"), (stop, path.reached["stop"]), (mode, found)
        result = []
        for fit, converged in fits:
            train_loss, test_loss = (
                -p.likelihood.pointwise(p.predictor(fit.fitted, fit.position))
                for p in (problem, test)
            )
            error = test_loss.std() / np.sqrt(test_loss.size)
            result.append(
                [
                    train_loss.mean(),
                    test_loss.mean(),
                    error,
                    -problem.start.loglik / rows.size,
                    converged,
                ]
            )
        return np.array(result, float).T


def _diagnosis(curve: xr.Dataset, job: Job, train: Array) -> str:
    typical = (
        curve[["train_loss", "test_loss", "test_loss_se", "start_loss"]]
        .median("repeat")
        .dropna("size", subset=["test_loss"])
    )
    if typical.sizes["size"] == 0:
        return "unknown: no fit finished"
    last = typical.isel(size=-1)
    mle, stop, size = last.sel(estimator="mle"), last.sel(estimator="early_stop"), int(last["size"])
    harm = float(mle["test_loss"] - last["test_loss"].min())
    gap = float(mle["test_loss"] - mle["train_loss"])
    problem = job.reading.on_rows(train).problem
    state = problem.maximum
    freedom = problem.start.curvature.rank + problem.predictor.n_fitted
    wide = gap > max(10 * NOTABLE_LOSS, 2 * float(mle["test_loss_se"])) and freedom > 0.05 * size
    if wide or (harm > NOTABLE_LOSS and gap > 0):
        verdict = (
            f"overfitting: with {size} rows, the maximum-likelihood fit loses {gap:.3g} nats a "
            "row more on test "
            "than on training data, and the early stop's test loss is "
            f"{float(stop['test_loss']):.3g} against its {float(mle['test_loss']):.3g}."
        )
    elif state and curvature_p_value(state) < 1e-3:
        verdict = (
            "underfitting: the training residuals hold a pattern that the model cannot follow. "
            "Add terms or curvature."
        )
    elif float(mle["start_loss"] - mle["train_loss"]) < NOTABLE_LOSS + freedom / size:
        verdict = (
            "underfitting: the fit is hardly better than its start, even on training data. The "
            "predictors carry little signal in this form."
        )
    else:
        verdict = "neither: training and test loss agree, and the residuals show no pattern."
    # Unlimited data would remove about half the gap that the degrees of freedom open.
    room = min(freedom / (2 * size), 1.0)
    if room > NOTABLE_LOSS and not verdict.startswith("underfitting"):
        return f"{verdict} More data would help."
    return f"{verdict} More data would not help much."
