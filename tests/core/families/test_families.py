"""Each family against PyMC's own log-density, and against simulation."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import PYTHON

from pm_earlystop.core.families.continuous import Beta, Gamma, LogNormal, LogScale, Normal, StudentT
from pm_earlystop.core.families.counts import Binomial, NegativeBinomial, Poisson
from pm_earlystop.core.families.limited import Censored, Truncated, ZeroInflated
from pm_earlystop.core.families.links import CONVERSIONS, Intensity, Linked
from pm_earlystop.core.families.vector import Multinomial, MvNormal

COVARIANCE = np.array([[1.0, 0.6], [0.6, 2.0]])


def linked(base, *links):
    return Linked(base, CONVERSIONS[links])


CASES = {
    "normal": (Normal(0.7), lambda e: pm.Normal.dist(e, 0.7)),
    "lognormal": (LogNormal(0.4), lambda e: pm.LogNormal.dist(e, 0.4)),
    "student": (StudentT(4.0, 0.7), lambda e: pm.StudentT.dist(4, mu=e, sigma=0.7)),
    "normal_scale": (LogScale(0.3), lambda e: pm.Normal.dist(0.3, pt.exp(e))),
    "student_scale": (LogScale(0.0, 5.0), lambda e: pm.StudentT.dist(5, sigma=pt.exp(e))),
    "gamma": (Gamma(2.5), lambda e: pm.Gamma.dist(2.5, 2.5 / pt.exp(e))),
    "beta": (Beta(9.0), lambda e: pm.Beta.dist(mu=pt.sigmoid(e), nu=9.0)),
    "bernoulli": (Binomial(1.0), lambda e: pm.Bernoulli.dist(logit_p=e)),
    "binomial": (Binomial(300.0), lambda e: pm.Binomial.dist(300, logit_p=e)),
    "poisson": (Poisson(), lambda e: pm.Poisson.dist(pt.exp(e))),
    "intensity": (Intensity(), pm.Poisson.dist),
    "negative_binomial": (
        NegativeBinomial(0.7),
        lambda e: pm.NegativeBinomial.dist(mu=pt.exp(e), alpha=0.7),
    ),
    "probit": (
        linked(Binomial(1.0), "logit", "probit"),
        lambda e: pm.Bernoulli.dist(pm.math.invprobit(e)),
    ),
    "cloglog": (
        linked(Binomial(4.0), "logit", "cloglog"),
        lambda e: pm.Binomial.dist(4, 1 - pt.exp(-pt.exp(e))),
    ),
    "inverse": (linked(Gamma(3.0), "log", "inverse"), lambda e: pm.Gamma.dist(3, 3 * e)),
    "softplus": (linked(Poisson(), "log", "softplus"), lambda e: pm.Poisson.dist(pt.softplus(e))),
    "zero_inflated": (
        ZeroInflated(Poisson(), 0.6),
        lambda e: pm.ZeroInflatedPoisson.dist(0.6, pt.exp(e)),
    ),
    "censored": (
        Censored(Normal(0.8), 0.0, 1.5),
        lambda e: pm.Censored.dist(pm.Normal.dist(e, 0.8), 0, 1.5),
    ),
    "censored_counts": (
        Censored(Poisson(), -np.inf, 3.0),
        lambda e: pm.Censored.dist(pm.Poisson.dist(pt.exp(e)), None, 3),
    ),
    "truncated": (
        Truncated(Normal(0.8), 0.5, np.inf),
        lambda e: pm.TruncatedNormal.dist(e, 0.8, lower=0.5),
    ),
    "truncated_counts": (
        Truncated(Poisson(), 1.0, np.inf),
        lambda e: pm.Truncated.dist(pm.Poisson.dist(pt.exp(e)), 1),
    ),
    "multinomial": (
        Multinomial(2, np.full(2, 7.0)),
        lambda e: pm.Multinomial.dist(7, pm.math.softmax(e, -1)),
    ),
    "mv_normal": (
        MvNormal(2, np.linalg.inv(np.linalg.cholesky(COVARIANCE))),
        lambda e: pm.MvNormal.dist(e, COVARIANCE),
    ),
}


def predictor(family):
    return np.array([[0.3, -0.5], [1.2, 0.4]]) if family.shape else np.array([0.3, 1.2])


# As under the public functions, which silence NumPy's remarks on infinite bounds.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", CASES)
def test_log_density_and_score_are_pymcs(name):
    family, distribution = CASES[name]
    eta, rng = predictor(family), np.random.default_rng(0)
    symbol = pt.tensor(shape=eta.shape)
    y = pt.tensor(shape=eta.shape, dtype="int64" if family.discrete else "float64")
    theirs = pm.compile([symbol, y], pm.logp(distribution(symbol), y), **PYTHON)
    for _ in range(8):
        drawn = family.sample(eta, rng).astype(y.dtype)
        np.testing.assert_allclose(
            family.log_density(drawn * 1.0, eta), theirs(eta, drawn), rtol=1e-6
        )
        step = 1e-5 * rng.normal(size=eta.shape)
        slope = (theirs(eta + step, drawn) - theirs(eta - step, drawn)).sum() / 2
        assert np.sum(family.score(drawn * 1.0, eta) * step) == pytest.approx(
            slope, rel=1e-4, abs=1e-11
        )


@pytest.mark.parametrize("name", CASES)
def test_weight_and_expected_discrepancies_match_simulation(name):
    family = CASES[name][0]
    eta = predictor(family)
    many = np.broadcast_to(eta, (60_000, *eta.shape)).copy()
    y = family.sample(many, np.random.default_rng(0))
    scores = family.score(y, many)
    squares = scores[..., None] * scores[..., None, :] if family.shape else scores**2
    np.testing.assert_allclose(scores.mean(0), 0, atol=5 * scores.std() / 245)
    np.testing.assert_allclose(family.weight(eta), squares.mean(0), rtol=0.04)
    if family.has_deviance:
        deviance = family.deviance(y, many).mean(0)
        np.testing.assert_allclose(family.expected_deviance(eta), deviance, rtol=0.03, atol=0.02)
    np.testing.assert_allclose(family.mean(eta), y.mean(0), rtol=0.03, atol=0.02)
    if family.has_chi2:
        np.testing.assert_allclose(family.chi2(y, many).mean(0), family.freedom, rtol=0.06)
    gaps = (
        family.log_density(y, many) - family.log_density(y, many + 0.1 * predictor(family))
    ).sum(1)
    found = family.divergence(eta[None], 1.1 * eta[None]).item()
    assert found == pytest.approx(gaps.mean(), rel=0.1, abs=4 * gaps.std() / 245)


def test_expected_poisson_deviance_is_the_direct_sum():
    from scipy import special, stats

    means, counts = np.array([0.01, 0.5, 2, 100, 400]), np.arange(800)[:, None]
    direct = np.sum(stats.poisson.pmf(counts, means) * 2 * special.kl_div(counts, means), axis=0)
    np.testing.assert_allclose(Poisson().expected_deviance(np.log(means)), direct, atol=1e-5)
