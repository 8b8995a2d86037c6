"""Every status, and what must hold along any path."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from helpers import design, regression, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import pm_earlystop as pes

FAMILIES = st.sampled_from(["normal", "bernoulli", "poisson"])


def one_mean(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1, observed=y)
    return model


def warned(status, model, **options):
    with pytest.warns(pes.StoppingWarning) as record:
        dt = pes.fit(model, **options)
    assert (dt.attrs["status"], len(record), record[0].filename) == (status, 1, __file__)
    return dt


def test_max_iter_is_not_a_success():
    model = one_mean([99.0, 100, 101])
    assert warned("max_iter", model, max_iter=3).attrs["iteration"] == 3
    dt = pes.fit(model, stop=None)
    assert (dt.attrs["status"], dt["estimate"]["mean"].item()) == ("converged", pytest.approx(100))


def test_a_rule_can_stop_at_the_start():
    dt = pes.fit(one_mean([0.5, -0.5, 0.2]), stop="chi2")
    assert (dt.attrs["status"], dt["iterates"].sizes["iteration"]) == ("stopped_at_start", 1)
    assert pes.summary(dt).loc["chi2", "prior_scale"] == 0


def test_a_rule_that_never_fires_says_so():
    dt = warned("not_reached", one_mean([0.0, 10]), stop="chi2")
    assert dt["estimate"]["mean"].item() == pytest.approx(5)
    assert dt["iteration_stats"]["chi2"][-1].item() == pytest.approx(50)


@pytest.mark.parametrize("method", ["flow", "gd", "cg", "lbfgs"])
@pytest.mark.parametrize("x", [[-2, -1, 1, 2], [-1, 0, 0, 1]], ids=["complete", "quasi"])
def test_separated_data_diverge_but_stop_early_at_a_finite_slope(method, x):
    model = regression(np.c_[x] * 1.0, [0, 0, 1, 1], "bernoulli")
    warned("diverged", model, stop=None, method=method, max_iter=300)
    dt = pes.fit(model, method=method)
    assert dt.attrs["status"].startswith("stopped")
    assert 0 <= dt["estimate"]["b"].item() < 10


def test_ctrl_c_returns_the_path_so_far():
    class Impatient:
        def reached(self, state):
            if state.iteration == 4:
                raise KeyboardInterrupt
            return False

    dt = warned("interrupted", one_mean([99.0, 100]), stop=Impatient())
    assert dt["iterates"]["iteration"].values.tolist() == [0, 1, 2, 3]


def raw_data():
    longley, spector, randhie = (
        getattr(sm.datasets, n).load_pandas() for n in ("longley", "spector", "randhie")
    )
    return {
        "normal": (longley.exog.to_numpy(), longley.endog.to_numpy(), sm.families.Gaussian()),
        "bernoulli": (spector.exog.to_numpy(), spector.endog.to_numpy(), sm.families.Binomial()),
        "poisson": (
            randhie.exog.to_numpy()[::10],
            randhie.endog.to_numpy()[::10],
            sm.families.Poisson(),
        ),
    }


@pytest.mark.parametrize("method", ["flow", "lbfgs"])
@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_convergence_matches_statsmodels_in_raw_units(family, method):
    x, y, theirs = raw_data()[family]
    expected = sm.GLM(y, sm.add_constant(x), theirs).fit(tol=1e-12).params
    estimate = pes.fit(regression(x, y, family, sigma=None), stop=None, method=method)["estimate"]
    np.testing.assert_allclose(np.append(estimate["a"], estimate["b"]), expected, rtol=1e-6)


def test_a_badly_scaled_curve_reaches_the_least_squares_solution():
    x = np.linspace(80, 760, 14)
    y = 239 * (1 - np.exp(-5.5e-4 * x)) + 0.1 * np.random.default_rng(0).normal(size=14)
    with pm.Model():
        b = pm.Flat("b", shape=2)
        pm.Normal("y", b[0] * (1 - pm.math.exp(-b[1] * x)), pm.HalfNormal("sigma", 10), observed=y)
        dt = pes.fit(stop=None, start={"b": [500, 1e-4]})
    expected = optimize.curve_fit(
        lambda x, a, b: a * (1 - np.exp(-b * x)), x, y, [239, 5.5e-4], xtol=1e-14, ftol=1e-14
    )[0]
    np.testing.assert_allclose(dt["estimate"]["b"], expected, rtol=1e-6)


def test_the_flow_follows_its_differential_equation():
    from scipy import integrate, special

    rng = np.random.default_rng(0)
    x, slopes = design(rng, 80, 4, 2)
    y = simulate(rng, x @ slopes, "bernoulli")
    dt = pes.fit(regression(x, y, "bernoulli", intercept=False), stop=22)
    times = dt["iteration_stats"]["time"].values
    exact = integrate.solve_ivp(
        lambda _, b: x.T @ (y - special.expit(x @ b)),
        (0, times[-1]),
        np.zeros(4),
        t_eval=times,
        rtol=1e-9,
        atol=1e-12,
    )
    np.testing.assert_allclose(dt["iterates"]["b"], exact.y.T, atol=0.01)


def generated(seed, family):
    rng = np.random.default_rng(seed)
    x, slopes = design(rng, int(rng.integers(8, 60)), int(rng.integers(1, 30)), 1.0)
    y = simulate(rng, 0.5 + x @ slopes, family)
    y[:2] = [0, 1]
    return rng, x, y


@pytest.mark.filterwarnings("ignore::pm_earlystop.StoppingWarning")
@given(st.integers(0, 10_000), FAMILIES)
def test_units_row_order_and_column_order_change_nothing(seed, family):
    rng, x, y = generated(seed, family)
    units, rows, columns = (
        10 ** rng.uniform(-4, 4, x.shape[1]),
        rng.permutation(len(y)),
        rng.permutation(x.shape[1]),
    )
    plain = pes.fit(regression(x, y, family, sigma=None))
    other = pes.fit(
        regression(
            (x * units)[rows][:, columns], y[rows], family, sigma=None, sd=1 / units[columns]
        )
    )
    assert other.attrs["iteration"] == plain.attrs["iteration"]
    np.testing.assert_allclose(
        other["estimate"]["b"] * units[columns],
        plain["estimate"]["b"][columns],
        rtol=1e-4,
        atol=1e-6,
    )


@pytest.mark.filterwarnings("ignore::pm_earlystop.StoppingWarning")
@given(st.integers(0, 10_000), FAMILIES, st.sampled_from(["flow", "gd", "cg", "lbfgs"]))
def test_the_likelihood_never_falls_and_nothing_is_nan(seed, family, method):
    _, x, y = generated(seed, family)
    dt = pes.fit(regression(x, y, family), method=method, stop=None, max_iter=150)
    assert np.all(np.diff(dt["iteration_stats"]["loglik"]) >= -1e-8)
    assert np.isfinite(dt["iterates"]["b"]).all()


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_the_same_seed_gives_the_same_study(family):
    _, x, y = generated(5, family)
    one, other = (
        pes.study(regression(x[:, :3], y, family, sigma=None), random_seed=3, replicates=8)
        for _ in range(2)
    )
    for group in set(one.children) - {"iteration_stats"}:
        xr.testing.assert_identical(one[group], other[group])
