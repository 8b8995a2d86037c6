"""Is stopping early really the same as a prior?

Diabetes progression in 442 patients, with 64 terms (Efron, Hastie, Johnstone and Tibshirani 2004).
"""

import numpy as np
import pymc as pm
from common import Output

import pm_earlystop as pes

out = Output(__file__)
model, test = pes.datasets.diabetes_model(), pes.datasets.diabetes_split()[1]
dt = pes.study(model, random_seed=1, replicates=20 if out.quick else None)
pes.report(dt, out.report(), title="Early stopping is a prior")
pes.plot_error(dt).savefig(out.folder / "error.png", dpi=100)


def error(point):
    predicted = test.drop(columns="y") @ point["beta"].values.ravel() + point["intercept"].item()
    return np.sqrt(np.mean((test["y"] - predicted) ** 2))


stop = pes.summary(dt).loc["chi2_adjusted"]
matched = dt["map_estimates"].sel(prior_scale=stop["prior_scale"])
implied = pm.find_MAP(
    "BFGS",
    model=pes.implied_model(dt, model),
    jitter=False,
    return_inferencedata=True,
    progressbar=False,
    compile_kwargs={"mode": "FAST_COMPILE"},
    tol=1e-9,
)["posterior"]
gap = np.abs(implied["beta"] - dt["estimate"]["beta"]).max().item()
out.conclude(
    pes.plot_path(dt),
    f"On held-out patients the stopped fit has an error of {error(dt['estimate']):.1f}, the MAP at "
    f"the matched scale ({stop['prior_scale']:.2f}) has {error(matched):.1f}, and maximum "
    f"likelihood has {error(dt['mle']):.1f}.",
    f"The matched MAP is {stop['distance']:.2f} posterior sds from the stop, and the mode of the "
    f"exact implied prior agrees with it to {gap:.0e}.",
    "So stopping buys what the prior buys and no more, and it gives no intervals of its own.",
)
