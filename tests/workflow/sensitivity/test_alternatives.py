"""Named priors, the tipping map and conflicts, against conjugate answers and quadrature."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import preliz as pz
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import pm_earlystop as pes
from pm_earlystop.core.checks.tipping import MarginalLikelihood, probes
from pm_earlystop.workflow.shared.job import Job

ONLY = {"scales": (), "powers": (), "random_seed": 0, "progressbar": False}
LEVELS = [0.055, 0.945]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [0.6, -0.3, 0.0] + RNG.normal(size=40)


def on_a_grid(grid, log_density):
    mass = special.softmax(log_density)
    mean = mass @ grid
    lower, upper = np.interp(LEVELS, np.cumsum(mass) - mass / 2, grid)
    sd = np.sqrt(mass @ (grid - mean) ** 2)
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "p_positive": mass @ (grid > 0)}


def assert_agrees(row, exact):
    """Within 0.1 sd, 0.15 sd and 0.02, beyond twice the stated Monte Carlo error."""
    assert row["reliable"]
    assert abs(row["mean"] - exact["mean"]) < 0.1 * exact["sd"] + 2 * row["mean_mcse"]
    for end in ("lower", "upper"):
        assert abs(row[end] - exact[end]) < 0.15 * exact["sd"] + 2 * row["interval_mcse"]
    assert abs(row["p_positive"] - exact["p_positive"]) < 0.02 + 2 * row["p_positive_mcse"]
    assert row["mean_mcse"] < 0.1 * exact["sd"]


def slopes():
    with pm.Model(coords={"term": ["age", "bmi", "sex"]}) as model:
        pm.Normal("y", X @ pm.Normal("b", 0, 1, dims="term"), pm.HalfNormal("sigma", 2), observed=Y)
    return model


def groups(centered):
    y = np.random.default_rng(3).normal(size=(8, 1)) * 1.2 + np.random.default_rng(4).normal(
        size=(8, 4)
    )
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2.5)
        effects = (
            pm.Normal("u", mu, tau, shape=8) if centered else mu + tau * pm.Normal("z", shape=8)
        )
        pm.Normal("y", effects[:, None], 1, observed=y)
    grid = np.linspace(1e-3, 12, 3000)
    normal, means = stats.multivariate_normal, y.mean(axis=1)
    return (
        model,
        grid,
        np.array([normal.logpdf(means, cov=25 + np.eye(8) * (t**2 + 0.25)) for t in grid]),
    )


def test_any_family_and_support_matches_quadrature():
    others = {
        "near": (pm.Normal.dist(0.1, 0.25), stats.norm(0.1, 0.25), False),
        "far": (pm.Normal.dist(-3, 0.2), stats.norm(-3, 0.2), True),
        "wide": (pm.Normal.dist(0, 30), stats.norm(0, 30), True),
        "heavy": (pz.StudentT(3, 0, 0.2), stats.t(3, 0, 0.2), None),
        "positive": (pm.Gamma.dist(2, 4), stats.gamma(2, scale=0.25), None),
        "bounded": (pm.Uniform.dist(-0.1, 0.5), stats.uniform(-0.1, 0.6), False),
    }
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("theta", 0, 0.3)), observed=[4, 2])
        dt = pes.sensitivity(priors={k: {"theta": v[0]} for k, v in others.items()}, **ONLY)
    table, grid = pes.summary(dt, kind="alternatives").loc["theta"], np.linspace(-6, 4, 20_000)
    assert table.index[0] == "as written"
    for label, (_, law, refitted) in others.items():
        assert_agrees(
            table.loc[label], on_a_grid(grid, 6 * grid - 2 * np.exp(grid) + law.logpdf(grid))
        )
        assert refitted in (None, table.loc[label, "refitted"])


def test_a_prior_whose_support_grows_is_refitted_though_its_weights_are_equal():
    with pm.Model():
        pm.Normal("y", pm.Uniform("theta", 0, 1), 1, observed=[0.9])
        dt = pes.sensitivity(priors={"more": {"theta": pm.Uniform.dist(-5, 5)}}, **ONLY)
    row, grid = pes.summary(dt, kind="alternatives").loc["theta", "more"], np.linspace(-5, 5, 5000)
    assert row["refitted"]
    assert_agrees(row, on_a_grid(grid, -((grid - 0.9) ** 2) / 2))


@pytest.mark.parametrize("centered", [True, False])
def test_hyperpriors_and_powers_match_quadrature_in_either_form(centered):
    model, grid, evidence = groups(centered)
    priors = {"heavy": {"tau": pm.HalfCauchy.dist(5)}, "tight": {"tau": pm.HalfNormal.dist(0.15)}}
    options = {"quantities": "tau", "scales": [0.3], "random_seed": 0, "draws": 4000}
    dt = pes.sensitivity(model, priors=priors, **options)
    table, written = (
        pes.summary(dt, kind="alternatives").loc["tau"],
        stats.halfnorm.logpdf(grid, 0, 2.5),
    )
    laws = {"heavy": stats.halfcauchy(0, 5), "tight": stats.halfnorm(0, 0.15)}
    for label, law in (laws | {"as written": stats.halfnorm(0, 2.5)}).items():
        assert_agrees(table.loc[label], on_a_grid(grid, evidence + law.logpdf(grid)))
    found = dt["sensitivity_power"]["mean"].sel(component="prior", quantity="tau").values
    exact = [on_a_grid(grid, evidence + power * written)["mean"] for power in (0.8, 1, 1.25)]
    np.testing.assert_allclose(found - found[1], np.subtract(exact, exact[1]), atol=0.006)
    narrow = on_a_grid(grid, evidence + stats.halfnorm.logpdf(grid, 0, 0.75))
    assert dt["sensitivity"]["mean"][0].item() == pytest.approx(
        narrow["mean"], abs=0.1 * narrow["sd"]
    )
    assert set(dt["prior_checks"]["variable"].values) == {"mu", "tau"}
    assert "conflict" not in " ".join(pes.findings(dt))


def test_elements_take_priors_of_their_own():
    priors = {
        "near": {"b[bmi]": pm.Normal.dist(0, 0.3), "sigma": pm.HalfNormal.dist(2)},
        "far": {"b[age]": pm.Normal.dist(-1, 0.1), "b[2]": pm.Normal.dist(1, 0.5)},
    }
    dt = pes.sensitivity(slopes(), priors=priors, **ONLY)
    table, sigmas = pes.summary(dt, kind="alternatives"), np.linspace(0.4, 4, 400)
    for label, center, sd in (("near", [0, 0, 0], [1, 0.3, 1]), ("far", [-1, 0, 1], [0.1, 1, 0.5])):
        kernel, gap = X * np.square(sd) @ X.T, Y - X @ center
        covariances = [kernel + s**2 * np.eye(40) for s in sigmas]
        logs = [
            stats.multivariate_normal.logpdf(gap, cov=each) for each in covariances
        ] - sigmas**2 / 8
        means = [center + np.square(sd) * (np.linalg.solve(each, gap) @ X) for each in covariances]
        found = table.xs(label, level="prior")
        assert np.all(abs(found["mean"] - special.softmax(logs) @ means) < 0.12 * found["sd"])
    assert table["refitted"].groupby("prior").all().to_dict() == {
        "as written": False,
        "far": True,
        "near": False,
    }


def test_a_prior_may_depend_on_the_models_hyperparameters():
    model, _, _ = groups(centered=True)
    wider = pm.Normal.dist(model["mu"], 1.2 * model["tau"])
    same = {"tau": pm.HalfNormal.dist(3.0)}
    dt = pes.sensitivity(model, priors={"a": {"u": wider}, "b": same}, quantities="tau", **ONLY)
    table = pes.summary(dt, kind="alternatives").loc["tau"]
    assert 1.2 * table.loc["a", "mean"] == pytest.approx(table.loc["b", "mean"], rel=0.06)


def test_bambis_priors_go_by_bambis_names():
    frame = pd.DataFrame({"x": X[:, 0], "g": np.arange(40) % 5, "y": Y + np.arange(40) % 5})
    other = {
        "x": bmb.Prior("Normal", mu=0, sigma=0.15),
        "Intercept": bmb.Prior("Normal", mu=1, sigma=1),
        "1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Exponential", lam=1)),
    }
    ours = pes.sensitivity(bmb.Model("y ~ x + (1|g)", frame), priors={"other": other}, **ONLY)
    theirs = pes.sensitivity(bmb.Model("y ~ x + (1|g)", frame, priors=other), priors={}, **ONLY)
    for name in ("x", "Intercept", "1|g_sigma"):
        exact = pes.summary(theirs, kind="alternatives").loc[name, "as written"]
        row = pes.summary(ours, kind="alternatives").loc[name, "other"]
        assert abs(row["mean"] - exact["mean"]) < 0.2 * exact["sd"]


def test_leave_one_out_is_arvizs_on_the_other_model():
    dt = pes.sensitivity(slopes(), priors={"tight": {"b": pm.Normal.dist(0, 0.25)}}, **ONLY)
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("b", 0, 0.25, shape=3), pm.HalfNormal("sigma", 2), observed=Y)
        theirs = az.loo(pes.study(replicates=0, random_seed=0, draws=4000)).elpd
    assert dt["sensitivity_prior"]["elpd_loo"].sel(prior="tight") == pytest.approx(theirs, abs=0.2)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"bb": pm.Normal.dist()}, "names `bb`.*Did you mean `b`"),
        ({"b[height]": pm.Normal.dist()}, r"names `b\[height\]`"),
        ({"b": pm.Normal.dist(np.zeros(4))}, r"`b`.*shape \(4,\)"),
        ({"sigma": pm.Normal.dist(1, 1)}, "values of `sigma`.*cannot take"),
        ({"b": pm.Poisson.dist(1)}, "discrete"),
        ({"b": 0.5}, "`b`.*must be a distribution"),
        ({"b": pm.Normal.dist(0, -1)}, "`b`.*out of range"),
        ({"b": pm.Normal.dist(), "b[age]": pm.Normal.dist()}, "`b` two priors"),
        (pm.Normal.dist(), "priors must name"),
    ],
)
def test_a_bad_alternative_is_refused_by_name_before_any_fit(prior, message, monkeypatch):
    monkeypatch.delattr(Job, "create")
    with pytest.raises(pes.ModelError, match=message):
        pes.sensitivity(slopes(), priors={"bad": prior})


@pytest.mark.parametrize(
    "prior", [pm.Flat, lambda name: pm.Cauchy(name, 0, 1)], ids=["flat", "Cauchy"]
)
def test_scale_one_is_the_posterior_as_written(prior):
    with pm.Model():
        pm.Normal("y", prior("theta"), 1, observed=[49, 50, 51])
        dt = pes.sensitivity(scales=[0.5], powers=(), random_seed=0)
    assert pes.summary(dt).loc["theta", "mean"] == pytest.approx(50, abs=0.06)


def test_a_clear_effect_is_robust_and_its_map_is_the_conjugate_one():
    y = stats.norm.ppf((np.arange(90) + 0.5) / 90) + 4.7 / np.sqrt(90)
    with pm.Model():
        pm.Normal("y", pm.Normal("treat", 0, 1), 1, observed=y)
        dt = pes.sensitivity(focus="treat", random_seed=0)
    assert pes.summary(dt).loc["treat", "diagnosis"].startswith("robust")
    expected = ["as written", "wider", "narrower", "heavier-tailed", "sceptical"]
    assert list(dt["sensitivity_prior"]["prior"].values) == expected
    found = dt["sensitivity_tipping"].to_dataset().sel(element="treat")
    precision = 90 + found["width"] ** -2
    mean = (y.sum() + found["center"] / found["width"] ** 2) / precision
    assert found["reliable"].mean() > 0.8
    assert (abs(found["mean"] - mean) * precision**0.5).where(found["reliable"]).max() < 0.15
    width = optimize.brentq(
        lambda w: y.sum() / np.sqrt(90 + w**-2) - stats.norm.ppf(0.945), 1e-3, 1
    )
    assert found["sceptical_width"] == pytest.approx(width, rel=0.04)
    assert found["sceptical_rows"] == pytest.approx(width**-2, rel=0.1)
    assert "That prior is worth" in " ".join(pes.findings(dt))
    assert pes.plot_tipping(dt, backend="none").viz["priors"]["artists"].size == 5


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(3, 300), st.floats(0.3, 3), st.floats(-0.5, 1), st.floats(0.3, 3))
def test_a_skewed_likelihood_is_recovered_from_its_probes(count, ratio, center, width):
    grid = np.linspace(-8, 8, 40_000)
    loglik = count * (grid - np.exp(grid) / ratio)
    own = on_a_grid(grid, loglik)
    centers, sd = probes(own["mean"], own["sd"])
    means = np.array(
        [on_a_grid(grid, loglik - ((grid - c) / sd) ** 2 / 2)["mean"] for c in centers]
    )
    center, width = center * own["mean"], width * own["sd"]
    found = MarginalLikelihood(centers, sd, means).posterior(np.array(center), np.array(width))
    exact = on_a_grid(grid, loglik - ((grid - center) / width) ** 2 / 2)
    for name in ("mean", "lower", "upper") if found["reliable"] else ():
        assert found[name] == pytest.approx(exact[name], abs=0.15 * exact["sd"])


def test_the_conflict_check_is_the_prior_predictive_tail_and_names_the_prior():
    with pm.Model():
        pm.Normal("y", pm.Normal("off", 0, 0.5), 1, observed=[2.2] * 4)
        pm.Normal("w", pm.Normal("fine", 0, 3), pm.HalfNormal("vague", 1000), observed=Y)
        dt = pes.sensitivity(scales=(), powers=[0.95], draws=4000, random_seed=0)
    table = pes.summary(dt, kind="prior_checks")
    z = stats.norm.isf(table["conflict_p_value"] / 2)
    assert z[0] == pytest.approx(2.2 / np.sqrt(0.5), rel=0.05)
    assert table["conflict_p_value"][1:].min() > 0.5
    assert "prior of off, which conflicts" in pes.summary(dt).loc["off", "diagnosis"]
    assert pes.summary(dt).loc["fine", "diagnosis"].startswith("robust")


@pytest.mark.parametrize(
    ("prior", "mean", "past"),
    [
        (lambda: pm.Uniform("theta", 0, 1), 1.4, 4.0),
        (lambda: pm.HalfNormal("theta", 1), -0.4, 4.0),
        (lambda: pm.Uniform("theta", 0, 1), 1.1, 1.0),
    ],
)
def test_data_past_a_bound_of_the_prior_are_a_conflict(prior, mean, past):
    with pm.Model():
        pm.Normal("y", prior(), 1, observed=np.full(100, mean))
        dt = pes.sensitivity(priors={}, **ONLY)
    assert dt["prior_checks"]["past_bound"].item() == pytest.approx(past, abs=0.4)
    assert ("The data conflict" in " ".join(pes.findings(dt))) == (past > 3)
    assert ("past a bound" in pes.summary(dt).loc["theta", "diagnosis"]) == (past > 3)


def test_a_bound_that_the_model_needs_is_no_conflict_and_a_cap_on_the_noise_is():
    with pm.Model():
        pm.Binomial("k", 50, pm.Uniform("p", 0, 1), observed=[50, 50])
        pm.Normal("y", pm.Normal("mu", 0, 5), pm.Uniform("sigma", 0, 1), observed=1.5 * Y)
        dt = pes.sensitivity(priors={}, **ONLY)
    found = dt["prior_checks"]["conflict_p_value"].to_series()
    assert list(found.index[found < 0.01]) == ["sigma"]


@pytest.mark.parametrize("z", [3.0, 50.0, 1e5])
def test_any_clear_effect_has_a_sceptical_width(z):
    centers, sd = probes(z, 1.0)
    likelihood = MarginalLikelihood(centers, sd, (z + centers / sd**2) / (1 + sd**-2))
    precision = (z / stats.norm.ppf(0.945)) ** 2
    assert likelihood.sceptical_width() == pytest.approx((precision - 1) ** -0.5, rel=0.01)


def test_a_centre_that_bambis_offsets_would_ignore_is_refused():
    frame = pd.DataFrame({"g": np.arange(40) % 5, "y": Y})
    moved = bmb.Prior("Normal", mu=1, sigma=bmb.Prior("Exponential", lam=1))
    with pytest.raises(pes.ModelError, match="offsets about zero"):
        pes.sensitivity(bmb.Model("y ~ (1|g)", frame), priors={"moved": {"1|g": moved}})


def test_without_the_sweep_the_standard_alternatives_give_the_diagnosis():
    with pm.Model():
        pm.Normal("y", pm.Normal("treat", 0, 0.5), 1, observed=[1.5] * 4)
        dt = pes.sensitivity(focus="treat", **ONLY)
    assert "under the prior 'narrower'" in pes.summary(dt).loc["treat", "diagnosis"]
