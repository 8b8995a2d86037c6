"""Training and test loss of three estimators, on subsets of the rows."""

from typing import Any, cast

import numpy as np

from ..linalg.matrices import Array
from ..path.driver import run
from ..path.method import Method
from ..path.rule import Rule
from ..path.splits import group_codes, split, strata, stratified_order
from ..problem.likelihood import Likelihood
from ..problem.problem import Problem
from ..problem.state import State
from .lack_of_fit import curvature_p_value

ESTIMATORS = ("mle", "early_stop", "map")
COLUMNS = ("train_loss", "test_loss", "test_loss_se", "start_loss", "converged")
NOTABLE_LOSS = 0.01  # Nats a row. For a normal outcome, this is 2% of the mean squared error.
_WIDE_GAP, _WIDE_FREEDOM = 0.1, 0.05  # A gap in nats a row, and the df a row that would explain it.
_PATTERN = 1e-3  # A strict level, since large data show every small departure.
_SIZES, _SPAN, _FEWEST = 6, 16, 10  # By default: so many sizes, over this factor, from these rows.


def default_sizes(available: int) -> Array:
    least = min(max(available / _SPAN, _FEWEST), max(available / 2, 2))
    return np.geomspace(least, available, _SIZES).round()


def training_orders(
    likelihood: Likelihood, fraction: float, repeats: int, groups: Any, rng: np.random.Generator
) -> tuple[list[Array], Array]:
    """Random orders in which the training rows join, and the test rows."""
    train, test = split(likelihood, fraction, rng, groups)
    labels = strata(likelihood)[train]
    orders = [train[stratified_order(labels, rng)] for _ in range(repeats)]
    if groups is not None:
        # Whole groups join one by one, as new groups would.
        codes = group_codes(groups, likelihood.rows)
        turns = (rng.permutation(codes.max() + 1)[codes[order]] for order in orders)
        orders = [o[np.argsort(t, kind="stable")] for o, t in zip(orders, turns, strict=True)]
    return orders, test


def time_order(likelihood: Likelihood, fraction: float) -> tuple[list[Array], Array]:
    """The training rows, latest first, and for testing the last rows of each outcome."""
    age = np.concatenate([1 - (np.arange(b.rows) + 0.5) / b.rows for b in likelihood.blocks])
    order = np.argsort(age, kind="stable")
    cut = int(np.clip(round(fraction * age.size), 1, age.size - 2))
    return [order[cut:]], np.sort(order[:cut])


def score_estimators(
    plain: tuple[Problem, Problem],
    freed: tuple[Problem, Problem],
    method: Method,
    rule: Rule,
    scale: float,
) -> Array:
    """Each of the `COLUMNS`, for each of the `ESTIMATORS`, from training and test problems.

    Only the early stop is of the ``freed`` ones.
    """
    train, path = plain[0], run(freed[0], method, {"stop": rule}, record=False)
    stop = freed[0].restore(path.stops["stop"])
    near, scale = stop if freed is plain else train.start, scale * train.geometry.unit_scale(train)
    mode, mode_found = train.geometry.mode(train, near, scale**2)
    maximum = cast(State, train.maximum_from(mode))
    rows, size = [], train.likelihood.rows
    start_loss = -train.start.data_loglik / size
    for fit, test, done in (
        (maximum, plain[1], maximum.ending == "converged"),
        (stop, freed[1], path.reached["stop"]),
        (mode, plain[1], mode_found),
    ):
        losses = -test.likelihood.pointwise(test.predictor(fit.fitted, fit.position))
        error = losses.std() / np.sqrt(losses.size)
        rows.append([-fit.data_loglik / size, losses.mean(), error, start_loss, done])
    return np.array(rows, float).T


def diagnosis(scores: Array, size: int, train: Problem) -> str:
    """What the median ``scores`` at the largest ``size`` say of a model, in a sentence or two."""
    train_loss, test_loss, error, start_loss, _ = scores[:, ESTIMATORS.index("mle")]
    tests, gap = scores[COLUMNS.index("test_loss")], test_loss - train_loss
    freedom = (train.start.curvature.rank + train.predictor.n_fitted) / size
    wide = gap > max(_WIDE_GAP, 2 * error) and freedom > _WIDE_FREEDOM
    if wide or (test_loss - np.nanmin(tests) > NOTABLE_LOSS and gap > 0):
        verdict = (
            f"overfitting: with {size} rows, the maximum-likelihood fit loses {gap:.3g} nats a row "
            "more on test than on training data, and the early stop's test loss is "
            f"{tests[ESTIMATORS.index('early_stop')]:.3g} against its {test_loss:.3g}."
        )
    elif curvature_p_value(cast(State, train.maximum)) < _PATTERN:
        verdict = (
            "underfitting: the training residuals hold a pattern that the model cannot follow. "
            "Add terms or curvature."
        )
    elif start_loss - train_loss < NOTABLE_LOSS + freedom:
        verdict = (
            "underfitting: the fit is hardly better than its start, even on training data. The "
            "predictors carry little signal in this form."
        )
    else:
        verdict = "neither: training and test loss agree, and the residuals show no pattern."
    # Unlimited data would remove about half the gap that the degrees of freedom open.
    helps = freedom / 2 > NOTABLE_LOSS and not verdict.startswith("underfitting")
    return f"{verdict} More data would {'help' if helps else 'not help much'}."
