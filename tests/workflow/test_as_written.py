"""The posterior of the model as written, ArviZ's groups, and the two priors."""

import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import PYTHON, regression, simulate
from scipy import special, stats

import pm_earlystop as pes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = 1 + X @ [1.0, 0, -0.5] + RNG.normal(size=40)
QUICK = {"replicates": 0, "random_seed": 0}


@pytest.mark.parametrize("route", [None, "laplace"])
@pytest.mark.parametrize("options", [{}, {"focus": "b"}, {"start": {"b": 2.0}}], ids=str)
def test_a_sceptical_prior_gives_its_own_posterior(route, options):
    y = X[:, 0] + X[:, 1]
    with pm.Model():
        pm.Normal("y", pm.Normal("b", 0, 0.1) * X[:, 0], pm.HalfNormal("sigma", 2), observed=y)
        draws = pes.study(posterior=route, draws=4000, **options, **QUICK)["posterior"]
    b, sigma = np.meshgrid(np.linspace(-0.5, 0.8, 200), np.linspace(0.6, 3, 200))
    logs = stats.norm.logpdf(y, b[..., None] * X[:, 0], sigma[..., None]).sum(-1)
    weights = special.softmax(logs - b**2 / 0.02 - sigma**2 / 8)
    for name, grid in {"b": b, "sigma": sigma}.items():
        mean = np.sum(weights * grid)
        sd = np.sum(weights * (grid - mean) ** 2) ** 0.5
        assert draws[name].mean() == pytest.approx(mean, abs=0.08 * sd)
        assert draws[name].std() == pytest.approx(sd, rel=0.06)
    assert "prior_scale" not in draws


