"""Outcomes keep their family however they are spelt."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import assert_is_pymcs_maximum, roles_of
from scipy import stats

import pm_earlystop as pes

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
ETA = 1.5 + X @ [0.6, -0.4, 0.0]
Y, COUNTS = ETA + RNG.normal(size=150), RNG.negative_binomial(1, 1 / (1 + np.exp(ETA + 1)))


def linear(x=X):
    return pm.Normal("a", 0, 5) + x @ pm.Normal("b", shape=3)


def same_fits(one, other, tolerance=1e-6):
    assert (
        one["roles"].attrs["likelihood"].split("(")[1]
        == other["roles"].attrs["likelihood"].split("(")[1]
    )
    for name in (name for name, role in roles_of(other).items()):
        assert roles_of(one)[name] == roles_of(other)[name]
        np.testing.assert_allclose(one["estimate"][name], other["estimate"][name], atol=tolerance)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda mean, shape: pm.NegativeBinomial("y", mu=mean, alpha=shape, observed=COUNTS),
        lambda mean, shape: pm.Gamma("y", shape, shape / mean, observed=COUNTS + 0.5),
    ],
)
def test_single_precision_changes_only_the_last_digits(outcome):
    def fit(kind):
        with pytensor.config.change_flags(floatX=kind), pm.Model():
            outcome(pt.exp(linear(X.astype(kind))), pm.HalfNormal("shape", 5))
            return pes.fit()

    same_fits(fit("float32"), fit("float64"), 1e-4)


def test_censored_outcomes_may_be_missing_or_labelled():
    y = np.minimum(Y, 2.5)

    def fit(x, y):
        with pm.Model():
            latent = pm.Normal.dist(linear(x), pm.HalfNormal("sigma"))
            pm.Censored("y", latent, lower=None, upper=2.5, observed=y)
            return pes.fit()

    same_fits(fit(X, np.r_[[np.nan] * 5, y[5:]]), fit(X[5:], y[5:]))
    with pm.Model(coords={"row": range(150)}):
        latent = pmd.Normal.dist(pmd.as_xtensor(linear(), dims=("row",)), pmd.HalfNormal("sigma"))
        seen = pmd.as_xtensor(y, dims=("row",))
        pmd.Censored("y", latent, lower=None, upper=2.5, observed=seen, dims="row")
        labelled = pes.fit()
    same_fits(labelled, fit(X, y))


def test_missing_outcomes_of_any_distribution_are_left_out():
    def fit(x, y):
        with pm.Model():
            parts = pm.Normal.dist(linear(x)[:, None], [1, 3])
            pm.Mixture("y", [0.8, 0.2], parts, observed=y)
            return pes.study(replicates=0, random_seed=0)

    some, fewer = fit(X, np.r_[[np.nan] * 5, Y[5:]]), fit(X[5:], Y[5:])
    np.testing.assert_allclose(some["estimate"]["b"], fewer["estimate"]["b"], atol=1e-6)
    assert some["checks"]["verdict"][0] == "ok"


def test_truncated_counts_show_their_dispersion():
    seen, found = COUNTS > 0, []
    for outcome in (
        pm.Poisson,
        lambda name, mean, observed: pm.Truncated(
            name, pm.Poisson.dist(mean), 1, observed=observed
        ),
    ):
        with pm.Model():
            outcome("y", pt.exp(linear(X[seen])), observed=COUNTS[seen])
            found.append(pes.fit().attrs["dispersion"])
    assert found[0] > 8
    assert found[1] == pytest.approx(found[0], rel=0.1)


def test_the_log_likelihood_of_laplace_outcomes_has_sharp_corners():
    with pm.Model():
        pm.Laplace("y", linear(), 0.8, observed=Y)
        dt = pes.study(replicates=0, random_seed=0)
    means = dt["posterior"]["a"].values[..., None] + dt["posterior"]["b"].values @ X.T
    np.testing.assert_allclose(dt["log_likelihood"]["y"], stats.laplace.logpdf(Y, means, 0.8))
    assert az.loo(dt).elpd > dt["log_likelihood"]["y"].sum("y_dim_0").mean() - 5


def test_a_sequential_ordinal_model_fits_its_thresholds():
    grade = pd.Categorical(np.digitize(Y, [0.5, 1.5, 2.5]), ordered=True)
    model = bmb.Model(
        "grade ~ u + v", pd.DataFrame({"grade": grade, "u": X[:, 0], "v": X[:, 1]}), family="sratio"
    )
    dt = pes.fit(model, stop=None)
    assert roles_of(dt) == {"threshold": "fitted", "u": "shrunk", "v": "shrunk"}
    assert "notes" not in dt.attrs
    model.build()
    assert_is_pymcs_maximum(model.backend.model, dt)
