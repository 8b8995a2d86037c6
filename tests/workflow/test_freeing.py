"""Effects that survive the common scale: freed by the data, or put in focus."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import find_map, regression, roles_of, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import pm_earlystop as pes


def trial(family="normal", rows=400, nulls=40, effect=0.5, prior=None, seed=3):
    """A 0/1 treatment among null covariates: the model, the design and the outcomes."""
    rng = np.random.default_rng(seed)
    x, treated = rng.normal(size=(rows, nulls)), rng.integers(2, size=rows)
    y = simulate(rng, effect * treated, family)
    with pm.Model(coords={"term": [f"x{i}" for i in range(nulls)]}) as model:
        treat = prior() if prior else pm.Normal("treat")
        eta = pm.Normal("a") + treat * treated + x @ pm.Normal("b", dims="term")
        pm.Deterministic("ratio", pm.math.exp(treat))
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=y)
        elif family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model, np.c_[np.ones(rows), treated, x], y


def test_a_treatment_among_nulls_has_its_least_squares_effect_and_posterior():
    model, x, y = trial()
    dt = pes.study(model, random_seed=0, replicates=20)
    covariance = np.linalg.inv(x.T @ x / dt["estimate"]["sigma"].item() ** 2 + np.eye(42))
    mean, sd = (
        (covariance @ x.T @ y)[1] / dt["estimate"]["sigma"].item() ** 2,
        covariance[1, 1] ** 0.5,
    )
    row = pes.summary(dt, kind="estimates").loc["treat"]
    assert row["mean"] == pytest.approx(mean, abs=0.15 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.1)
    assert row["estimate"] == pytest.approx(mean, abs=0.5 * sd)
    assert row["mle"] == pytest.approx(np.linalg.lstsq(x, y)[0][1])
    assert (row["start"], roles_of(dt)["treat"]) == (0, "freed")
    assert pes.summary(dt).loc["chi2_adjusted", "verdict"] == "ok"
    assert pes.fit(model, free=False)["estimate"]["treat"] < 0.2 * mean


def test_an_erased_effect_is_named_in_the_findings():
    dt = pes.study(trial()[0], free=False, random_seed=0, replicates=0)
    (sentence,) = (each for each in pes.findings(dt) if "outside their" in each)
    assert sentence.split(": ")[1].startswith("treat at")


def test_z_and_the_freed_variance_are_those_of_the_marginal_covariance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 25))
    y = x @ np.append(2.5, rng.normal(0, 0.3, 24)) + rng.normal(size=60)
    dt = pes.fit(regression(x, y, intercept=False))
    others = np.linalg.svd(x[:, :1])[0][:, 1:]

    def cost(log_scale):
        rest = np.exp(log_scale) * others.T @ x
        return -stats.multivariate_normal.logpdf(others.T @ y, cov=np.eye(59) + rest @ rest.T)

    variance = np.exp(2 * optimize.minimize_scalar(cost, bounds=(-5, 2)).x)
    pulled = np.linalg.solve(np.eye(60) + variance * x @ x.T, x[:, 0])
    q, z = pulled @ x[:, 0], pulled @ y / np.sqrt(pulled @ x[:, 0])
    assert pes.summary(dt, kind="roles").loc["b[0]", "z"] == pytest.approx(z, rel=0.03)
    width = pes.summary(dt, kind="priors").loc["b[0]", "implied_sd"]
    assert width**2 == pytest.approx(variance + (z**2 - 1) / q, rel=0.02)


@pytest.mark.parametrize(("family", "effect"), [("bernoulli", 1.8), ("poisson", 0.5)])
def test_other_families_are_freed_and_the_implied_model_has_that_mode(family, effect):
    model, x, y = trial(family, effect=effect)
    dt = pes.compare(pes.fit(model), model)
    table = pes.summary(dt, kind="estimates")
    crude = [y[x[:, 1] == arm].mean() for arm in (0, 1)]
    crude = np.diff(np.log(crude) if family == "poisson" else stats.logistic.ppf(crude))[0]
    assert table.loc["treat", "estimate"] == pytest.approx(crude, rel=0.1)
    theirs = find_map(pes.implied_model(dt, model))
    assert table.loc["treat", "map"] == pytest.approx(theirs["treat"].item(), abs=1e-4)


@pytest.mark.parametrize("shape", [(400, 40), (60, 100)], ids=["tall", "wide"])
def test_the_implied_model_of_a_freed_flow_is_exact(shape):
    model = trial(rows=shape[0], nulls=shape[1], effect=2.0)[0]
    dt = pes.fit(model, stop=12, free=True)
    theirs = find_map(pes.implied_model(dt, model))
    assert roles_of(dt)["treat"] == "freed"
    for name in ("a", "treat", "b"):
        np.testing.assert_allclose(dt["estimate"][name], theirs[name], atol=1e-5)


def test_reported_statistics_are_the_datas_alone():
    model, x, y = trial(prior=lambda: pm.Normal("treat", 0, 0.05))
    dt = pes.fit(model, focus="treat")
    fit = dt["estimate"].to_dataset()
    mean = x @ np.r_[fit["a"], fit["treat"], fit["b"]]
    last = dt["iteration_stats"].sel(iteration=dt.attrs["iteration"])
    assert last["loglik"] == pytest.approx(stats.norm.logpdf(y, mean, fit["sigma"]).sum())
    assert last["chi2"] == pytest.approx(np.sum((y - mean) ** 2) / fit["sigma"].item() ** 2)


PRIORS = {
    "sceptical": (lambda: pm.Normal("treat", 0, 0.1), stats.norm(0, 0.1)),
    "off centre": (lambda: pm.Normal("treat", -0.3, 0.2), stats.norm(-0.3, 0.2)),
    "heavy-tailed": (lambda: pm.StudentT("treat", 3, mu=0, sigma=0.1), stats.t(3, 0, 0.1)),
    "Laplace": (lambda: pm.Laplace("treat", 0, 0.05), stats.laplace(0, 0.05)),
    "flat": (lambda: pm.Flat("treat"), stats.uniform(-9, 18)),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_coefficient_in_focus_is_at_its_conditional_mode_under_its_own_prior(name):
    model, x, y = trial(prior=PRIORS[name][0])
    dt = pes.fit(model, focus="treat", start={"treat": 0.2})
    fit = dt["estimate"].to_dataset()

    def cost(treat):
        left = y - treat * x[:, 1] - x[:, 2:] @ fit["b"].values
        return len(y) * left.var() / 2 / fit["sigma"].item() ** 2 - PRIORS[name][1].logpdf(treat)

    assert fit["treat"] == pytest.approx(optimize.minimize_scalar(cost, bounds=(-1, 2)).x, abs=2e-3)
    assert pes.findings(dt)[0].startswith("treat is estimated at")
    assert pes.summary(dt, kind="priors").loc["treat", "implied"] == "as written"
    pes.save(dt, "fit.nc")
    xr.testing.assert_allclose(pes.compare(pes.load("fit.nc"), model)["estimate"], dt["estimate"])


def test_the_focus_leads_and_a_deterministic_changes_only_the_display():
    model = trial()[0]
    plain, shown = (pes.fit(model, focus=each)["estimate"] for each in (None, "ratio"))
    xr.testing.assert_allclose(plain, shown)
    dt = pes.fit(model, focus=["ratio", "b[x7]", "b[2]"])
    assert pes.summary(dt, kind="estimates").index[:3].tolist() == ["ratio", "b[x7]", "b[x2]"]
    assert (roles_of(dt)["b[x7]"], roles_of(dt)["b"]) == ("focus", "shrunk")
    figure = pes.plot_path(dt).viz["figure"].item()
    assert figure.axes[0].get_title() == "ratio"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"focus": "traet"}, "Did you mean `treat`"),
        ({"focus": "b[age]"}, r"no variable, element"),
        ({"focus": 3}, "must be names"),
        ({"free": "yes"}, "free must be"),
    ],
)
def test_a_wrong_focus_or_free_is_refused(options, words):
    with pytest.raises(pes.ModelError, match=words):
        pes.fit(trial()[0], **options)


def test_textbook_objects_are_not_freed_unless_asked_and_a_result_gives_its_path():
    model = trial(prior=lambda: pm.Flat("treat"))[0]
    dt = pes.fit(model)
    assert "freed" not in roles_of(pes.fit(model, stop=5)).values()
    assert "freed" not in roles_of(pes.map_path(model, scales=[0.1])).values()
    assert "freed" in roles_of(pes.map_path(model, scales=[0.1], free=True)).values()
    again = pes.fit(model, stop=dt.attrs["iteration"], free=dt)
    xr.testing.assert_allclose(again["estimate"], dt["estimate"], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("method", ["gd", "cg", "lbfgs", "sgd"])
def test_every_method_keeps_the_effect(method):
    model, x, y = trial()
    estimate = pes.fit(model, method=method)["estimate"]["treat"]
    assert estimate == pytest.approx(np.linalg.lstsq(x, y)[0][1], abs=0.06)


def test_an_effect_beside_group_effects_is_freed_and_they_are_not():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(300, 30)), rng.integers(15, size=300)
    y = 0.5 * x[:, 4] + 3 * (group == 0) + rng.normal(size=300)
    with pm.Model():
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=15)
        pm.Normal("y", x @ pm.Normal("b", shape=30) + effects[group], 1.0, observed=y)
        roles = roles_of(pes.fit())
    assert [name for name, role in roles.items() if role == "freed"] == ["b[4]"]


def test_six_large_effects_in_a_wide_design_are_found_with_the_noise():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(120, 400)), np.append(np.linspace(1, 2, 6), np.zeros(394))
    fit = pes.fit(regression(x, x @ slopes + rng.normal(size=120), sigma=None))["estimate"]
    np.testing.assert_allclose(fit["b"], slopes, atol=0.3)
    assert fit["sigma"] == pytest.approx(1, abs=0.3)


def test_near_collinear_columns_share_their_effect():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 30))
    x[:, 1] = x[:, 0] + 0.02 * rng.normal(size=300)
    slopes = pes.fit(regression(x, x[:, 0] + rng.normal(size=300)))["estimate"]["b"]
    np.testing.assert_allclose(slopes[:2], 0.5, atol=0.15)


def test_a_separating_column_gets_a_finite_estimate():
    x = np.random.default_rng(0).normal(size=(200, 20))
    dt = pes.fit(regression(x, 1 * (x[:, 0] > 0), "bernoulli"))
    assert roles_of(dt)["b[0]"] == "freed"
    assert 3 < dt["estimate"]["b"][0] < 30


def test_null_truths_are_seldom_freed():
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        model = regression(rng.normal(size=(60, 20)), rng.normal(size=60), sigma=None)
        found.append("freed" in roles_of(pes.fit(model)).values())
    assert sum(found) <= 6


@given(st.integers(0, 10_000), st.integers(2, 60), st.sampled_from([0.3, 1.0, 3.0]))
def test_a_lone_effect_is_within_one_and_a_half_sds(seed, nulls, unit):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, nulls + 1))
    x[:, 0] *= unit
    y = 0.4 * x[:, 0] / unit + rng.normal(size=400)
    covariance = np.linalg.inv(x.T @ x + np.eye(nulls + 1) / 100)
    estimate = pes.fit(regression(x, y, sd=10, intercept=False))["estimate"]["b"][0]
    assert abs(estimate - (covariance @ x.T @ y)[0]) < 1.5 * covariance[0, 0] ** 0.5


def test_simulated_and_training_sets_free_their_own_elements():
    model = trial()[0]
    truth = {"a": 0.0, "treat": 0.0, "b": np.append(0.5, np.zeros(39)), "sigma": 1.0}
    losses = [
        pes.calibrate(model, truth=truth, replicates=20, free=free, random_seed=0)["calibration"]
        for free in (None, False)
    ]
    freed, plain = (each["loss"].median("replicate") for each in losses)
    assert freed.sel(rule="chi2_adjusted") < 0.4 * plain.sel(rule="chi2_adjusted")
    assert freed.sel(rule="fixed_prior") == pytest.approx(plain.sel(rule="fixed_prior").item())
    curves = [
        pes.learning_curve(model, sizes=[12, 300], repeats=2, free=free, random_seed=0)
        for free in (None, False)
    ]
    freed, plain = (
        each["learning_curve"]["train_loss"].sel(estimator="early_stop") for each in curves
    )
    np.testing.assert_allclose(freed[0], plain[0])
    assert not np.allclose(freed[1], plain[1])


def test_held_out_rows_have_no_say_in_what_the_holdout_search_frees():
    model = trial()[0]

    def curve(free):
        rule = pes.Holdout(fraction=0.9)
        dt = pes.fit(model, stop=rule, free=free, random_seed=0)
        return "freed" in roles_of(dt).values(), dt["iteration_stats"]["holdout_loss"][0].item()

    (freed, first), (_, plain) = curve(True), curve(False)
    assert freed
    # Forty training rows do not show the effect, so the search starts without it.
    sigma = [pes.fit(model, free=each)["estimate"]["sigma"].item() for each in (True, False)]
    squares = [
        (loss / 360 - np.log(2 * np.pi * s**2) / 2) * s**2
        for loss, s in zip((first, plain), sigma, strict=True)
    ]
    assert squares[0] == pytest.approx(squares[1])
