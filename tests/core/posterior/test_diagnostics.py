"""Diagnostics pass good draws and fail bad ones."""

from types import SimpleNamespace

import numpy as np
import pytest
from arrays import blurred
from scipy import stats

from pm_earlystop.core.posterior.entropy import EntropyChains
from pm_earlystop.core.posterior.hamiltonian import Hamiltonian
from pm_earlystop.core.posterior.route import Request
from pm_earlystop.core.posterior.weights import describe, smoothed


def image_draws():
    problem = blurred([12, 30, 8, 20, 15, 4], 0.8 * np.eye(6) + 0.2 * np.eye(6, k=1), 15)
    target = SimpleNamespace(problem=problem, natural=lambda draws: {"x": draws.positions})
    return EntropyChains().draw(
        target, Request(1600, np.random.default_rng(0), lambda count: None, True)
    )


def test_an_images_chains_pass_only_if_they_mix(monkeypatch):
    assert image_draws().failure is None
    move = Hamiltonian.transition

    def tethered(self, adapt):
        """Each chain stays near where its warm-up ended."""
        self.anchor = self.points.copy() if adapt else self.anchor
        move(self, adapt)
        if not adapt:
            self.points = self.anchor + 0.1 * (self.points - self.anchor)
            self.refresh()

    monkeypatch.setattr(Hamiltonian, "transition", tethered)
    assert "R-hat" in image_draws().failure


def test_weights_turn_one_normal_into_another():
    x = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    weights, pareto_k = smoothed(stats.norm.logpdf(x, 0.5, 0.8) - stats.norm.logpdf(x))
    summary = {name: each.item() for name, each in describe(x[:, None], weights).items()}
    lower, upper = stats.norm.interval(0.89, 0.5, 0.8)
    assert pareto_k < 0.7
    assert summary == pytest.approx({"mean": 0.5, "sd": 0.8, "lower": lower, "upper": upper}, 0.01)


def test_pareto_k_is_the_shape_of_the_weights_tail():
    weights = stats.genpareto.ppf((np.arange(4000) + 0.5) / 4000, 0.9)
    assert smoothed(np.log(weights))[1] == pytest.approx(0.9, abs=0.05)
