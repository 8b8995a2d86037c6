"""Posterior modes, against a general optimiser."""

import numpy as np
import pymc as pm
import pytest
from arrays import FAMILIES, Regression, blurred
from scipy import optimize, special, stats

import pm_earlystop as pes


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scales", [[0.3], [2.0, 0.05, 0.3, np.inf]], ids=["alone", "together"])
def test_normal_modes_minimise_the_penalised_likelihood(family, scales):
    case = Regression(family)
    modes = case.problem().modes(np.array(scales))

    def cost(both, scale):
        return both[1:] @ both[1:] / 2 / scale**2 - case.loglik(both)

    expected = [optimize.minimize(cost, np.zeros(5), s, jac="3-point", tol=1e-9).x for s in scales]
    assert modes.converged.all()
    np.testing.assert_allclose(np.c_[modes.fitted, modes.positions], expected, atol=1e-5)


def test_the_entropy_mode_minimises_its_penalised_likelihood():
    counts, blur = [0, 9, 20, 3], 0.7 * np.eye(4) + 0.3 * np.eye(4, k=1)

    def cost(logs):
        penalty = blur.sum(0) @ special.kl_div(np.exp(logs), 8) / 1.5**2
        return penalty - stats.poisson.logpmf(counts, blur @ np.exp(logs)).sum()

    expected = np.exp(optimize.minimize(cost, np.zeros(4), jac="3-point", tol=1e-9).x)
    np.testing.assert_allclose(blurred(counts, blur, 8).mode(1.5).position, expected, rtol=1e-4)


def test_the_evidence_scale_maximises_the_marginal_likelihood():
    case = Regression("normal")

    def cost(log_scale):
        prior = np.r_[1e6, np.full(4, np.exp(2 * log_scale))]
        covariance = np.eye(80) + case.design * prior @ case.design.T
        return np.linalg.slogdet(covariance)[1] + case.y @ np.linalg.solve(covariance, case.y)

    expected = np.exp(optimize.minimize_scalar(cost, bounds=(-4, 2)).x)
    assert case.problem().evidence_scale() == pytest.approx(expected, rel=0.03)


def test_a_mode_on_a_kink_is_found_and_known_to_be_one():
    x = np.linspace(0, 1, 21)
    y = 2 * np.maximum(x - 0.5, 0) + np.random.default_rng(3).normal(0, 0.1, 21)
    with pm.Model():
        a, b, knot = pm.Normal("a"), pm.Normal("b", 1, 1), pm.Normal("knot", 0.3, 0.2)
        pm.Normal("y", a + b * pm.math.maximum(x - knot, 0), 0.1, observed=y)
        dt = pes.map_path(scales=np.geomspace(0.05, 3, 25))
    assert dt["map_stats"]["converged"].all()
    assert np.isclose(dt["map_estimates"]["knot"].values[:, None], x, atol=1e-5).any()
    for scale in dt["map_stats"]["prior_scale"].values:

        def cost(v, scale=scale):
            misfit = np.sum((y - v[0] - v[1] * np.maximum(x - v[2], 0)) ** 2) / 0.02
            return misfit + np.sum(((v[1:] - [1, 0.3]) / [1, 0.2]) ** 2) / 2 / scale**2

        ours = dt["map_estimates"].to_dataset().sel(prior_scale=scale)[["a", "b", "knot"]]
        ours = ours.to_dataarray().values
        assert cost(ours) < optimize.minimize(cost, ours, method="Nelder-Mead", tol=1e-9).fun + 1e-4


def test_statistics_from_a_neighbouring_scales_spectrum_are_those_of_each_scales_own():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 120)) / np.arange(1, 121) ** 0.5
    y = x @ rng.normal(size=120) + rng.logistic(size=8000) > 0
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + x @ pm.Normal("b", shape=120), observed=y)
    path = pes.map_path(model, scales=np.geomspace(0.01, 3, 16))["map_stats"]
    for scale in path["prior_scale"].values[[3, 8, 15]]:
        alone = pes.map_path(model, scales=scale)["map_stats"]
        for name in ("df", "elpd_loo", "log_evidence"):
            assert path[name].sel(prior_scale=scale).item() == pytest.approx(
                alone[name].item(), abs=0.25
            )