@pytest.mark.parametrize(("family", "factor"), [("normal", 1e4), ("bernoulli", 1e8)])
def test_a_null_column_in_huge_units_changes_nothing(family, factor):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(60, 3))
    y = simulate(rng, x @ [0.55, 0.4, 0] * (1 if family == "normal" else 3), family)
    plain, scaled = (pes.study(regression(x * [1, 1, f], y, family), **QUICK) for f in (1, factor))
    expected, found = (
        pes.summary(dt, kind="estimates").loc[["b[0]", "b[1]"]] for dt in (plain, scaled)
    )
    assert (abs(found["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
    assert (abs(found["estimate"] - expected["estimate"]) < expected["sd"]).all()
    assert scaled["checks"]["verdict"][0] == "ok"


@pytest.fixture(scope="module")
def beside_pymc():
    y = np.ma.masked_array(Y, np.arange(40) == 3)
    with pm.Model(coords={"term": list("uvw")}) as model, warnings.catch_warnings(action="ignore"):
        b = pm.StudentT("b", 4, mu=0, sigma=0.5, dims="term")
        mean = pm.Deterministic("mean", pm.Normal("a", 0, 2) + pm.Data("X", X) @ b)
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)
    with model:
        theirs = pm.sample(1000, chains=4, random_seed=0, progressbar=False)
        pm.compute_log_likelihood(theirs, progressbar=False, compile_kwargs=PYTHON)
        pm.stats.compute_log_prior(theirs, progressbar=False, compile_kwargs=PYTHON)
    return model, pes.study(model, draws=4000, **QUICK), theirs


def test_arviz_gives_on_our_result_what_it_gives_on_pymcs(beside_pymc):
    _, ours, theirs = beside_pymc
    found, expected = (az.summary(dt, kind="stats", round_to="none") for dt in (ours, theirs))
    expected = expected[expected["sd"] > 1e-9].drop([n for n in expected.index if "__" in n])
    found = found.loc[expected.index]
    np.testing.assert_array_less(abs(found["mean"] - expected["mean"]), 0.12 * expected["sd"])
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.1)
    assert abs(az.compare({"ours": ours, "theirs": theirs})["elpd_diff"]).max() < 0.4
    names = {"var_names": ["b", "sigma"], "prior_var_names": ["a", "b", "sigma"]}
    found, expected = (
        az.psense_summary(dt, **names)[["prior", "likelihood"]] for dt in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected, atol=0.04)
    assert ours["log_prior"]["b"].dims == theirs["log_prior"]["b"].dims
    np.testing.assert_array_equal(ours["constant_data"]["X"], theirs["constant_data"]["X"])


def test_pymc_predicts_from_our_result(beside_pymc):
    model, ours, theirs = beside_pymc
    options = {"model": model, "progressbar": False, "random_seed": 0}
    found, expected = (
        pm.sample_posterior_predictive(dt, **options)["posterior_predictive"]["y_observed"]
        for dt in (ours, theirs)
    )
    for summary in (np.mean, np.std):
        np.testing.assert_allclose(summary(found, (0, 1)), summary(expected, (0, 1)), atol=0.1)


def test_draws_that_are_passed_are_the_posterior_and_the_judge(beside_pymc):
    model, _, theirs = beside_pymc
    dt = pes.study(model, posterior=theirs, **QUICK)
    np.testing.assert_array_equal(dt["posterior"]["b"], theirs["posterior"]["b"])
    assert (dt["checks"].attrs["judge"], "reference" in dt) == ("posterior", False)
    names = ["a", "b", "sigma"]
    r_hat, ess = (f(theirs, var_names=names).to_dataset() for f in (az.rhat, az.ess))
    assert dt["posterior"].attrs["r_hat"] == pytest.approx(max(r_hat[n].max() for n in names))
    assert dt["posterior"].attrs["ess"] == pytest.approx(min(ess[n].min() for n in names))


def test_bambi_predicts_from_our_result_as_from_its_own():
    frame = pd.DataFrame({"y": Y + np.arange(40) % 5, "x": 5 + X[:, 0], "g": list("abcde") * 8})
    model = bmb.Model("y ~ x + (1|g)", frame)
    ours = pes.study(model, focus="x", draws=2000, **QUICK)
    theirs = model.fit(chains=2, random_seed=0, progressbar=False, target_accept=0.95)
    assert set(ours["posterior"].data_vars) == set(theirs["posterior"].data_vars)
    found, expected = (
        model.predict(dt, data=frame.head(5), inplace=False)["posterior"]["mu"]
        for dt in (ours, theirs)
    )
    for summary in (np.mean, np.std):
        np.testing.assert_allclose(summary(found, (0, 1)), summary(expected, (0, 1)), atol=0.06)
    row = pes.summary(ours, kind="priors").loc["1|g"]
    assert row["written_sd"] == pytest.approx(ours["estimate"]["1|g_sigma"].item())


def test_the_reweighted_judge_is_the_one_that_laplace_draws():
    x = np.random.default_rng(1).normal(size=(300, 4))
    model = regression(x, simulate(RNG, x @ [1, -0.7, 0.5, 0.3], "bernoulli"), "bernoulli", sd=0.6)
    found, expected = (
        pes.study(model, posterior=each, draws=4000, **QUICK) for each in (None, "laplace")
    )
    assert found["reference"].attrs["route"] == "reweighted"
    for name in ("b", "prior_scale"):
        quantiles = (
            np.quantile(dt["reference"][name], [0.1, 0.5, 0.9], (0, 1)) for dt in (found, expected)
        )
        np.testing.assert_allclose(*quantiles, rtol=0.06, atol=0.02)


def test_the_exact_judge_gives_freed_and_focus_elements_the_fits_priors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 12))
    model = regression(x, 2 * x[:, 0] + 0.6 * x[:, 1] + rng.normal(size=50), sigma=None, sd=0.1)
    found, expected = (
        pes.study(model, focus="b[1]", posterior=each, draws=8000, **QUICK)
        for each in ("exact", "nuts")
    )
    assert pes.summary(found, kind="roles").loc["b[0]", "role"] == "freed"
    for name in ("b", "sigma"):
        ours, theirs = found["reference"][name].values, expected["reference"][name].values
        np.testing.assert_array_less(
            abs(ours.mean((0, 1)) - theirs.mean((0, 1))), 0.1 * ours.std((0, 1))
        )
        np.testing.assert_allclose(ours.std((0, 1)), theirs.std((0, 1)), rtol=0.1)


