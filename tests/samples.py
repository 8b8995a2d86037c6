"""One small result of each kind, made once."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm

import pm_earlystop as pes

AWKWARD = ["<img src=x onerror=alert(1)>", "$\\nope{$", "a/b|c", "年齢"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = X @ [1.0, -1, 0.4, 0] + RNG.normal(size=60)


def awkward_model():
    with pm.Model(
        coords={"iteration": AWKWARD, "name/day": pd.date_range("2020", periods=60, tz="UTC")}
    ) as model:
        slopes = pm.Normal("<img> $b$|g", dims="iteration")
        mean = pm.Deterministic(
            "prior_scale", pm.Normal("scale") + pm.Data("X", X) @ slopes, dims="name/day"
        )
        pm.Normal("y", mean, pm.HalfNormal("rule"), observed=Y, dims="name/day")
    return model


@cache
def everything():
    model, options = awkward_model(), {"random_seed": 0, "progressbar": False}
    study = pes.study(
        model,
        truth={"scale": 0, "<img> $b$|g": [1, -1, 0.4, 0]},
        draws=200,
        replicates=20,
        **options,
    )
    return pes.combine(
        pes.tradeoff(study, model, data={"X": X[:20], "y": Y[:20]}),
        pes.calibrate(model, replicates=20, **options),
        pes.sensitivity(
            model,
            scales=[0.01, 0.1, 10],
            starts={AWKWARD[0]: {"<img> $b$|g": 1}},
            draws=400,
            **options,
        ),
        pes.learning_curve(model, repeats=2, sizes=[15, 45], **options),
    )


@cache
def one_point():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1, observed=[0.5, -0.5, 0.2])
    return pes.compare(pes.fit(model, stop="chi2"), model)


@cache
def no_path():
    """The start is already the maximum."""
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), 1, observed=[0.5, -0.5, 0.0])
        return pes.study(random_seed=0, replicates=10)


@cache
def image(shape=(12, 14)):
    counts = np.random.default_rng(0).poisson(4 + 30 * (np.indices(shape).sum(0) % 7 == 0))
    with pm.Model():
        kernel = np.ones((3,) * len(shape)) / 3 ** len(shape)
        pm.Poisson("y", pes.convolve(pm.HalfFlat("x", shape=shape), kernel), observed=counts)
        return pes.compare(pes.fit(start={"x": 8}, random_seed=0))


@cache
def raked():
    frame = pd.DataFrame({"u": list("aabbab"), "v": list("xyxyxx")})
    return pes.rake_weights(
        frame, {"u": {"a": 0.7, "b": 0.3}, "v": {"x": 0.5, "y": 0.5}}, sample_sizes=200
    )


def stream():
    learner = pes.Stream(awkward_model())
    learner.update({"X": X, "y": Y})
    return learner


@cache
def modes():
    return pes.map_path(awkward_model(), scales=[0, 1, np.inf])


KINDS = {
    "everything": everything,
    "one_point": one_point,
    "no_path": no_path,
    "image": image,
    "raked": raked,
    "modes": modes,
    "stream": lambda: stream().result(),
}
