import numpy as np
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from pandas import DataFrame

import pm_earlystop as pes
from pm_earlystop.core.modes.marginal import Walk
from pm_earlystop.core.modes.slopes import has_slopes, slopes
from pm_earlystop.model.problem.design import expanded
from pm_earlystop.model.reader import read


def mixed(outcome, levels, spread=lambda sd: sd):
    rng = np.random.default_rng(levels)
    first, second = rng.integers(levels, size=6 * levels), np.arange(6 * levels) % 7
    x = rng.normal(size=(6 * levels, 2))
    truth = x @ [0.5, -0.2] + 0.6 * rng.normal(size=levels)[first] + np.sin(second) / 2
    with pm.Model() as model:
        root = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))[0]
        pairs = pm.Normal("z", shape=(levels, 2)) @ root.T
        centered = pm.Normal("v", 0, spread(pm.HalfNormal("sd")), shape=7)
        eta = pm.Normal("a") + x @ pm.Normal("b", shape=2) + centered[second]
        outcome(eta + pairs[first, 0] + pairs[first, 1] * x[:, 0], truth, second, rng)
    return model


def normal(eta, truth, group, rng):
    sigma = pm.HalfNormal("sigma", shape=7)[group]
    pm.Normal("y", eta, sigma, observed=truth + rng.normal(size=truth.size))


def labels(eta, truth, group, rng):
    pm.Bernoulli("y", logit_p=eta, observed=truth + rng.logistic(size=truth.size) > 0)


def counts(eta, truth, group, rng):
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(truth)))


@pytest.mark.parametrize("levels", [20, 250])
@pytest.mark.parametrize("outcome", [normal, labels, counts])
def test_slopes_are_those_of_refits(outcome, levels):
    density = read(mixed(outcome, levels)).marginal
    point = np.append(density.anchor, -1.0) + np.cos(np.arange(density.anchor.size + 1)) / 3
    assert has_slopes(density)
    found, walk = slopes(density, point, density.conditional(*density.split(point))), Walk(density)
    refits = [(walk(point + e) - walk(point - e)) / 2e-4 for e in 1e-4 * np.eye(point.size)]
    np.testing.assert_allclose(found.gradient, refits, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("spread", [lambda sd: sd, pm.math.sqrt, lambda sd: sd.clip(0.2, 5)])
def test_a_learned_design_is_the_graphs_even_far_from_where_it_was_learned(spread):
    problems = read(mixed(labels, 20, spread)).problems
    for held in problems.coordinates.initial + np.array([[-9.0], [-0.7], [5.0]]):
        ours, graphs = problems.design(held), expanded(problems.coordinates, held)
        np.testing.assert_allclose(ours.slopes.shrunk, graphs.slopes.shrunk, rtol=1e-8, atol=1e-14)


def test_a_large_hierarchy_has_the_variance_components_of_reml():
    rng = np.random.default_rng(0)
    group, x = rng.integers(1100, size=6000), rng.normal(size=6000)
    y = 2 + x + 0.7 * rng.normal(size=1100)[group] + 1.5 * rng.normal(size=6000)
    with pm.Model() as model:
        effects = pm.HalfNormal("sd", 10) * pm.Normal("z", shape=1100)
        mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x + effects[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=y)
    estimate = pes.fit(model)["estimate"]
    peer = smf.mixedlm("y ~ x", DataFrame({"x": x, "y": y}), groups=group).fit()
    assert estimate["sd"].item() == pytest.approx(peer.cov_re.iloc[0, 0] ** 0.5, rel=0.005)
    assert estimate["sigma"].item() == pytest.approx(peer.scale**0.5, rel=0.001)
    assert estimate["b"].item() == pytest.approx(peer.params["x"], abs=0.002)
