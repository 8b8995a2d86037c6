"""Expressions that are easy to misread, and the net that catches a misreading."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import assert_is_pymcs_maximum, roles_of
from pytensor import scalar as ps
from pytensor.tensor.signal import convolve1d

import pm_earlystop as pes
from pm_earlystop.core.families.counts import Poisson
from pm_earlystop.model.outcomes import family
from pm_earlystop.model.problem import design, self_check
from pm_earlystop.model.reader import read
from pm_earlystop.model.tape.rules import elementwise

RNG = np.random.default_rng(0)
X, GROUP, NOISE = RNG.normal(size=(60, 3)), np.arange(60) % 2, 0.3 * RNG.normal(size=60)
DOSE = RNG.integers(200, size=60).astype(np.uint8)
KERNEL = np.array([0.2, 0.5, 0.3])


def rectified(eta):
    return eta * pt.eq(pt.sign(eta), 1)


MEANS = {
    "switch on a group": lambda b: pt.switch(pt.eq(GROUP, 0), b[0] * X[:, 0], b[1] * X[:, 0]),
    "integer constant in a join": lambda b: X @ pt.concatenate([[1], b]),
    "equality of a sign": lambda b: rectified(X[:, :2] @ b),
    "uint8 data": lambda b: b[0] * DOSE / (40 * b[1] ** 2 + DOSE),
    "boolean data": lambda b: b[0] * X[:, 0] + 4 * (GROUP > 0) / (b[1] ** 2 + (GROUP > 0)),
    "ignored duplicates": lambda b: (
        X @ pt.inc_subtensor(pt.zeros(3)[[0, 0, 1]], b[[1, 0, 1]], ignore_duplicates=True)
    ),
    "product": lambda b: pt.prod(1 + 0.3 * X[:, :2] * b, axis=1),
    "ifelse": lambda b: pytensor.ifelse(b[0] > 0, X[:, :2] @ b, 0.5 * X[:, :2] @ b),
    "median": lambda b: pt.median(X * pt.concatenate([b, [1.0]]), axis=1),
    "polygamma": lambda b: 5 * pt.polygamma(2, 1 + pt.exp(0.3 * X[:, :2] @ b)),
    "convolution": lambda b: convolve1d(X[:, :2] @ b, KERNEL, mode="full")[:60],
}
AFFINE = {"switch on a group", "integer constant in a join", "ignored duplicates", "convolution"}


@pytest.mark.parametrize("name", MEANS)
def test_the_tape_itself_reads_it_as_pymc_does(name):
    y = MEANS[name](pt.as_tensor([2.0, -1.0])).eval(mode="FAST_COMPILE") + NOISE
    with pm.Model() as model:
        pm.Normal("y", MEANS[name](pm.Normal("b", [1, -0.5], 2)), 0.3, observed=y)
    dt = pes.fit(model, stop=None)
    assert "notes" not in dt.attrs
    assert_is_pymcs_maximum(model, dt)
    with np.errstate(all="ignore"):
        assert read(model).roles.affine == (name in AFFINE)


def test_a_noise_that_follows_the_mean_past_a_kink_is_not_frozen():
    x = np.linspace(1, 30, 60)
    y = 3 * x + NOISE / 0.3 * np.maximum(0.3 * x, 1)
    with pm.Model() as model:
        mean = pm.Normal("b", 0, 0.1) * x
        pm.Normal("y", mean, pt.maximum(0.1 * mean, 1), observed=y)
    dt = pes.fit(model, stop=None)
    assert "notes" not in dt.attrs
    assert_is_pymcs_maximum(model, dt)


def curve():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", 2) * pt.tanh(X[:, :2] @ pm.Normal("b", [1, -1], 1))
        counts = np.random.default_rng(1).poisson(np.exp(2 + np.tanh(X[:, :2] @ [1.5, -0.5])))
        pm.Poisson("y", pt.exp(pm.Normal("a", 0, 5) + rate), observed=counts)
    return model


def scaled_rule(monkeypatch, factor):
    """Multiply the tape's derivative of tanh by ``factor`` of its argument."""
    right = elementwise._partial

    def wrong(step, values, *rest):
        tanh = isinstance(getattr(step.op, "scalar_op", None), ps.Tanh)
        return (
            right(step, values, *rest) * factor(values[0]) if tanh else right(step, values, *rest)
        )

    monkeypatch.setattr(elementwise, "_partial", wrong)


def failing(*arguments):
    raise IndexError


CORRUPTIONS = {
    "a derivative rule": lambda patch: scaled_rule(patch, lambda x: 1 + 0.05 * x),
    "a rule that raises": lambda patch: scaled_rule(patch, failing),
    "a family's score": lambda patch: patch.setattr(
        Poisson, "score", lambda self, y, eta: y - 1.02 * np.exp(eta)
    ),
    "a link": lambda patch: patch.setattr(
        family, "peeled", lambda mean, link: 0.98 * mean.owner.inputs[0]
    ),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_fit_is_right_though_part_of_our_reading_is_corrupt(name, monkeypatch):
    model = curve()
    sound = pes.fit(model, stop=None)
    CORRUPTIONS[name](monkeypatch)
    dt = pes.fit(model, stop=None)
    assert "did not agree with PyMC's" in pes.findings(dt)[-1]
    assert_is_pymcs_maximum(model, dt)
    assert roles_of(dt) == roles_of(sound)
    np.testing.assert_allclose(dt["estimate"]["b"], sound["estimate"]["b"], rtol=1e-5)


def test_a_fault_that_shows_only_far_from_the_start_is_caught_at_the_estimate(monkeypatch):
    with pm.Model() as model:
        y = 3 * np.tanh(X[:, :2] @ [2.0, -1.0]) + NOISE
        pm.Normal("y", 3 * pt.tanh(X[:, :2] @ pm.Normal("b", 0, 0.05, shape=2)), 0.3, observed=y)
    scaled_rule(monkeypatch, lambda x: np.where(np.abs(x) > 1, 1.3, 1.0))
    with np.errstate(all="ignore"):
        assert not read(model).roles.general
    dt = pes.fit(model, stop=None)
    assert "did not agree" in dt.attrs["notes"]
    assert_is_pymcs_maximum(model, dt)
    modes = pes.map_path(model, scales=[1e4])["map_estimates"]
    np.testing.assert_allclose(modes["b"][0], dt["estimate"]["b"], rtol=1e-5)
    pes.save(pes.fit(model), "fit.nc")
    checked = pes.check_stopping(pes.compare(pes.load("fit.nc"), model), model, random_seed=0)
    assert checked["checks"]["verdict"][0] == "ok"


def test_rows_that_are_all_far_out_are_still_compared(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=3), 0.01, observed=X[:, 0] + 9 + NOISE)
    right = design.Affine
    monkeypatch.setattr(design, "Affine", lambda offset, slopes: right(offset + 0.5, slopes))
    assert_is_pymcs_maximum(model, pes.fit(model, stop=None))


def test_one_wrong_column_among_many_rows_is_caught(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 30))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", shape=30), observed=x[:, 0] + rng.normal(size=300))
    right = design.Affine

    def without_the_first(offset, slopes):
        return right(offset, slopes.rescaled(np.arange(30) > 0))

    monkeypatch.setattr(self_check, "_MANY_ROWS", 100)
    monkeypatch.setattr(design, "Affine", without_the_first)
    assert_is_pymcs_maximum(model, pes.fit(model, stop=None))
