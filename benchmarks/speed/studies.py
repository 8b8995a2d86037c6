"""The verbs that draw, replicate or refit. `benchmarks.corpus` has `study` on real models."""

import numpy as np

import pm_earlystop as pes

from ..corpus.peers import sample
from ..designs import dataset, design, regression, simulate
from .jobs import QUIET, Job, job


@job("study_large", "`study`, logistic, 100,000 x 20", rows=100_000)
@job("study_logistic", "`study`, logistic, 2,000 x 20", 3, rows=2000)
def study(size, rows):
    model = regression(*dataset(rows * size, 20, "bernoulli"), "bernoulli")

    def accuracy(dt, peer):
        ours, theirs = (each["posterior"]["b"].values for each in (dt, peer))
        gaps = (ours.mean((0, 1)) - theirs.mean((0, 1))) / theirs.std((0, 1))
        return f"means within {np.abs(gaps).max():.2f} sd"

    peers = {"nutpie": lambda: sample(model)} if rows < 100_000 else {}
    return Job(lambda: pes.study(model, random_seed=1, **QUIET), peers, accuracy)


@job("learning", "`learning_curve`, logistic, 4,000 x 40", 2)
def learning(size):
    from sklearn import linear_model, model_selection

    x, y = dataset(4000 * size, 40, "bernoulli")
    model, sizes = regression(x, y, "bernoulli"), [size * n for n in (200, 400, 800, 1500, 2900)]
    fit = linear_model.LogisticRegressionCV(scoring="neg_log_loss", solver="newton-cholesky")
    splits = model_selection.StratifiedShuffleSplit(10, test_size=0.25, random_state=0)
    options = {"train_sizes": sizes, "scoring": "neg_log_loss", "cv": splits}
    return Job(
        lambda: pes.learning_curve(model, sizes=sizes, **QUIET),
        {"scikit-learn": lambda: model_selection.learning_curve(fit, x, y, **options)},
        lambda dt, peer: "test loss {:.3f} against {:.3f}, on other splits".format(
            dt["learning_curve"]["test_loss"].sel(estimator="early_stop")[-1].mean().item(),
            -peer[2][-1].mean(),
        ),
    )


@job("calibrate", "`calibrate`, Gaussian, 200 replicates, 1,000 x 100")
def replicates(size):
    rng = np.random.default_rng(0)
    x, slopes = design(rng, 1000 * size, 100)
    model = regression(x, simulate(rng, x @ slopes, "normal"), "normal", sigma=1.0)
    return Job(lambda: pes.calibrate(model, truth={"a": 0, "b": slopes}, **QUIET))


@job("sensitivity", "`sensitivity`, logistic, 1,000 x 10")
def sweep(size):
    model = regression(*dataset(1000 * size, 10, "bernoulli"), "bernoulli")
    return Job(lambda: pes.sensitivity(model, **QUIET))
