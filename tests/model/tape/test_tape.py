"""Values, Jacobians and orders from the tape against PyTensor's own."""

import pickle

import bambi
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.sparse import as_sparse_variable, csr_from_dense, dense_from_sparse, structured_dot
from pytensor.tensor.signal import convolve1d
from scipy import sparse, special
from scipy.sparse.linalg import aslinearoperator

import pm_earlystop as pes
from pm_earlystop.core.linalg.matrices import dense, is_operator
from pm_earlystop.model.tape import derivatives
from pm_earlystop.model.tape.derivatives import Dual, Order
from pm_earlystop.model.tape.differences import by_differences
from pm_earlystop.model.tape.duals import linearize
from pm_earlystop.model.tape.tape import Tape, evaluate

RNG = np.random.default_rng(0)
M, BATCH = RNG.normal(size=(3, 3)), RNG.normal(size=(4, 2, 3))
AT = np.random.default_rng(1).normal(size=(2, 3))
DOSE, THIN = np.array([3, 200, 255], "uint8"), sparse.csr_matrix(np.triu(M))
AFFINE, SMOOTH, KINKED = Order

EXPRESSIONS = {
    "index": (lambda x: x[[0, 0, 1], ::-1].T * 2 - 1, AFFINE),
    "update": (lambda x: pt.zeros((4, 3))[[1, 1]].inc(x)[0].set(x[0]), AFFINE),
    "join": (lambda x: pt.concatenate([x, pt.ones((1, 3)), -x]).cumsum(axis=0).sum(axis=1), AFFINE),
    "integer_joined": (lambda x: M @ pt.concatenate([[1], x[0, :2]]), AFFINE),
    "integer_stacked": (lambda x: pt.stack([7, x[0, 0], pt.constant(True)]), AFFINE),
    "products": (lambda x: pt.dot(M[:2, :2], x) @ M, AFFINE),
    "sparse_left": (lambda x: structured_dot(as_sparse_variable(THIN), x.T), AFFINE),
    "sparse_right": (lambda x: pytensor.sparse.dot(x, as_sparse_variable(THIN)), AFFINE),
    "batched": (lambda x: BATCH @ x.T, AFFINE),
    "einsum": (lambda x: pt.einsum("bij,ij->bi", BATCH, x), AFFINE),
    "shape_only": (lambda x: pt.zeros_like(abs(x)) + x * pt.exp(x).shape[1], AFFINE),
    "convolved": (lambda x: convolve1d(x.ravel(), M[0], mode="same"), AFFINE),
    "convolved_rows": (lambda x: convolve1d(x, M[:2, :2]), AFFINE),
    "solved": (lambda x: pt.linalg.solve(M, x, b_ndim=1), AFFINE),
    "padded": (lambda x: pt.pad(x, 1, constant_values=2), AFFINE),
    "almost_nowhere": (lambda x: pt.switch(pt.eq(pt.exp(x), 9), 0, x), AFFINE),
    "fixed_choice": (lambda x: pytensor.ifelse(x.shape[0] > 1, 2 * x, pt.exp(x)), AFFINE),
    "both_sides": (lambda x: x @ x.T / pt.exp(x[0, 0]), SMOOTH),
    "both_convolved": (lambda x: convolve1d(x[0], x[1]), SMOOTH),
    "uint8": (lambda x: DOSE / (x + DOSE) + x * DOSE * DOSE, SMOOTH),
    "boolean": (lambda x: (DOSE > 5) / (x + (DOSE > 5)), SMOOTH),
    "special": (lambda x: pt.gammaln(x**2 + 1) * pt.erf(x) + pt.softplus(x) ** x, SMOOTH),
    "polygamma": (lambda x: pt.polygamma(np.arange(3), 1 + x**2), SMOOTH),
    "incomplete": (lambda x: pt.gammainc(1 + x**2, 2.1) + pt.betainc(2.1, 1 + x**2, 0.3), SMOOTH),
    "prod": (lambda x: (x - [[0], [AT[1, 1]]]).prod(axis=1) + x.prod(), SMOOTH),
    "cumprod": (lambda x: x.cumprod(axis=1) + x.cumprod(axis=0), SMOOTH),
    "softmax": (lambda x: pt.special.softmax(x, 1) + pt.special.log_softmax(x, 0), SMOOTH),
    "logsumexp": (lambda x: pt.logsumexp(x, axis=0) + pt.logaddexp(x[0], x[1]), SMOOTH),
    "xlogy": (lambda x: pt.special.xlogy(x, x**2), SMOOTH),
    "linear_algebra": (
        lambda x: pt.linalg.solve(pt.linalg.cholesky(x @ x.T + pt.eye(2)), x),
        SMOOTH,
    ),
    "batched_algebra": (
        lambda x: pt.linalg.solve(pt.eye(3) * 9 + x[:, None] * M, x[:1], b_ndim=1),
        SMOOTH,
    ),
    "both_solved": (lambda x: pt.linalg.solve(M + x[0], x[1]), SMOOTH),
    "two_outputs": (lambda x: pt.mul(*pt.linalg.eigh(x @ x.T)) ** 2, SMOOTH),
    "branch": (lambda x: pt.switch(x > 0, pt.exp(x), x), KINKED),
    "equal_sign": (lambda x: x * pt.eq(pt.sign(x), 1), KINKED),
    "equal_here": (lambda x: x * pt.neq(x, AT), KINKED),
    "quotient": (lambda x: x + x // 0.25, KINKED),
    "counted": (lambda x: x * x[x > 0].shape[0], KINKED),
    "choice": (lambda x: pytensor.ifelse(x.sum() > 0, 2 * x, pt.exp(x)), KINKED),
    "median": (lambda x: pt.median(x, axis=1) + pt.median(x), KINKED),
    "extremes": (lambda x: x.sort(axis=1) * x.max(axis=0) - x.min(), KINKED),
}


def pytensors(output, x, at):
    """The value and the Jacobian."""
    weights = output.type()
    row = pt.grad(None, x, known_grads={output: weights})
    with pytensor.config.change_flags(cxx=""):
        function = pytensor.function([x, weights], row, Mode("py", None), on_unused_input="ignore")
        value = pytensor.function([x], output, Mode("py", None))(at)
    rows = [function(at, unit.reshape(value.shape)).ravel() for unit in np.eye(value.size)]
    return value, np.array(rows)


def carried(output, x, at=AT, storage=np.asarray):
    return linearize(Tape([output], [x]), {x: Dual(at, {"x": storage(np.eye(at.size))})})[0]


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_value_and_the_jacobian_are_pytensors(name, monkeypatch):
    build, order = EXPRESSIONS[name]
    x = pt.tensor(shape=(2, 3))
    value, jacobian = pytensors(build(x), x, AT)
    for limit in (derivatives.DENSE_LIMIT, 150):
        monkeypatch.setattr(derivatives, "DENSE_LIMIT", limit)
        for storage in (np.asarray, sparse.csr_array, aslinearoperator):
            found = carried(build(x), x, AT, storage)
            block = found.blocks["x"]
            np.testing.assert_allclose(found.value, value, rtol=1e-12)
            np.testing.assert_allclose(block @ np.eye(6), jacobian, rtol=1e-9, atol=1e-12)
            np.testing.assert_allclose(
                block.T @ np.eye(value.size), jacobian.T, rtol=1e-9, atol=1e-12
            )
            assert found.order == order


BEYOND_PYTENSOR = {
    "last_increment": lambda x: pt.inc_subtensor(
        x[[0, 0, 1]], x[[1, 0, 1]] ** 2, ignore_duplicates=True
    ),
    "last_setting": lambda x: x[[0, 0]].set(x**2),
    "maximum_of_copies": lambda x: x[[0, 0]].max(axis=0),
    "cumprod_of_zeros": lambda x: (x - AT * [[1, 0, 0], [0, 1, 1]]).cumprod(axis=1),
    "bessel_order": lambda x: pt.jv(x, 2.0),
    "complex": lambda x: abs(x[0] + 1j * x[1]),
    "sparse_values": lambda x: dense_from_sparse(csr_from_dense(x**2)),
    "second_of_prod": lambda x: pt.grad((x.prod(axis=1) ** 2).sum(), x),
    "second_of_gammainc": lambda x: pt.grad(pt.gammainc(1 + x**2, np.float64(2)).sum(), x),
    "second_of_sort": lambda x: pt.grad((x.sort() ** 3 * M[0]).sum(), x),
}


@pytest.mark.parametrize("name", BEYOND_PYTENSOR)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, aslinearoperator])
def test_where_pytensors_gradient_is_missing_or_wrong_ours_follows_its_values(name, storage):
    x = pt.tensor(shape=(2, 3))
    output = BEYOND_PYTENSOR[name](x)
    found = carried(output, x, AT, storage)
    (expected,) = by_differences(Tape([output], [x]), {x: Dual(AT, {"x": np.eye(6)})})
    np.testing.assert_allclose(found.value, output.eval({x: AT}, mode=Mode("py", None)), rtol=1e-10)
    np.testing.assert_allclose(dense(found.blocks["x"]), expected.blocks["x"], atol=1e-7)


