"""EM and the entropy prior, on models of images."""

import arviz as az
import numpy as np
import pylops
import pymc as pm
import pytest
from helpers import PYTHON, find_map
from scipy import optimize, signal, sparse, special, stats
from skimage import data, restoration, transform

import pm_earlystop as pes
from pm_earlystop.core.linalg.convolution import Convolution

BELL = np.outer(*[stats.norm.pdf(np.arange(-5, 6), scale=1.5)] * 2)


def image_model(counts, kernel, background=0.0):
    with pm.Model() as model:
        image = pm.HalfFlat("x", shape=np.shape(counts))
        pm.Poisson("y", pes.convolve(image, kernel) + background, observed=counts)
    return model


def photograph(level, side=96):
    truth = transform.resize(data.camera(), (side, side))
    truth *= level / truth.mean()
    return truth, np.random.default_rng(0).poisson(signal.convolve(truth, BELL, "same").clip(0))


@pytest.mark.parametrize(
    ("counts", "kernel", "expected"),
    [([4, 6, 6, 6, 4], np.ones(3) / 3, [6] * 5), ([0, 3, 40, 7], [1.0], [0, 3, 40, 7])],
)
def test_one_step_of_em(counts, kernel, expected):
    dt = pes.fit(image_model(counts, kernel), method="em", stop=1)
    np.testing.assert_allclose(dt["estimate"]["x"], expected, atol=1e-12)


def test_em_is_scikit_images_away_from_the_edges():
    counts, kernel = photograph(50)[1], np.arange(1, 10).reshape(3, 3) / 45
    ours = pes.fit(image_model(counts, kernel), stop=6)["estimate"]["x"].values
    theirs = restoration.richardson_lucy(counts * 1.0, kernel, 6, clip=False)
    np.testing.assert_allclose(ours[14:-14, 14:-14], theirs[14:-14, 14:-14], rtol=1e-9)


@pytest.mark.parametrize("level", [1, 30, 1000])
def test_the_default_stop_is_near_the_best_image(level):
    truth, counts = photograph(level)
    dt = pes.fit(image_model(counts, BELL), stop=["chi2_adjusted", 150], random_seed=0)
    stop, path = (
        np.sqrt(((dt[group]["x"].values - truth) ** 2).mean((-1, -2)))
        for group in ("estimate", "iterates")
    )
    assert dt.attrs["method"] == "em"
    assert stop <= 1.15 * path.min()


def test_degrees_of_freedom_are_the_derivative_of_the_iteration():
    counts, blur = (
        np.array([3, 9, 20, 11, 4, 6.0]),
        0.6 * np.eye(6) + 0.2 * np.eye(6, k=1) + 0.2 * np.eye(6, k=-1),
    )

    def log_means(y):
        x = np.ones(6)
        for _ in range(5):
            x = x * (blur.T @ (y / (blur @ x + 0.5))) / blur.sum(0)
        return np.log(blur @ x + 0.5)

    expected = counts @ np.diag(optimize.approx_fprime(counts, log_means, 1e-6))
    dt = pes.fit(image_model(counts, [0.2, 0.6, 0.2], 0.5), stop=["loo", 5])
    assert dt["iteration_stats"]["df"].sel(iteration=5).item() == pytest.approx(expected, rel=1e-4)


def test_operators_and_masks_equal_their_matrices():
    counts, kernel = photograph(20, 28)[1], BELL[3:-3, 3:-3]
    matrix = sparse.csr_array(Convolution(kernel, counts.shape) @ np.eye(counts.size))
    seen, fits = np.random.default_rng(0).random(counts.size) > 0.2, []
    for mean, y in (
        (lambda x: pes.convolve(x, kernel), np.where(seen.reshape(counts.shape), counts, np.nan)),
        (lambda x: pes.convolve(x, kernel).ravel()[seen], counts.ravel()[seen]),
        (lambda x: pes.linear_map(matrix[seen], x), counts.ravel()[seen]),
        (lambda x: pes.linear_map(pylops.MatrixMult(matrix[seen]), x), counts.ravel()[seen]),
    ):
        with pm.Model(), pytest.warns() if np.isnan(y).any() else np.errstate():
            pm.Poisson("y", mean(pm.HalfFlat("x", shape=counts.shape)) + 1, observed=y)
            fits.append(pes.fit(stop=8))
    for each in fits[1:]:
        np.testing.assert_allclose(each["estimate"]["x"], fits[0]["estimate"]["x"], rtol=1e-8)
    assert np.array_equal(np.isfinite(fits[0]["residuals"]["data"]).values.ravel(), seen)


