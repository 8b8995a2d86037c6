"""Diagnostics pass good draws and fail bad ones."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

from pm_earlystop.core.posterior.draws import Chains, mixing
from pm_earlystop.core.posterior.sample import Sample
from pm_earlystop.core.posterior.weights import most_pareto_k, smoothed

FAULTS = {
    "one chain apart": lambda x: x + np.eye(4, 1),
    "one chain wider": lambda x: x * [[4], [1], [1], [1]],
    "a slow drift": lambda x: np.cumsum(x, axis=1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_r_hat_and_ess_are_those_of_the_one_bad_element_among_thousands(fault):
    draws = np.random.default_rng(0).normal(size=(4, 200, 3000))
    draws[..., 1234] = FAULTS[fault](draws[..., 1234])
    bad, seen = xr.Dataset({"x": (("chain", "draw"), draws[..., 1234])}), mixing(draws)
    assert seen["r_hat"] == pytest.approx(az.rhat(bad)["x"].item())
    assert seen["ess"] <= az.ess(bad)["x"].item() * (1 + 1e-9)


def test_divergences_among_the_draws_that_are_dropped_still_count():
    draws = {"x": np.random.default_rng(0).normal(size=(4, 1000))}
    diverging = np.broadcast_to(np.arange(1000) % 50 == 1, (4, 1000))
    assert "80 divergent" in Chains(draws, {"diverging": diverging}, {}).thinned("", 800).failure


def test_bounded_weights_pass_with_their_pareto_k_as_estimated():
    levels = (np.arange(1000) + 0.5) / 1000
    weights, pareto_k = smoothed(np.log1p(1e-4 * stats.genpareto.ppf(levels, 0.9)))
    assert pareto_k == pytest.approx(0.9, abs=0.1)
    assert most_pareto_k(weights) > pareto_k


def test_weights_turn_one_normal_into_another():
    x = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    weights, pareto_k = smoothed(stats.norm.logpdf(x, 0.5, 0.8) - stats.norm.logpdf(x))
    found = Sample(x[:, None], np.arange(x.size)).summary(weights)
    assert found.pop("p_positive") == pytest.approx(stats.norm.sf(0, 0.5, 0.8), 0.01)
    summary = {name: each.item() for name, each in found.items()}
    lower, upper = stats.norm.interval(0.89, 0.5, 0.8)
    assert pareto_k < 0.7
    assert summary == pytest.approx({"mean": 0.5, "sd": 0.8, "lower": lower, "upper": upper}, 0.01)


def test_pareto_k_is_the_shape_of_the_weights_tail():
    weights = stats.genpareto.ppf((np.arange(4000) + 0.5) / 4000, 0.9)
    assert smoothed(np.log(weights))[1] == pytest.approx(0.9, abs=0.05)
