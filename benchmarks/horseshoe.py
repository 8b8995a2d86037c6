"""A regression under the horseshoe: as a PyMC model, and its posterior mean by Gibbs sampling."""

import numpy as np
import pymc as pm
from scipy import linalg

GLOBAL = 0.1  # The global scale's prior, in units of the noise.
SLAB = 2.5  # For labels, which a plain horseshoe lets run off (Nishimura and Suchard 2023).
TERMS = np.arange(1, 101) - 0.5  # Of the Pólya-Gamma series, which then lacks 0.2% of its mean.


def model(x, y, family):
    with pm.Model() as horseshoe:
        noise = pm.HalfNormal("sigma", 2 * y.std()) if family == "normal" else 1.0
        tau, local = pm.HalfCauchy("tau", GLOBAL * noise), pm.HalfCauchy("lam", 1, shape=x.shape[1])
        b = pm.Deterministic("b", pm.Normal("z", shape=x.shape[1]) * tau * local)
        if family == "normal":
            pm.Normal("y", pm.Normal("a", y.mean(), 10 * y.std()) + x @ b, noise, observed=y)
        else:
            pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 10) + x @ b, observed=y)
    return horseshoe


def gibbs(x, y, family, rng, count=4000):
    """Draws of the intercept and slopes, where NUTS would take minutes a fit.

    The slopes are drawn as by Bhattacharya, Chakraborty and Mallick (2016), the scales as by
    Makalic and Schmidt (2016), and labels are augmented as by Polson, Scott and Windle (2013).
    """
    (rows, size), center = x.shape, y.mean() * (family == "normal")
    design, local, tau = np.column_stack([np.ones(rows), x]), np.ones(size), GLOBAL**2 / size
    noise, b, draws = y.var() if family == "normal" else 1.0, np.zeros(size + 1), []
    slab = np.inf if family == "normal" else SLAB
    for _ in range(count):
        root, target = np.full(rows, noise**-0.5), y - center
        if family != "normal":
            divisors = 2 * np.pi**2 * TERMS**2 + (design @ b)[:, None] ** 2 / 2
            weight = np.sum(rng.exponential(size=divisors.shape) / divisors, axis=1)
            root, target = np.sqrt(weight), (y - 0.5) / weight
        sds = np.sqrt(noise * np.append(100, 1 / (1 / (tau * local) + slab**-2)))
        scaled, prior = root[:, None] * design * sds, rng.normal(size=size + 1)
        left = root * target - scaled @ prior - rng.normal(size=rows)
        factor = linalg.lu_factor(scaled @ scaled.T + np.eye(rows))
        b = sds * (prior + linalg.lu_solve(factor, left) @ scaled)
        if family == "normal":
            squares = np.sum((target - design @ b) ** 2) + noise * np.sum((b / sds) ** 2)
            noise = squares / rng.chisquare(rows + size + 1)
        squares = b[1:] ** 2 / noise
        local = (rng.exponential(1 / (1 + 1 / local)) + squares / tau / 2) / rng.exponential(
            size=size
        )
        rate = rng.exponential(1 / (GLOBAL**-2 + 1 / tau)) + np.sum(squares / local) / 2
        tau = rate / rng.gamma((size + 1) / 2)
        draws.append(b)
    draws = np.array(draws[count // 4 :: 5])
    return draws[:, 0] + center, draws[:, 1:]
