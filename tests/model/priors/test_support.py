"""Estimates stay inside their priors' support, though the data pull them out."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from helpers import find_map
from pymc.dims.distributions import transforms as labelled
from scipy import optimize, stats

import pm_earlystop as pes

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ [7.0, -1, 0.5] + RNG.normal(size=60)


def boxed(value):
    return pm.math.switch((value > 0.2) & (value < 3), -0.1 * value, -np.inf)


PRIORS = {
    "logit-normal": (lambda: pm.LogitNormal("b", shape=3), 0, 1),
    "truncated gamma": (lambda: pm.Truncated("b", pm.Gamma.dist(2, 1), upper=5, shape=3), 0, 5),
    "gamma cut short": (lambda: pm.Truncated("b", pm.Gamma.dist(3, 1), upper=0.8, shape=3), 0, 0.8),
    "truncated normal": (lambda: pm.TruncatedNormal("b", 0, 3, lower=0, shape=3), 0, np.inf),
    "custom": (lambda: pm.CustomDist("b", logp=boxed, shape=3), 0.2, 3),
    "mixture": (
        lambda: pm.Mixture("b", [0.5, 0.5], [pm.Gamma.dist(2, 1), pm.Beta.dist(2, 2)], shape=3),
        0,
        np.inf,
    ),
    "transformed by dims": (
        lambda: pmd.Normal("b", 1, dims="term", transform=labelled.log_transform).values,
        0,
        np.inf,
    ),
    "narrowed by dims": (
        lambda: pmd.Normal("b", 1, dims="term", transform=labelled.IntervalTransform(0, 2)).values,
        0,
        2,
    ),
}


@pytest.mark.filterwarnings("ignore::pymc.distributions.mixture.MixtureTransformWarning")
@pytest.mark.parametrize("name", PRIORS)
def test_a_wide_mode_is_the_maximum_within_the_bounds(name):
    prior, lower, upper = PRIORS[name]
    with pm.Model(coords={"term": range(3)}) as model:
        pm.Normal("y", X @ prior(), observed=Y)
    stopped = pes.fit(model)["estimate"]["b"]
    assert np.all((stopped >= lower) & (stopped <= upper))
    mode = pes.map_path(model, scales=[1, 300])["map_estimates"]["b"]
    np.testing.assert_allclose(mode[1], optimize.lsq_linear(X, Y, (lower, upper)).x, atol=2e-3)
    np.testing.assert_allclose(mode[0], find_map(pes.centered_model(model))["b"], atol=1e-4)


def test_a_vector_of_truncated_normals_starts_at_its_median():
    with pm.Model():
        pm.Normal("y", X @ pm.TruncatedNormal("b", [0, 1, 2], 1, lower=0), observed=Y)
        start = pes.fit(stop=0)["estimate"]["b"]
    centers = np.arange(3)
    np.testing.assert_allclose(
        start, stats.truncnorm(-centers, np.inf, centers).median(), atol=0.02
    )


@pytest.mark.parametrize("kind", ["elementwise", "simplex"])
def test_a_transposed_variable_is_fitted_as_a_plain_one_is(kind):
    y, widths = np.c_[Y, -Y] / 7, np.array([1.0, 2, 3])
    coords = {"term": list("pqr"), "output": [0, 1]}
    with pm.Model(coords=coords) as transposed:
        labelled_widths = pmd.as_xtensor(widths, dims=("term",))
        if kind == "simplex":
            b = pmd.Dirichlet("b", labelled_widths, core_dims=("term",), dims=("term", "output"))
        else:
            b = pmd.HalfNormal("b", labelled_widths, dims=("term", "output"))
        pm.Normal("y", X @ b.values, observed=y)
    with pm.Model() as plain:
        prior = pm.Dirichlet if kind == "simplex" else pm.HalfNormal
        pm.Normal("y", X @ prior("b", widths, shape=(2, 3)).T, observed=y)
    start = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    ours = pes.compare(pes.fit(transposed, start={"b": start.T}), transposed)["estimate"]["b"]
    assert ours.dims == ("term", "output")
    np.testing.assert_allclose(
        ours, pes.fit(plain, start={"b": start})["estimate"]["b"].T, atol=1e-6
    )


def test_an_estimate_that_a_joint_prior_rules_out_is_refused():
    def inside_a_ball(b, center):
        return pm.math.switch((b**2).sum() < 4, -(b**2).sum(), -np.inf)

    with pm.Model():
        b = pm.CustomDist(
            "b",
            np.zeros(3),
            logp=inside_a_ball,
            signature="(n)->(n)",
        )
        pm.Normal("y", X @ b, observed=Y)
        with pytest.raises(pes.ModelError, match="estimate of `b` is a value that its prior rules"):
            pes.fit()
