"""Positive posterior draws under the entropy prior."""

from functools import cache
from typing import cast

import numpy as np
import scipy
from scipy import special

from ..geometry.entropy import Entropy
from ..linalg.matrices import Array, evenly_spaced, times
from ..memory import require_memory
from ..problem.problem import Problem
from .draws import CHAINS, DRAW_BUDGET, Draws, Posterior, array_stats
from .hamiltonian import NEAR_MODE, Hamiltonian
from .route import Request, Route, Target

_WARM_UP = 60  # Transitions. From near the mode, the step and the metric settle well within them.
_SCALE_TURNS = range(10, 45)  # Those that move the scale: once the step settles, not to the end.
_LEAST_PIXELS = 500  # With fewer, the chains' own penalty is too noisy to set the scale by.
_FORGETTING = 0.15  # The weight of each transition in the running mean that sets the metric.
_CAUTION = 0.85  # Of the adapted step, since the adaptation ends on a noisy value.
_LIFT = 0.1  # Of a pixel's prior size, added to a mode near zero so that its log is typical.
_SEARCH, _TOLERANCE = (-5, 9), 0.1  # For the log variance: about the geometry's range of scales.
_DRAWS = ((500, 1600), (20_000, 400), (np.inf, 240))  # By pixels. Large images average noise out.
_LOG_STRENGTHS = np.linspace(-25, 12, 371)  # Beyond these, the tabulated mean is at its limits.
_LOG_RATIOS = 1e-3 * np.sinh(np.linspace(-11, 11, 4001))  # Nodes fine enough for the strongest.
_WORKING_ROWS = 15  # Images that each chain holds besides its draws.
_LEAST_KEPT = 10  # Draws of each chain, however large the image.
_DIAGNOSED_MEANS = 100  # The loss depends on the fitted means, so their mixing is what matters,
_TYPICAL_R_HAT = 0.9  # and it sums over them all, so a few slow ones do not.


@cache
def _mean_exponent() -> tuple[Array, Array]:
    """The mean of ``a (u log u - u + 1)`` under the density with that exponent, by log a."""
    log_a, logs = _LOG_STRENGTHS, _LOG_RATIOS
    exponent = np.exp(log_a)[:, None] * special.kl_div(np.exp(logs), 1.0)
    mass = special.softmax(logs + np.log(np.gradient(logs)) - exponent, axis=1)
    return log_a, np.sum(mass * exponent, axis=1)


class _InLogs(Hamiltonian):
    """Chains over the logs of the elements."""

    most_leaps = 100  # The metric is only the prior's, so steps are short.

    def __init__(
        self, problem: Problem, points: Array, variance: float, rng: np.random.Generator
    ) -> None:
        self.problem, self.variance = problem, variance
        self.entropy = cast(Entropy, problem.geometry)
        self.log_center = np.log(self.entropy.center)
        self.fit_metric(np.exp(points).mean(axis=0))
        self.step = NEAR_MODE * self.log_center.size**-0.25 / np.sqrt(1 + variance)
        super().__init__(points, rng)

    def fit_metric(self, typical: Array) -> None:
        """Take the prior's precision in the logs, which is the least that any direction has."""
        self.mass = 1 + self.entropy.weights * typical / self.variance

    def evaluate(self, points: Array, with_density: bool) -> tuple[Array, Array | None]:
        problem, positions = self.problem, np.exp(points)
        eta = problem.predictor(np.zeros(0), positions)
        gradient = times(self.entropy.operator.T, problem.likelihood.score(eta))
        gradient -= self.entropy.weights / self.variance * (points - self.log_center)
        force = (positions * gradient + 1) / self.mass
        if not with_density:
            return force, None
        prior = points.sum(axis=1) - problem.penalty(positions) / self.variance
        return force, problem.likelihood.loglik(eta) + prior

    def draw(self) -> Array:
        return np.asarray(self.rng.standard_normal(self.points.shape) / np.sqrt(self.mass))

    def squares(self, vectors: Array) -> Array:
        return np.asarray(vectors**2 @ self.mass)


