"""Convolution as an operator, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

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