def test_priors_are_stated_in_their_variables_own_units():
    with pm.Model():
        mean = X @ pm.Normal("b", 0, [2.0, 2.0, 6.0]) + pm.LogNormal("rate", 1, 0.1) * X[:, 0] ** 2
        pm.Normal("y", mean + pm.Normal("a", 0, 5), 1.0, observed=Y)
        dt = pes.fit(free=False)
    table, scale = pes.summary(dt, kind="priors"), dt["stops"]["prior_scale"][0].item()
    assert table.loc["b", "written"] == "Normal(0, 2 to 6)"
    assert table.loc["b", "implied_sd"] == pytest.approx(2 * scale)
    assert table.loc["rate", "implied_sd"] == pytest.approx(np.e * np.sinh(0.1 * scale))
    assert table.loc["a", "implied"] == "flat"


@pytest.mark.parametrize("prior", [pm.Normal, pm.Logistic])
def test_the_two_priors_are_compared_as_arviz_would(prior):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 20))
    with pm.Model() as model:
        mean = x @ prior("b", 0, 0.6, shape=20)
        pm.Normal("y", mean, 1.0, observed=x @ rng.normal(0, 0.05, 20) + rng.normal(size=150))
    dt = pes.study(model, draws=4000, **QUICK)
    implied = pes.centered_model(model, dt["stops"]["prior_scale"][0])
    attrs = dt["checks"].attrs
    assert attrs["elpd_written"] == pytest.approx(az.loo(dt).elpd, abs=0.6)
    assert attrs["elpd_implied"] == pytest.approx(az.loo(pes.study(implied, **QUICK)).elpd, abs=0.6)
    clear = attrs["elpd_implied"] - attrs["elpd_written"] > 2 * attrs["elpd_difference_se"]
    (sentence,) = (each for each in pes.findings(dt) if "leave-one-out" in each)
    assert ("the implied prior predicts better" in sentence) == clear
    assert "tuned on these data" in sentence


def test_many_groups_have_a_free_sd_and_what_was_skipped_is_said():
    rng = np.random.default_rng(0)
    group = np.arange(10_000) % 5000
    y = rng.normal(size=5000)[group] + rng.normal(size=10_000)
    with pm.Model():
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=5000)
        pm.Normal("y", pm.Normal("a") + effects[group], 1.0, observed=y)
        dt = pes.study(random_seed=0)
    assert "Replicates were skipped for cost" in " ".join(pes.findings(dt))
    # The group means have the variance tau² + 1/2, which 5,000 of them give to 2%.
    assert dt["posterior"]["tau"].std() == pytest.approx(1.5 * np.sqrt(2 / 5000) / 2, rel=0.25)


def test_a_route_that_serves_only_the_reference_is_still_accepted():
    with pm.Model():
        pm.Normal("y", X @ pm.StudentT("b", 4, mu=0, sigma=2, shape=3), 1.0, observed=Y - 1)
        dt = pes.study(posterior="exact", **QUICK)
    assert (dt["reference"].attrs["route"], dt["posterior"].attrs["route"]) == ("exact", "laplace")


def test_an_improper_posterior_is_left_out_and_the_stop_still_judged():
    x = np.random.default_rng(0).normal(size=(40, 60))
    dt = pes.study(regression(x, Y, sd=None), **QUICK)
    assert "posterior" not in dt
    assert "has no posterior" in pes.findings(dt)[-1]
    assert isinstance(dt["reference"], xr.DataTree)
