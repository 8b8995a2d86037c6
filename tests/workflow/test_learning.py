"""Learning curves."""

import numpy as np
import pytest
from helpers import regression
from scipy import stats

import pm_earlystop as pes
from pm_earlystop.core.path.splits import split
from pm_earlystop.model.reader import read

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(1500, 40)), RNG.normal(size=1500)


def test_losses_in_time_order_are_those_of_least_squares_on_the_latest_rows():
    x, y = X[:100, :3], X[:100, 0] + NOISE[:100]
    curve = pes.learning_curve(regression(x, y), sizes=[20, 75], ordered=True)["learning_curve"]
    design = np.c_[np.ones(100), x]
    for size in (20, 75):
        rows = slice(75 - size, 75)
        losses = -stats.norm.logpdf(y - design @ np.linalg.lstsq(design[rows], y[rows])[0])
        found = curve.sel(estimator="mle", size=size, repeat=0)
        assert (found["train_loss"].item(), found["test_loss"].item()) == pytest.approx(
            (losses[rows].mean(), losses[75:].mean())
        )


def test_nothing_leaks_from_the_test_rows():
    import pymc as pm

    def train_losses(y):
        with pm.Model():
            pm.Normal(
                "y",
                pm.Flat("a") + X[:80, :5] @ pm.Flat("b", shape=5),
                pm.HalfNormal("sigma", 5),
                observed=y,
            )
            return pes.learning_curve(ordered=True)["learning_curve"]["train_loss"]

    y = X[:80, 0] + NOISE[:80]
    np.testing.assert_array_equal(train_losses(y), train_losses(np.r_[y[:60], 100 * y[60:]]))


def test_rows_sorted_by_label_give_no_nan():
    dt = pes.learning_curve(
        regression(X[:8, :1], [0, 0, 0, 0, 1, 1, 1, 1], "bernoulli"), random_seed=0
    )
    assert np.isfinite(
        dt["learning_curve"].to_dataset()[["train_loss", "test_loss"]].to_dataarray()
    ).all()
    np.testing.assert_allclose(dt["learning_curve"]["start_loss"].sel(size=[4, 6]), np.log(2))


def test_splits_keep_shares_and_whole_groups():
    y, groups = np.arange(200) < 20, np.arange(200) // 7
    likelihood = read(regression(X[:200, :1], y * 1, "bernoulli")).problem.likelihood
    assert abs(y[split(likelihood, 0.25, np.random.default_rng(0))[1]].sum() - 5) <= 1
    train, test = split(likelihood, 0.25, np.random.default_rng(0), groups)
    assert not set(groups[train]) & set(groups[test])
    assert train.size + test.size == 200


@pytest.mark.parametrize(
    ("x", "signal", "diagnosis", "more"),
    [
        (X[:90], X[:90, 0], "overfitting", "would help"),
        (X[:, :2], X[:, 0] + X[:, 1] ** 2, "underfitting", "would not help"),
        (X[:, :2], 0 * X[:, 0], "underfitting", "would not help"),
        (X[:, :2], X[:, 0], "neither", "would not help"),
    ],
)
def test_the_diagnosis(x, signal, diagnosis, more):
    dt = pes.learning_curve(
        regression(x, signal + NOISE[: len(x)], sigma=None), repeats=2, random_seed=0
    )
    assert dt["learning_curve"].attrs["diagnosis"].startswith(diagnosis)
    assert more in dt.attrs["diagnosis"]
