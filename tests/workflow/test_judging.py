"""Verdicts where the centred prior's posterior is no judge, or no iterate is good."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import design, regression
from scipy import signal, stats

import pm_earlystop as pes

QUICK = {"replicates": 0, "random_seed": 0}
BLUR = np.outer(*[stats.norm.pdf(np.arange(-3, 4), scale=1.0)] * 2)


def assert_verdicts_follow_the_truth(dt):
    true, table = dt["error_curve"]["true"].to_series(), pes.summary(dt).query("reached")
    regrets = true[table["iteration"]].to_numpy() / true.min()
    sides = np.where(table["iteration"] < true.idxmin(), "early", "late")
    assert (regrets > 1.5).any()
    assert (regrets < 1.1).any()
    assert (table["verdict"] == sides)[regrets > 1.5].all()
    assert (table["verdict"] == "ok")[regrets < 1.1].all()
    errors = abs(table["excess"] - (regrets - 1) * true.min())
    assert (errors <= 3 * table["excess_se"] + 0.15 * table["excess"] + 2).all()
    assert "lower" not in dt["error_curve"]
    assert table["regret"].isna().all()


def test_a_star_field_is_judged_by_thinned_counts():
    rng = np.random.default_rng(0)
    truth = 1 + 500.0 * (rng.random((32, 32)) < 0.02)
    counts = rng.poisson(signal.convolve(truth, BLUR, "same").clip(0))
    with pm.Model():
        pm.Poisson("y", pes.convolve(pm.HalfFlat("x", shape=(32, 32)), BLUR), observed=counts)
        dt = pes.study(stop=["chi2_adjusted", 6], truth={"x": truth}, max_iter=300, **QUICK)
    assert_verdicts_follow_the_truth(dt)
    assert "The verdicts come from thinned counts" in " ".join(pes.findings(dt))
    assert "left out for cost" in pes.findings(dt)[-1]


@pytest.mark.parametrize("family", ["poisson", "normal"])
def test_data_that_vary_more_than_their_model_are_judged_by_held_out_residuals(family):
    rng = np.random.default_rng(0)
    x, slopes = design(rng, 500, 60, 0.5)
    eta = 2 + x @ slopes
    y = 5 * rng.poisson(np.exp(eta) / 5) if family == "poisson" else rng.normal(eta, 2.5)
    stops = ["chi2_adjusted", 3, 12, 16, 20, None]
    dt = pes.study(regression(x, y, family), stop=stops, truth={"a": 2, "b": slopes}, **QUICK)
    assert_verdicts_follow_the_truth(dt)
    assert dt["checks"].attrs["dispersion"] == pytest.approx(
        5 if family == "poisson" else 6.25, rel=0.2
    )


def test_there_is_no_band_where_the_predictors_units_would_decide_it():
    rng = np.random.default_rng(9)
    x, units = rng.normal(size=(600, 20)), 10 ** rng.uniform(-1.5, 1.5, 20)
    y = rng.binomial(1, 1 / (1 + np.exp(-x @ rng.normal(0, 0.22, 20))))
    mixed, alike = (pes.study(regression(each, y, "bernoulli"), **QUICK) for each in (x * units, x))
    assert "lower" in alike["error_curve"]
    assert "lower" not in mixed["error_curve"]
    assert "units differ too much" in mixed["checks"].attrs["reason"]


def test_a_judge_in_the_wrong_units_is_overruled():
    rng, overruled = np.random.default_rng(0), []
    for _ in range(6):
        units = 10 ** rng.uniform(-1.5, 1.5, 40)
        x = rng.normal(size=(200, 40))
        dt = pes.study(
            regression(x * units, x @ rng.normal(0, 0.16, 40) + rng.normal(size=200)), **QUICK
        )
        overruled.append(dt["checks"].attrs["judge"] == "held-out residuals")
    assert sum(overruled) >= 4


@pytest.mark.parametrize("sigma", [None, 0.35])
def test_a_stop_in_the_wrong_basin_is_off_the_path_and_the_posterior_is_not(sigma):
    t = np.random.default_rng(0).uniform(0, 12, 80)
    y = np.sin(2.3 * t) + 0.5 * np.cos(t**2)
    with pm.Model():
        pm.Normal(
            "y", pt.sin(pm.Normal("w", 1, 1) * t), sigma or pm.HalfNormal("sigma"), observed=y
        )
        dt = pes.study(start={"w": 1.0}, **QUICK)
    assert abs(dt["estimate"]["w"] - 2.3) > 0.5
    assert dt["posterior"]["w"].mean() == pytest.approx(2.3, abs=0.03)
    assert dt["checks"]["verdict"][0] == "off_path"
    assert "ok" not in dt["checks"]["verdict"]
    assert "No iteration is good" in " ".join(pes.findings(dt))


def test_path_regret_is_the_least_loss_over_the_posterior_means():
    rng = np.random.default_rng(0)
    x, slopes = design(rng, 100, 30)
    dt = pes.study(regression(x, x @ slopes + rng.normal(size=100), intercept=False), **QUICK)
    means = dt["reference"]["b"].values.reshape(-1, 30) @ x.T
    expected = dt["error_curve"]["mean"].min() / (means.var(axis=0).sum() / 2)
    np.testing.assert_allclose(dt["checks"]["path_regret"], expected.item())


@pytest.mark.filterwarnings("default::pm_earlystop.StoppingWarning")
def test_chains_that_differ_only_by_a_sign_still_judge():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 2) ** 2 * x, 1.0, observed=2 * x + rng.normal(size=60))
    dt = pes.study(model, **QUICK)
    draws = dt["posterior"].to_dataset()
    with pytest.warns(pes.StoppingWarning, match="R-hat"):
        flipped = pes.check_stopping(
            dt, model, posterior=draws * (-1) ** draws["chain"], replicates=0
        )
    assert (flipped["checks"].attrs["judge"], flipped["checks"]["verdict"][0]) == (
        "posterior",
        "ok",
    )


def test_a_log_density_in_one_sum_with_non_centred_effects_gets_a_verdict():
    rng = np.random.default_rng(0)
    y = rng.normal(size=12)[:, None] + rng.normal(size=(12, 8))
    with pm.Model():
        effects = pm.HalfNormal("tau") * pm.Normal("z", shape=12)
        pm.Potential("y", pm.logp(pm.Normal.dist(effects[:, None], 1.0), y).sum())
        dt = pes.study(stop=["chi2_adjusted", 2], **QUICK)
    assert dt["checks"]["verdict"].values[:2].tolist() == ["ok", "early"]
