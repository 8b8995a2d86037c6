"""Convolution as an operator, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from scipy.sparse.linalg import aslinearoperator

from pm_earlystop.core.linalg import matrices
from pm_earlystop.core.linalg.convolution import Convolution


@given(
    st.integers(0, 1000),
    st.sampled_from([(9,), (70_000,), (7, 5), (170, 150), (30, 33, 35)]),
    st.booleans(),
)
def test_convolution_is_scipys_and_passes_the_dot_product_test(seed, shape, separable):
    rng = np.random.default_rng(seed)
    sides = rng.integers(2, 7, len(shape))
    kernel = (
        np.prod(np.meshgrid(*map(rng.random, sides), indexing="ij"), 0)
        if separable
        else rng.random(sides)
    )
    x, y, operator = rng.random(shape), rng.random(np.prod(shape)), Convolution(kernel, shape)
    np.testing.assert_allclose(
        operator @ x.ravel(), signal.convolve(x, kernel, "same").ravel(), atol=1e-11
    )
    assert y @ (operator @ x.ravel()) == pytest.approx(x.ravel() @ (operator.T @ y))


@pytest.mark.parametrize(
    ("shape", "sides", "separable"),
    [((1500,), (4,), False), ((45, 41), (12, 13), True), ((45, 41), (12, 13), False)],
    ids=["direct", "separable", "fft"],
)
def test_column_squares_are_exact_under_scaling_masking_and_joining(
    shape, sides, separable, monkeypatch
):
    monkeypatch.delattr(matrices, "_probed_squares")
    rng, size = np.random.default_rng(0), np.prod(shape)
    kernel = np.outer(*map(rng.random, sides)) if separable else rng.normal(size=sides)
    rows, columns, kept = (
        rng.normal(size=size),
        rng.normal(size=size),
        rng.integers(size // 3, size=400),
    )
    beside = rng.normal(size=(400 + size, 2))

    def squares(matrix):
        scaled = matrices.scale_rows(rows, matrices.scale_columns(matrix, columns))
        stacked = matrices.join([matrices.take_rows(scaled, kept), matrix], 0)
        whole = matrices.scale_rows(beside[:, 0], matrices.join([stacked, beside], 1))
        return [matrices.column_squares(each) for each in (whole, matrices.take_rows(matrix, kept))]

    operator = Convolution(kernel, shape)
    matrix = matrices.dense(operator)
    matrix[np.abs(matrix) < 1e-13] = 0.0
    for found, expected in zip(squares(operator), squares(matrix), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("shape", "band", "error"),
    [
        ((1500, 300), 1500, 1e-12),
        ((300, 1500), 1500, 1e-12),
        ((1500, 1400), 99, 1e-12),
        ((1500, 1400), 1500, 0.1),
    ],
    ids=["narrow", "short", "banded", "full"],
)
def test_column_squares_of_an_unknown_operator(shape, band, error):
    matrix = np.triu(np.tril(np.random.default_rng(0).normal(size=shape), band), -band)
    found = matrices.column_squares(aslinearoperator(matrix))
    assert np.sqrt(np.mean((found / np.sum(matrix**2, axis=0) - 1) ** 2)) < error


def test_an_operator_that_is_used_twice_is_applied_once():
    calls = []
    whole = matrices.Products((3, 3), *[lambda columns: calls.append(1) or columns] * 2)
    for _ in range(20):
        whole = matrices.add(whole, matrices.scale_rows(np.ones(3), whole))
    assert (whole @ np.ones(3))[0] == (whole.T @ np.ones(3))[0] == 2**20
    assert len(calls) == 2
