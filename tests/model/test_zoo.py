"""Every kind of model, against PyMC's own view of it."""

import numpy as np
import pytensor
import pytest
import xarray as xr
from helpers import compiled, find_map, point_of, roles_of, slope_and_curvature
from zoo import ZOO

import pm_earlystop as pes
from pm_earlystop.model.reader import read

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


NOT_THE_USERS_PRIOR = [
    "normal_mixture",
    "smoothness_potential",
    "heavy_tailed_and_flat_priors",
    "constrained",
    "decay_curve",
    "neural_network",
]
"""Their centred prior is a normal stand-in, includes a Potential, or has another centre."""


def modes_of(model, scales, options):
    dt = pes.map_path(model, scales=scales, **options)
    held, modes = dt["start"].to_dataset(), dt["map_estimates"].to_dataset()
    return [point_of(model, held.assign(modes.sel(prior_scale=scale))) for scale in scales]


@pytest.mark.parametrize("name", sorted(set(ZOO) - {*NOT_THE_USERS_PRIOR, "minibatch"}))
def test_the_mode_maximises_the_users_own_density_with_its_prior_scaled(name):
    entry, rng = ZOO[name], np.random.default_rng(0)
    model = entry.build()
    (mode,) = modes_of(model, [0.3], entry.options)
    moving = [rv for rv in model.free_RVs if rv.name not in entry.held]
    prior = model.logp([rv for rv in moving if rv.name not in entry.fitted])
    density = compiled(model, model.logp(model.observed_RVs + model.potentials) + prior / 0.3**2)
    for key in (model.rvs_to_values[rv].name for rv in moving):
        slope, curvature = slope_and_curvature(
            density, mode, {key: rng.normal(size=np.shape(mode[key]))}
        )
        assert abs(slope) < 1e-4 * np.sqrt(curvature), key


@pytest.mark.parametrize("name", NOT_THE_USERS_PRIOR)
def test_modes_balance_the_users_likelihood_against_one_normal_prior(name):
    """With ``s² g = P (mode - start)`` at each scale, a symmetric ``P`` makes these two equal."""
    model = ZOO[name].build()
    start, narrow, wide = modes_of(model, [0, 0.1, 0.3], ZOO[name].options)
    loglik = compiled(model, model.logp(model.observed_RVs))

    def pull(scale, mode, other):
        towards = {key: other[key] - start[key] for key in start}
        return scale**2 * slope_and_curvature(loglik, mode, towards)[0]

    assert pull(0.1, narrow, wide) == pytest.approx(pull(0.3, wide, narrow), rel=1e-3)
    assert pull(0.1, narrow, wide) > 0


@pytest.mark.parametrize("name", ZOO)
def test_roles_are_read_and_the_centered_model_has_the_same_mode(name):
    entry = ZOO[name]
    model, settings = entry.build(), str(pytensor.config)
    before = pytensor.dprint(list(model.named_vars.values()), file="str")
    dt = pes.map_path(model, scales=[0.05, 0.15, 0.5], **entry.options)
    assert {name for name, role in roles_of(dt).items() if role == "fitted"} == entry.fitted
    assert {name for name, role in roles_of(dt).items() if role == "held"} == entry.held
    assert "notes" not in dt.attrs
    scale = 0.05 if name == "neural_network" else 0.5  # Wider priors leave it several modes.
    ours, theirs = (
        dt["map_estimates"].sel(prior_scale=scale),
        find_map(pes.centered_model(model, scale, **entry.options)),
    )
    for variable in ours.data_vars:
        np.testing.assert_allclose(ours[variable], theirs[variable], atol=2e-5, err_msg=variable)
    assert pytensor.dprint(list(model.named_vars.values()), file="str") == before
    assert str(pytensor.config) == settings


@pytest.mark.parametrize("name", sorted(set(ZOO) - {"minibatch", "potential_likelihood"}))
def test_the_stopped_fits_likelihood_is_pymcs(name):
    entry = ZOO[name]
    model = entry.build()
    dt = pes.fit(model, **entry.options)
    assert dt.attrs["status"] == "stopped"
    terms = model.logp(model.observed_RVs, sum=True)
    with np.errstate(all="ignore"):
        assert read(model, **entry.options).roles.affine == entry.affine
    expected = compiled(model, terms)(point_of(model, dt["estimate"]))
    assert dt["iteration_stats"]["loglik"].sel(
        iteration=dt.attrs["iteration"]
    ).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "ordinal",
        "mv_normal",
        "zero_inflated",
        "custom",
        "two_outcomes",
        "missing_outcomes",
        "named_dims",
        "nested",
        "crossed_logistic",
        "centered_slopes",
        "flat_random_walk",
        "hilbert_space_gp",
        "decay_curve",
    ],
)
def test_every_verb_runs_and_the_study_survives_netcdf(name):
    entry = ZOO[name]
    model, options = entry.build(), {**entry.options, "random_seed": 0}
    dt = pes.study(model, replicates=4, **options)
    assert dt["checks"]["verdict"].sel(rule="chi2_adjusted") == "ok"
    pes.save(dt, "study.nc")
    loaded = pes.load("study.nc")
    xr.testing.assert_equal(loaded, dt)
    assert pes.implied_model(loaded, model).free_RVs
    curve = pes.learning_curve(model, sizes=[0.5, 1.0], repeats=1, **options)["learning_curve"]
    assert np.isfinite(curve["test_loss"].sel(estimator="early_stop")).all()
    swept = pes.sensitivity(model, scales=[0.3], powers=(), draws=600, **options)
    assert np.isfinite(swept["sensitivity"]["mean"]).all()


@pytest.mark.parametrize(
    ("one", "other", "variable", "tolerance"),
    [
        ("centered_groups", "noncentered_groups", "u", 1e-3),
        ("centered_slopes", "noncentered_slopes", "u", 1e-3),
        ("random_walk", "cumulative_sum", "f", 0.03),
    ],
)
def test_two_ways_of_writing_a_model_agree(one, other, variable, tolerance):
    first, second = (pes.fit(ZOO[name].build())["estimate"] for name in (one, other))
    np.testing.assert_allclose(first[variable], second[variable], atol=tolerance)
