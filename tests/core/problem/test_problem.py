"""What a state reports, against SciPy's densities and plain linear algebra."""

import gc
import weakref
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from arrays import FAMILIES, Regression, coefficients
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

from pm_earlystop.core.path.driver import run
from pm_earlystop.core.path.methods import METHODS
from pm_earlystop.core.path.rules import RULES

cases = st.builds(Regression, st.sampled_from(list(FAMILIES)), st.integers(0, 1000))


@given(cases)
def test_a_state_has_the_best_intercept_and_the_slope_of_the_likelihood(case):
    state = case.problem().state(np.array([0.3, -0.2, 0.5, 0.1]))
    gradient = optimize.approx_fprime(coefficients(state), case.loglik, 1e-7)
    assert state.loglik == pytest.approx(case.loglik(coefficients(state)))
    np.testing.assert_allclose(np.r_[0, state.score], gradient, atol=1e-3)


@given(cases)
def test_degrees_of_freedom_are_the_trace_of_the_flows_filter(case):
    state = case.problem().state(np.array([0.3, -0.2, 0.5, 0.1]), time=0.2)
    weights = FAMILIES[case.family][1](case.design @ coefficients(state)).var()
    centered = case.x - np.average(case.x, 0, weights)
    unfitted = linalg.expm(-0.2 * (centered.T * weights) @ centered)
    assert state.df == pytest.approx(1 + 4 - np.trace(unfitted))


@given(cases, st.permutations(["score", "df", "loo_loss", "decrement", "chi2"]))
def test_no_answer_depends_on_what_was_asked_before(case, questions):
    def answers(asked_on_the_way):
        problem = case.problem()
        state = problem.start
        for _ in range(3):
            for name in asked_on_the_way:
                getattr(state, name)
            state = problem.advance(state, np.full(4, 0.002), time=0.01)
        return {name: getattr(state, name) for name in asked_on_the_way or sorted(questions)}

    np.testing.assert_equal(answers(questions), answers([]))


def test_a_state_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        Regression("normal").problem().start.time = 1.0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["flow", "lbfgs"])
def test_a_used_problem_is_freed_without_the_cycle_collector(family, method):
    gc.disable()
    try:
        problem = Regression(family).problem()
        run(problem, METHODS[method](), {name: rule() for name, rule in RULES.items()})
        problem.modes(np.array([0.1, 0.5, 1.0, np.inf]))
        start = problem.start
        references = [weakref.ref(each) for each in (problem, start, start.curvature)]
        del problem, start
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()