COUNTS, SMOOTH = np.array([2, 5, 30, 22, 6, 0, 9, 14]), np.array([0.2, 0.5, 0.3])


def test_entropy_modes_agree_with_find_map():
    model = image_model(COUNTS, SMOOTH, 0.5)
    modes = pes.map_path(model, scales=[0, 0.7, 3], prior="entropy", start={"x": 10})[
        "map_estimates"
    ]["x"]
    np.testing.assert_allclose(modes[0], 10)
    for scale in (0.7, 3):
        expected = find_map(pes.centered_model(model, scale, prior="entropy", start={"x": 10}))["x"]
        np.testing.assert_allclose(modes.sel(prior_scale=scale), expected, rtol=1e-4)


def test_the_constrained_form_has_the_greatest_entropy_at_its_level():
    dt = pes.map_path(image_model(COUNTS, SMOOTH), prior="entropy", chi2_level=12, start={"x": 10})
    sums = signal.correlate(np.ones(8), SMOOTH, "same")

    def slack(x):
        mean = signal.convolve(x, SMOOTH, "same")
        return 12 - np.sum((COUNTS - mean) ** 2 / mean)

    constraint = {"type": "eq", "fun": slack}
    expected = optimize.minimize(
        lambda x: sums @ special.kl_div(x, 10),
        COUNTS + 1.0,
        constraints=constraint,
        bounds=[(1e-6, None)] * 8,
        tol=1e-12,
    )
    np.testing.assert_allclose(dt["map_estimates"]["x"][0], expected.x, rtol=1e-3)
    assert dt["map_stats"]["chi2"].item() == pytest.approx(12)


def test_a_small_images_posterior_is_that_of_its_own_flat_prior():
    counts = np.array([0, 3, 12, 30])
    dt = pes.study(image_model(counts, [1.0]), random_seed=0, replicates=0, draws=4000)
    np.testing.assert_allclose(dt["posterior"]["x"].mean(("chain", "draw")), counts + 1, rtol=0.06)
    assert dt["checks"].attrs["r_hat"] == pytest.approx(az.rhat(dt)["x"].max().item())
    assert dt["checks"].attrs["ess"] == pytest.approx(az.ess(dt)["x"].min().item())


def test_the_gradient_inside_a_model_is_the_adjoint():
    model = image_model(COUNTS, SMOOTH)
    point = {"x_log__": np.log(np.arange(1.0, 9))}
    logp = model.compile_logp(**PYTHON)
    expected = optimize.approx_fprime(point["x_log__"], lambda u: logp({"x_log__": u}), 1e-7)
    np.testing.assert_allclose(model.compile_dlogp(**PYTHON)(point), expected, rtol=1e-4)


def test_gaussian_noise_uses_the_flow_without_forming_the_matrix():
    truth = transform.resize(data.camera(), (30, 30))
    y = signal.convolve(truth, BELL, "same") + 0.03 * np.random.default_rng(0).normal(
        size=truth.shape
    )
    fits = []
    for mean in (
        lambda x: pes.convolve(x, BELL).ravel(),
        lambda x: (Convolution(BELL, y.shape) @ np.eye(900)) @ x.ravel(),
    ):
        with pm.Model():
            pm.Normal(
                "y",
                mean(pm.Normal("x", 0.5, 1, shape=y.shape)),
                pm.HalfNormal("sigma"),
                observed=y.ravel(),
            )
            fits.append(pes.fit(stop=20, random_seed=0)["estimate"])
    assert fits[0]["sigma"].item() == pytest.approx(fits[1]["sigma"].item(), rel=0.01)
    np.testing.assert_allclose(fits[0]["x"], fits[1]["x"], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: pes.convolve(pm.HalfFlat("x", shape=8), [-1.0, 3, -1]), "no negative entries"),
        (
            lambda: pes.convolve(pm.Normal("x", 5, shape=8), SMOOTH),
            "`x` does not have a prior on the positive",
        ),
        (lambda: pes.convolve(pm.HalfFlat("x", shape=8), SMOOTH) ** 2, "not linear in `x`"),
        (lambda: pm.HalfFlat("x", shape=8) * (np.arange(8) > 0), "mean is always zero"),
    ],
)
def test_em_refuses_what_it_cannot_fit(build, words):
    with pm.Model():
        pm.Poisson("y", build(), observed=COUNTS)
        with pytest.raises(pes.ModelError, match=words):
            pes.fit(method="em")
