"""The Lanczos and sparse routes against the dense one."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from helpers import design, regression, simulate
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import pm_earlystop as pes
from pm_earlystop.core.checks.comparison import matched_scale
from pm_earlystop.core.linalg.convolution import Convolution
from pm_earlystop.core.linalg.matrices import is_operator
from pm_earlystop.core.path.driver import run
from pm_earlystop.model.problem import predictor
from pm_earlystop.model.reader import read
from pm_earlystop.model.tape import derivatives


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_lanczos_agrees_with_the_factorisation(family):
    rng = np.random.default_rng(0)
    x, slopes = design(rng, 900, 250, 1.2)
    dense = read(regression(x, simulate(rng, x @ slopes, family), family)).problem
    slopes = replace(dense.predictor.slopes, shrunk=aslinearoperator(dense.predictor.slopes.shrunk))
    free = dense.geometry.problem(replace(dense.predictor, slopes=slopes), dense.likelihood)
    rules = {"default": pes.AdjustedChiSquared(), "fixed": pes.ChiSquared(0.0)}
    with np.errstate(all="ignore"):
        exact, approximate = (
            run(each, pes.GradientFlow(), rules, max_iter=32) for each in (dense, free)
        )
        assert abs(exact.stops["default"].iteration - approximate.stops["default"].iteration) <= 1
        np.testing.assert_allclose(
            approximate.iterates[25].position, exact.iterates[25].position, atol=2e-3
        )
        np.testing.assert_allclose(approximate.stats["df"][18:], exact.stats["df"][18:], rtol=0.15)
        scales = [matched_scale(each, each.restore(exact.iterates[25])) for each in (dense, free)]
        assert scales[1] == pytest.approx(scales[0], rel=0.01)
        modes = [each.modes(np.array([0.03, 0.3, 1.0])) for each in (dense, free)]
    assert modes[1].converged.all()
    np.testing.assert_allclose(modes[1].positions, modes[0].positions, atol=1e-6)


def test_sparse_elimination_agrees_with_cholesky():
    rng = np.random.default_rng(0)
    first, second = rng.integers(500, size=3000), rng.integers(9, size=3000)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("u", shape=500)[first] + pm.Normal("v", shape=9)[second]
        pm.Normal("y", mean, 1, observed=rng.normal(size=3000))
    state = read(model).problem.start
    assert sparse.issparse(state.jacobian.shrunk)
    found, expected = state.precision(0.5), state.information.matrix + 2 * np.eye(509)
    assert type(found).__name__ == "Eliminated"
    np.testing.assert_allclose(
        found.solve(state.score), np.linalg.solve(expected, state.score), atol=1e-10
    )
    assert found.log_det() == pytest.approx(np.linalg.slogdet(0.5 * expected)[1])
    draws = found.sample(3000, rng)
    assert np.mean(np.vecdot(draws, draws @ expected)) == pytest.approx(509, rel=0.01)
    np.testing.assert_allclose(draws.var(0), np.diag(np.linalg.inv(expected)), rtol=0.15)


def test_a_large_hierarchy_takes_memory_in_proportion_to_its_rows():
    import tracemalloc

    rng = np.random.default_rng(0)
    group = rng.integers(4000, size=40_000)
    y = 0.5 * rng.normal(size=4000)[group] + rng.normal(size=40_000)
    with pm.Model():
        effects = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=4000)
        pm.Normal("y", effects[group], pm.HalfNormal("sigma"), observed=y)
        tracemalloc.start()
        dt = pes.fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * 4000**2
    assert dt["estimate"]["tau"].item() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("shape", [(400, 20), (40, 90)], ids=["tall", "wide"])
def test_the_batched_solver_finds_every_mode(family, shape):
    rng = np.random.default_rng(0)
    x, slopes = design(rng, *shape, 2)
    y = simulate(rng, x @ slopes, family)
    dt = pes.map_path(regression(x, y, family), scales=np.geomspace(0.01, 100, 25), stats=False)
    modes = dt["map_estimates"]
    eta = modes["b"].values @ x.T + modes["a"].values[:, None]
    residuals = y - (np.exp(eta) if family == "poisson" else 1 / (1 + np.exp(-eta)))
    np.testing.assert_allclose(residuals.sum(1), 0, atol=1e-4)
    np.testing.assert_allclose(
        residuals @ x, modes["b"] / modes["prior_scale"].values[:, None] ** 2, atol=1e-4
    )


def network():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(150, 3)), rng.normal(size=(3, 2))
    with pm.Model() as model:
        hidden = pm.math.tanh(x @ pm.Normal("w", shape=(3, 2)) + pm.Normal("c", shape=2))
        y = np.tanh(x @ weights) @ [1.0, -2.0] + 0.1 * rng.normal(size=150)
        pm.Normal("y", hidden @ pm.Normal("v", shape=2), 0.1, observed=y)
    return model, {"w": weights + 0.2, "v": np.array([0.8, -1.5])}


def running_total():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        level = pm.math.exp(pm.Normal("steps", 0, 0.1, shape=20).cumsum())
        y = np.repeat(np.exp(np.sin(np.arange(20) / 4)), 5) + 0.1 * rng.normal(size=100)
        pm.Normal("y", level[np.repeat(np.arange(20), 5)], 0.1, observed=y)
    return model, None


@pytest.mark.parametrize("build", [network, running_total])
def test_a_nonlinear_fit_converges_to_the_same_estimate_without_matrices(build, monkeypatch):
    model, start = build()
    expected = pes.fit(model, start=start, stop=None)["estimate"]
    monkeypatch.setattr(derivatives, "DENSE_LIMIT", 1000)
    monkeypatch.setattr(predictor, "_SMALL_OPERATOR", 0)
    assert is_operator(read(model, start=start).problem.start.jacobian.shrunk)
    found = pes.fit(model, start=start, stop=None)["estimate"]
    for name in expected.data_vars:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


def test_a_flat_image_is_fitted_alike_through_a_convolution_and_its_matrix():
    rng, kernel = np.random.default_rng(0), np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
    truth = np.kron(rng.random((6, 6)), np.ones((6, 6)))
    matrix = Convolution(kernel, truth.shape) @ np.eye(truth.size)
    seen = rng.random(truth.size) < 0.9
    y = (matrix @ truth.ravel() + 0.02 * rng.normal(size=truth.size))[seen]
    images = []
    for blur in (lambda x: pes.convolve(x, kernel).ravel(), lambda x: matrix @ x.ravel()):
        with pm.Model():
            pm.Normal("y", blur(pm.Flat("image", shape=truth.shape))[seen], 0.02, observed=y)
            images.append(pes.fit(stop=pes.ChiSquared(), random_seed=0)["estimate"]["image"].values)
    assert np.linalg.norm(images[0] - images[1]) < 0.01 * np.linalg.norm(truth)
