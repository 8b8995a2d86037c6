"""The mirror flow and its modes, against an ODE solver, differences and a general optimiser."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, special

from pm_earlystop.core.families.continuous import Normal
from pm_earlystop.core.families.counts import Binomial, Poisson
from pm_earlystop.core.geometry.sparse import flow, spaces
from pm_earlystop.core.geometry.sparse.entropy import HyperbolicEntropy
from pm_earlystop.core.geometry.sparse.geometry import SparseGeometry
from pm_earlystop.core.problem.likelihood import Block, Likelihood
from pm_earlystop.core.problem.predictors import Affine, Jacobian

FAMILIES = {
    "normal": (Normal(1.0), lambda eta: eta),
    "bernoulli": (Binomial(1), special.expit),
    "poisson": (Poisson(), np.exp),
}
SHAPES = {"wide": (30, 50), "tall": (40, 8)}
KNEE = 1e-3


def problem_of(x, y, family, knee=KNEE):
    predictor = Affine(np.zeros(len(y)), Jacobian(np.ones((len(y), 1)), x))
    problem = SparseGeometry().problem(predictor, Likelihood([Block("y", FAMILIES[family][0], y)]))
    return replace(problem, knee=knee)


def data(shape, family):
    rng = np.random.default_rng(1)
    x = rng.normal(size=SHAPES[shape]) + 0.5 * rng.normal(size=(SHAPES[shape][0], 1)) + 3
    eta = 0.3 + (x[:, :3] - 3) @ [1.0, -0.7, 0.5]
    return x, FAMILIES[family][0].sample(eta, rng).astype(float)


def exact_means(x, y, family, times):
    """The flow's fitted means, with the intercept solved for at each point."""
    mean = FAMILIES[family][1]

    def means(dual):
        eta = x @ (KNEE * np.sinh(dual))
        return mean(eta + optimize.brentq(lambda a: np.sum(y - mean(eta + a)), -60, 60, xtol=1e-14))

    def slope(time, dual):
        return (y - means(dual)) @ x

    span, first = (0, times[-1]), np.zeros(x.shape[1])
    solved = integrate.solve_ivp(slope, span, first, t_eval=times, rtol=1e-7, atol=1e-7)
    return np.array([means(dual) for dual in solved.y.T])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_iterates_lie_on_the_mirror_flow(shape, family):
    x, y = data(shape, family)
    states = list(islice(problem_of(x, y, family).flow(), 1, 40))
    exact = exact_means(x, y, family, [each.time for each in states])
    ours = FAMILIES[family][1](np.array([each.eta for each in states]))
    moved = np.linalg.norm(exact[-1] - y.mean())
    assert np.linalg.norm(ours - exact, axis=1).max() < 0.08 * moved


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_carried_df_are_the_differences_of_the_fit(shape, family):
    x, y = data(shape, family)
    states, mean = list(islice(problem_of(x, y, family).flow(), 45)), FAMILIES[family][1]
    times, total = np.array([each.time for each in states[:-3]]), 0.0
    for row, nudge in enumerate(1e-5 * np.eye(len(y))):
        other = list(islice(problem_of(x, y + nudge, family).flow(), 45))
        # The steps' lengths depend on the data, so the fits are compared at equal times.
        moved = np.array(
            [mean(a.eta[row]) - mean(b.eta[row]) for a, b in zip(other, states, strict=True)]
        )
        later = np.array([a.time - b.time for a, b in zip(other, states, strict=True)])
        speed = np.gradient(
            [mean(each.eta[row]) for each in states], [each.time for each in states]
        )
        total += (moved - speed * later)[: times.size] / 1e-5
    carried = np.array([each.df for each in states[:-3]])
    assert carried[-1] > 5
    np.testing.assert_allclose(carried, total, rtol=0.1, atol=0.3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_every_space_gives_one_path(family, storage, monkeypatch):
    x, y = data("wide", family)
    paths = []
    for kind in (spaces.Columns, spaces.Rows, spaces.Products):
        monkeypatch.setattr(flow, "space_for", lambda start, affine, kind=kind: kind(start))
        states = islice(problem_of(storage(x), y, family).flow(), 35)
        paths.append(np.array([[each.time, each.loglik, each.df] for each in states]))
    for other in paths[1:]:
        np.testing.assert_allclose(other, paths[0], rtol=0.06)


@pytest.mark.parametrize("shape", [(300, 900), (900, 300)])
def test_probed_df_are_near_the_exact_trace(shape, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    y = x[:, :12] @ rng.normal(size=12) + rng.normal(size=shape[0])
    probed = problem_of(x, y, "normal", 1e-5).pilot.best
    monkeypatch.setattr(spaces, "_EXACT_TRACE", 300)
    exact = problem_of(x, y, "normal", 1e-5).pilot.flow.steps[probed.iterate.iteration]
    assert probed.df == pytest.approx(exact.df, rel=0.12)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_modes_are_where_the_score_is_the_priors_slope(shape, family):
    x, y = data(shape, family)
    scales = np.array([0.2, 0.7, 1.5, 4.0])
    modes = problem_of(x, y, family).modes(scales)
    assert modes.converged.all()
    residuals = y - FAMILIES[family][1](modes.fitted + modes.positions @ x.T)
    np.testing.assert_allclose(residuals.sum(axis=1), 0, atol=1e-5)
    slopes = np.arcsinh(modes.positions / KNEE) / scales[:, None] ** 2
    np.testing.assert_allclose(residuals @ x, slopes, atol=2e-3)


def test_a_level_stretch_between_effects_of_two_sizes_does_not_end_the_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 200))
    truth = np.pad([1000, 1, -1, 1], (0, 196))
    problem = problem_of(x, x @ truth + rng.normal(size=100), "normal", None)
    np.testing.assert_allclose(problem.pilot.best.iterate.position, truth, atol=0.35)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(-7, 1), st.floats(-2, 2))
def test_the_priors_width_holds_68_percent(log_knee, log_width):
    prior, width = HyperbolicEntropy(10**log_knee), 10**log_width
    scale = prior.scale_of_width(width)

    def density(d):
        return np.exp(
            (np.hypot(d, prior.knee) - prior.knee - d * np.arcsinh(d / prior.knee)) / scale**2
        )

    inside, whole = (integrate.quad(density, 0, end)[0] for end in (width, 40 * width))
    assert inside / whole == pytest.approx(0.6827, abs=0.005)
