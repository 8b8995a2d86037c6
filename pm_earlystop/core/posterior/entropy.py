"""Positive posterior draws under the entropy prior."""

from collections.abc import Callable
from functools import cache
from typing import cast

import numpy as np
import scipy
from scipy import special

from ..geometry.entropy import Entropy
from ..linalg.matrices import Array, times
from ..problem.problem import Problem
from .hamiltonian import Chains

WARM_UP = 60


@cache
def _mean_exponent() -> tuple[Array, Array]:
    """The mean of ``a (u log u - u + 1)`` under the density with that exponent, by log a."""
    log_a = np.linspace(-25, 12, 371)
    logs = 1e-3 * np.sinh(np.linspace(-11, 11, 4001))
    exponent = np.exp(log_a)[:, None] * special.kl_div(np.exp(logs), 1.0)
    mass = special.softmax(logs + np.log(np.gradient(logs)) - exponent, axis=1)
    return log_a, np.sum(mass * exponent, axis=1)


def entropy(problem: Problem) -> Entropy:
    return cast(Entropy, problem.geometry)


class _InLogs(Chains):
    most_leaps = 100

    def __init__(
        self, problem: Problem, points: Array, variance: float, rng: np.random.Generator
    ) -> None:
        self.problem, self.variance, self.log_origin = (
            problem,
            variance,
            np.log(entropy(problem).center),
        )
        self.fit_metric(np.exp(points).mean(axis=0))
        self.step = 0.3 * entropy(problem).center.size ** -0.25 / np.sqrt(1 + variance)
        super().__init__(points, rng)

    def fit_metric(self, typical: Array) -> None:
        """The prior's precision in the logs, which is the least that any direction has."""
        self.mass = 1 + entropy(self.problem).weights * typical / self.variance

    def evaluate(self, points: Array, height: bool) -> tuple[Array, Array | None]:
        problem, positions = self.problem, np.exp(points)
        eta = problem.predictor(np.zeros(0), positions)
        gradient = times(entropy(problem).operator.T, problem.likelihood.score(eta))
        gradient -= entropy(problem).weights / self.variance * (points - self.log_origin)
        force = (positions * gradient + 1) / self.mass
        if not height:
            return force, None
        prior = points.sum(axis=1) - problem.penalty(positions) / self.variance
        return force, problem.likelihood.loglik(eta) + prior

    def draw(self) -> Array:
        return np.asarray(self.rng.standard_normal(self.points.shape) / np.sqrt(self.mass))

    def squares(self, vectors: Array) -> Array:
        return np.asarray(vectors**2 @ self.mass)


def entropy_draws(
    problem: Problem,
    chains: int,
    length: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> tuple[Array, float]:
    """Positions by (chain, draw), and the prior's scale.

    The scale is fixed at its marginal-likelihood estimate: first by Laplace's method, then by
    stochastic EM during warm-up.
    """
    variance, mode = _laplace_variance(problem)
    spread = 1 / np.sqrt(1 + entropy(problem).weights * mode * (1 + 1 / variance))
    first = np.log(
        mode + 0.1 * np.minimum(variance / entropy(problem).weights, entropy(problem).center)
    )
    sampler = _InLogs(
        problem, first + 0.3 * spread * rng.standard_normal((chains, mode.size)), variance, rng
    )
    typical, strengths = np.exp(first), entropy(problem).weights * entropy(problem).center
    for turn in range(WARM_UP):
        sampler.transition(adapt=True)
        positions = np.exp(sampler.points)
        typical = 0.85 * typical + 0.15 * positions.mean(axis=0)
        if 10 <= turn < WARM_UP - 15 and mode.size >= 500:
            expected = np.interp(np.log(strengths / sampler.variance), *_mean_exponent()).sum()
            sampler.variance = problem.penalty(positions).mean() / expected
        sampler.fit_metric(typical)
        sampler.refresh()
        advance(1)
    sampler.step *= 0.85
    kept = np.empty((chains, length, mode.size))
    for draw in range(length):
        sampler.transition(adapt=False)
        kept[:, draw] = np.exp(sampler.points)
        advance(1)
    return kept, float(np.sqrt(sampler.variance))


def _laplace_variance(problem: Problem) -> tuple[float, Array]:
    """The variance of greatest evidence (Gull and Skilling), under a prior uniform in df."""
    state = problem.start

    def cost(log_variance: float) -> float:
        nonlocal state
        variance = np.exp(log_variance)
        state = problem.geometry.mode(problem, state, variance)[0]
        log_det = state.curvature.trace(lambda values: np.log1p(variance * values))
        slope = state.curvature.trace(lambda v: variance * v / (1 + variance * v) ** 2)
        return float(
            problem.penalty(state.position) / variance - state.loglik + log_det / 2 - np.log(slope)
        )

    unit = -np.log(problem.start.curvature.largest) if problem.likelihood.quadratic else 0.0
    found = scipy.optimize.minimize_scalar(
        cost, bounds=(unit - 5, unit + 9), options={"xatol": 0.1}
    )
    return float(np.exp(found.x)), problem.geometry.mode(problem, state, np.exp(found.x))[
        0
    ].position
