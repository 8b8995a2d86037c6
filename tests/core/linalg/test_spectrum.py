"""Functions of matrices, against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from pm_earlystop.core.linalg.lanczos import lanczos
from pm_earlystop.core.linalg.spectrum import eigensystem, inverse_root


@given(st.integers(0, 1000))
def test_lanczos_applies_the_matrix_exponential(seed):
    rng = np.random.default_rng(seed)
    factor, vectors = rng.normal(size=(40, 60)), rng.normal(size=(3, 60))
    matrix = factor.T @ factor
    parts = lanczos(lambda rows: rows @ matrix, vectors, 60, horizon=10.0)
    ours = [each.apply(lambda values: np.exp(-0.1 * values)) for each in parts]
    np.testing.assert_allclose(ours, vectors @ linalg.expm(-0.1 * matrix), atol=1e-6)


@given(st.integers(0, 1000))
def test_columns_in_tiny_units_are_kept_and_duplicates_are_not(seed):
    x = np.random.default_rng(seed).normal(size=(30, 4)) * [1e6, 1, 1e-3, 1e-6]
    x = np.c_[x, x[:, 1]]
    values, vectors = eigensystem(x.T @ x)
    whitened = x @ vectors / np.sqrt(values)
    np.testing.assert_allclose(whitened.T @ whitened, np.eye(4), atol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_the_inverse_root_whitens(seed, size):
    x = np.random.default_rng(seed).normal(size=(20, size)) * 10.0 ** np.arange(size)
    root = inverse_root(x.T @ x)
    np.testing.assert_allclose(root.T @ x.T @ x @ root, np.eye(size), atol=1e-9)
