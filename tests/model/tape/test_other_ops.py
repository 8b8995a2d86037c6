"""Operations that have no rule: users' own, differential equations and loops."""

from collections import Counter

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.gradient import disconnected_type
from pytensor.graph.op import Op, _NoPythonOp
from pytensor.link.c.op import _NoPythonCOp
from pytensor.scan.utils import until
from pytensor.tensor.signal import convolve1d
from scipy import linalg, sparse, special
from scipy.sparse.linalg import aslinearoperator

from pm_earlystop.core.linalg.matrices import dense, is_operator
from pm_earlystop.model.tape import derivatives, steps, tape
from pm_earlystop.model.tape.derivatives import Dual, Order
from pm_earlystop.model.tape.differences import by_differences
from pm_earlystop.model.tape.duals import linearize
from pm_earlystop.model.tape.tape import Tape, evaluate

RNG = np.random.default_rng(0)
X, AT, SERIES = RNG.normal(size=(40, 3)), np.array([0.3, -0.5, 0.8]), RNG.normal(size=12)
x = pt.dvector(shape=(3,))


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Counts the calls of each black box, and compilations."""
    counts, function = Counter(), pytensor.function
    monkeypatch.setattr(Box, "calls", counts)
    steps._compiled.cache_clear()

    def counted(*arguments, **options):
        counts["compile"] += 1
        return function(*arguments, **options)

    monkeypatch.setattr(pytensor, "function", counted)
    return counts


class Box(Op):
    """A NumPy function, with a gradient only if one is given."""

    calls = None
    operator = "an attribute that means nothing here"

    def __init__(self, name, function, itypes, otypes, gradient=None):
        self.name, self.function, self.gradient = name, function, gradient
        self.itypes, self.otypes = itypes, otypes

    def perform(self, node, inputs, outputs):
        self.calls[self.name] += 1
        results = self.function(*inputs)
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result

    def pullback(self, inputs, outputs, cotangents):
        if self.gradient is None:
            raise NotImplementedError
        return self.gradient(*inputs, *cotangents)


def carried(output, at=AT, storage=np.asarray, by=linearize, variable=x):
    return by(Tape([output], [variable]), {variable: Dual(at, {0: storage(np.eye(at.size))})})[0]


def log_likelihood():
    score = Box("score", lambda b: -X.T @ np.exp(X @ b), [pt.dvector], [pt.dvector])
    value = lambda b: -float(np.exp(X @ b).sum())  # noqa: E731
    return Box("value", value, [pt.dvector], [pt.dscalar], lambda b, g: [g * score(b)])


def test_a_black_box_log_likelihood_takes_one_call_of_it_and_of_its_gradient(calls):
    found = carried(log_likelihood()(x))
    np.testing.assert_allclose(found.blocks[0], [-X.T @ np.exp(X @ AT)], rtol=1e-14)
    assert (calls, found.order) == ({"value": 1, "score": 1}, Order.SMOOTH)


def test_a_gradient_without_a_gradient_gives_a_hessian(calls):
    found = carried(pt.grad(log_likelihood()(x), x))
    np.testing.assert_allclose(found.blocks[0], -X.T * np.exp(X @ AT) @ X, rtol=1e-9)
    assert calls["score"] == 1 + 4 * 3


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("kind", ["pullback", "jacobian", "none"])
def test_a_black_box_with_many_outputs(kind, storage, calls):
    pull = Box("gradient", lambda b, g: X.T @ (g * np.cos(X @ b)), [pt.dvector] * 2, [pt.dvector])
    whole = Box("gradient", lambda b: np.cos(X @ b)[:, None] * X, [pt.dvector], [pt.dmatrix])
    gradient, tolerance, expected = {
        "pullback": (lambda b, g: [pull(b, g)], 1e-14, {"value": 1, "gradient": 40}),
        "jacobian": (lambda b, g: [g @ whole(b)], 1e-14, {"value": 1, "gradient": 1}),
        "none": (None, 1e-9, {"value": 13}),
    }[kind]
    box = Box("value", lambda b: np.sin(X @ b), [pt.dvector], [pt.dvector], gradient)
    found = carried(box(x), AT, storage)
    np.testing.assert_allclose(dense(found.blocks[0]), np.cos(X @ AT)[:, None] * X, atol=tolerance)
    assert (calls, found.order) == (expected, Order.SMOOTH)


def test_an_op_that_returns_its_own_gradient_is_called_once(calls):
    both = lambda b: (np.sin(b).sum(), np.cos(b))  # noqa: E731
    box = Box("value", both, [pt.dvector], [pt.dscalar, pt.dvector])
    box.gradient = lambda b, g, unused: [g * box(b)[1]]
    np.testing.assert_array_equal(carried(box(x)[0]).blocks[0], [np.cos(AT)])
    assert calls == {"value": 1}
    np.testing.assert_allclose(carried(box(x)[1]).blocks[0], np.diag(-np.sin(AT)), atol=1e-9)


def test_an_op_with_only_a_pushforward():
    class Cube(Box):
        def pushforward(self, inputs, outputs, tangents):
            return [3 * inputs[0] ** 2 * tangents[0]]

    found = carried(Cube("value", lambda b: b**3, [pt.dvector], [pt.dvector])(x))
    np.testing.assert_array_equal(found.blocks[0], np.diag(3 * AT**2))


def test_an_op_whose_gradient_is_cut_off_is_differenced():
    box = Box("value", np.sin, [pt.dvector], [pt.dvector], lambda b, g: [disconnected_type()])
    np.testing.assert_allclose(carried(box(x)).blocks[0], np.diag(np.cos(AT)), atol=1e-9)


def test_a_wrapped_function_of_two_inputs():
    @pytensor.wrap_py([pt.dvector, pt.dscalar, pt.lscalar], [pt.dvector])
    def curve(b, scale, power):
        return scale * b**power

    found = carried(curve(x, x[0] * 1e6, pt.constant(2, dtype="int64")))
    expected = 1e6 * (np.diag(2 * AT * AT[0]) + np.outer(AT**2, [1, 0, 0]))
    np.testing.assert_allclose(found.blocks[0], expected, rtol=1e-8)


def test_a_linear_op_is_affine_and_becomes_a_matrix_once(calls):
    adjoint = Box("adjoint", lambda g: X.T @ g, [pt.dvector], [pt.dvector])
    box = Box("value", lambda b: X @ b + 1, [pt.dvector], [pt.dvector], lambda b, g: [adjoint(g)])
    recorded = Tape([box(x)], [x])
    for at in (AT, 5 * AT):
        calls.clear()
        (found,) = linearize(recorded, {x: Dual(at, {0: np.eye(3)})})
        np.testing.assert_array_equal(found.blocks[0], X)
        assert found.order == Order.AFFINE
    assert calls == {"value": 1}


def test_a_constant_gradient_does_not_make_an_op_affine():
    rounded = OpFromGraph([x], [pt.round(x)], pullback=lambda inputs, outputs, g: [2 * g[0]])
    found = carried(rounded(x))
    np.testing.assert_array_equal(found.value, np.round(AT))
    np.testing.assert_array_equal(found.blocks[0], 2 * np.eye(3))
    assert found.order != Order.AFFINE


def test_a_large_linear_op_becomes_an_operator(monkeypatch):
    monkeypatch.setattr(derivatives, "DENSE_LIMIT", 1000)
    signal, matrix = pt.dvector(), linalg.convolution_matrix(AT, 50, "full")
    found = carried(convolve1d(signal, AT), np.ones(50), sparse.csr_array, variable=signal)
    assert is_operator(found.blocks[0])
    np.testing.assert_allclose(found.blocks[0] @ np.eye(50), matrix, atol=1e-15)
    np.testing.assert_allclose(found.blocks[0].T @ np.eye(52), matrix.T, atol=1e-15)


def test_an_op_that_insists_on_single_precision_is_given_it():
    def double(b):
        assert b.dtype == "float32"
        return 2 * b

    box = Box("value", double, [pt.fvector], [pt.fvector], lambda b, g: [2 * g])
    found = carried(box(x.astype("float32")))
    assert (found.value.dtype, found.order) == (float, Order.AFFINE)
    np.testing.assert_array_equal(found.blocks[0], 2 * np.eye(3))


class OnlyThunk(_NoPythonOp):
    itypes = otypes = (pt.dvector,)

    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        def thunk():
            storage_map[node.outputs[0]][0] = storage_map[node.inputs[0]][0] ** 2
            if compute_map:
                compute_map[node.outputs[0]][0] = True

        thunk.lazy = False
        return thunk


class OnlyC(_NoPythonCOp):
    itypes = otypes = (pt.dvector,)

    def c_code(self, node, name, inputs, outputs, sub):
        return f"""Py_XDECREF({outputs[0]}); {outputs[0]} =
        (PyArrayObject*) PyNumber_Multiply((PyObject*) {inputs[0]}, (PyObject*) {inputs[0]});"""


class OnlyNumba(_NoPythonOp):
    itypes = otypes = (pt.dvector,)


@pytest.mark.parametrize("kind", [OnlyThunk, OnlyC, OnlyNumba])
def test_an_op_with_no_python_implementation_runs(kind):
    if kind is OnlyC and not pytensor.config.cxx:
        pytest.skip("needs a C++ compiler")
    if kind is OnlyNumba:
        from numba import njit
        from pytensor.link.numba.dispatch import numba_funcify

        numba_funcify.register(OnlyNumba)(lambda op, **_: njit(lambda b: b * b))
    found = carried(kind()(x))
    np.testing.assert_array_equal(found.value, AT**2)
    np.testing.assert_allclose(found.blocks[0], np.diag(2 * AT), atol=1e-9)


def test_the_gradients_of_incomplete_functions_are_right():
    at, step = np.array([0.5, 3.0, 40.0]), 1e-5
    total = pt.gammainc(x, [0.2, 5.0, 30.0]) + pt.gammaincc(x, 9.0) + pt.betainc(x, 2 * x, 0.3)

    def scipys(k):
        gammas = special.gammainc(k, [0.2, 5.0, 30.0]) + special.gammaincc(k, 9.0)
        return gammas + special.betainc(k, 2 * k, 0.3)

    expected = (scipys(at + step) - scipys(at - step)) / (2 * step)
    np.testing.assert_allclose(evaluate(pt.grad(total.sum(), x), {x: at}), expected, rtol=1e-5)


def test_a_differential_equation_is_solved_once_for_its_jacobian(monkeypatch):
    times, solves = np.linspace(0.1, 2, 20), []
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        ode = pm.ode.DifferentialEquation(lambda y, t, p: p[0] * y[0], times, n_states=1, n_theta=1)
    simulate = ode._simulate
    monkeypatch.setattr(ode, "_simulate", lambda *given: solves.append(1) or simulate(*given))
    solution = ode(y0=[x[0]], theta=[x[1]])
    growth = np.exp(AT[1] * times)
    expected = np.c_[growth, AT[0] * times * growth, 0 * times]
    np.testing.assert_allclose(carried(solution).blocks[0], expected, atol=1e-6)
    assert len(solves) == 1
    hessian = carried(pt.grad(solution.sum(), x)).blocks[0]
    assert hessian[1, 1] == pytest.approx(AT[0] * times**2 @ growth, rel=1e-4)


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


def two_lags(b):
    lags = {"initial": b[:2], "taps": [-2, -1]}
    return scan(lambda e, u, v: pt.sin(b[0] * u) + b[1] * v + e * b[2], SERIES, [lags])


LOOPS = {
    "linear": (lambda b: scan(lambda e, u: e * u + b[0], SERIES, [b[1]]), Order.AFFINE),
    "counter": (
        lambda b: scan(lambda t, u: (t * 0.9, u + t * b), None, [np.array(1.0), b], n_steps=5)[1],
        Order.AFFINE,
    ),
    "two_lags": (two_lags, Order.SMOOTH),
    "mapped": (lambda b: scan(lambda row: pt.exp(row @ b), pt.as_tensor(X) + b), Order.SMOOTH),
    "matrix": (
        lambda b: scan(lambda u: pt.tanh(pt.outer(b, b) @ u + 1), None, [b], n_steps=6),
        Order.SMOOTH,
    ),
    "nested": (
        lambda b: scan(lambda u: two_lags(u)[-3:] / 3, None, [b], n_steps=2),
        Order.SMOOTH,
    ),
    "gradient": (lambda b: pt.grad((two_lags(b) ** 2).sum(), b), Order.SMOOTH),
    "kinked": (lambda b: scan(lambda e, u: abs(u * b[0] + e), SERIES, [b[1]]), Order.KINKED),
    "growing": (
        lambda b: scan(lambda t: pt.sin(b[: t + 1]).sum(), pt.arange(3)),
        Order.KINKED,
    ),
    "until": (
        lambda b: scan(lambda u: (u * (1 + b[0]), until(u > 2)), None, [b[2]], n_steps=30),
        Order.KINKED,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_short_scan_and_its_jacobian_compile_nothing(name, calls):
    build, order = LOOPS[name]
    output = build(x)
    expected = carried(output, by=by_differences).blocks[0]
    for storage in (np.asarray, sparse.csr_array, aslinearoperator):
        found = carried(output, AT, storage)
        np.testing.assert_allclose(dense(found.blocks[0]), expected, rtol=1e-7, atol=1e-8)
        np.testing.assert_allclose(
            found.blocks[0].T @ found.value.ravel(), found.value.ravel() @ expected, 1e-7
        )
        assert found.order == order
    assert not calls
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        value = output.eval({x: AT}, mode=Mode("py", None))
    np.testing.assert_allclose(found.value, value, rtol=1e-13)


def test_a_scan_that_runs_often_is_compiled_once(calls, monkeypatch):
    output = two_lags(x)
    expected = carried(output)
    monkeypatch.setattr(tape, "_INTERPRETED_NODES", 0)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        for _ in range(2):
            np.testing.assert_allclose(carried(output).blocks[0], expected.blocks[0], atol=1e-14)
    assert calls == {"compile": 1}


def test_a_marginal_gaussian_process_has_the_exact_gradient_and_a_hessian():
    places, y = np.linspace(0, 10, 200)[:, None], RNG.normal(size=200)
    kernel = pt.exp(x[0]) * pm.gp.cov.ExpQuad(1, pt.exp(x[1]))(places) + pt.exp(x[2]) * pt.eye(200)
    density = pm.logp(pm.MvNormal.dist(np.zeros(200), kernel), y)
    gradient = pt.grad(density, x)
    np.testing.assert_allclose(carried(density).blocks[0][0], evaluate(gradient, {x: AT}), 1e-10)
    expected = carried(gradient, by=by_differences).blocks[0]
    np.testing.assert_allclose(carried(gradient).blocks[0], expected, rtol=1e-6)
