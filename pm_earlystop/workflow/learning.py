"""Training and test loss against the amount of training data."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks import learning
from ..core.checks.learning import COLUMNS, ESTIMATORS
from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..core.parallel import gather
from ..core.problem.problem import Problem
from ..model.problem.reading import Reading, hold
from ..model.scale.freeing import freed
from ..results.labels import table, text
from .shared.job import Job
from .shared.runtime import progress, public, seed_for, warn, whole_number
from .shared.settings import Options

_MOST_REPEATS = 10_000  # A thousand times the usual.
_LEAST_ROWS = 4  # Two sizes to train on, and a row to test on.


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
    method: Any = None,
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
        The MAP's prior scale. 1 is your own prior, or a sparse one as wide.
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
    repeats = 1 if ordered else whole_number(repeats, "repeats", 1, _MOST_REPEATS)
    if not (0 < test_fraction < 1 and 0 < scale < np.inf):
        raise ModelError("test_fraction must lie between 0 and 1, and scale must be positive.")
    if ordered and groups is not None:
        raise ModelError("Give groups or ordered=True, not both.")
    job = Job.create(model, options, method, stop).without_entropy("learning_curve", method)
    job, _ = job.fitted(everything=False)
    likelihood, problems = job.problem.likelihood, job.reading.problems
    problems = replace(problems, exempt=problems.exempt.focus)
    if likelihood.rows < _LEAST_ROWS:
        raise ModelError(f"A learning curve needs {_LEAST_ROWS} rows; there are {likelihood.rows}.")
    if ordered:
        orders, test = learning.time_order(likelihood, test_fraction)
    else:
        rng = np.random.default_rng(seed_for(job.settings.seed, "splits"))
        orders, test = learning.training_orders(likelihood, test_fraction, repeats, groups, rng)
    method, rule = job.settings.method, next(iter(job.rules(False).values()))
    available = orders[0].size
    counts = _sizes(sizes, available)

    def with_test(training: Reading) -> tuple[Problem, Problem]:
        return training.problem, replace(training.problems, rows=test).problem(training.held)

    def fit_subset(rows: Array) -> Array:
        training = hold(replace(problems, rows=rows), {})
        plain, own = (
            with_test(training),
            freed(training, job.settings.method) if job.frees else training,
        )
        early = plain if own is training else with_test(own)
        return learning.score_estimators(plain, early, method, rule, scale)

    # Every repeat of the full training set is the same fit.
    cells = [(i, r) for i, n in enumerate(counts) for r in range(1 if n == available else repeats)]
    with progress("Fitting subsets", len(cells), job.progressbar) as advance:
        fits = gather(fit_subset, [orders[r][: counts[i]] for i, r in cells], executor, advance)
    fits.require_any("fits")
    warn(fits.trouble("fits"))
    scores = np.full((len(COLUMNS), len(ESTIMATORS), counts.size, repeats), np.nan)
    errors = np.full((counts.size, repeats), "", object)
    for index, (i, r) in enumerate(cells):
        where = slice(None) if counts[i] == available else slice(r, r + 1)
        errors[i, where] = fits.failures.get(index, "")
        if index in fits.results:
            scores[:, :, i, where] = fits.results[index][..., None]
    columns = dict(zip(COLUMNS, scores, strict=True))
    columns["converged"] = columns["converged"] > 0
    curve = table(columns, estimator=text(ESTIMATORS), size=counts, repeat=np.arange(repeats))
    curve["error"] = ("size", "repeat"), errors.astype(str)
    last = max(cells[index][0] for index in fits.results)
    typical = curve[list(COLUMNS)].isel(size=last).astype(float).median("repeat").to_dataarray()
    largest = hold(replace(problems, rows=orders[0]), {}).problem
    words = learning.diagnosis(typical.to_numpy(), counts[last], largest)
    split = "time" if ordered else "stratified" if groups is None else "groups"
    curve.attrs = {"diagnosis": words, "test_rows": test.size, "split": split}
    own = {"test_fraction": test_fraction, "repeats": repeats}
    own |= {"scale": float(scale), "ordered": bool(ordered)}
    return job.result({"learning_curve": curve}, own, **fits.status, diagnosis=words)


def _sizes(sizes: Any, available: int) -> Array:
    given = np.array(learning.default_sizes(available) if sizes is None else sizes, float, ndmin=1)
    counts = np.round(given * available if given.size and given.max() <= 1 else given)
    if given.ndim != 1 or not given.size or not np.all((counts >= 2) & (counts <= available)):
        raise ModelError(
            f"sizes must be from 2 to the {available} training rows, or shares; got {sizes!r}."
        )
    return np.unique(counts.astype(int))
