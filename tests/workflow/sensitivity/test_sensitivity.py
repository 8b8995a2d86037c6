"""Sweeps and power-scaling against conjugate answers, quadrature and ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import PYTHON
from scipy import optimize, special, stats

import pm_earlystop as pes

Z = stats.norm.ppf(0.945)


def one_mean(y, prior=lambda: pm.Normal("theta")):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=y)
    return model


def test_the_sweep_and_its_tipping_points_are_the_conjugate_ones():
    dt = pes.sensitivity(
        one_mean([1.5] * 4, lambda: pm.Normal("theta", -1, 1)),
        starts={"high": {"theta": 4}},
        draws=20_000,
        random_seed=0,
    )
    sweep = dt["sensitivity"].sel(quantity="theta")

    def posterior(scale):
        precision = 4 + scale**-2.0
        return (6 - scale**-2.0) / precision, precision**-0.5

    mean, sd = posterior(sweep["prior_scale"].values)
    np.testing.assert_allclose(sweep["mean"], mean, atol=0.02)
    np.testing.assert_allclose((sweep["upper"] - mean) / sd, Z, atol=0.15)
    assert sweep["sign_tipping_scale"].item() == pytest.approx(6**-0.5, rel=0.02)
    assert sweep["interval_tipping_scale"].item() == pytest.approx(
        optimize.brentq(lambda s: np.divide(*posterior(s)) - Z, 0.41, 5), rel=0.03
    )
    np.testing.assert_allclose(dt["sensitivity_start"]["mean"].values.ravel(), [1, 2], atol=0.02)
    assert sweep["diagnosis"].item().startswith("sensitive")
    assert "'high'" in sweep["diagnosis"].item()


def test_one_prior_moves_at_a_time_and_functions_are_followed():
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pm.Model():
        mean = pm.Normal("a", 3, 0.2) + pm.Normal("p") * x[:, 0] + pm.Normal("q") * x[:, 1]
        pm.Normal("y", mean, 1, observed=x @ [2, -1])
        dt = pes.sensitivity(
            scales=[1],
            powers=(),
            draws=20_000,
            quantities={"a": "a", "gap": lambda d: d["p"] - d["q"]},
            random_seed=0,
        )
    design, precision = np.c_[np.ones(30), x], np.diag([25, 100, 1])
    expected = np.linalg.solve(design.T @ design + precision, design.T @ x @ [2, -1] + [75, 0, 0])
    found = dt["sensitivity_variable"]["mean"].sel(variable="p", prior_scale=0.1)
    np.testing.assert_allclose(found, [expected[0], expected[1] - expected[2]], atol=0.01)


def test_a_skewed_posterior_is_refitted_where_weights_fail():
    x, y = np.array([-2.0, -1, 1, 2]), [0, 0, 1, 1]
    with pm.Model():
        pm.Bernoulli("y", logit_p=x * pm.Normal("b"), observed=y)
        sweep = pes.sensitivity(scales=[0.5, 30], powers=(), draws=4000, random_seed=0)[
            "sensitivity"
        ]
    grid = np.linspace(-10, 200, 40_000)
    loglik = special.log_expit(np.abs(x)[:, None] * grid).sum(0)
    expected = [special.softmax(loglik - grid**2 / (2 * s**2)) @ grid for s in (0.5, 1, 30)]
    assert sweep["refitted"].values.tolist() == [False, False, True]
    np.testing.assert_allclose(sweep["mean"].values.ravel(), expected, rtol=0.08)


def test_weights_of_infinite_variance_give_way_to_a_refit_and_a_flat_prior_has_no_sensitivity():
    dt = pes.sensitivity(
        one_mean([0.0], lambda: pm.Flat("theta")), powers=[0.1], draws=8000, random_seed=0
    )
    found = dt["sensitivity_power"].sel(component="likelihood", power=0.1)
    assert found["refitted"]
    assert found["sd"].item() == pytest.approx(3.162, rel=0.03)
    assert dt["sensitivity"]["prior_sensitivity"].item() == 0


def test_a_tempered_prior_that_is_not_normal_matches_quadrature():
    model = one_mean([4.0, 5.0], lambda: pm.Gamma("theta", 3, 2))
    found = pes.sensitivity(model, scales=[1], powers=[0.2, 6], draws=6000, random_seed=0)[
        "sensitivity_power"
    ]
    grid = np.linspace(1e-3, 15, 20_000)
    prior, likelihood = stats.gamma.logpdf(grid, 3, scale=0.5), -((grid - 4.5) ** 2)
    for power in (0.2, 6):
        expected = [
            special.softmax(each) @ grid
            for each in (power * prior + likelihood, prior + power * likelihood)
        ]
        np.testing.assert_allclose(
            found["mean"].sel(power=power).values.ravel(), expected, atol=0.06
        )
    assert found["refitted"].any()


def test_local_power_scaling_is_arvizs():
    model = one_mean([2.0, 3.0])
    draws = np.random.default_rng(0).normal(5 / 3, 3**-0.5, (4, 500))
    idata = xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(
                {"theta": (("chain", "draw"), draws)}, {"chain": range(4), "draw": range(500)}
            )
        }
    )
    dt = pes.sensitivity(model, scales=[1], posterior=idata, random_seed=0)["sensitivity"]
    for add in (pm.compute_log_likelihood, pm.stats.compute_log_prior):
        add(idata, model=model, progressbar=False, compile_kwargs=PYTHON)
    theirs = az.psense_summary(idata).iloc[0]
    assert dt["prior_sensitivity"].item() == pytest.approx(float(theirs["prior"]), abs=0.003)
    assert dt["likelihood_sensitivity"].item() == pytest.approx(
        float(theirs["likelihood"]), abs=0.003
    )
