"""Raking tables and weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import pm_earlystop as pes


def two_way(table, rows, columns, **options):
    labelled = xr.DataArray(np.array(table, float), dims=["row", "column"])
    return pes.rake(
        labelled, [xr.DataArray(rows, dims="row"), xr.DataArray(columns, dims="column")], **options
    )


def cube(values):
    return xr.DataArray(
        values,
        [
            (dim, [f"{dim}{i}" for i in range(n)])
            for dim, n in zip("abc", values.shape, strict=True)
        ],
    )


def test_a_table_with_its_own_margins_is_unchanged_in_any_order():
    table = cube(np.arange(1.0, 9).reshape(2, 2, 2))
    margins = [
        table.sum("c").isel(a=[1, 0]),
        table.sum("a").T.to_pandas(),
        table.sum("b").T.to_series().iloc[::-1],
    ]
    dt = pes.rake(table.transpose("c", "a", "b"), margins)
    assert dt.attrs["status"] == "converged"
    xr.testing.assert_allclose(dt["estimate"]["table"].transpose(*"abc"), table)


@given(st.integers(0, 1000))
def test_overlapping_margins_give_the_log_linear_fit(seed):
    rng = np.random.default_rng(seed)
    start, truth = (cube(rng.gamma(2, 10, (3, 2, 4))) for _ in range(2))
    frame = truth.to_dataframe("y").reset_index()
    expected = smf.glm(
        "y ~ (a + b + c) ** 2",
        frame,
        family=sm.families.Poisson(),
        offset=np.log(start.values.ravel()),
    ).fit()
    found = pes.rake(start.to_series(), [truth.sum(dim) for dim in "abc"])["estimate"]["table"]
    np.testing.assert_allclose(found.values.ravel(), expected.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "rows", "columns", "words"),
    [
        ([[1, 0], [0, 1]], [3, 7], [6, 4], "infeasible"),
        ([[1, 1], [1, 1]], [4, 6], [5, 6], "totals 10, .* totals 11"),
        ([[2, 0], [3, 0]], [5, 5], [7, 3], r"`column` = \[1\] is empty"),
        ([[1, -1], [1, 1]], [5, 5], [7, 3], "none negative"),
    ],
)
def test_impossible_tables_are_refused(table, rows, columns, words):
    with pytest.raises(pes.ModelError, match=words):
        two_way(table, rows, columns)


def test_a_limit_on_the_boundary_is_reached():
    dt = two_way([[1, 1], [1, 0]], [1, 1], [1, 1])
    np.testing.assert_allclose(dt["estimate"]["table"], [[0, 1], [1, 0]])
    assert "at zero" in dt.attrs["notes"]


def test_stalling_short_of_the_margins_is_not_convergence():
    with pytest.warns(pes.StoppingWarning, match="still off"):
        assert two_way([[9, 1], [1, 9]], [1, 9], [9, 1], max_iter=2).attrs["status"] == "max_iter"


def test_rounding_is_reconciled_and_proportions_take_the_total():
    dt = two_way([[1, 1], [1, 1]], [400, 600], [500, 501])
    assert "1001" in dt.attrs["notes"]
    assert dt["estimate"]["table"].sum() == pytest.approx(1000)
    np.testing.assert_allclose(
        two_way([[5, 5], [5, 5]], [0.25, 0.75], [0.5, 0.5])["estimate"]["table"],
        [[2.5, 2.5], [7.5, 7.5]],
    )


def test_overlaps_that_differ_by_rounding_are_reconciled_and_others_refused():
    truth = cube(np.random.default_rng(0).gamma(5, 200, (2, 3, 2)))
    margins = [truth.sum("c").round(), truth.sum("a").round()]
    np.testing.assert_allclose(
        pes.rake(xr.ones_like(truth), margins)["estimate"]["table"].sum("a"), margins[1], atol=1.5
    )
    margins[1][:2, 0] += xr.DataArray([200, -200], dims="b").values
    with pytest.raises(pes.ModelError, match="disagree about"):
        pes.rake(xr.ones_like(truth), margins)


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    columns = {
        "sex": rng.choice(["Male", "Female"], 60),
        "age": rng.choice([1, 2, 3], 60),
        "design": rng.uniform(1, 3, 60),
    }
    return pd.DataFrame(columns, index=rng.permutation(60) + 100), {
        "sex": {"Female": 80, "Male": 40},
        "age": pd.Series({3: 60, 1: 30, 2: 30}),
    }


@pytest.mark.parametrize("bounds", [None, (0.9, 3.6)])
def test_weights_are_the_nearest_in_entropy_that_meet_the_margins(survey, bounds):
    frame, margins = survey
    before = frame.copy()
    dt = pes.rake_weights(frame, margins, "design", bounds=bounds)
    matrix = np.array([frame["sex"] == "Male", *(frame["age"] == age for age in (1, 2, 3))], float)
    constraint = optimize.LinearConstraint(matrix, [40, 30, 30, 60], [40, 30, 30, 60])
    design = frame["design"].to_numpy()
    expected = optimize.minimize(
        lambda w: special.kl_div(w, design).sum(),
        design,
        constraints=constraint,
        bounds=[bounds or (1e-6, None)] * 60,
        tol=1e-12,
    )
    weights = dt["estimate"]["weights"].to_series()
    np.testing.assert_allclose(weights, expected.x, atol=1e-4)
    assert weights.index.tolist() == frame.index.tolist()
    assert dt["iteration_stats"]["design_effect"][-1].item() == pytest.approx(
        60 * (weights**2).sum() / 120**2
    )
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(pes.ModelError, match="within the bounds"):
        pes.rake_weights(frame, margins, bounds=(0.1, 1.9))


def test_a_crosstab_with_totals_agrees_with_its_rows(survey):
    frame, margins = survey
    table = pes.rake(pd.crosstab(frame["sex"], frame["age"], margins=True), margins)["estimate"][
        "table"
    ]
    weights = pes.rake_weights(frame, margins)["estimate"]["weights"].values
    np.testing.assert_allclose(
        table, pd.crosstab(frame["sex"], frame["age"], weights, aggfunc="sum")
    )
    joint = pes.rake_weights(frame, {("age", "sex"): table.to_series()})["estimate"]["weights"]
    np.testing.assert_allclose(joint, weights)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("sex", "Male ", "'Male '"),
        ("sex", "male", "'male'"),
        ("age", "1", "'1'"),
        ("sex", None, "missing in 1 row"),
    ],
)
def test_a_stray_label_is_listed_and_no_row_is_dropped(survey, column, value, words):
    frame, margins = survey
    frame = frame.astype({column: object})
    frame.loc[100, column] = value
    with pytest.raises(pes.ModelError, match=words):
        pes.rake_weights(frame, margins)


def test_noisy_margins_stop_at_their_expected_chi_squared_and_known_ones_hold():
    table, rows, columns = [[30, 20, 10], [10, 10, 20]], [0.5, 0.5], np.array([0.25, 0.3, 0.45])
    dt = two_way(table, rows, columns, sample_sizes=[None, 150])
    shares = dt["iterates"]["table"].sum("row").values / 100
    chi2 = 150 * ((shares - columns) ** 2 / shares).sum(1)
    assert dt.attrs["iteration"] == np.argmax(chi2 <= 2) > 5
    np.testing.assert_allclose(dt["iterates"]["table"].sum("column"), 50)


def test_the_raking_model_is_studied_like_any_other_and_ends_at_the_raked_table():
    table = xr.DataArray([[30.0, 20, 0], [10, 10, 30]], dims=["row", "column"])
    margins = [xr.DataArray([0.6, 0.4], dims="row"), xr.DataArray([0.25, 0.45, 0.3], dims="column")]
    model = pes.raking_model(table, margins, 400)
    dt = pes.study(model, random_seed=0, replicates=5)
    np.testing.assert_allclose(dt["iterates"]["table"][0], table)
    assert dt["checks"]["verdict"].sel(rule="chi2_adjusted") == "ok"
    limit = pes.map_path(model, scales=300, prior="entropy")["map_estimates"]["table"][0]
    np.testing.assert_allclose(limit, pes.rake(table, margins)["estimate"]["table"], atol=0.01)
