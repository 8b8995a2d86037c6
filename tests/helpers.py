"""Independent answers, and small builders, that several test files use."""

import warnings

import numpy as np
import pymc as pm

PYTHON = {"mode": "FAST_COMPILE"}


def regression(x, y, family="normal", sigma=1.0, mean=0.0, sd=1.0, intercept=True):
    """``sigma=None`` leaves the noise free, and ``sd=None`` makes the slopes' prior flat."""
    with pm.Model() as model:
        size = x.shape[1]
        b = pm.Flat("b", shape=size) if sd is None else pm.Normal("b", mean, sd, shape=size)
        eta = pm.Data("X", x) @ b + (pm.Normal("a", 0, 1000) if intercept else 0)
        if family == "normal":
            noise = pm.HalfNormal("sigma", 3 * np.std(y)) if sigma is None else sigma
            pm.Normal("y", eta, noise, observed=y)
        elif family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model


def simulate(rng, eta, family):
    if family == "normal":
        return eta + rng.normal(size=eta.shape)
    if family == "bernoulli":
        return rng.binomial(1, 1 / (1 + np.exp(-eta)))
    return rng.poisson(np.exp(eta))


def design(rng, rows, columns, signal=1.5):
    """A design with a decaying spectrum, and slopes that give the predictor the sd ``signal``."""
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    x = rng.normal(size=(rows, columns)) / np.arange(1, columns + 1) ** 0.7 @ rotation
    slopes = rng.normal(size=columns)
    return x, slopes * signal / np.std(x @ slopes)


def divergence(truth, fits, family):
    """The Kullback-Leibler divergence from each family's textbook formula."""
    if family == "normal":
        return np.sum((fits - truth) ** 2, axis=-1) / 2
    if family == "poisson":
        return np.sum(np.exp(truth) * (truth - fits - 1) + np.exp(fits), axis=-1)
    p = 1 / (1 + np.exp(-truth))
    return np.sum(p * (truth - fits) + np.logaddexp(0, fits) - np.logaddexp(0, truth), axis=-1)


def predictors(group, x):
    return group["b"].values @ x.T + group["a"].values[..., None]


def find_map(model):
    with warnings.catch_warnings(action="ignore"):
        found = pm.find_MAP(
            "BFGS",
            model=model,
            jitter=False,
            return_inferencedata=True,
            progressbar=False,
            compile_kwargs=PYTHON,
            tol=1e-9,
        )
    return found["posterior"].to_dataset().isel(chain=0, draw=0, drop=True)