class EntropyChains(Route):
    """Hamiltonian chains, with the scale fixed at its marginal-likelihood estimate."""

    name = "hmc"

    def applies(self, target: Target) -> bool:
        return isinstance(target.problem.geometry, Entropy)

    def count(self, target: Target, asked: int | None) -> int:
        size = target.problem.predictor.n_shrunk
        length = -(-(asked or next(draws for most, draws in _DRAWS if size <= most)) // CHAINS)
        what = f"{CHAINS * length:,} draws of {size:,} pixels"
        remedy = "Use fit and compare instead."
        require_memory(CHAINS * (length + _WORKING_ROWS) * size, what, remedy)
        return CHAINS * length

    def draw(self, target: Target, request: Request) -> Posterior:
        problem, length = target.problem, request.draws // CHAINS
        chains, size = _warmed_up(problem, request), problem.predictor.n_shrunk
        positions = np.empty((CHAINS, length, size))
        for draw in range(length):
            chains.transition(adapt=False)
            positions[:, draw] = np.exp(chains.points)
            request.advance(1)
        rows = evenly_spaced(problem.likelihood.size, _DIAGNOSED_MEANS)
        means = np.stack([problem.predictor(np.zeros(0), chain).T[rows] for chain in positions], 1)
        means = means[np.ptp(means, axis=(1, 2)) > 0]
        seen = {"ess": np.median(array_stats().ess(means))}
        seen["r_hat"] = np.quantile(array_stats().rhat(means), _TYPICAL_R_HAT)
        count = min(length, max(DRAW_BUDGET // size // CHAINS, _LEAST_KEPT))
        kept = positions[:, evenly_spaced(length, count)].reshape(-1, size)
        draws = Draws(kept[:, :0], np.full(len(kept), np.sqrt(chains.variance)), kept[:, :0], kept)
        return Posterior(self.name, target.natural(draws), seen, draws.scales)


def _warmed_up(problem: Problem, request: Request) -> _InLogs:
    """Chains whose scale has come from Laplace's method, and then from stochastic EM."""
    entropy, rng = cast(Entropy, problem.geometry), request.rng
    variance, mode = _laplace_variance(problem, entropy)
    spread = 1 / np.sqrt(1 + entropy.weights * mode * (1 + 1 / variance))
    typical = mode + _LIFT * np.minimum(variance / entropy.weights, entropy.center)
    points = np.log(typical) + NEAR_MODE * spread * rng.standard_normal((CHAINS, mode.size))
    chains, strengths = _InLogs(problem, points, variance, rng), entropy.weights * entropy.center
    for turn in range(_WARM_UP):
        chains.transition(adapt=True)
        positions = np.exp(chains.points)
        typical = (1 - _FORGETTING) * typical + _FORGETTING * positions.mean(axis=0)
        if turn in _SCALE_TURNS and mode.size >= _LEAST_PIXELS:
            expected = np.interp(np.log(strengths / chains.variance), *_mean_exponent()).sum()
            chains.variance = problem.penalty(positions).mean() / expected
        chains.fit_metric(typical)
        chains.refresh()
        request.advance(1)
    chains.step *= _CAUTION
    return chains


def _laplace_variance(problem: Problem, entropy: Entropy) -> tuple[float, Array]:
    """The variance of greatest evidence (Gull and Skilling), under a prior uniform in df."""
    state = problem.start

    def cost(log_variance: float) -> float:
        nonlocal state
        variance = np.exp(log_variance)
        state = entropy.mode(problem, state, variance)[0]
        log_det = state.curvature.trace(lambda values: np.log1p(variance * values))
        slope = state.curvature.trace(lambda v: variance * v / (1 + variance * v) ** 2)
        return float(log_det / 2 - problem.log_posterior(state, variance) - np.log(slope))

    bounds, options = np.log(entropy.unit_variance(state)) + _SEARCH, {"xatol": _TOLERANCE}
    variance = float(np.exp(scipy.optimize.minimize_scalar(cost, bounds=bounds, options=options).x))
    return variance, entropy.mode(problem, state, variance)[0].position
