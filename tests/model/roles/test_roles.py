"""Roles follow the mathematics, whatever the size or the spelling."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from helpers import find_map, roles_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pm_earlystop as pes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
ONES = np.c_[np.ones(80), X]
Y = 20 + X @ [0.5, -0.3, 0] + RNG.normal(size=80)


def normal(mean, y=Y):
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


def spelt_apart():
    with pm.Model() as model:
        normal(pm.Normal("a", 0, 10) + X @ pm.Normal("b", 0, 2, shape=3))
    return model


WIDTHS = np.array([10.0, 2, 2, 2])
SPELLINGS = {
    "an element": lambda: (b := pm.Normal("beta", 0, WIDTHS))[0] + X @ b[1:],
    "a column of ones": lambda: ONES @ pm.Normal("beta", 0, WIDTHS),
    "a sum of terms": lambda: (ONES.astype("float64") * pm.Normal("beta", 0, WIDTHS)).sum(axis=1),
    "a multivariate prior": lambda: ONES @ pm.MvNormal("beta", np.zeros(4), np.diag(WIDTHS**2)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_intercept_among_the_slopes_gives_the_same_study(name):
    with pm.Model() as model:
        normal(SPELLINGS[name]())
    ours, apart = (pes.study(each, random_seed=0) for each in (model, spelt_apart()))
    assert roles_of(ours) == {"beta": "shrunk", "beta[0]": "fitted", "sigma": "held"}
    expected = np.append(apart["estimate"]["a"].item(), apart["estimate"]["b"])
    np.testing.assert_allclose(ours["estimate"]["beta"], expected, rtol=1e-6)
    assert ours["posterior"]["beta"][..., 0].mean().item() == pytest.approx(
        apart["posterior"]["a"].mean().item(), abs=0.02
    )
    assert set(ours["reference"].data_vars) == {"beta", "sigma", "prior_scale"}
    assert set(ours["posterior"].data_vars) == set(ours["log_prior"].data_vars) == {"beta", "sigma"}


def test_every_verb_takes_a_variable_whose_elements_differ_in_role():
    with pm.Model(coords={"term": ["p", "const", "q", "r"]}) as model:
        x = pm.Data("X", ONES[:, [1, 0, 2, 3]])
        normal(x @ pm.Normal("beta", 0, 10, dims="term"), pm.Data("seen", Y))
    start = xr.DataArray([0.3, 0.2, 0.1, 5], {"term": ["r", "q", "p", "const"]})
    np.testing.assert_allclose(
        pes.fit(model, stop=0, start={"beta": start})["estimate"]["beta"][[0, 2, 3]],
        [0.1, 0.2, 0.3],
    )
    pes.save(pes.fit(model, start={"beta": 0.1}, random_seed=0), "fit.nc")
    dt = pes.check_stopping(
        pes.compare(pes.load("fit.nc"), model), model, truth={"beta": [0.5, 20, -0.3, 0]}
    )
    assert roles_of(dt)["beta[const]"] == "fitted"
    estimate = dt["estimate"]["beta"].values
    np.testing.assert_allclose(find_map(pes.implied_model(dt, model))["beta"], estimate, atol=1e-5)
    np.testing.assert_allclose(pes.predict(dt, model)["y"], ONES[:, [1, 0, 2, 3]] @ estimate)
    assert pes.check_stopping(dt, model, posterior=dt["posterior"])["checks"]["verdict"][0] == "ok"
    swept = pes.sensitivity(model, scales=[1], starts={"beta": 1.0}, random_seed=0)
    assert swept["sensitivity"].sizes["quantity"] == 4
    pes.report(dt, "report.html")
    stream = pes.Stream(model, start={"beta": 0.1})
    stream.update({"X": ONES[:, [1, 0, 2, 3]], "seen": Y})
    stream.save("stream.npz")
    loaded = pes.Stream.load("stream.npz", model)
    xr.testing.assert_equal(loaded.estimate, stream.estimate)
    last = loaded.result()["stream"]["coefficients"].isel(row=-1)
    assert last.sel(coefficient="beta[const]") == pytest.approx(loaded.estimate["beta"][1].item())


def test_a_correlated_prior_keeps_its_density_when_its_intercept_is_fitted():
    covariance = 4 * (np.eye(4) + 0.5)
    with pm.Model() as model:
        pm.Normal("y", ONES[:10] @ pm.MvNormal("beta", [18, 0, 0, 1], covariance), observed=Y[:10])
    assert roles_of(pes.map_path(model, scales=1))["beta[0]"] == "fitted"
    mode = pes.map_path(model, scales=1, focus="beta[0]")["map_estimates"]["beta"][0]
    np.testing.assert_allclose(mode, find_map(model)["beta"], atol=1e-6)


def test_a_noise_among_the_coefficients_is_held():
    with pm.Model():
        theta = pm.Normal("theta", 0, [10, 2, 2, 2, 1])
        pm.Normal("y", ONES @ theta[:4], pt.exp(theta[4]), observed=Y)
        dt = pes.fit()
    assert roles_of(dt) == {"theta": "shrunk", "theta[0]": "fitted", "theta[4]": "held"}
    assert dt["roles"].attrs["likelihood"] == "y (Normal, identity link)"
    assert np.exp(dt["estimate"]["theta"][4]) == pytest.approx(1, abs=0.15)


@settings(max_examples=14, derandomize=True, deadline=None)
@given(st.sampled_from([2, 16, 17, 40]), st.booleans(), st.booleans())
def test_the_means_of_group_priors_are_fitted(count, indexed, centered):
    groups, rng = 4 * count, np.random.default_rng(count)
    index, row = np.arange(groups) % count, np.arange(3 * groups) % groups
    y = (
        rng.normal(5, 2, count)[index][row]
        + rng.normal(size=groups)[row]
        + rng.normal(size=row.size)
    )
    with pm.Model():
        mu, shape = pm.Normal("mu", 0, 10, shape=count), (groups,) if indexed else (4, count)
        mean, tau = mu[index] if indexed else mu, pm.HalfNormal("tau")
        u = (
            pm.Normal("u", mean, tau, shape=shape)
            if centered
            else mean + tau * pm.Normal("u", shape=shape)
        )
        pm.Normal("y", u.ravel()[row], 1, observed=y)
        dt = pes.fit()
    assert roles_of(dt) == {"mu": "fitted", "tau": "held", "u": "shrunk"}
    np.testing.assert_allclose(dt["estimate"]["mu"], y.reshape(-1, count).mean(axis=0), atol=1e-6)


GROUP = np.arange(80) % 16
BASIS = np.maximum(1 - np.abs(np.linspace(0, 3, 80)[:, None] - np.arange(4)), 0)


def effects(index=GROUP):
    return (pm.HalfNormal("tau") * pm.Normal("z", shape=int(index.max()) + 1))[index]


@pytest.mark.parametrize(
    "mean",
    [
        lambda: pm.Normal("a") + X[:16][GROUP] @ pm.Normal("b", shape=3) + effects(),
        lambda: pm.Normal("a") + pm.Normal("b", shape=4)[GROUP % 4] + effects(),
        lambda: pm.Normal("b", shape=5)[np.arange(80) % 5] + effects(),
        lambda: BASIS @ pm.Normal("b", shape=4) + effects(np.arange(80)),
        lambda: pm.Normal("a") + ONES @ pm.Normal("b", shape=4),
    ],
    ids=["group covariates", "deviations", "crossed", "splines", "a second constant"],
)
def test_what_only_resembles_a_mean_is_shrunk(mean):
    with pm.Model():
        normal(mean(), Y - 20)
        roles = roles_of(pes.fit(stop=0))
    assert {name: role for name, role in roles.items() if name[0] == "b"} == {"b": "shrunk"}


@pytest.mark.parametrize("transposed", [False, True])
def test_each_output_has_its_own_intercept(transposed):
    y = Y[:, None] + [0, 10, -30] + np.random.default_rng(1).normal(size=(80, 3))
    with pm.Model():
        mean = pm.Normal("a", 0, 5, shape=3) + X @ pm.Normal("b", shape=(3, 3))
        normal(mean.T if transposed else mean, y.T if transposed else y)
        dt = pes.fit(stop=0)
    assert roles_of(dt) == {"a": "fitted", "b": "shrunk", "sigma": "held"}
    np.testing.assert_allclose(dt["estimate"]["a"], y.mean(axis=0))


def test_an_output_with_no_events_has_its_intercept_shrunk():
    counts = np.random.default_rng(1).poisson([3, 0, 1], (80, 3))
    with pm.Model():
        pm.Poisson(
            "y", pt.exp(pm.Normal("a", shape=3) + X @ pm.Normal("b", shape=(3, 1))), observed=counts
        )
        dt, freed = pes.fit(free=False), pes.fit()
    assert roles_of(dt) == {"a": "shrunk", "a[0 2]": "fitted", "b": "shrunk"}
    assert -8 < dt["estimate"]["a"][1] < -2
    assert -8 < freed["estimate"]["a"][1] < -2


@pytest.mark.parametrize("kind", ["beta-binomial", "logged beta-binomial", "hurdle"])
def test_a_distribution_with_no_family_has_an_intercept_and_holds_its_shape(kind):
    rng, eta = np.random.default_rng(2), 0.5 + X @ [0.5, -0.5, 0]
    with pm.Model():
        linear = pm.Normal("a", 0, 2) + X @ pm.Normal("b", shape=3)
        shape = pt.exp(pm.Normal("shape", 2)) if "logged" in kind else pm.HalfNormal("shape", 20)
        if kind == "hurdle":
            y = rng.gamma(4, np.exp(eta) / 4) * (rng.random(80) < 0.7)
            pm.HurdleGamma("y", 0.7, shape, shape / pt.exp(linear), observed=y)
        else:
            y = rng.binomial(20, rng.beta(8 * special.expit(eta), 8 * special.expit(-eta)))
            share = pm.math.invlogit(linear)
            pm.BetaBinomial("y", share * shape, (1 - share) * shape, 20, observed=y)
        assert roles_of(pes.fit()) == {"a": "fitted", "b": "shrunk", "shape": "held"}


@pytest.mark.parametrize(("centered", "drifts"), [(False, False), (True, False), (True, True)])
def test_a_latent_volatility_is_shrunk_and_recovered(centered, drifts):
    rng = np.random.default_rng(3)
    truth = np.cumsum(0.2 * rng.normal(size=100))
    y = np.exp(truth) * rng.normal(size=100)
    with pm.Model() as model:
        step = pm.HalfNormal("step", 0.3)
        if centered:
            h = pm.GaussianRandomWalk("h", 0, step, init_dist=pm.Normal.dist(), steps=99)
        else:
            h = pm.Deterministic(
                "h", pm.Normal("first") + step * pm.Normal("z", shape=100).cumsum()
            )
        pm.Normal("y", pm.Normal("drift") if drifts else 0, pt.exp(h), observed=y)
        dt = pes.fit()
    moved = {"h": "shrunk"} if centered else {"first": "fitted", "z": "shrunk"}
    assert roles_of(dt) == {"step": "held", **moved} | ({"drift": "fitted"} if drifts else {})
    mode = find_map(pm.do(model, {"step": dt["estimate"]["step"].item()}))["h"].values
    assert np.std(dt["estimate"]["h"].values - truth) < 1.2 * np.std(mode - truth)
