import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from pm_earlystop.core.linalg.elimination import Elimination
from pm_earlystop.core.linalg.matrices import selection


def chain(rng):
    return sparse.eye_array(700, k=1) - sparse.eye_array(700)


def lattice(rng):
    steps, same = sparse.eye_array(27, k=1) - sparse.eye_array(27), sparse.eye_array(27)
    return sparse.vstack([sparse.kron(steps, same), sparse.kron(same, steps)])


def crossed(rng):
    groups = (selection(rng.integers(size, size=1500), size) for size in (600, 40, 3))
    return sparse.hstack([sparse.csr_array(rng.normal(size=(1500, 2))), *groups])


def slopes(rng):
    levels = selection(rng.integers(300, size=900), 300)
    return sparse.kron(levels, np.ones((1, 2))).multiply(
        rng.normal(size=(900, 1)) ** ([0, 1] * 300)
    )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([chain, lattice, crossed, slopes]), st.integers(0, 100))
def test_elimination_agrees_with_the_dense_inverse(structure, seed):
    rng = np.random.default_rng(seed)
    design = sparse.csr_array(structure(rng))
    weights, size = sparse.diags_array(rng.gamma(2, size=design.shape[0])), design.shape[1]
    matrix = sparse.csr_array(design.T @ weights @ design + 0.01 * sparse.eye_array(size))
    factor, inverse = Elimination(matrix), np.linalg.inv(matrix.toarray())
    selected, places = factor.selected_inverse(), matrix.tocoo().coords
    assert sparse.issparse(selected)
    np.testing.assert_allclose(selected[places], inverse[places], atol=1e-9)
    np.testing.assert_allclose(factor.solve(np.eye(size)), inverse, atol=1e-9)
    root = factor.colored(np.eye(size))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-9)
    assert factor.log_det() == pytest.approx(-np.linalg.slogdet(inverse)[1])
