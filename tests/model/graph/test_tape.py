"""Jacobians from the tape against finite differences."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import optimize, sparse

from pm_earlystop.core.linalg.matrices import dense
from pm_earlystop.model.graph.derivatives import Order
from pm_earlystop.model.graph.duals import Dual, linearize
from pm_earlystop.model.graph.tape import Tape

RNG = np.random.default_rng(0)
M, BATCH = RNG.normal(size=(3, 3)), RNG.normal(size=(4, 2, 3))

EXPRESSIONS = {
    "index": (lambda x: x[[0, 0, 1], ::-1].T * 2 - 1, Order.AFFINE),
    "update": (lambda x: pt.zeros((4, 3))[[1, 1]].inc(x)[0].set(x[0]), Order.AFFINE),
    "join": (
        lambda x: pt.concatenate([x, pt.ones((1, 3)), -x]).cumsum(axis=0).sum(axis=1),
        Order.AFFINE,
    ),
    "products": (lambda x: pt.dot(M[:2, :2], x) @ M, Order.AFFINE),
    "batched": (lambda x: BATCH @ x.T, Order.AFFINE),
    "einsum": (lambda x: pt.einsum("bij,ij->bi", BATCH, x), Order.AFFINE),
    "both_sides": (lambda x: x @ x.T / pt.exp(x[0, 0]), Order.SMOOTH),
    "special": (lambda x: pt.gammaln(x**2 + 1) * pt.erf(x) + pt.softplus(x) ** x, Order.SMOOTH),
    "linear_algebra": (
        lambda x: pt.linalg.solve(pt.linalg.cholesky(x @ x.T + pt.eye(2)), x),
        Order.SMOOTH,
    ),
    "branch": (lambda x: pt.switch(x > 0, pt.log(x), x), Order.KINKED),
    "scan": (
        lambda x: pytensor.scan(lambda a, b: pt.sin(a + b), x, x[0], return_updates=False),
        Order.KINKED,
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_the_jacobian_matches_finite_differences(name, storage):
    build, order = EXPRESSIONS[name]
    x, at = pt.tensor(shape=(2, 3)), np.random.default_rng(1).normal(size=(2, 3))
    tape = Tape([build(x)], [x])
    with np.errstate(all="ignore"):
        (found,) = linearize(tape, {x: Dual(at, {"x": storage(np.eye(6))})})
        expected = optimize.approx_fprime(
            at.ravel(), lambda flat: tape.run(flat.reshape(2, 3))[0].ravel(), 1e-7
        )
    np.testing.assert_allclose(dense(found.blocks["x"]), expected, atol=1e-4)
    assert found.order == order
