"""SGD and streams."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.sparse import structured_dot
from scipy import sparse, special

import pm_earlystop as pes

from ..designs import dataset
from .jobs import QUIET, Job, job, log_loss, timed


def documents(rows, test=23_000, columns=47_000, length=75):
    """Rows of unit length over a Zipf vocabulary, like RCV1's."""
    rng, total = np.random.default_rng(0), rows + test
    indices = np.empty((total, length), np.int32)
    for part in np.array_split(indices, 100):
        part[:] = np.sort(
            ((columns - length) * rng.random(part.shape) ** 3).astype(np.int32), axis=1
        ) + np.arange(length)
    values = rng.random(indices.shape)
    values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
    slopes, parts = 4 * rng.normal(size=columns), []
    for part in (slice(rows), slice(rows, None)):
        pointers = np.arange(len(values[part]) + 1, dtype=np.int32) * length
        x = sparse.csr_array(
            (values[part].ravel(), indices[part].ravel(), pointers), (pointers.size - 1, columns)
        )
        parts += [x, rng.binomial(1, special.expit(x @ slopes))]
    return parts


@job(
    "sgd_sparse",
    "the same through `pytensor.sparse`",
    2,
    through=lambda x, b: structured_dot(sparse.csr_matrix(x), b[:, None])[:, 0],
)
@job("sgd_map", "SGD to a test loss, 780,000 x 47,000, `linear_map`", 2, through=pes.linear_map)
def sgd(size, through):
    from sklearn.linear_model import SGDClassifier

    x, y, x_test, y_test = documents(780_000 * size)
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 10) + through(x, pm.Normal("b", shape=x.shape[1]))
        pm.Bernoulli("y", logit_p=eta, observed=y)

    def ours():
        return pes.map_path(model, scales=1, solver="sgd", **QUIET)

    def loss_of(dt):
        mode = dt["map_estimates"].isel(prior_scale=0)
        return log_loss(x_test @ mode["b"].values + mode["a"].item(), y_test)

    def peer(passes, average):
        options = {"alpha": 1 / len(y), "tol": None, "average": average, "random_state": 0}
        return SGDClassifier("log_loss", max_iter=passes, **options).fit(x, y)

    def fewest_passes():
        """Found beforehand, and not counted."""
        goal = 1.001 * loss_of(ours())
        for settings in product((1, 2, 3, 5, 8, 12), (False, True)):
            if log_loss(peer(*settings).decision_function(x_test), y_test) <= goal:
                break
        return timed(lambda: peer(*settings))

    def accuracy(dt, peer):
        theirs = log_loss(peer.decision_function(x_test), y_test)
        return f"test loss {loss_of(dt):.4f} against {theirs:.4f}"

    return Job(ours, {"`SGDClassifier`": fewest_passes}, accuracy)


def streamed(rows):
    """The data, the model, and a comparison of the chances that were predicted for late rows."""
    x, y = dataset(rows, 10, "bernoulli")
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Data("X", x[:10]) @ pm.Normal("b", shape=10)
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("labels", y[:10]))

    def accuracy(*chances):
        losses = (
            log_loss(special.logit(np.ravel(each)[-rows // 2 :]), y[-rows // 2 :])
            for each in chances
        )
        return "late loss {:.4f} against {:.4f}".format(*losses)

    return x, y, model, accuracy


@job("stream_chunks", "`Stream.update`, 1,000,000 rows in chunks of 5,000", 2)
def chunks(size):
    from river import linear_model, optim
    from sklearn.linear_model import SGDClassifier

    x, y, model, accuracy = streamed(1_000_000 * size)
    parts = list(zip(np.split(x, len(y) // 5000), np.split(y, len(y) // 5000), strict=True))
    frames = [(pd.DataFrame(rows), pd.Series(labels)) for rows, labels in parts]

    def ours():
        stream = pes.Stream(model)
        return [stream.update({"X": rows, "labels": labels})["y"].values for rows, labels in parts]

    def by_river():
        learner, chances = linear_model.LogisticRegression(optim.SGD(1.0)), []
        for rows, labels in frames:
            chances.append(learner.predict_proba_many(rows)[True].to_numpy())
            learner.learn_many(rows, labels)
        return chances

    def scikit():
        learner, chances = (
            SGDClassifier("log_loss", average=True).partial_fit(*parts[0], [0, 1]),
            [],
        )
        for rows, labels in parts[1:]:
            chances.append(learner.predict_proba(rows)[:, 1])
            learner.partial_fit(rows, labels)
        return chances

    return Job(ours, {"river": by_river, "scikit-learn": scikit}, accuracy)


@job("stream_rows", "`Stream.step`, 100,000 rows", 1)
def one_by_one(size):
    from river import linear_model

    x, y, model, accuracy = streamed(100_000 * size)
    records = [dict(enumerate(row)) for row in x.tolist()]
    rows = [{"X": row, "labels": label} for row, label in zip(x, y.tolist(), strict=True)]

    def by_river():
        learner, chances = linear_model.LogisticRegression(), []
        for record, label in zip(records, y.tolist(), strict=True):
            chances.append(learner.predict_proba_one(record)[True])
            learner.learn_one(record, label)
        return chances

    return Job(lambda: list(map(pes.Stream(model).step, rows)), {"river": by_river}, accuracy)
