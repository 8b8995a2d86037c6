"""Whether a default fit of a random curve ends as low as least squares begun at the truth."""

import sys
import warnings

import numpy as np
import pymc as pm
from scipy import optimize

import pm_earlystop as pes

# On x from 0 to 1: each curve, and the range of each parameter's truth.
CURVES = {
    "Gompertz": (lambda m, x, a, b, c: a * m.exp(-b * m.exp(-c * x)), (1, 100), (2, 20), (3, 15)),
    "logistic": (lambda m, x, a, b, c: a / (1 + m.exp(c * (b - x))), (1, 100), (0.2, 0.8), (5, 40)),
    "Hill": (lambda m, x, a, b, c: a * x**c / (b**c + x**c), (1, 100), (0.1, 0.6), (1, 5)),
    "two decays": (
        lambda m, x, a, b, c, d: a * m.exp(-b * x) + c * m.exp(-d * x),
        *((5, 50), (10, 40), (2, 20), (0.5, 3)),
    ),
    "peak": (
        lambda m, x, a, b, c: a * m.exp(-(((x - b) / c) ** 2)),
        *((1, 100), (0.1, 0.9), (0.03, 0.2)),
    ),
    "damped wave": (
        lambda m, x, a, b, c: a * m.exp(-b * x) * m.sin(c * x),
        *((1, 100), (0.5, 3), (5, 30)),
    ),
}
PRIORS = {
    "half-normal": lambda name, low, high: pm.HalfNormal(name, high),
    "log-normal": lambda name, low, high: pm.LogNormal(name, np.log(low * high) / 2, 1.5),
    "normal": lambda name, low, high: pm.Normal(name, (low + high) / 2, high),
    "uniform": lambda name, low, high: pm.Uniform(name, 0, 2 * high),
    "vague": lambda name, low, high: pm.HalfNormal(name, 100 * high),
    "one half-normal": lambda name, low, high: pm.HalfNormal(name, 1000),
    "one uniform": lambda name, low, high: pm.Uniform(name, 0, 1000),
    "one normal": lambda name, low, high: pm.Normal(name, 0, 100),
    "half-flat": lambda name, low, high: pm.HalfFlat(name),
}
MISS = 1.25  # Shrinking four parameters among 40 rows or more costs less than this.


def problem(curve, prior, seed):
    """A model, and its residual sum of squares at an estimate over the least."""
    rng, (formula, *ranges) = np.random.default_rng(seed), CURVES[curve]
    truth = np.exp([rng.uniform(*np.log(each)) for each in ranges])
    x = rng.uniform(0.01, 1, rng.integers(40, 200))
    mean = formula(np, x, *truth)
    y = mean + rng.normal(0, mean.std() * 10 ** rng.uniform(-1.7, -0.5), x.size)
    names = "abcd"[: truth.size]
    with pm.Model() as model:
        free = [PRIORS[prior](name, *each) for name, each in zip(names, ranges, strict=True)]
        pm.Normal("y", formula(pm.math, x, *free), pm.HalfNormal("sigma", y.std()), observed=y)
    least = 2 * optimize.least_squares(lambda v: formula(np, x, *v) - y, truth).cost

    def ratio(estimate):
        return np.sum((formula(np, x, *(estimate[n].values for n in names)) - y) ** 2) / least

    return model, ratio


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seeds = range(*map(int, sys.argv[1:] or [10]))
    print("| curve | fits | not a success | a success over 1.25 times the least | the worst |")
    print("|---|---|---|---|---|")
    for curve in CURVES:
        ratios = []
        for number, prior in enumerate(PRIORS):
            for seed in seeds:
                model, ratio = problem(curve, prior, [seed, number])
                try:
                    dt = pes.fit(model, progressbar=False)
                except pes.ModelError as error:
                    print(curve, prior, [seed, number], error, file=sys.stderr)
                    ratios.append(np.nan)
                    continue
                success = dt.attrs["status"] in ("stopped", "stopped_at_start", "converged")
                ratios.append(ratio(dt["estimate"]) if success else np.nan)
                if not ratios[-1] < MISS:
                    print(
                        curve,
                        prior,
                        [seed, number],
                        dt.attrs["status"],
                        ratio(dt["estimate"]),
                        file=sys.stderr,
                    )
        counts = len(ratios), np.isnan(ratios).sum(), np.sum(np.array(ratios) > MISS)
        print(f"| {curve} | {' | '.join(map(str, counts))} | {np.nanmax(ratios):.2f} |", flush=True)
