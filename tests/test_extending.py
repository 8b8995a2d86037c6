"""A new geometry, family, method, rule or route needs its own code and one registration."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from helpers import find_map, regression
from pytensor.tensor.random.basic import GumbelRV
from scipy import optimize, stats

import pm_earlystop as pes
from pm_earlystop.core import posterior
from pm_earlystop.core.families.base import Family
from pm_earlystop.core.path.methods import METHODS
from pm_earlystop.core.path.rules import RULES
from pm_earlystop.core.posterior.draws import Posterior
from pm_earlystop.core.posterior.route import Route
from pm_earlystop.core.problem.problem import Geometry
from pm_earlystop.model.geometries import GEOMETRIES
from pm_earlystop.model.geometries.prior import CenteredPrior
from pm_earlystop.model.outcomes import forms

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = 1 + X @ [1.5, -0.5, 0] + RNG.gumbel(size=60)


class Hyperbolic(Geometry):
    """The penalty ``cosh(x) - 1``, whose mirror map is ``sinh``."""

    name = "hyperbolic"

    def penalty(self, problem, position):
        return np.sum(np.cosh(position) - 1, axis=-1)

    def mode(self, problem, near, variance):
        def slope(position):
            return np.sinh(position) - variance * problem.state(position).score

        root = optimize.root(slope, near.position)
        return problem.state(root.x), root.success

    def scale_range(self, start):
        return 0.01, 3.0

    def squared_distance(self, problem, mode, position):
        gap = position - mode.position
        return gap @ mode.information(gap) + gap**2 @ np.cosh(mode.position) / mode.time


@dataclass(frozen=True)
class MirrorAscent(pes.Method):
    geometry = "hyperbolic"

    def iterate(self, problem):
        state, step = problem.initial_state(), problem.stable_step()
        while True:
            yield state
            moved = np.arcsinh(np.sinh(state.position) + step * state.score)
            state = problem.advance(state, moved - state.position, step)


class HyperbolicPrior(CenteredPrior):
    geometry = Hyperbolic()

    def default_method(self, variables):
        return MirrorAscent()

    def declare(self, builder, name, scale):
        white = builder.vector(f"{name}_whitened", pm.Flat, 3)
        pm.Potential("hyperbolic", -pm.math.cosh(white).sum() / scale**2, model=builder.model)
        builder.place_white(name, white)


def test_a_new_geometry_and_its_method(monkeypatch):
    monkeypatch.setitem(GEOMETRIES, "hyperbolic", HyperbolicPrior())
    monkeypatch.setitem(METHODS, "mirror", MirrorAscent)
    model = regression(X, Y)
    dt = pes.compare(pes.fit(model, method="mirror"), model)
    assert (dt.attrs["prior"], dt.attrs["status"]) == ("hyperbolic", "stopped")
    assert "the hyperbolic prior of scale" in pes.findings(dt)[1]
    scale = dt["stops"]["prior_scale"][0].item()
    mode = dt["map_estimates"].sel(prior_scale=scale)
    residuals = Y - mode["a"].item() - X @ mode["b"].values
    np.testing.assert_allclose(np.sinh(mode["b"]), scale**2 * X.T @ residuals, atol=1e-6)
    theirs = find_map(pes.centered_model(model, scale, prior="hyperbolic"))
    np.testing.assert_allclose(mode["b"], theirs["b"], atol=1e-5)


@dataclass(frozen=True)
class Gumbel(Family):
    beta: float

    def log_density(self, y, eta):
        return stats.gumbel_r.logpdf(y, eta, self.beta)

    def score(self, y, eta):
        return -np.expm1((eta - y) / self.beta) / self.beta

    def weight(self, eta):
        return np.broadcast_to(self.beta**-2.0, eta.shape)

    def distribution(self, eta):
        return stats.gumbel_r, (eta, self.beta)

    def saturated(self, y):
        return self.log_density(y, y)


def test_a_new_family(monkeypatch):
    monkeypatch.setitem(
        forms.FORMS, GumbelRV, lambda mu, beta: forms.Form(mu, "identity", Gumbel, [beta])
    )
    with pm.Model() as model:
        pm.Gumbel("y", pm.Flat("a") + X @ pm.Flat("b", shape=3), 1.2, observed=Y)
    dt, theirs = pes.fit(model, stop=[None, "chi2"]), find_map(model)
    np.testing.assert_allclose(dt["estimate"]["b"], theirs["b"], atol=1e-5)
    law = stats.gumbel_r(theirs["a"].item() + X @ theirs["b"].values, 1.2)
    chi2 = np.sum((Y - law.mean()) ** 2 / law.var())
    assert dt["iteration_stats"]["chi2"][-1].item() == pytest.approx(chi2, rel=1e-4)


@dataclass(frozen=True)
class TwoSlopes(pes.Rule):
    name = "two_slopes"

    def reached(self, state):
        return state.df >= 3


def test_a_new_rule(monkeypatch):
    monkeypatch.setitem(RULES, "two_slopes", TwoSlopes)
    dt = pes.fit(regression(X, Y), stop="two_slopes")
    df = dt["iteration_stats"]["df"]
    assert dt.attrs["iteration"] == df["iteration"][df >= 3][0] > 0


class AtTheTruth(Route):
    name = "truth"

    def applies(self, target):
        return True

    def draw(self, target, request):
        values = {
            "a": np.full(request.draws, 1.6),
            "b": np.tile([1.5, -0.5, 0], (request.draws, 1)),
        }
        return Posterior(self.name, values, {"ess": request.draws})


def test_a_new_route(monkeypatch):
    monkeypatch.setattr(posterior, "ROUTES", (*posterior.ROUTES, AtTheTruth()))
    truth = {"a": 1.6, "b": [1.5, -0.5, 0]}
    dt = pes.study(regression(X, Y, sigma=1.3), posterior="truth", truth=truth, replicates=0)
    curve = dt["error_curve"]
    assert pes.summary(dt)["reference"].iloc[0] == "truth (ESS 1000)"
    np.testing.assert_allclose(curve["mean"], curve["true"])
