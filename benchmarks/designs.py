"""Simulated regressions that the benchmarks share."""

import numpy as np
import pymc as pm
from scipy import special


def design(rng, rows, columns, signal=1.5):
    """A design with a decaying spectrum, and slopes that give the predictor the sd ``signal``."""
    x = rng.normal(size=(rows, columns)) / np.arange(1, columns + 1) ** 0.7
    if columns <= 1000:
        x = x @ np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    x /= x.std()
    slopes = rng.normal(size=columns)
    return x, slopes * signal / np.std(x @ slopes)


def simulate(rng, eta, family):
    if family == "normal":
        return eta + rng.normal(size=eta.shape)
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    return rng.binomial(8 if family == "binomial" else 1, special.expit(eta))


def dataset(rows, columns, family, test=0):
    rng = np.random.default_rng(rows + columns)
    x, slopes = design(rng, rows + test, columns, 0.7 if family == "poisson" else 1.5)
    y = simulate(rng, 0.3 + x @ slopes, family)
    return (x, y) if not test else (x[:rows], y[:rows], x[rows:], y[rows:])


def regression(x, y, family, sigma=None):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 10) + x @ pm.Normal("b", shape=x.shape[1])
        if family == "normal":
            pm.Normal("y", eta, sigma or pm.HalfNormal("sigma", 3), observed=y)
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        elif family == "binomial":
            pm.Binomial("y", 8, logit_p=eta, observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def divergence(truth, fits, family):
    if family == "normal":
        return np.sum((fits - truth) ** 2, axis=-1) / 2
    if family == "poisson":
        return np.sum(np.exp(truth) * (truth - fits - 1) + np.exp(fits), axis=-1)
    terms = special.expit(truth) * (truth - fits) + np.logaddexp(0, fits) - np.logaddexp(0, truth)
    return np.sum(terms, axis=-1)
