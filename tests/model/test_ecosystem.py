"""Models that other packages build. They run where those packages are installed."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_is_pymcs_maximum, roles_of

import pm_earlystop as pes

extras = pytest.importorskip("pymc_extras")
marketing = pytest.importorskip("pymc_marketing.mmm")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))


def test_a_marginalized_model_is_studied_as_the_mixture_that_it_is():
    y = X @ [1, -1, 0] + 4 * (RNG.random(80) < 0.3) + RNG.normal(size=80)

    def model(outcome):
        with pm.Model() as model:
            mean, share = pm.Normal("a") + X @ pm.Normal("b", shape=3), pm.Beta("share", 2, 2)
            outcome(mean, share, pm.Normal("jump", 3, 2), pm.HalfNormal("sigma"))
        return model

    def discrete(mean, share, jump, sigma):
        pm.Normal("y", mean + jump * pm.Bernoulli("kind", share, shape=80), sigma, observed=y)

    def mixed(mean, share, jump, sigma):
        pm.Mixture(
            "y",
            [1 - share, share],
            [pm.Normal.dist(mean, sigma), pm.Normal.dist(mean + jump, sigma)],
            observed=y,
        )

    marginal = extras.marginalize(model(discrete), ["kind"])
    ours, plain = (pes.fit(each, stop=None) for each in (marginal, model(mixed)))
    assert_is_pymcs_maximum(marginal, ours)
    assert [roles_of(ours)[name] for name in ("a", "b", "sigma")] == ["fitted", "shrunk", "held"]
    np.testing.assert_allclose(ours["estimate"]["b"], plain["estimate"]["b"], atol=0.01)
    assert pes.study(marginal, random_seed=0)["checks"]["verdict"][0] == "ok"


def test_outcomes_that_share_a_marginalized_variable_count_once():
    kind = RNG.random(80) < 0.4
    with pm.Model() as model:
        latent = pm.Bernoulli("kind", pm.math.invlogit(X @ pm.Normal("b", shape=3)))
        pm.Normal("y", pm.Normal("jump", 2) * latent, observed=3 * kind + RNG.normal(size=80))
        pm.Poisson("n", 1 + pm.HalfNormal("more", 3) * latent, observed=RNG.poisson(1 + 3 * kind))
    marginal = extras.marginalize(model, ["kind"])
    with pytest.warns(UserWarning, match="multiple dependent"):
        assert_is_pymcs_maximum(marginal, pes.fit(marginal, stop=None))


def test_a_marketing_mix_model_is_studied():
    spend = RNG.gamma(1.0, 1.0, (100, 2))
    carried = np.stack([np.convolve(each, 0.5 ** np.arange(4))[:100] for each in spend.T], 1)
    sales = 3 + np.tanh(carried / 3) @ [2, 1] + 0.15 * RNG.normal(size=100)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-06", periods=100, freq="W"),
            "tv": spend[:, 0],
            "radio": spend[:, 1],
        }
    )
    mmm = marketing.MMM(
        date_column="date",
        channel_columns=["tv", "radio"],
        adstock=marketing.GeometricAdstock(l_max=4),
        saturation=marketing.LogisticSaturation(),
        yearly_seasonality=1,
    )
    mmm.build_model(frame, pd.Series(sales, name="y"))
    dt = pes.study(mmm.model, replicates=0, random_seed=0)
    assert "notes" not in dt.attrs
    assert roles_of(dt)["intercept_contribution"] == "fitted"
    np.testing.assert_allclose(dt["estimate"]["adstock_alpha"], 0.5, atol=0.12)
    assert dt["checks"]["verdict"][0] == "ok"
