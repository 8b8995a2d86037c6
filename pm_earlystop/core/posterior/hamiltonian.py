"""Many Hamiltonian chains at once, for posteriors that importance weights cannot reach."""

from abc import ABC, abstractmethod

import numpy as np

from ..linalg.matrices import Array
from ..modes.newton import Conditional
from ..problem.state import State

_CHAINS = 100
_ROUND = 10
_MOST_ROUNDS = 20


class Chains(ABC):
    """One chain a row of ``points``. Velocities are in the metric that `squares` measures."""

    step = 0.5
    most_leaps = 30

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.points, self.rng = points, rng
        self.refresh()

    @abstractmethod
    def evaluate(self, points: Array, height: bool) -> tuple[Array, Array | None]:
        """The acceleration and, if asked for, the log density."""

    @abstractmethod
    def draw(self) -> Array:
        """Fresh velocities."""

    @abstractmethod
    def squares(self, vectors: Array) -> Array: ...

    def refresh(self) -> None:
        """Call after the density or the metric changes."""
        self.forces, heights = self.evaluate(self.points, True)
        self.heights = np.asarray(heights)

    def transition(self, adapt: bool) -> float:
        """Move about one standard deviation, and return the mean chance of acceptance."""
        velocity, moved, force = self.draw(), self.points, self.forces
        energy = self.squares(velocity) / 2 - self.heights
        steps = self.step * self.rng.uniform(0.7, 1.2, (len(moved), 1))
        for left in reversed(range(min(int(np.ceil(1.6 / self.step)), self.most_leaps))):
            velocity = velocity + steps / 2 * force
            moved = moved + steps * velocity
            force, height = self.evaluate(moved, left == 0)
            velocity += steps / 2 * force
        gain = energy - self.squares(velocity) / 2 + height
        chance = np.nan_to_num(np.exp(np.minimum(gain, 0.0)))
        accepted = self.rng.random(len(moved)) < chance
        self.points = np.where(accepted[:, None], moved, self.points)
        self.forces = np.where(accepted[:, None], force, self.forces)
        self.heights = np.where(accepted, np.asarray(height), self.heights)
        if adapt:
            self.step = min(self.step * np.exp(0.8 * (chance.mean() - 0.8)), 1.0)
        return float(chance.mean())


class _AroundMode(Chains):
    """The Laplace approximation is the metric. Points are the fitted, then the shrunk, offsets."""

    def __init__(self, fit: Conditional, rng: np.random.Generator) -> None:
        self.fit, self.precision, self.info = fit, fit.precision, fit.precision.information
        self.rng = rng
        super().__init__(0.3 * self.draw(), rng)

    def place(self, points: Array) -> State:
        return self.fit.displaced(*np.split(points, [self.info.n_fitted], axis=1))

    def evaluate(self, points: Array, height: bool) -> tuple[Array, Array | None]:
        state, info, variance = self.place(points), self.info, self.precision.variance
        residuals = state.likelihood.score(state.eta)
        on_shrunk = self.precision.solve(info.pull(residuals) - state.position / variance)
        force = np.hstack([residuals @ info.jacobian.fitted @ info.fitted_root, on_shrunk])
        return force, self.fit.problem.log_posterior(state, variance) if height else None

    def draw(self) -> Array:
        fitted = self.rng.standard_normal((_CHAINS, self.info.n_fitted))
        return np.hstack([fitted, self.precision.sample(_CHAINS, self.rng)])

    def squares(self, vectors: Array) -> Array:
        fitted, shrunk = np.split(vectors, [self.info.n_fitted], axis=1)
        own = self.precision.squares(shrunk)
        return np.asarray(own + np.vecdot(fitted, fitted))


def hamiltonian_draws(
    fit: Conditional, count: int, rng: np.random.Generator
) -> tuple[Array, Array, bool]:
    """Fitted coordinates, positions, and whether the chains settled, for an affine predictor.

    Rounds of transitions are discarded until the mean log density, and the mean distance from
    the mode, stop drifting.
    """
    chains, settled = _AroundMode(fit, rng), False
    for _ in range(_MOST_ROUNDS):
        before = np.stack([chains.heights, np.log(chains.squares(chains.points))])
        rates = [chains.transition(adapt=True) for _ in range(_ROUND)]
        drift = np.stack([chains.heights, np.log(chains.squares(chains.points))]) - before
        still = np.abs(drift.mean(axis=1)) < 2.5 * drift.std(axis=1) / np.sqrt(_CHAINS)
        if settled := bool(rates[-1] > 0.5 and still.all()):
            break
    kept = []
    for _ in range(-(-count // _CHAINS)):
        chains.transition(adapt=False)
        kept.append(chains.points)
    state = chains.place(np.concatenate(kept)[:count])
    return state.fitted, state.position * fit.factors, settled
