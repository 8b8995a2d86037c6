"""Jacobians by differences against the exact ones."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from pm_earlystop.model.tape.derivatives import Dual, Order
from pm_earlystop.model.tape.differences import by_differences
from pm_earlystop.model.tape.slopes import slopes_along
from pm_earlystop.model.tape.tape import Tape

FUNCTIONS = {
    "exp": (np.exp, np.exp),
    "odd": (np.tanh, lambda z: np.cosh(z) ** -2),
    "wave": (np.sin, np.cos),
    "bump": (lambda z: np.exp(-((z - 1) ** 2)), lambda z: 2 * (1 - z) * np.exp(-((z - 1) ** 2))),
    "edge": (lambda z: np.log(z + 1e-3), lambda z: 1 / (z + 1e-3)),
    "offset": (lambda z: 1e6 + z, lambda z: 1.0),
    "cancelling": (lambda z: np.exp(z) - 1, np.exp),
}


def slope(function, at):
    calls = []

    def counted(x):
        calls.append(x)
        return [function(x)]

    at = np.array(float(at))
    return slopes_along(counted, [at], [function(at)], {0: np.ones(1)})[0].item(), len(calls)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("unit", [1e-8, 1e-3, 1.0, 1e4, 1e8])
@pytest.mark.parametrize("at", [0.0, 1e-13, 0.7, 3.0])
def test_a_slope_has_eight_digits_in_any_units(name, unit, at):
    function, derivative = FUNCTIONS[name]
    found, _ = slope(lambda x: function(x / unit), at * unit)
    assert found * unit == pytest.approx(derivative(at), rel=2e-8)


@pytest.mark.parametrize("at", [0.0, 0.7, 3.0])
def test_an_ordinary_slope_takes_four_evaluations(at):
    assert slope(np.exp, at)[1] == 4


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: np.where(x >= 0, np.exp(x), np.nan), 0, 1),
        (lambda x: np.where(x <= 2, x**3, -np.inf), 2, 12),
        (lambda x: np.linalg.cholesky(np.array([[x - 1]])), 1 + 1e-6, 500),
        (lambda x: np.sin(x - 1e8), 1e8, 1),
        (lambda x: np.abs(x - 1), 1 + 1e-7, 1),
        (lambda x: np.maximum(x, 0) + 1, -1e-7, 0),
        (np.floor, 3.5, 0),
        (np.square, 0, 0),
    ],
)
def test_edges_and_kinks_nearby_do_not_spoil_a_slope(function, at, expected):
    assert slope(function, at)[0] == pytest.approx(expected, rel=1e-7, abs=0)


def test_a_function_with_single_precision_inside_keeps_four_digits():
    found, _ = slope(lambda x: np.exp(x.astype("float32")).astype(float), 0.7)
    assert found == pytest.approx(np.exp(0.7), rel=1e-4)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, aslinearoperator])
def test_differences_follow_the_seeds_and_leave_out_zero_blocks(storage):
    x, s, root = pt.dvector(), pt.dscalar(), np.array([[1.0, 0.0], [0.5, 2.0], [0.0, 3.0]])
    at = np.array([0.0, 1.0, -2.0])
    seeds = {x: Dual(at, {"x": storage(root)}), s: Dual(np.array(2.0), {"s": np.ones((1, 1))})}
    both, alone, label = by_differences(Tape([s * pt.exp(x), s**2, x > 9], [x, s]), seeds)
    np.testing.assert_allclose(both.blocks["x"], 2 * np.exp(at)[:, None] * root, rtol=1e-8)
    np.testing.assert_allclose(both.blocks["s"][:, 0], np.exp(at), rtol=1e-8)
    assert (list(alone.blocks), label.blocks, both.order) == (["s"], {}, Order.SMOOTH)
