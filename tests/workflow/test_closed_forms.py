"""Gaussian linear models against answers built by SVD and by brute force."""

import numpy as np
import pytest
from helpers import design, find_map, regression
from scipy import linalg, stats

import pm_earlystop as pes

SIGMA = 0.7


class Gaussian:
    def __init__(self, rows, columns):
        rng = np.random.default_rng(rows)
        self.x = rng.normal(size=(rows, columns)) + 2
        self.start, self.sd = rng.normal(size=columns), rng.uniform(0.5, 2, columns)
        self.y = 3 + self.x @ rng.normal(size=columns) + SIGMA * rng.normal(size=rows)
        self.model = regression(self.x, self.y, sigma=SIGMA, mean=self.start, sd=self.sd)
        self.whitened = (self.x - self.x.mean(0)) * self.sd / SIGMA
        self.residual = (self.y - self.x @ self.start) / SIGMA
        left, singular, right = np.linalg.svd(self.whitened, full_matrices=False)
        kept = singular > 1e-9
        self.values, self.right = singular[kept] ** 2, right[kept]
        self.limit = left[:, kept].T @ self.residual / singular[kept]

    def slopes(self, share):
        return self.start + self.sd * ((share * self.limit) @ self.right)


@pytest.fixture(params=[(60, 8), (15, 40)], ids=["tall", "wide"])
def case(request):
    return Gaussian(*request.param)


def test_flow_iterates_are_the_exponential_filter(case):
    dt = pes.fit(case.model, stop=None)
    times = dt["iteration_stats"]["time"].values[:, None]
    expected = case.slopes(1 - np.exp(-times * case.values))
    np.testing.assert_allclose(dt["iterates"]["b"], expected, atol=1e-8)
    np.testing.assert_allclose(
        dt["iterates"]["a"], (case.y - expected @ case.x.T).mean(1), atol=1e-7
    )
    chi2 = ((case.y - expected @ case.x.T - dt["iterates"]["a"].values[:, None]) ** 2).sum(1)
    np.testing.assert_allclose(dt["iteration_stats"]["chi2"], chi2 / SIGMA**2, atol=1e-6)


def test_gradient_ascent_equals_the_plain_loop_even_where_it_jumps(case):
    step, position, centered = (
        0.01 / case.values.max(),
        0 * case.start,
        case.residual - case.residual.mean(),
    )
    for _ in range(2345):
        position = position + step * case.whitened.T @ (centered - case.whitened @ position)
    dt = pes.fit(case.model, method=pes.GradientAscent(step), stop=2345)
    assert dt.attrs["iteration"] == 2345
    np.testing.assert_allclose(dt["estimate"]["b"], case.start + case.sd * position, atol=1e-8)


def test_a_rule_fires_at_its_first_iterate_even_inside_a_jump():
    case = Gaussian(60, 8)
    step = 0.002 / case.values.max()
    iterations = np.arange(60_000)[:, None]
    floor = np.sum((case.residual - case.residual.mean()) ** 2) - case.limit**2 @ case.values
    chi2 = floor + (1 - step * case.values) ** (2 * iterations) @ (case.limit**2 * case.values)
    first = np.argmax(chi2 <= 90)
    assert first > 2000
    assert (
        pes.fit(case.model, method=pes.GradientAscent(step), stop=pes.ChiSquared(90)).attrs[
            "iteration"
        ]
        == first
    )


def test_modes_are_the_ridge_filter_with_its_df_and_evidence(case):
    scales = np.array([0, 0.05, 1, 30, np.inf])
    dt = pes.map_path(case.model, scales=scales)
    with np.errstate(divide="ignore"):
        share = 1 / (1 + 1 / (scales[:, None] ** 2 * case.values))
    np.testing.assert_allclose(dt["map_estimates"]["b"], case.slopes(share), atol=1e-8)
    np.testing.assert_allclose(dt["map_stats"]["df"], 1 + share.sum(1), atol=1e-8)
    contrasts = linalg.null_space(np.ones((1, case.y.size)))
    rows = contrasts.T @ case.whitened
    evidence = [
        stats.multivariate_normal(cov=np.eye(len(rows)) + s**2 * rows @ rows.T).logpdf(
            contrasts.T @ case.residual
        )
        for s in scales[:4]
    ]
    np.testing.assert_allclose(
        np.diff(dt["map_stats"]["log_evidence"][:4]), np.diff(evidence), atol=1e-6
    )


