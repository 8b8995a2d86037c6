"""Models of which we know no more than NUTS does."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import assert_is_pymcs_maximum, find_map, roles_of
from pytensor.graph.op import Op
from scipy import optimize, stats

import pm_earlystop as pes

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(40, 3)), RNG.normal(size=40)
Y, TIME = X @ [1.0, -1, 0.2] + NOISE, np.linspace(0.2, 4, 40)


class Numpy(Op):
    """A function of vectors, whose gradient is another operation with no gradient of its own."""

    operator = "an attribute of the user's"

    def __init__(self, function, pull=None, inputs=1, output=pt.dvector):
        self.function, self.pull = function, pull
        self.itypes, self.otypes = [pt.dvector] * inputs, [output]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.function(*inputs))

    def pullback(self, inputs, outputs, cotangents):
        if self.pull is None:
            raise NotImplementedError
        return [Numpy(self.pull, inputs=2)(inputs[0], pt.atleast_1d(cotangents[0]))]


def gradient_op():
    curve = Numpy(lambda b: np.sinh(X @ b), lambda b, g: X.T @ (np.cosh(X @ b) * g))
    y = np.sinh(X @ [0.6, -0.5, 0.1]) + 0.3 * NOISE
    pm.Normal("y", curve(pm.Normal("b", shape=3)), pm.HalfNormal("sigma"), observed=y)


def black_box():
    def loglik(b):
        return stats.logistic.logpdf(Y, X @ b).sum()

    box = Numpy(loglik, lambda b, g: g * X.T @ np.tanh((Y - X @ b) / 2), output=pt.dscalar)
    pm.Potential("y", box(pm.Normal("b", shape=3)))


def ode():
    times = TIME[::4]
    solver = pm.ode.DifferentialEquation(lambda y, t, p: -p[0] * y[0], times, n_states=1, n_theta=1)
    curve = solver(y0=[pm.LogNormal("first", 1, 0.5)], theta=[pm.LogNormal("rate", 0, 0.5)])
    pm.Normal("y", curve[:, 0], 0.1, observed=4 * np.exp(-0.7 * times) + 0.1 * NOISE[:10])


def scan():
    inputs = pm.Normal("b") * X[:, 0]
    carried = pytensor.scan(
        lambda x, before, decay: x + decay * before,
        [inputs],
        [pt.zeros((), "float64")],
        [pm.Beta("decay", 2, 2)],
        return_updates=False,
    )
    y = np.convolve(2 * X[:, 0], 0.7 ** np.arange(40))[:40] + NOISE
    pm.Normal("y", carried, 1, observed=y)


def autoregression():
    y = np.convolve(np.random.default_rng(1).normal(1, 1, 150), 0.6 ** np.arange(50))[:150]
    rho, sigma = pm.Normal("rho", shape=3), pm.HalfNormal("sigma")
    pm.AR("y", rho, sigma, init_dist=pm.Normal.dist(0, 5), constant=True, observed=y)


def marginal_gp():
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 3, 2))
    y = np.sin(3 * TIME) + 0.2 * NOISE
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", TIME[:, None], y, pm.HalfNormal("s"))


def censored_truncated_normal():
    latent = pm.TruncatedNormal.dist(X @ pm.Normal("b", shape=3), 1, lower=-3)
    pm.Censored("y", latent, lower=None, upper=1.5, observed=np.clip(Y, -2.9, 1.5))


def partly_missing_rows():
    y = np.c_[Y, 0.7 * Y + RNG.normal(size=40)]
    y[:3, 0] = y[5, 1] = np.nan
    mean = (X @ pm.Normal("b", shape=3))[:, None] * [1, 0.7]
    pm.MvNormal("y", mean, [[1, 0.7], [0.7, 1.5]], observed=y)


def only_a_scale():
    pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=Y)


ROLES = {
    gradient_op: {"b": "shrunk", "sigma": "held"},
    black_box: {"b": "shrunk"},
    ode: {"first": "shrunk", "rate": "shrunk"},
    scan: {"b": "shrunk", "decay": "shrunk"},
    autoregression: {"rho": "shrunk", "rho[0]": "fitted", "sigma": "held"},
    marginal_gp: {"height": "shrunk", "length": "shrunk", "s": "shrunk"},
    censored_truncated_normal: {"b": "shrunk"},
    partly_missing_rows: {"b": "shrunk", "y_unobserved": "fitted"},
    only_a_scale: {"sigma": "shrunk"},
}


@pytest.mark.parametrize("fill", ROLES, ids=lambda fill: fill.__name__)
def test_it_gets_a_fit_modes_a_posterior_and_verdicts(fill):
    with pm.Model() as model:
        fill()
    options = {"random_seed": 0}
    dt = pes.fit(model, stop=None, **options)
    assert roles_of(dt) == ROLES[fill]
    assert "notes" not in dt.attrs
    assert_is_pymcs_maximum(model, dt, tolerance=1e-2 if fill is ode else 1e-4)
    dt = pes.study(model, replicates=0, draws=300, **options)
    assert dt["map_stats"]["converged"].all()
    assert dt["checks"]["verdict"].sel(rule="chi2_adjusted") == "ok"


def test_rows_that_are_partly_missing_are_predicted_whole():
    with pm.Model():
        partly_missing_rows()
        dt = pes.fit()
        expected = np.outer(X @ dt["estimate"]["b"].values, [1, 0.7])
        np.testing.assert_allclose(pes.predict(dt)["y"], expected)


def test_a_joint_density_is_judged_as_the_same_model_by_rows_is():
    def study(term):
        with pm.Model():
            term(pm.Normal("a", 0, 5) + X @ pm.Normal("b", shape=3))
            return pes.study(stop=[3, 14], potentials="likelihood", draws=4000, random_seed=0)

    whole = study(lambda mean: pm.Potential("y", pm.logp(pm.Normal.dist(mean), Y).sum()))
    by_row = study(lambda mean: pm.Normal("y", mean, observed=Y))
    assert whole["checks"]["verdict"][0] == "early"
    np.testing.assert_allclose(whole["checks"]["regret"][:2], by_row["checks"]["regret"][:2], 0.1)


def test_a_black_box_gets_the_posterior_that_quadrature_gives():
    def loglik(b):
        return stats.logistic.logpdf(Y, X[:, 0] * b).sum()

    def pull(b, cotangent):
        return cotangent * (X[:, 0] @ np.tanh((Y - X[:, 0] * b) / 2))

    with pm.Model() as model:
        pm.Potential("y", Numpy(loglik, pull, output=pt.dscalar)(pm.Normal("b", 0, 0.3, shape=1)))
    grid = np.linspace(-2, 3, 1001)
    weights = np.exp([loglik(b) for b in grid]) * stats.norm.pdf(grid, 0, 0.3)
    swept = pes.sensitivity(model, scales=1, powers=(), potentials="likelihood", random_seed=0)
    assert swept["sensitivity"]["mean"].item() == pytest.approx(
        np.average(grid, None, weights), abs=0.01
    )
    mode = pes.map_path(model, scales=1, potentials="likelihood")["map_estimates"]["b"]
    assert mode.item() == pytest.approx(find_map(model)["b"].item(), abs=1e-6)


def test_a_log_density_with_no_gradient_is_refused_truthfully():
    with pm.Model():
        box = Numpy(lambda s: -np.sum(s**2), output=pt.dscalar)(pm.Normal("s", shape=2))
        pm.Potential("y", box + pm.logp(pm.Normal.dist(X @ pm.Normal("b", shape=3)), Y))
        with pytest.raises(pes.ModelError, match="no gradient"):
            pes.fit(potentials="likelihood")
        assert pes.fit(potentials="likelihood", held={"s": 0}).attrs["status"] == "stopped"


def test_a_piecewise_linear_log_density_stops_near_its_maximum():
    with pm.Model():
        mean = pm.Normal("a") + X @ pm.Normal("b", shape=3)
        pm.CustomDist("y", mean, logp=lambda y, mu: -abs(y - mu), observed=Y)
        dt = pes.fit()
    least = optimize.minimize(
        lambda p: np.abs(Y - p[0] - X @ p[1:]).sum(), np.zeros(4), method="Powell"
    )
    assert dt.attrs["status"] == "stopped"
    np.testing.assert_allclose(dt["estimate"]["b"], least.x[1:], atol=0.25)


@pytest.mark.parametrize(
    ("derived", "plain"),
    [
        (lambda mean, sigma: pt.exp(pm.Normal.dist(mean, sigma)), pm.LogNormal),
        (lambda mean, sigma: mean + sigma * pm.Normal.dist(shape=40), pm.Normal),
    ],
)
def test_an_observed_deterministic_is_fitted_as_its_distribution_is(derived, plain):
    y = np.exp(Y / 2)

    def model(outcome):
        with pm.Model() as model:
            outcome(pm.Normal("a") + X @ pm.Normal("b", shape=3), pm.HalfNormal("sigma"))
        return model

    observed = pm.observe(model(lambda *both: pm.Deterministic("y", derived(*both))), {"y": y})
    ours = pes.fit(observed, stop=None, start={})
    expected = pes.fit(model(lambda *both: plain("y", *both, observed=y)), stop=None)
    assert roles_of(ours) == roles_of(expected)
    for name in ("a", "b", "sigma"):
        np.testing.assert_allclose(ours["estimate"][name], expected["estimate"][name], rtol=1e-3)
    np.testing.assert_allclose(
        find_map(pes.centered_model(observed, 1e3))["b"], ours["estimate"]["b"], 1e-4
    )
