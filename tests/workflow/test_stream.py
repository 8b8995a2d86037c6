"""Streams."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import regression, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

import pm_earlystop as pes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20_000, 5))
LABELS = simulate(RNG, X.sum(1), "bernoulli")


def logistic():
    return regression(X[:30], LABELS[:30], "bernoulli")


@pytest.mark.parametrize("schedule", [None, lambda t: 1 / t], ids=["default", "given"])
def test_a_mean_at_rate_one_over_t_is_the_running_mean_across_save_and_load(schedule):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), 3.0, observed=pm.Data("seen", [1.0]))
    stream = pes.Stream(model, schedule=schedule, floor=0)
    stream.update({"seen": [2, 4]})
    stream.save("stream.npz")
    if schedule:
        with pytest.raises(pes.ModelError, match="Pass it as schedule="):
            pes.Stream.load("stream.npz", model)
    stream = pes.Stream.load("stream.npz", model, schedule=schedule)
    np.testing.assert_allclose(stream.update({"seen": [6, 8]})["y"], [3, 4])
    assert stream.estimate["mean"].item() == pytest.approx(5)
    np.testing.assert_allclose(stream.result()["stream"]["memory"], [1, 2, 3, 4])


def test_a_constant_floor_is_the_obvious_loop():
    stream = pes.Stream(
        regression(X[:30], LABELS[:30], "bernoulli", intercept=False),
        schedule=lambda t: 0.1 / t,
        floor=0.02,
    )
    weights, expected = np.zeros(5), []
    for t, (x, y) in enumerate(zip(X[:300], LABELS, strict=False), 1):
        expected.append(special.expit(x @ weights))
        weights = weights + max(0.1 / t, 0.02) * (y - expected[-1]) * x
    np.testing.assert_allclose(stream.update({"X": X[:300], "y": LABELS[:300]})["y"], expected)
    loss = -np.log(np.where(LABELS[:300], expected, 1 - np.array(expected))).mean()
    assert stream.result()["stream"]["running_loss"][-1].item() == pytest.approx(loss)


@given(
    st.lists(st.integers(1, 1499), min_size=1, max_size=5, unique=True),
    st.sampled_from(["normal", "poisson"]),
)
def test_cuts_and_restarts_change_no_bit(cuts, family):
    y = simulate(np.random.default_rng(1), X[:1500, 0] / 2, family)
    model = regression(X[:30], y[:30], family, sigma=None, sd=None, mean=0.3)
    whole, pieces, predicted = pes.Stream(model), pes.Stream(model), []
    expected = whole.update({"X": X[:1500], "y": y})["y"]
    for rows in np.split(np.arange(1500), sorted(cuts)):
        predicted.append(pieces.update({"X": X[rows], "y": y[rows]})["y"])
        pieces.save("stream.npz")
        pieces = pes.Stream.load("stream.npz", model)
    np.testing.assert_array_equal(np.concatenate(predicted), expected)
    xr.testing.assert_equal(pieces.result()["stream"], whole.result()["stream"])


@pytest.mark.parametrize("drift", ["still", "slow", "abrupt"])
def test_the_automatic_floor_is_within_three_percent_of_the_best_in_hindsight(drift):
    rng = np.random.default_rng(1)
    slopes = {
        "still": np.ones(5),
        "slow": 1 + 0.015 * rng.normal(size=X.shape).cumsum(0),
        "abrupt": np.repeat(1.5 * rng.normal(size=(5, 5)), 4000, axis=0),
    }[drift]
    y = simulate(rng, (X * slopes).sum(1), "bernoulli")

    def loss(floor):
        p = pes.Stream(logistic(), floor=floor).update({"X": X, "y": y})["y"].values
        return -np.log(np.where(y, p, 1 - p)).mean()

    assert loss("auto") <= 1.03 * min(map(loss, [0, *np.geomspace(1e-3, 1, 10)]))


def test_a_feature_that_wakes_up_late_causes_no_blow_up():
    x = X.copy()
    x[:17_000, 0], x[17_000:, 0] = 1e-3, 1000 * x[17_000:, 0]
    y = X[:, 1] + np.random.default_rng(1).normal(size=20_000)
    predicted = pes.Stream(regression(X[:30], y[:30])).update({"X": x, "y": y})["y"].values
    assert np.mean((y - predicted)[17_500:] ** 2) < 1.2


def test_a_refused_chunk_leaves_the_state_as_it_was():
    stream = pes.Stream(logistic())
    stream.update({"X": X[:50], "y": LABELS[:50]})
    before = stream.estimate
    for chunk in (
        {"X": np.where(X[:9] > 1, np.nan, X[:9]), "y": LABELS[:9]},
        {"X": X[:2], "y": [1, np.nan]},
        {"X": X[:2], "y": [1, 2]},
        {"X": X[:2], "y": [1, 0.5]},
        {"X": X[:9], "y": LABELS[:8]},
        {"X": X[:9, :4], "y": LABELS[:9]},
        {"y": LABELS[:30]},
        {"X": X[:30]},
    ):
        with pytest.raises(pes.ModelError):
            stream.update(chunk)
    xr.testing.assert_identical(stream.estimate, before)
    assert stream.rows == 50


def test_group_indices_sparse_rows_and_several_classes_are_learned():
    group = np.arange(20_000) % 4
    with pm.Model() as model:
        scores = pm.Normal("u", shape=(4, 3))[pm.Data("group", group[:9])]
        pm.Categorical("y", pm.math.softmax(scores, axis=-1), observed=group[:9] % 3)
    shares = pes.Stream(model).update({"group": group, "y": group % 3})["y"]
    assert (shares[-4:].argmax("y_class") == [0, 1, 2, 0]).all()
    import pytensor

    with pm.Model() as model:
        rows = pytensor.shared(sparse.csr_matrix(X[:30]), "X")
        model.register_data_var(rows)
        pm.Bernoulli(
            "y",
            logit_p=pm.Normal("a") + pytensor.sparse.dot(rows, pm.Normal("b", shape=5)),
            observed=LABELS[:30],
        )
    found = pes.Stream(model).update({"X": sparse.csr_matrix(X), "y": LABELS})["y"]
    np.testing.assert_allclose(
        found, pes.Stream(logistic()).update({"X": X, "y": LABELS})["y"], atol=1e-6
    )


def test_a_damaged_file_or_another_model_is_refused(tmp_path):
    pes.Stream(logistic()).save("stream.npz")
    with pytest.raises(pes.ModelError, match="not the model"):
        pes.Stream.load("stream.npz", regression(X[:30], LABELS[:30], "bernoulli", sd=2.0))
    (tmp_path / "stream.npz").write_bytes((tmp_path / "stream.npz").read_bytes()[:900])
    with pytest.raises(pes.ModelError, match="truncated"):
        pes.Stream.load("stream.npz", logistic())


ONE_BY_ONE = {
    "affine": lambda x, w: (x - 1) @ pm.Normal("b", shape=2) + w,
    "with a far kink": lambda x, w: x.clip(-99, 99) @ pm.Normal("b", shape=2) + w,
    "with a product": lambda x, w: (x * w[:, None]) @ pm.Normal("b", shape=2),
}


@pytest.mark.parametrize("predictor", ONE_BY_ONE)
def test_single_steps_learn_what_a_chunk_does_and_refuse_what_it_refuses(predictor):
    rng = np.random.default_rng(0)
    x, w, y = rng.normal(size=(40, 2)), rng.normal(size=40), rng.poisson(2, 40)
    x[30] = 200
    with pm.Model() as model:
        eta = pm.Normal("a") + ONE_BY_ONE[predictor](pm.Data("x", x[:5]), pm.Data("w", w[:5]))
        pm.Poisson("y", pm.math.exp(eta), observed=pm.Data("counts", y[:5]))
    chunked, stepped = pes.Stream(model), pes.Stream(model)
    means = [stepped.step({"x": x[i], "w": w[i], "counts": y[i]}) for i in range(40)]
    np.testing.assert_allclose(means, chunked.update({"x": x, "w": w, "counts": y})["y"], 1e-9)
    for bad in ({"x": [0, np.nan]}, {"x": [1, 2, 3]}, {"counts": -1}, {"counts": 0.5}, {"v": 1}):
        with pytest.raises(pes.ModelError):
            stepped.step({"x": x[0], "w": 0.0, "counts": 1} | bad)
    assert stepped.rows == 40
