"""Models with horseshoe, R2D2 and Laplace priors, from the model to each verb's result."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from helpers import compiled, point_of, regression, roles_of, simulate
from scipy import optimize, sparse
from sklearn.linear_model import LassoCV, RidgeCV

import pm_earlystop as pes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 400))
TRUTH = np.pad([2.0, -1.8, 1.6, -1.4, 1.2, -1.0], (0, 394))
Y = 1 + X @ TRUTH + RNG.normal(size=120)
PRIORS = ["horseshoe", "regularized", "r2d2"]
PRIORS += [*(f"centered {each}" for each in PRIORS), "laplace", "laplace with a free scale"]


def slopes(kind, size, sigma=1.0):
    if kind.startswith("laplace"):
        return pm.Laplace("b", 0, pm.HalfNormal("tau") if "free" in kind else 1, shape=size)
    if "r2d2" in kind:
        odds = pt.exp(pm.math.logit(pm.Beta("r2", 1, 1)))
        scale = sigma * pt.sqrt(pm.Dirichlet("phi", np.full(size, 0.5)) * odds)
    else:
        scale = pm.HalfCauchy("tau", 0.1 * sigma) * pm.HalfCauchy("lam", 1, shape=size)
    if "regularized" in kind:
        scale = scale / pt.sqrt(1 + scale**2 / pm.InverseGamma("c2", 2, 8))
    if "centered" in kind:
        return pm.Normal("b", 0, scale, shape=size)
    return pm.Deterministic("b", pm.Normal("z", shape=size) * scale)


def sparse_model(x, y, kind="horseshoe", family="normal"):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 3 * y.std()) if family == "normal" else 1.0
        eta = pm.Normal("a", 0, 10) + pm.math.dot(x, slopes(kind, x.shape[1], sigma))
        if family == "normal":
            pm.Normal("y", eta, sigma, observed=y)
        elif family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Poisson("y", pt.exp(eta), observed=y)
    return model


@pytest.fixture(scope="module")
def small():
    model = sparse_model(X[:60, :20], Y[:60], "regularized")
    return model, pes.fit(model)


@pytest.mark.parametrize("kind", PRIORS)
def test_six_effects_among_400_are_found_under_each_prior(kind):
    model = sparse_model(X, Y, kind)
    dt = pes.fit(model)
    found = dt["estimate"]
    assert (dt.attrs["method"], dt.attrs["status"]) == ("sparse_flow", "stopped")
    oracle = sm.OLS(Y, sm.add_constant(X[:, :6])).fit()
    assert np.all(abs(found["b"][:6] - oracle.params[1:]) < 1.5 * oracle.bse[1:])
    assert abs(found["b"][6:]).max() < 3 * oracle.bse[1:].mean()
    assert found["sigma"].item() == pytest.approx(np.sqrt(oracle.scale), rel=0.1)
    assert set(dt["entries"]["element"].values[:6]) == {f"b[{j}]" for j in range(6)}
    loglik = compiled(model, model.observedlogp)(point_of(model, found))
    assert dt["iteration_stats"]["loglik"][dt.attrs["iteration"]].item() == pytest.approx(loglik)


def test_the_scales_suit_the_coefficients_in_either_form():
    one, other = (pes.fit(sparse_model(X, Y, k))["estimate"] for k in PRIORS[:4:3])
    for name in ("b", "tau", "lam"):
        np.testing.assert_allclose(one[name], other[name], rtol=0.05, atol=1e-8)
    np.testing.assert_allclose(one["b"], one["z"] * one["tau"] * one["lam"].values)
    # Far in the tail, the mode of a log half-Cauchy scale given its coefficient is |b| / √2.
    np.testing.assert_allclose(abs(one["z"][:6]), np.sqrt(2), rtol=0.03)
    assert abs(one["z"][6:]).max() < 1.5


@pytest.mark.parametrize(
    ("truth", "peer", "most"),
    [
        (TRUTH, LassoCV(alphas=30, eps=0.02), 0.5),
        (RNG.normal(0, 0.1, 400), RidgeCV(np.geomspace(1, 1e4)), 1.25),
    ],
    ids=["few large effects", "dense"],
)
def test_the_error_is_within_its_share_of_the_peers(truth, peer, most):
    errors = []
    for rng in map(np.random.default_rng, range(4)):
        x = rng.normal(size=X.shape)
        y = x @ truth + rng.normal(size=len(x))
        ours = pes.fit(sparse_model(x, y, "laplace"))["estimate"]["b"].values
        errors.append([np.sum((each - truth) ** 2) for each in (ours, peer.fit(x, y).coef_)])
    assert np.divide(*np.sum(errors, axis=0)) < most


@pytest.mark.parametrize(
    ("family", "glm"), [("bernoulli", sm.families.Binomial), ("poisson", sm.families.Poisson)]
)
def test_labels_and_counts_give_about_the_fit_that_knows_the_effects(family, glm):
    x = np.random.default_rng(2).normal(size=(300, 400))
    y = simulate(np.random.default_rng(3), x[:, :3] @ [1.2, -1, 0.9], family)
    found = pes.fit(sparse_model(x, y, family=family))["estimate"]["b"].values
    oracle = sm.GLM(y, sm.add_constant(x[:, :3]), glm()).fit()
    assert np.all(abs(found[:3] - oracle.params[1:]) < 2 * oracle.bse[1:])
    assert abs(found[3:]).max() < 0.3


@pytest.mark.parametrize("form", ["censored", "potential", "cox"])
def test_survival_times_give_about_the_fit_that_knows_the_effects(form):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(200, 15))
    times = rng.weibull(1.5, 200) * np.exp(-x[:, :2] @ [0.8, -0.6] / 1.5)
    order = np.argsort(-times)
    x, seen, times = x[order], times[order] < 1.5, np.minimum(times[order], 1.5)
    with pm.Model():
        eta = x @ slopes("horseshoe", 15)
        if form == "cox":
            pm.Potential("partial", (eta - pt.log(pt.cumsum(pt.exp(eta))))[seen].sum())
        else:
            shape, eta = pm.Gamma("shape", 2, 1), eta + pm.Normal("a", 0, 5)
            if form == "censored":
                law = pm.Weibull.dist(shape, pt.exp(-eta / shape))
                pm.Censored("t", law, upper=1.5, observed=times)
            else:
                hazard = pt.log(shape) + (shape - 1) * np.log(times) + eta
                pm.Potential("t", seen * hazard - times**shape * pt.exp(eta))
        dt = pes.fit()
    oracle, found = sm.PHReg(times, x[:, :2], seen).fit(), dt["estimate"]["b"].values
    assert (dt.attrs["method"], dt.attrs["status"]) == ("sparse_flow", "stopped")
    assert np.all(abs(found[:2] - oracle.params) < 1.5 * oracle.bse)
    assert abs(found[2:]).max() < 0.25


def test_other_terms_stay_at_the_mixed_models_estimates():
    rng, group = np.random.default_rng(5), np.arange(300) % 20
    x, treated = rng.normal(size=(300, 150)), rng.integers(0, 2, 300)
    y = (
        0.3 * treated
        + x[:, :3] @ [1, -1, 0.7]
        + rng.normal(0, 1.5, 20)[group]
        + rng.normal(size=300)
    )
    with pm.Model():
        mean = pm.Normal("a", 0, 10) + pm.StudentT("treat", 3, sigma=2.5) * treated
        mean += pm.Normal("u", 0, pm.HalfNormal("sd", 5), shape=20)[group]
        pm.Normal("y", mean + x @ slopes("horseshoe", 150), pm.HalfNormal("sigma", 5), observed=y)
        dt = pes.fit()
        again = pes.compare(dt)
    oracle = sm.MixedLM(y, sm.add_constant(np.column_stack([treated, x[:, :3]])), group).fit()
    found = dt["estimate"]
    np.testing.assert_allclose([found["treat"], *found["b"][:3]], oracle.fe_params[1:], atol=0.06)
    assert found["sd"].item() == pytest.approx(np.sqrt(oracle.cov_re[0, 0]), rel=0.06)
    assert found["sigma"].item() == pytest.approx(np.sqrt(oracle.scale), rel=0.05)
    np.testing.assert_allclose(found["u"], np.ravel([*oracle.random_effects.values()]), atol=0.15)
    assert [roles_of(dt)[name] for name in ("treat", "u", "z")] == ["fitted", "fitted", "shrunk"]
    assert again["map_stats"]["converged"].all()


@pytest.mark.parametrize("shape", [(400, 1500), (3000, 2600)], ids=["wide", "large"])
def test_a_sparse_design_has_its_effects_found(shape):
    x = sparse.random_array(shape, density=30 / shape[0], rng=0, format="csr")
    y = x @ np.pad([6.0, -5, 4], (0, shape[1] - 3)) + np.random.default_rng(0).normal(size=shape[0])
    with pm.Model():
        b = slopes("laplace", shape[1])[:, None]
        mean = pytensor.sparse.structured_dot(
            pytensor.sparse.as_sparse_variable(sparse.csr_matrix(x)), b
        )
        pm.Normal("y", mean[:, 0], pm.HalfNormal("sigma", 3), observed=y)
        found = pes.fit()["estimate"]["b"].values
    np.testing.assert_allclose(found[:3], np.linalg.lstsq(x[:, :3].toarray(), y)[0], atol=0.3)
    assert abs(found[3:]).max() < 1


@pytest.mark.parametrize("prior", [bmb.Prior("Horseshoe"), bmb.Prior("Laplace", mu=0, b=1)])
def test_bambis_terms_are_pooled(prior):
    frame = pd.DataFrame(X[:, 4:12], columns=list("abcdefgh")).assign(y=Y - X[:, :4] @ TRUTH[:4])
    dt = pes.fit(bmb.Model("y ~ a + b + c + d + e + f + g + h", frame, priors={"common": prior}))
    oracle = sm.OLS.from_formula("y ~ a + b", frame).fit().params
    assert list(dt["entries"]["element"].values[:2]) == ["a", "b"]
    np.testing.assert_allclose([dt["estimate"][name] for name in oracle.index], oracle, atol=0.1)


@pytest.mark.parametrize("size", [1, 2])
def test_one_or_two_laplace_slopes_take_the_plain_flow(size):
    assert pes.fit(sparse_model(X[:, :size], Y, "laplace")).attrs["method"] == "flow"


def test_the_method_serves_normal_priors_and_ends_at_least_squares():
    x, model = X[:, :10], regression(X[:, :10], Y, sigma=None)
    dt = pes.fit(model, method="sparse_flow", stop=None)
    assert dt.attrs["status"] == "converged"
    np.testing.assert_allclose(
        dt["estimate"]["b"], sm.OLS(Y, sm.add_constant(x)).fit().params[1:], atol=1e-6
    )
    focused = pes.fit(model, method="sparse_flow", focus="b[9]")
    assert roles_of(focused)["b[9]"] == "focus"


def test_the_implied_models_mode_is_the_one_that_was_matched(small):
    model, dt = small
    matched, implied = pes.compare(dt, model), pes.implied_model(dt, model)
    scale = matched["stops"]["prior_scale"][0].item()
    assert scale < matched["map_estimates"]["prior_scale"].max()
    assert 0 < matched["comparison"]["distance"].sel(iteration=dt.attrs["iteration"]) < 1
    ours = matched["map_estimates"].sel(prior_scale=scale)
    assert_is_the_mode(implied, ours)
    path = pes.map_path(model, scales=[0.5], prior="sparse")["map_estimates"].isel(prior_scale=0)
    assert_is_the_mode(pes.centered_model(model, 0.5, prior="sparse"), path)


def assert_is_the_mode(model, ours):
    both, effects = (
        compiled(model, [model.logp(), model.dlogp()]),
        model.replace_rvs_by_values([model["b"]]),
    )

    def point(flat):
        return {"a": flat[0], "z_whitened": flat[1:]}

    def cost(flat):
        return [-each for each in both(point(flat))]

    best = optimize.minimize(cost, np.zeros(21), jac=True, tol=1e-9).x
    np.testing.assert_allclose(ours["b"], compiled(model, effects)(point(best))[0], atol=2e-3)


def test_the_analysts_own_posterior_judges_the_stop():
    model = sparse_model(X[:50, 3:43], Y[:50] - X[:50, :3] @ TRUTH[:3], "regularized")
    options = {"replicates": 3, "random_seed": 0, "progressbar": False}
    checked = pes.study(model, stop=["chi2_adjusted", 15], **options)
    assert checked["checks"].attrs["judge"] == "posterior"
    assert list(pes.summary(checked)["verdict"][:2]) == ["ok", "early"]
    table = pes.summary(checked, kind="estimates").filter(like="b[", axis=0)
    assert len(table) == 40
    assert abs(table["gap"]).max() < 1.5
    assert np.isfinite(checked["checks"]["p_value"]).all()
    other = pes.sensitivity(model, posterior=checked, priors={}, scales=(), powers=())
    assert other["sensitivity"].attrs["stretched"] == "tau"
    assert not other["prior_checks"]["conflict_p_value"].min() < 0.01
    assert other["prior_checks"]["past_bound"].isnull().all()
    np.testing.assert_allclose(pes.summary(other)["mean"][table.index], table["mean"], atol=1e-9)


def test_calibration_and_learning_curves_take_the_sparse_path(small):
    model, dt = small
    table = pes.summary(pes.calibrate(model, truth=dt["estimate"], replicates=8, random_seed=0))
    assert table.loc["chi2_adjusted", "regret"] < 1.5
    options = {"sizes": [30, 45], "repeats": 2, "random_seed": 0}
    curve = pes.learning_curve(model, **options)
    losses = pes.summary(curve)["test_loss"]
    assert curve.attrs["method"] == "sparse_flow"
    assert losses["early_stop", 45] < losses["mle", 45]


def test_a_saved_result_is_retraced_and_its_plot_names_the_effects_in_order(small, tmp_path):
    model, dt = small
    pes.save(dt, tmp_path / "fit.nc")
    loaded = pes.compare(pes.load(tmp_path / "fit.nc"), model)
    np.testing.assert_allclose(loaded["map_estimates"]["lam"][0], dt["estimate"]["lam"], rtol=1e-3)
    sizes = abs(dt["iterates"]["b"][:, dt["entries"]["place"].values[:3]]).values
    assert np.all(np.diff(np.argmax(sizes > 0.3, axis=0)) >= 0)
    figure = pes.plot_path(loaded, backend="matplotlib").viz["figure"].item()
    labels = [each.get_text() for each in figure.legends[0].get_texts()]
    assert labels[:3] == [f"{i + 1}. {dt['entries']['element'].values[i]}" for i in range(3)]
