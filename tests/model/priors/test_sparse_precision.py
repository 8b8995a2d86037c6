"""Priors that are too large for a dense root, beside the dense algebra that they avoid."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import splu

import pm_earlystop as pes
from pm_earlystop.model.priors import curved

SIDE = 28
SIZE = SIDE**2
Y = 1 + np.sin(np.arange(SIZE) / 30) + np.random.default_rng(0).normal(size=SIZE) / 2
LINE = sparse.eye_array(SIDE, k=1) + sparse.eye_array(SIDE, k=-1)
FIRST = pm.Normal.dist(0, 2)
FIELDS = {
    "walk": lambda: pm.GaussianRandomWalk("x", 0.001, 0.1, init_dist=FIRST, shape=SIZE),
    "AR": lambda: pm.AR("x", [0.5, 0.4], 0.3, init_dist=pm.Normal.dist(shape=2), shape=SIZE),
    "CAR": lambda: pm.CAR(
        "x", np.zeros(SIZE), sparse.csr_matrix(sparse.kronsum(LINE, LINE)), 0.9, 2
    ),
}


def observed(field):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + FIELDS[field](), 0.5, observed=Y)
    return model


@pytest.mark.parametrize("field", FIELDS)
def test_the_mode_at_scale_one_is_where_pymcs_gradient_vanishes(field):
    model = observed(field)
    mode = pes.map_path(model, scales=1.0)["map_estimates"].isel(prior_scale=0)
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({n: mode[n].values for n in "ax"})
    np.testing.assert_allclose(gradient, 0, atol=1e-6)


@pytest.mark.parametrize("field", ["walk", "CAR"])
def test_a_fit_made_with_a_dense_root_is_matched_and_can_be_continued(field, monkeypatch):
    model = observed(field)
    with monkeypatch.context() as patch:
        patch.setattr(curved, "_SPARSE_FROM", SIZE)
        dense = pes.fit(model, stop=20)
    own = pes.fit(model, stop=20)
    np.testing.assert_allclose(own["estimate"]["x"], dense["estimate"]["x"], atol=0.02)
    assert "x" in pes.implied_model(dense, model).named_vars


def test_a_long_walk_has_the_scales_of_its_exact_marginal_likelihood():
    rng, size = np.random.default_rng(1), 6000
    y = np.cumsum(0.1 * rng.normal(size=size)) + rng.normal(size=size)
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("sd"), init_dist=FIRST, shape=size)
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)

    def cost(logs):
        """The differences are a moving average."""
        sd, sigma = np.exp(logs)
        bands = [-(sigma**2), sd**2 + 2 * sigma**2, -(sigma**2)]
        lu = splu(sparse.diags_array(bands, offsets=[-1, 0, 1], shape=(size - 1,) * 2).tocsc())
        misfit = np.log(np.abs(lu.U.diagonal())).sum() + np.diff(y) @ lu.solve(np.diff(y))
        return (misfit + sd**2 + sigma**2) / 2 - logs.sum()

    estimate, best = pes.fit(model)["estimate"], optimize.minimize(cost, [-2.0, 0.0]).x
    np.testing.assert_allclose([estimate["sd"], estimate["sigma"]], np.exp(best), rtol=2e-3)


def test_a_large_prior_with_a_flat_direction_is_refused_with_a_remedy():
    with pm.Model() as model:
        level = pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=6000)
        pm.Normal("y", level, observed=np.arange(6000.0))
    with pytest.raises(pes.ModelError, match="Give any flat start a normal prior"):
        pes.fit(model)