@pytest.mark.parametrize("method", ["flow", "gd"])
def test_the_implied_models_mode_is_the_stopped_fit(case, method):
    dt = pes.fit(case.model, method=method, stop=17)
    found = find_map(pes.implied_model(dt, case.model))
    np.testing.assert_allclose(found["b"], dt["estimate"]["b"], atol=1e-6)
    np.testing.assert_allclose(found["a"], dt["estimate"]["a"], atol=1e-5)


def test_the_flows_risk_is_within_the_published_bound_of_the_modes():
    """Ali, Kolter and Tibshirani (2019). Both estimators are linear, so unit outcomes give them."""
    x, truth = design(np.random.default_rng(0), 12, 6)
    models = [regression(x, y, intercept=False) for y in np.eye(12)]
    paths = [pes.fit(model, stop=24) for model in models]
    scales = np.sqrt(paths[0]["iteration_stats"]["time"].values)
    flow = np.stack([each["iterates"]["b"] for each in paths], axis=-1)
    ridge = np.stack(
        [pes.map_path(model, scales=scales)["map_estimates"]["b"] for model in models], axis=-1
    )
    flow_risk, ridge_risk = (
        ((e @ x @ truth - truth) ** 2).sum(1) + (e**2).sum((1, 2)) for e in (flow, ridge)
    )
    assert 1.02 < np.max(flow_risk / ridge_risk) <= 1.6862


def test_leave_one_out_along_the_flow_equals_refitting(case):
    stats_ = pes.fit(case.model, stop=["loo", 30])["iteration_stats"]
    for iteration in (5, 20, 28):
        time, errors = float(stats_["time"][iteration]), []
        for i in range(case.y.size):
            x, y = np.delete(case.whitened, i, 0), np.delete(case.residual, i)
            values, vectors = np.linalg.eigh((x - x.mean(0)).T @ (x - x.mean(0)))
            gain = np.where(values > 1e-9, -np.expm1(-time * values) / values.clip(1e-9), 0)
            position = vectors @ (gain * (vectors.T @ (x - x.mean(0)).T @ y))
            errors.append(case.residual[i] - y.mean() - (case.whitened[i] - x.mean(0)) @ position)
        expected = -stats.norm.logpdf(np.array(errors) * SIGMA, scale=SIGMA).sum()
        assert float(stats_["loo_loss"][iteration]) == pytest.approx(expected, rel=1e-6)


def test_the_matched_scale_is_nearer_than_its_neighbours():
    case = Gaussian(60, 8)
    dt = pes.compare(pes.fit(case.model, stop=15), case.model)
    row = dt["comparison"].sel(iteration=15)

    def distance(scale):
        gap = (
            dt["estimate"]["b"].values - case.slopes(1 / (1 + 1 / (scale**2 * case.values)))
        ) / case.sd
        return np.sqrt((np.sum((case.whitened @ gap) ** 2) + gap @ gap / scale**2) / 8)

    best = float(row["prior_scale"])
    assert float(row["distance"]) == pytest.approx(distance(best))
    assert distance(best) < min(distance(best * 1.02), distance(best / 1.02))
    assert dt["stops"]["prior_scale"].sel(rule="iteration") == best


def test_conjugate_gradients_are_partial_least_squares():
    from sklearn.cross_decomposition import PLSRegression

    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 120)).cumsum(axis=1)
    y = x[:, 30] - x[:, 90] + rng.normal(size=40)
    iterates = pes.fit(regression(x, y), method="cg", stop=14)["iterates"]["b"]
    for count in (1, 5, 14):
        expected = PLSRegression(count, scale=False).fit(x, y).coef_.ravel()
        np.testing.assert_allclose(iterates.sel(iteration=count), expected, atol=1e-8)
