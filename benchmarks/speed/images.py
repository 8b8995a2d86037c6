"""EM on blurred counts."""

import numpy as np
import pymc as pm
from scipy import signal

import pm_earlystop as pes

from .jobs import QUIET, Job, differ, job


def blurred(side, separable):
    from skimage import data, transform

    grid = np.arange(-7, 8)
    radius = np.hypot(*np.meshgrid(grid, grid))
    kernel = np.exp(-(radius**2) / 8) if separable else (1 + radius**2 / 6) ** -2.0
    kernel /= kernel.sum()
    truth = 100 * transform.resize(data.camera(), (side, side))
    counts = np.random.default_rng(0).poisson(signal.convolve(truth, kernel, "same").clip(0))
    with pm.Model() as model:
        pm.Poisson("y", pes.convolve(pm.HalfFlat("x", shape=counts.shape), kernel), observed=counts)
    return model, counts, kernel


@job("em_moffat", "100 EM steps, 512 x 512, Moffat blur", 2, separable=False)
@job("em_gaussian", "100 EM steps, 512 x 512, Gaussian blur", 2, separable=True)
def em(size, separable):
    from skimage.restoration import richardson_lucy

    model, counts, kernel = blurred(round(512 * size**0.5), separable)
    middle = (slice(128, -128),) * 2  # The peer does not allow for light lost at the edges.
    return Job(
        lambda: pes.fit(model, method="em", stop=100, **QUIET),
        {"scikit-image": lambda: richardson_lucy(1.0 * counts, kernel, 100, clip=False)},
        lambda dt, peer: differ(dt["estimate"]["x"].values[middle], peer[middle]) + " inside",
    )


@job("image_study", "`study`, 256 x 256 image; the goal is 30 s")
def study(size):
    model = blurred(round(256 * size**0.5), False)[0]
    return Job(lambda: pes.study(model, random_seed=1, **QUIET))