def test_an_unused_branch_has_no_effect():
    x = pt.tensor(shape=(2, 3))
    for storage in (np.asarray, sparse.csr_array, aslinearoperator):
        block = carried(pt.switch(x > 0, pt.sqrt(x), x), x, AT, storage).blocks["x"]
        slopes = np.where(AT > 0, 0.5 / np.sqrt(np.abs(AT)), 1).ravel()
        np.testing.assert_allclose([block @ np.ones(6), block.T @ np.ones(6)], [slopes] * 2)
    shared, far = pt.exp(x), pt.constant(9)
    failing = shared.ravel()[far] + pt.constant(M).ravel()[far + 9]
    tape = Tape([shared.sum() + pytensor.ifelse(x.size > 9, failing, shared[0, 0])], [x])
    assert pickle.loads(pickle.dumps(tape)).run(AT)[0] == np.exp(AT).sum() + np.exp(AT[0, 0])


ALONG_ROWS = {
    "prod": lambda x: x.prod(axis=1),
    "cumprod": lambda x: x.cumprod(axis=1),
    "cumsum": lambda x: x.cumsum(axis=1),
    "median": lambda x: pt.median(x, axis=1),
    "max": lambda x: x.max(axis=1),
    "logsumexp": lambda x: pt.logsumexp(x, axis=1),
    "softmax": lambda x: pt.special.softmax(x, axis=1),
    "solve": lambda x: pt.linalg.solve(M, x, b_ndim=1),
}


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_an_operation_along_rows_has_a_sparse_derivative(name):
    x, at = pt.dmatrix(), RNG.normal(size=(20_000, 3))
    seed = Dual(at, {"x": sparse.eye_array(at.size, format="csr")})
    block = linearize(Tape([ALONG_ROWS[name](x)], [x]), {x: seed})[0].blocks["x"]
    assert not is_operator(block)
    assert block.nnz <= 3 * at.size


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_single_precision_is_computed_in_double(dtype):
    x, at = pt.tensor(dtype=dtype, shape=(2, 3)), AT + 1e-10
    joined = pt.concatenate([x[0], pt.stack([x[1, 0], x[1].sum(), x[1].prod()])])
    scaled = (joined.astype("float64") / 3).astype(dtype) * pt.log(pt.constant(7, dtype="int8"))
    found = carried(pt.special.softmax(scaled.cumsum(), axis=0), x, at)
    entries = np.array([*at[0], at[1, 0], at[1].sum(), at[1].prod()])
    expected = special.softmax(np.cumsum(entries / 3 * np.log(7)))
    np.testing.assert_allclose(found.value, expected, rtol=1e-14)
    assert evaluate(x * x, {x: AT.astype(dtype)}).dtype == float


def test_linear_algebra_declared_in_single_precision_is_computed_in_double():
    x = pt.fmatrix()
    found = evaluate(pt.linalg.solve(pt.linalg.cholesky(x @ x.T)[None], x[None]), {x: AT})
    np.testing.assert_allclose(found[0], np.linalg.solve(np.linalg.cholesky(AT @ AT.T), AT), 1e-13)


def test_bambis_stopping_ratio_finds_its_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    stops = rng.random((3000, 3)) < special.expit(np.array([-1, 0, 0.5]) - 0.8 * x[:, None])
    grade = pd.Categorical(np.argmax(np.c_[stops, np.ones(3000)], axis=1), ordered=True)
    model = bambi.Model("grade ~ 0 + x", pd.DataFrame({"grade": grade, "x": x}), family="sratio")
    assert pes.fit(model)["estimate"]["x"].item() == pytest.approx(0.8, abs=0.15)
