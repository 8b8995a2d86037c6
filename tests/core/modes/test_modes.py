"""Posterior modes, against a general optimiser."""

import numpy as np
import pytest
from arrays import FAMILIES, Regression, blurred
from scipy import optimize, special, stats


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
