"""Results and streams keep the roles that release 0.1.0, which stored these files, gave them."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from helpers import roles_of

import pm_earlystop as pes

DATA, ROW = Path(__file__).parents[2] / "data", np.arange(102)
X = np.c_[np.ones(102), np.sin(ROW), np.cos(2.0 * ROW)]
ROWS = {"X": X, "group": ROW % 34, "seen": 3 + X[:, 1] + np.sin(ROW**2.0)}


def model_of(mean):
    with pm.Model() as model:
        x, group = pm.Data("X", X), pm.Data("group", ROWS["group"])
        pm.Normal("y", mean(x, group), 0.8, observed=pm.Data("seen", ROWS["seen"]))
    return model


def ones(x, group):
    return x @ pm.Normal("b", 0, 3, shape=3)


def means(x, group):
    effects = pm.Normal("u", pm.Normal("mu", 0, 3, shape=17), 0.5, shape=(2, 17))
    return x[:, 1] * pm.Normal("b") + effects.ravel()[group]


def deviations(x, group):
    effects = pm.Normal("u", pm.Normal("mu", 0, 3, shape=2), 0.5, shape=(17, 2))
    return pm.Normal("b", 0, 3) + effects.ravel()[group]


MODELS = {each.__name__: lambda each=each: model_of(each) for each in (ones, means, deviations)}


@pytest.mark.parametrize(
    ("name", "variable", "continued"),
    [
        ("ones", "b", [3.008761063474692, 1.0192915009609647]),
        ("means", "mu", [2.4085294358872793, 2.6418094071213094]),
        ("deviations", "mu", [0.9187558941128147, 1.0535182073049485]),
    ],
)
def test_a_stream_continues_as_that_release_continued_it(name, variable, continued):
    model = MODELS[name]()
    pes.Stream.load(DATA / f"stream_1_{name}.npz", model).save("again.npz")
    stream = pes.Stream.load("again.npz", model)
    assert roles_of(stream.result()) != roles_of(pes.fit(model))
    stream.update(ROWS)
    np.testing.assert_allclose(stream.estimate[variable][:2], continued, rtol=1e-9)


def test_a_result_is_checked_under_its_own_roles():
    stored = pes.load(DATA / "format_1_ones.nc")
    dt = pes.check_stopping(pes.compare(stored, MODELS["ones"]()), MODELS["ones"]())
    assert roles_of(dt) == {"b": "shrunk"}
    np.testing.assert_allclose(dt["estimate"]["b"], stored["estimate"]["b"])
