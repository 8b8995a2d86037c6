"""The default rule's regret on simulated designs: ``python benchmarks/regret.py [METHOD ...]``."""

import sys
import warnings

import numpy as np
from designs import design, divergence, regression, simulate

import pm_earlystop as pes

CASES = {"n >> p": (500, 20), "p > n": (100, 200), "mixed units": (500, 20), "separable": (200, 30)}


def regret(seed, family, case, method):
    rng = np.random.default_rng(seed)
    signal = 8 if case == "separable" else {"poisson": 1.0, "bernoulli": 2.5}.get(family, 1.5)
    x, slopes = design(rng, *CASES[case], signal)
    eta = 0.5 + x @ slopes
    if case == "mixed units":
        x = np.c_[x, (100 if method == "flow" else 10) * rng.normal(size=len(x))]
    model = regression(x, simulate(rng, eta, family), family)
    options = {"method": method, "progressbar": False}
    stopped = pes.fit(model, **options)
    further = None if method != "gd" else 10 * stopped.attrs["iteration"] + 10
    path = pes.fit(
        model, stop=further, max_iter=further or (45 if method == "sgd" else 300), **options
    )["iterates"]
    stop, along = (
        divergence(eta, each["b"].values @ x.T + each["a"].values[..., None], family)
        for each in (stopped["estimate"], path)
    )
    return stop / min(np.nanmin(along), stop)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pes.StoppingWarning)
    print("| method | family | design | median | 90th percentile |\n|---|---|---|---|---|")
    for method in sys.argv[1:] or ["flow"]:
        for family in ("normal", "bernoulli", "binomial", "poisson"):
            for case in CASES:
                if case != "separable" or family == "bernoulli":
                    seeds = range(100 if method == "flow" else 20)
                    found = [regret(seed, family, case, method) for seed in seeds]
                    middle, high = np.quantile(found, [0.5, 0.9])
                    print(
                        f"| {method} | {family} | {case} | {middle:.2f} | {high:.2f} |", flush=True
                    )
