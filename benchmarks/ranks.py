"""Simulation-based calibration of the exact and Laplace routes.

With the truth drawn from the prior, its rank among the posterior draws is uniform. A row gives the
least p-value of a Kolmogorov-Smirnov test over the variables, times their number.
"""

import sys
import warnings

import numpy as np
import pymc as pm
from scipy import special, stats

import pm_earlystop as pes

CASES = (
    ("regression", "exact"),
    ("regression", "laplace"),
    ("logistic", "laplace"),
    ("hierarchy", "laplace"),
)


def simulated(kind, rng):
    x, group = rng.normal(size=(60, 3)), np.arange(60) % 10
    truth = {"a": rng.normal(), "b": rng.normal(0, 0.5, 3)}
    eta = truth["a"] + x @ truth["b"]
    with pm.Model() as model:
        mean = pm.Normal("a") + x @ pm.Normal("b", 0, 0.5, shape=3)
        if kind == "logistic":
            pm.Bernoulli("y", logit_p=mean, observed=rng.binomial(1, special.expit(eta)))
            return model, truth
        if kind == "hierarchy":
            truth["tau"] = abs(rng.normal())
            truth["u"] = rng.normal(0, truth["tau"], 10)
            mean += pm.Normal("u", 0, pm.HalfNormal("tau"), shape=10)[group]
            eta += truth["u"][group]
        truth["sigma"] = rng.lognormal(0, 0.5)
        pm.Normal(
            "y", mean, pm.LogNormal("sigma", 0, 0.5), observed=rng.normal(eta, truth["sigma"])
        )
    return model, truth


def p_value(kind, route, count):
    ranks = []
    for seed in range(count):
        model, truth = simulated(kind, np.random.default_rng(seed))
        options = {"replicates": 0, "draws": 400, "random_seed": seed, "progressbar": False}
        draws = pes.study(model, posterior=route, **options)["posterior"]
        ranks.append([np.ravel((draws[n].values < v).mean((0, 1)))[0] for n, v in truth.items()])
    least = min(stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks))
    return min(least * len(truth), 1.0)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pes.StoppingWarning)
    print("| model | route | p-value |\n|---|---|---|")
    for case in CASES:
        print(
            "| {} | {} | {:.2f} |".format(*case, p_value(*case, int((sys.argv[1:] or [200])[0]))),
            flush=True,
        )
