"""Simulated problems whose truths are not drawn from the centred prior, with those that are."""

import numpy as np
import pymc as pm
from designs import design, regression, simulate
from scipy import signal, stats
from skimage import data, transform

import pm_earlystop as pes

BLUR = np.outer(*[stats.norm.pdf(np.arange(-4, 5), scale=1.5)] * 2)


def _dense(rng, rows, columns):
    return design(rng, rows, columns, 1.5)


def _sparse(rng, rows, columns):
    slopes = np.zeros(columns)
    slopes[:5] = rng.choice([-1, 1], 5) * rng.uniform(0.3, 1.0, 5)
    return rng.normal(size=(rows, columns)), slopes


def _heavy_tailed(rng, rows, columns):
    slopes = rng.standard_t(1.5, columns)
    return rng.normal(size=(rows, columns)), 1.5 * slopes / np.linalg.norm(slopes)


def _one_large(rng, rows, columns):
    return rng.normal(size=(rows, columns)), np.append(0.8, rng.normal(0, 0.03, columns - 1))


def _mixed_units(rng, rows, columns):
    units = 10 ** rng.uniform(-1.5, 1.5, columns)
    return rng.normal(size=(rows, columns)) * units, rng.normal(0, columns**-0.5, columns) / units


def _high_leverage(rng, rows, columns):
    x, slopes = design(rng, rows, columns, 1.0)
    x[: rows // 20] *= 6
    return x, slopes


SLOPES = {
    "dense": _dense,
    "sparse": _sparse,
    "heavy-tailed": _heavy_tailed,
    "one large": _one_large,
    "mixed units": _mixed_units,
    "high leverage": _high_leverage,
}


def glm(rng, kind, family, rows, columns):
    """A model, the truth, and the predictor as a function of the variables."""
    x, slopes = SLOPES[kind](rng, rows, columns)
    model = regression(x, simulate(rng, 0.3 + x @ slopes, family), family)
    return model, {"a": 0.3, "b": slopes}, lambda v: v["a"] + x @ v["b"]


def hierarchy(rng, family, rows, groups):
    x, group = rng.normal(size=(rows, 8)), rng.integers(groups, size=rows)
    truth = {"a": 0.3, "b": rng.normal(0, 0.3, 8), "u": 0.6 * rng.standard_t(5, groups)}

    def predictor(v):
        return v["a"] + x @ v["b"] + v["u"][group]

    y = simulate(rng, predictor(truth), family)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=groups)
        eta = predictor({"a": pm.Normal("a", 0, 10), "b": pm.Normal("b", shape=8), "u": u})
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 3), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model, truth, predictor


def image(rng, kind, side):
    if kind == "stars":
        truth = 1 + 500.0 * (rng.random((side, side)) < 0.02)
    else:
        picture = rng.choice([data.camera, data.coins, data.text, data.moon])()
        truth = transform.resize(picture, (side, side)) + 0.02
        truth *= 10 ** rng.uniform(1, 2.5) / truth.mean()

    def predictor(v):
        return np.log(signal.convolve(v["x"], BLUR, "same").clip(1e-9)).ravel()

    counts = rng.poisson(np.exp(predictor({"x": truth}))).reshape(truth.shape)
    with pm.Model() as model:
        pm.Poisson("y", pes.convolve(pm.HalfFlat("x", shape=truth.shape), BLUR), observed=counts)
    return model, {"x": truth}, predictor
