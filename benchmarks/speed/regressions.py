"""`fit` on regressions, and on models that only `pm.find_MAP` also takes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import pm_earlystop as pes

from ..corpus.peers import find_map
from ..designs import dataset, regression
from .jobs import QUIET, Job, job, log_loss


@job("fit_logistic", "`fit`, logistic, 20,000 x 200", 2)
def logistic(size):
    from sklearn.linear_model import LogisticRegressionCV

    x, y, x_test, y_test = dataset(20_000 * size, 200, "bernoulli", test=20_000)
    model = regression(x, y, "bernoulli")

    def accuracy(dt, peer):
        eta = x_test @ dt["estimate"]["b"].values + dt["estimate"]["a"].item()
        losses = (log_loss(each, y_test) for each in (eta, peer.decision_function(x_test)))
        return "test loss {:.4f} against {:.4f}".format(*losses)

    peer = LogisticRegressionCV(scoring="neg_log_loss", solver="newton-cholesky")
    return Job(
        lambda: pes.fit(model, **QUIET),
        {"`LogisticRegressionCV`": lambda: peer.fit(x, y)},
        accuracy,
    )


@job("fit_wide", "`fit`, Gaussian, 1,000 x 10,000", 1, rows=1000, columns=10_000)
@job("fit_tall", "`fit`, Gaussian, 50,000 x 300", 2, rows=50_000, columns=300)
def ridge(size, rows, columns):
    from sklearn.linear_model import RidgeCV

    rows, columns = (rows * size, columns) if rows > columns else (rows, columns * size)
    x, y, x_test, y_test = dataset(rows, columns, "normal", test=500)
    model, peer = regression(x, y, "normal"), RidgeCV(np.geomspace(0.1, 1e6, 20))

    def accuracy(dt, peer):
        ours = x_test @ dt["estimate"]["b"].values + dt["estimate"]["a"].item()
        errors = (np.mean((each - y_test) ** 2) for each in (ours, peer.predict(x_test)))
        return "test error {:.3f} against {:.3f}".format(*errors)

    return Job(lambda: pes.fit(model, **QUIET), {"`RidgeCV`": lambda: peer.fit(x, y)}, accuracy)


@job("fit_quantile", "`fit`, 90% quantile, 5,000 x 5; the goal is 1 s")
def quantile(size):
    from statsmodels.api import QuantReg

    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000 * size, 5))
    y = 1 + x @ [1, -1, 0.5, 0.2, 0] + rng.standard_t(4, len(x)) * (1 + np.abs(x[:, 0]))
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 5, shape=5)
        pm.AsymmetricLaplace("y", mu=mean, b=pm.HalfNormal("rate", 5), q=0.9, observed=y)

    def accuracy(dt, peer):
        ours = np.append(dt["estimate"]["a"], dt["estimate"]["b"])
        return f"within {np.max(np.abs(ours - peer.params) / peer.bse):.1f} standard errors"

    peer = QuantReg(y, np.c_[np.ones(len(y)), x])
    return Job(lambda: pes.fit(model, **QUIET), {"statsmodels": lambda: peer.fit(0.9)}, accuracy)


def softmax(x):
    return pm.Normal("a", 0, 5, shape=10) + x @ pm.Normal("b", shape=(x.shape[1], 10))


def network(x):
    hidden = pt.tanh(x @ pm.Normal("w", shape=(x.shape[1], 8)) + pm.Normal("c", shape=8))
    return pm.Normal("a", 0, 5, shape=2) + hidden @ pm.Normal("b", shape=(8, 2))


@job(
    "fit_network",
    "`fit`, a network of 8 units, 1,000 x 4",
    0.5,
    logits=network,
    rows=1000,
    columns=4,
    classes=2,
)
@job(
    "fit_softmax",
    "`fit`, 10 classes, 2,000 x 20",
    0.5,
    logits=softmax,
    rows=2000,
    columns=20,
    classes=10,
)
def classifier(size, logits, rows, columns, classes):
    rng, rows = np.random.default_rng(0), rows * size
    x = rng.normal(size=(rows + 5000, columns))
    truth = 2 * np.tanh(x @ rng.normal(size=(columns, classes)) / 2)
    y = np.argmax(truth + rng.gumbel(size=truth.shape), axis=1)
    with pm.Model() as model:
        inputs = pm.Data("x", x[:rows])
        eta = logits(inputs)
        pm.Categorical("y", logit_p=eta, observed=y[:rows])

    def accuracy(dt, peer):
        given = [
            {rv: np.asarray(each[rv.name]) for rv in model.free_RVs}
            for each in (dt["estimate"], peer)
        ]
        inputs.set_value(x[rows:])
        logs = (special.log_softmax(eta.eval(each), 1) for each in given)
        return "test loss {:.3f} against {:.3f}".format(
            *(-each[np.arange(5000), y[rows:]].mean() for each in logs)
        )

    return Job(lambda: pes.fit(model, **QUIET), find_map(model), accuracy)


@job("fit_walk", "`fit`, a random walk of 100,000 steps")
def walk(size):
    rng = np.random.default_rng(0)
    y = np.cumsum(0.1 * rng.normal(size=100_000 * size)) + rng.normal(size=100_000 * size)
    with pm.Model() as model:
        first, sd = pm.Normal.dist(0, 10), pm.HalfNormal("sd")
        level = pm.GaussianRandomWalk("level", sigma=sd, init_dist=first, shape=y.size)
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    return Job(lambda: pes.fit(model, **QUIET))


@job("fit_held", "`fit`, 300 noise sds, 12,000 rows")
def noises(size):
    x, y = dataset(12_000 * size, 5, "normal")
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 2, shape=300)[np.arange(len(y)) % 300]
        pm.Normal("y", pm.Normal("a") + x @ pm.Normal("b", shape=5), sigma, observed=y)
    return Job(lambda: pes.fit(model, **QUIET))
