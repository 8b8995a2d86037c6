"""Methods and rules on bare arrays, against plain loops and statsmodels."""

from itertools import islice

import numpy as np
import pytest
import statsmodels.api as sm
from arrays import FAMILIES, Regression, blurred, coefficients

from pm_earlystop.core.path.choices import as_method, as_rule
from pm_earlystop.core.path.driver import run
from pm_earlystop.core.path.methods.gradient_ascent import GradientAscent

PEERS = {
    "normal": sm.families.Gaussian(),
    "bernoulli": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def follow(problem, method, stop):
    return run(problem, as_method(method), {"rule": as_rule(stop)})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["flow", "gd", "cg", "lbfgs"])
def test_each_method_ends_at_the_maximum(method, family):
    case = Regression(family)
    path = follow(case.problem(), method, None)
    expected = sm.GLM(case.y, case.design, PEERS[family]).fit(tol=1e-12).params
    assert path.reached["rule"]
    np.testing.assert_allclose(coefficients(path.stops["rule"]), expected, atol=1e-5)


def test_the_textbook_rule_stops_where_a_plain_loop_does():
    case = Regression("normal", columns=30)
    x, residual, count = case.x - case.x.mean(0), case.y - case.y.mean(), 0
    while residual @ residual > 80:
        residual, count = residual - 2e-5 * x @ (x.T @ residual), count + 1
    assert count > 100
    assert follow(case.problem(), GradientAscent(2e-5), "chi2").stops["rule"].iteration == count


@pytest.mark.parametrize(
    ("family", "rows", "method", "criterion"),
    [
        ("poisson", 80, "flow", "residual"),
        ("normal", 200, "flow", "residual"),
        ("normal", 40, "flow", "vetoed_residual"),
        ("bernoulli", 80, "flow", "guarded_residual"),
        ("normal", 200, "cg", "nearest_to_flow"),
    ],
)
def test_the_default_rule_says_how_it_stopped(family, rows, method, criterion):
    path = follow(Regression(family, rows=rows).problem(), method, "chi2_adjusted")
    assert path.criteria == {"rule": criterion}


def test_a_plain_rule_may_name_its_attributes_as_it_likes():
    class Late:
        iteration, least_iteration, watch, obstacle, batches = 2, 500, "wrist", "none", True

        def reached(self, state):
            return state.iteration > 3 * self.iteration

    path = follow(Regression("poisson").problem(), "flow", Late())
    assert path.stats["iteration"].tolist() == list(range(8))


def test_ems_degrees_of_freedom_are_the_same_whenever_they_are_asked_for():
    def states():
        problem = blurred([3, 9, 20, 11], 0.7 * np.eye(4) + 0.3 * np.eye(4, k=1), 8)
        return islice(as_method("em").iterate(problem), 6)

    in_turn = [state.df for state in states()]
    assert [state.df for state in reversed(list(states()))] == in_turn[::-1]
    assert (np.diff(in_turn) > 0).all()
