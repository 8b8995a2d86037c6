"""Proportional fitting, against what defines its answer."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pm_earlystop.core.path.rules.fixed import Convergence
from pm_earlystop.core.tables.margins import Margin
from pm_earlystop.core.tables.path import rake_path
from pm_earlystop.core.tables.raking import RakingProblem


def raked(table, rows, columns):
    margins = [
        Margin("rows", np.arange(len(rows))[:, None], table.shape, rows),
        Margin("columns", np.arange(len(columns))[None], table.shape, columns),
    ]
    problem = RakingProblem.of(table.ravel(), margins, table.ravel(), table.sum())
    path, zeroed = rake_path(problem, "convergence", Convergence(), 1000)
    return path.stops["convergence"].position.reshape(table.shape), zeroed


@given(st.integers(0, 1000))
def test_a_table_with_scaled_rows_and_columns_is_recovered_from_its_margins(seed):
    rng = np.random.default_rng(seed)
    table = rng.gamma(2, size=(3, 5))
    goal = table * rng.gamma(2, size=(3, 1)) * rng.gamma(2, size=5)
    np.testing.assert_allclose(raked(table, goal.sum(1), goal.sum(0))[0], goal, rtol=1e-7)


def test_a_cell_that_the_margins_force_to_zero_is_found():
    table, zeroed = raked(np.array([[1.0, 1], [0, 1]]), np.ones(2), np.ones(2))
    np.testing.assert_allclose(table, np.eye(2))
    assert zeroed == 1
