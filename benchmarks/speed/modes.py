"""`map_path`, as it is called by default."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import optimize

import pm_earlystop as pes

from ..designs import dataset, regression
from .jobs import QUIET, Job, differ, in_r, job


@job("map_poisson", "`map_path`, Poisson, 20,000 x 200, 40 scales", 3, family="poisson")
@job("map_logistic", "`map_path`, logistic, 20,000 x 200, 40 scales", 3, family="binomial")
def linear(size, family):
    import glum
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    counts = family == "poisson"
    x, y = dataset(20_000 * size, 200, "poisson" if counts else "bernoulli")
    model, scales = (
        regression(x, y, "poisson" if counts else "bernoulli"),
        np.geomspace(0.003, 3, 40),
    )
    alphas = 1 / (len(y) * scales**2)

    def scikit():
        fit = (PoissonRegressor if counts else LogisticRegression)(
            solver="newton-cholesky", warm_start=True, tol=1e-6
        )
        settings = [{"alpha": a} for a in alphas] if counts else [{"C": s**2} for s in scales]
        return np.array([fit.set_params(**each).fit(x, y).coef_.copy() for each in settings])

    def by_glum():
        options = {"alpha": alphas, "alpha_search": True, "l1_ratio": 0, "gradient_tol": 1e-5}
        return glum.GeneralizedLinearRegressor(family=family, **options).fit(x, y).coef_path_

    setup = f"library(glmnet); x <- as.matrix(d[-1]); a <- c({', '.join(map(str, alphas))})"
    call = f"glmnet(x, d[[1]], '{family}', alpha = 0, lambda = a, standardize = FALSE)"
    glmnet = in_r(
        "glmnet", setup, call, "as.matrix(fit$beta)", pd.DataFrame(np.c_[y, x], copy=False)
    )
    return Job(
        lambda: pes.map_path(model, scales=scales, **QUIET),
        {"scikit-learn": scikit, "glum": by_glum, **glmnet},
        lambda dt, peer: differ(dt["map_estimates"]["b"].values, peer),
    )


@job("map_curve", "`map_path`, a curve, 200 rows, 40 scales", 2)
def curve(size):
    t, scales = np.linspace(0, 6, 200 * size), np.geomspace(0.01, 10, 40)
    y = 4 * np.exp(-t / 2) + np.random.default_rng(0).normal(size=t.size) / 3

    def build(scale):
        with pm.Model() as model:
            height, rate = (pm.LogNormal(name, 0, scale()) for name in ("height", "rate"))
            pm.Normal("y", pm.Flat("a") + height * pt.exp(-rate * t), 1 / 3, observed=y)
        return model

    ours, width = build(lambda: 1.0), pytensor.shared(1.0)
    theirs = build(lambda: width)

    def compiled_once():
        function = theirs.logp_dlogp_function(ravel_inputs=True)
        function.set_extra_values({})
        point, path = np.zeros(3), []
        for scale in scales:
            width.set_value(scale)
            negative = lambda at: tuple(-each for each in function(at))  # noqa: E731
            point = optimize.minimize(negative, point, jac=True, method="L-BFGS-B", tol=1e-12).x
            path.append(np.exp(point[1]))
        return path

    return Job(
        lambda: pes.map_path(ours, scales=scales, **QUIET),
        {"PyMC compiled once": compiled_once},
        lambda dt, peer: differ(dt["map_estimates"]["rate"].values, peer),
    )
