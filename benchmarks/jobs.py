"""The timed jobs. Each builds its inputs and returns our call and its peers' calls.

A job may also return ``accuracy``, which compares the results, and ``share``: a peer's loop
that is too long to run whole is timed on that share of its identical steps and scaled up.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from designs import design, regression, simulate
from scipy import signal, sparse, special

import pm_earlystop as pes

QUIET = {"progressbar": False}
JOBS = {}


@dataclass
class Job:
    ours: object
    peers: dict = field(default_factory=dict)
    accuracy: object = None
    share: dict = field(default_factory=dict)


def job(label, target=None, cold=False):
    """``cold`` compares first calls with empty caches; otherwise later calls are compared."""

    def register(build):
        JOBS[build.__name__] = label, target, cold, build
        return build

    return register


def dataset(rows, columns, family, test=0):
    rng = np.random.default_rng(rows + columns)
    x, slopes = design(rng, rows + test, columns, 0.7 if family == "poisson" else 1.5)
    y = simulate(rng, 0.3 + x @ slopes, family)
    return (x, y) if not test else (x[:rows], y[:rows], x[rows:], y[rows:])


def find_map(model):
    return pm.find_MAP(model=model, jitter=False, return_inferencedata=True, **QUIET)


def sample(model):
    return pm.sample(model=model, random_seed=1, **QUIET)


def log_loss(eta, y):
    return np.mean(np.logaddexp(0, eta) - y * eta)


def _map_path(family):
    import glum
    from sklearn import linear_model

    x, y = dataset(20_000, 200, family)
    model, scales = regression(x, y, family), np.geomspace(0.003, 3, 40)
    alphas = 1 / (len(y) * scales**2)

    def scikit():
        options = {"solver": "newton-cholesky", "warm_start": True, "tol": 1e-8}
        kind = (
            linear_model.PoissonRegressor
            if family == "poisson"
            else linear_model.LogisticRegression
        )
        fit = kind(**options)
        settings = (
            [{"alpha": a} for a in alphas] if family == "poisson" else [{"C": s**2} for s in scales]
        )
        return np.array(
            [fit.set_params(**each).fit(x, y).coef_.ravel().copy() for each in settings]
        )

    def by_glum():
        name = "poisson" if family == "poisson" else "binomial"
        options = {"alpha": alphas, "alpha_search": True, "l1_ratio": 0, "gradient_tol": 1e-7}
        return glum.GeneralizedLinearRegressor(family=name, **options).fit(x, y).coef_path_

    return Job(
        lambda: pes.map_path(model, scales=scales, stats=False, **QUIET),
        {"scikit-learn": scikit, "glum": by_glum},
        lambda dt, peer: f"differ by {np.abs(dt['map_estimates']['b'].values - peer).max():.0e}",
    )


@job("`map_path`, logistic, 20,000 x 200, 40 scales", 10)
def map_logistic():
    return _map_path("bernoulli")


@job("`map_path`, Poisson, 20,000 x 200, 40 scales", 10)
def map_poisson():
    return _map_path("poisson")


def _against_find_map(model, scales, **options):
    picks = scales[3::10]
    return Job(
        lambda: pes.map_path(model, scales=scales, stats=False, **options, **QUIET),
        {
            "`pm.find_MAP` loop": lambda: [
                find_map(pes.centered_model(model, s, **options)) for s in picks
            ]
        },
        share={"`pm.find_MAP` loop": len(picks) / len(scales)},
    )


@job("`map_path`, logistic, 20,000 x 200, 40 scales", 100)
def map_against_pymc():
    return _against_find_map(
        regression(*dataset(20_000, 200, "bernoulli"), "bernoulli"), np.geomspace(0.003, 3, 40)
    )


@job("`map_path`, non-linear curve, 40 scales", 10)
def map_curve():
    t, rng = np.linspace(0, 6, 200), np.random.default_rng(0)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.LogNormal("height") * pm.math.exp(-pm.LogNormal("rate") * t)
        pm.Normal(
            "y",
            mean,
            pm.HalfNormal("sigma"),
            observed=4 * np.exp(-t / 2) + rng.normal(size=200) / 3,
        )
    return _against_find_map(model, np.geomspace(0.01, 10, 40))


@job("`fit`, logistic, 20,000 x 200", 5)
def fit_logistic():
    from sklearn.linear_model import LogisticRegressionCV

    x, y, x_test, y_test = dataset(20_000, 200, "bernoulli", test=50_000)
    model = regression(x, y, "bernoulli")

    def accuracy(dt, peer):
        eta = x_test @ dt["estimate"]["b"].values + dt["estimate"]["a"].item()
        return (
            f"test loss {log_loss(eta, y_test):.4f} against "
            f"{log_loss(peer.decision_function(x_test), y_test):.4f}"
        )

    peer = lambda: LogisticRegressionCV(scoring="neg_log_loss").fit(x, y)  # noqa: E731
    return Job(lambda: pes.fit(model, **QUIET), {"`LogisticRegressionCV`": peer}, accuracy)


def _ridge(rows, columns):
    from sklearn.linear_model import RidgeCV

    x, y, x_test, y_test = dataset(rows, columns, "normal", test=2000)
    model = regression(x, y, "normal")

    def accuracy(dt, peer):
        ours = x_test @ dt["estimate"]["b"].values + dt["estimate"]["a"].item()
        errors = [np.mean((each - y_test) ** 2) for each in (ours, peer.predict(x_test))]
        return f"test error {errors[0]:.3f} against {errors[1]:.3f}"

    peer = lambda: RidgeCV(np.geomspace(0.1, 1e6, 40)).fit(x, y)  # noqa: E731
    return Job(lambda: pes.fit(model, **QUIET), {"`RidgeCV`, 40 penalties": peer}, accuracy)


@job("`fit`, Gaussian, 50,000 x 300", 2)
def fit_tall():
    return _ridge(50_000, 300)


@job("`fit`, Gaussian, 1,000 x 10,000", 2)
def fit_wide():
    return _ridge(1000, 10_000)


def _landweber(x, y, step, **known):
    from EarlyStopping import Landweber

    return Landweber(x, y, learning_rate=step, **known)


@job("`fit`, 3,000 Landweber steps, 4,000 x 400", 10)
def landweber():
    x, y = dataset(4000, 400, "normal")
    step = 0.5 / np.linalg.norm(x, 2) ** 2
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", shape=400), 1.0, observed=y)
    return Job(
        lambda: pes.fit(model, method=pes.GradientAscent(step), stop=3000, **QUIET),
        {"EarlyStopping": lambda: _landweber(x, y, step).get_estimate(3000)},
        lambda dt, peer: f"differ by {np.abs(dt['estimate']['b'].values - peer).max():.0e}",
    )


@job("first `fit`, logistic, 500 x 30", 10, cold=True)
def first_fit():
    model = regression(*dataset(500, 30, "bernoulli"), "bernoulli")
    return Job(lambda: pes.fit(model, **QUIET), {"`pm.find_MAP`": lambda: find_map(model)})


def hierarchy(rows, groups):
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 2))
    y = 1 + 0.4 * rng.normal(size=groups)[group] + x @ [0.6, -0.2] + rng.normal(size=rows)
    with pm.Model() as model:
        effects = pm.Normal("a", 0, 10) + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Normal(
            "y", effects[group] + x @ pm.Normal("b", shape=2), pm.HalfNormal("sigma"), observed=y
        )
    return model


@job("first `fit`, hierarchy, 900 rows, 85 groups", 5, cold=True)
def first_hierarchy():
    model = hierarchy(900, 85)
    return Job(lambda: pes.fit(model, **QUIET), {"`pm.find_MAP`": lambda: find_map(model)})


@job("`fit`, hierarchy, 1,000,000 rows, 10,000 groups")
def large_hierarchy():
    model = hierarchy(1_000_000, 10_000)
    return Job(lambda: pes.fit(model, **QUIET))


def _study(model):
    return Job(
        lambda: pes.study(model, random_seed=1, **QUIET),
        {"`pm.sample`, nutpie": lambda: sample(model)},
    )


@job("`study`, the demo", 2)
def study_demo():
    return _study(pes.datasets.diabetes_model())


@job("`study`, logistic, 2,000 x 20", 2)
def study_logistic():
    return _study(regression(*dataset(2000, 20, "bernoulli"), "bernoulli"))


@job("`study`, hierarchy, 900 rows, 85 groups", 2)
def study_hierarchy():
    return _study(hierarchy(900, 85))


@job("`calibrate`, Gaussian, 200 replicates, 1,000 x 100", 20)
def replicates():
    rng = np.random.default_rng(0)
    x, slopes = design(rng, 1000, 100)
    model, step = (
        regression(x, simulate(rng, x @ slopes, "normal"), "normal", sigma=1.0),
        1 / np.linalg.norm(x, 2) ** 2,
    )

    def loop():
        for _ in range(10):
            fit = _landweber(
                x,
                simulate(rng, x @ slopes, "normal"),
                step,
                true_signal=slopes,
                true_noise_level=1.0,
            )
            fit.get_discrepancy_stop(1000, 1000)
            fit.get_weak_balanced_oracle(1000)

    ours = lambda: pes.calibrate(model, truth={"a": 0, "b": slopes}, **QUIET)  # noqa: E731
    return Job(
        ours,
        {"EarlyStopping, stop and oracle": loop},
        share={"EarlyStopping, stop and oracle": 0.05},
    )


@job("`learning_curve`, logistic, 4,000 x 40", 3)
def learning():
    from sklearn import linear_model, model_selection

    x, y = dataset(4000, 40, "bernoulli")
    model, sizes = regression(x, y, "bernoulli"), [200, 400, 800, 1500, 2900]
    fits = (
        linear_model.LogisticRegression(C=np.inf, max_iter=1000),
        linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000),
        linear_model.LogisticRegression(max_iter=1000),
    )
    options = {
        "train_sizes": sizes,
        "scoring": "neg_log_loss",
        "cv": model_selection.StratifiedShuffleSplit(10, test_size=0.25),
    }
    return Job(
        lambda: pes.learning_curve(model, sizes=sizes, **QUIET),
        {
            "scikit-learn": lambda: [
                model_selection.learning_curve(each, x, y, **options) for each in fits
            ]
        },
    )


@job("`sensitivity`, logistic, 1,000 x 10, 40 scales", 20)
def sweep():
    model = regression(*dataset(1000, 10, "bernoulli"), "bernoulli")
    peer = lambda: [sample(pes.centered_model(model, scale)) for scale in (0.03, 1.0)]  # noqa: E731
    return Job(
        lambda: pes.sensitivity(model, **QUIET), {"resampling": peer}, share={"resampling": 2 / 40}
    )


def blurred(side, separable):
    from skimage import data, transform

    grid = np.arange(-7, 8)
    radius = np.hypot(*np.meshgrid(grid, grid))
    kernel = np.exp(-(radius**2) / 8) if separable else (1 + radius**2 / 6) ** -2.0
    kernel /= kernel.sum()
    truth = 100 * transform.resize(data.camera(), (side, side))
    counts = np.random.default_rng(0).poisson(signal.convolve(truth, kernel, "same").clip(0))
    with pm.Model() as model:
        pm.Poisson("y", pes.convolve(pm.HalfFlat("x", shape=counts.shape), kernel), observed=counts)
    return model, counts, kernel


def _em(separable):
    from skimage import restoration

    model, counts, kernel = blurred(512, separable)
    peer = lambda: restoration.richardson_lucy(counts.astype(float), kernel, 100, clip=False)  # noqa: E731
    return Job(lambda: pes.fit(model, method="em", stop=100, **QUIET), {"scikit-image": peer})


@job("100 EM steps, 512 x 512, Gaussian blur", 2)
def em_separable():
    return _em(True)


@job("100 EM steps, 512 x 512, Moffat blur", 2)
def em_general():
    return _em(False)


@job("`fit` by EM, 2048 x 2048")
def em_large():
    model = blurred(2048, False)[0]
    return Job(lambda: pes.fit(model, **QUIET))


@job("`rake`, 500,000 cells", 10)
def rake_table():
    import humanleague
    from ipfn.ipfn import ipfn

    rng = np.random.default_rng(0)
    seed, truth = (
        xr.DataArray(rng.gamma(2, size=(100, 100, 50)), dims=list("abc")) for _ in range(2)
    )
    axes, margins = [[0, 1], [1, 2], [0, 2]], [truth.sum(dim) for dim in "cab"]
    totals = [margin.values for margin in margins]
    return Job(
        lambda: pes.rake(seed, margins),
        {
            "ipfn": lambda: ipfn(
                seed.values.copy(), totals, axes, convergence_rate=1e-10, rate_tolerance=0
            ).iteration(),
            "humanleague": lambda: humanleague.ipf(
                seed.values, [np.array(each) for each in axes], totals
            )[0],
        },
        lambda dt, peer: f"differ by {np.abs(dt['estimate']['table'].values - peer).max():.0e}",
    )


@job("`rake_weights`, 1,000,000 rows", 10)
def rake_rows():
    rng, levels = np.random.default_rng(0), {"age": 8, "region": 12, "schooling": 5, "sex": 2}
    shared = rng.random(1_000_000)
    frame = pd.DataFrame(
        {
            n: np.array([f"{n}{i}" for i in range(k)])[
                ((0.4 * shared + 0.6 * rng.random(shared.size)) * k).astype(int)
            ]
            for n, k in levels.items()
        }
    )
    margins = {name: pd.Series(1e7 / k, frame[name].unique()) for name, k in levels.items()}

    def loop():
        weights = pd.Series(1.0, frame.index)
        while True:
            errors = []
            for name, targets in margins.items():
                factors = targets / weights.groupby(frame[name]).sum()
                weights *= frame[name].map(factors)
                errors.append((factors - 1).abs().max())
            if max(errors) < 1e-10:
                return weights.values

    return Job(
        lambda: pes.rake_weights(frame, margins),
        {"pandas loop": loop},
        lambda dt, peer: (
            f"differ by {np.abs(dt['estimate']['weights'].values / peer - 1).max():.0e}"
        ),
    )


def documents(rows=780_000, test=23_000, columns=47_000, length=75):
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
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 10) + pes.linear_map(parts[0], pm.Normal("b", shape=columns))
        pm.Bernoulli("y", logit_p=eta, observed=parts[1])
    return model, *parts


@job("five passes of SGD, 780,000 x 47,000", 3)
def sgd_passes():
    from sklearn.linear_model import SGDClassifier

    model, x, y, _, _ = documents()

    def accuracy(dt, peer):
        ours = dt["map_estimates"].isel(prior_scale=0)
        pairs = (ours["b"].values, ours["a"].item()), (peer.coef_[0], peer.intercept_[0])
        costs = [log_loss(x @ b + a, y) + b @ b / (2 * len(y)) for b, a in pairs]
        return f"objective {costs[0]:.5f} against {costs[1]:.5f}"

    return Job(
        lambda: pes.map_path(model, scales=1, solver=pes.SGD(5), stats=False, **QUIET),
        {
            "`SGDClassifier`": lambda: SGDClassifier(
                "log_loss", alpha=1 / len(y), max_iter=5, tol=None
            ).fit(x, y)
        },
        accuracy,
    )


@job("SGD to the exact test loss, 780,000 x 47,000", 10)
def sgd_to_test_loss():
    from sklearn.linear_model import LogisticRegression

    model, x, y, x_test, y_test = documents()

    def accuracy(dt, peer):
        ours = dt["map_estimates"].isel(prior_scale=0)
        losses = (
            log_loss(x_test @ ours["b"].values + ours["a"].item(), y_test),
            log_loss(peer.decision_function(x_test), y_test),
        )
        return f"test loss {losses[0]:.4f} against {losses[1]:.4f}"

    return Job(
        lambda: pes.map_path(model, scales=1, solver=pes.SGD(), stats=False, **QUIET),
        {
            "L-BFGS": lambda: LogisticRegression(max_iter=1000, tol=1e-6).fit(x, y),
            "liblinear": lambda: LogisticRegression(solver="liblinear").fit(x, y),
        },
        accuracy,
    )


def _stream(rows, chunk, floor="auto"):
    from river import linear_model

    x, y = dataset(rows, 10, "bernoulli")
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Data("X", x[:10]) @ pm.Normal("b", shape=10)
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("labels", y[:10]))
    records = [dict(enumerate(row)) for row in x.tolist()]

    def ours():
        stream = pes.Stream(model, floor=floor)
        for first in range(0, rows, chunk):
            stream.update({"X": x[first : first + chunk], "labels": y[first : first + chunk]})

    def by_river():
        learner = linear_model.LogisticRegression()
        for record, label in zip(records, y.tolist(), strict=True):
            learner.predict_proba_one(record)
            learner.learn_one(record, label)

    return Job(ours, {"river": by_river})


@job("`Stream`, 200,000 rows in chunks of 5,000", 20)
def stream_chunks():
    return _stream(200_000, 5000)


@job("the same with a fixed floor", 20)
def stream_fixed():
    return _stream(200_000, 5000, 0.01)


@job("`Stream`, 10,000 rows one at a time", 1)
def stream_rows():
    return _stream(10_000, 1)


@job("`report` of the demo", 1)
def demo_report():
    model, folder = pes.datasets.diabetes_model(), Path(tempfile.mkdtemp())
    dt = pes.study(model)
    return Job(
        lambda: pes.report(dt, folder / "report.html"),
        {"its `study`": lambda: pes.study(model, **QUIET)},
    )


@job("`compare`, `check_stopping`, `implied_model`, `predict`, `tradeoff`, `save`, `load`")
def other_verbs():
    model, path = pes.datasets.diabetes_model(), Path(tempfile.mkdtemp()) / "result.nc"
    dt = pes.fit(model)

    def ours():
        for verb in (pes.compare, pes.implied_model, pes.predict, pes.tradeoff):
            verb(dt, model)
        pes.save(pes.check_stopping(dt, model), path)
        return pes.summary(pes.load(path))

    return Job(ours)


def _command(*arguments):
    return lambda: subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ
    )


@job("`from pm_earlystop import fit`, which loads PyMC", 1 / 1.2)
def importing():
    return Job(
        _command("-c", "from pm_earlystop import fit"),
        {"`import pymc`": _command("-c", "import pymc")},
    )


@job("`pm-earlystop --help`")
def command_help():
    return Job(_command(Path(sys.executable).with_name("pm-earlystop"), "--help"))


@job("`pm-earlystop demo`, with its report")
def command_demo():
    return Job(
        _command(
            Path(sys.executable).with_name("pm-earlystop"),
            "demo",
            "-o",
            Path(tempfile.mkdtemp()) / "demo.html",
        )
    )
