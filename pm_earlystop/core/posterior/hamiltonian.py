"""Many Hamiltonian chains at once, for refits that importance weights cannot reach.

A sweep needs dozens of refits. These chains share each matrix product and compile nothing, which
makes them faster than NUTS at equal ESS.
"""

from abc import ABC, abstractmethod

import numpy as np

from ..linalg.matrices import Array
from ..modes.newton import Conditional
from ..problem.state import State
from .draws import MOST_DIVERGENT

_TRAJECTORY = 1.6  # A quarter of a period, after which a normal's draw is independent.
_JITTER = (0.7, 1.2)  # Of each chain's step, so that no trajectory is periodic.
_ACCEPTANCE, _ADAPTATION = 0.8, 0.8  # NUTS's usual goal, and the gain of the log step towards it.
_DIVERGENT = 1000  # The error in energy from which Stan and PyMC call a transition divergent.
NEAR_MODE = 0.3  # Chains start this many sds out: dispersed, but short of any steep wall.
_CHAINS = 100  # Enough for one matrix product to pay, and to see a drift of a quarter of an sd.
_ROUND, _MOST_ROUNDS = 10, 20  # Transitions between looks for drift, and looks before giving up.
_STILL = 2.5  # Standard errors of drift, which settled chains pass 98 times in 100.
_MOVING = 0.5  # Chains that accept less often may be still only because they are stuck.


class Hamiltonian(ABC):
    """One chain a row of ``points``. Velocities are in the metric that `squares` measures."""

    step = 0.5
    most_leaps = 30  # Bounds the cost of a transition whose step has had to shrink.

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.points, self.rng = points, rng
        self.refresh()

    @abstractmethod
    def evaluate(self, points: Array, with_density: bool) -> tuple[Array, Array | None]:
        """The acceleration and, if asked for, the log density."""

    @abstractmethod
    def draw(self) -> Array:
        """Fresh velocities."""

    @abstractmethod
    def squares(self, vectors: Array) -> Array: ...

    def refresh(self) -> None:
        """Call after the density or the metric changes."""
        self.forces, log_densities = self.evaluate(self.points, True)
        self.log_densities = np.asarray(log_densities)

    def transition(self, adapt: bool) -> float:
        """Move about one standard deviation, and return the mean chance of acceptance."""
        velocity, moved, force = self.draw(), self.points, self.forces
        energy = self.squares(velocity) / 2 - self.log_densities
        steps = self.step * self.rng.uniform(*_JITTER, (len(moved), 1))
        for left in reversed(range(min(int(np.ceil(_TRAJECTORY / self.step)), self.most_leaps))):
            velocity = velocity + steps / 2 * force
            moved = moved + steps * velocity
            force, log_density = self.evaluate(moved, left == 0)
            velocity += steps / 2 * force
        gain = energy - self.squares(velocity) / 2 + log_density
        self.diverging = ~(gain > -_DIVERGENT)
        chance = np.nan_to_num(np.exp(np.minimum(gain, 0.0)))
        accepted = self.rng.random(len(moved)) < chance
        self.points = np.where(accepted[:, None], moved, self.points)
        self.forces = np.where(accepted[:, None], force, self.forces)
        self.log_densities = np.where(accepted, np.asarray(log_density), self.log_densities)
        if adapt:
            self.step = min(self.step * np.exp(_ADAPTATION * (chance.mean() - _ACCEPTANCE)), 1.0)
        return float(chance.mean())


class _AroundMode(Hamiltonian):
    """The Laplace approximation is the metric. Points are the fitted, then the shrunk, offsets."""

    def __init__(self, fit: Conditional, rng: np.random.Generator) -> None:
        self.fit, self.precision, self.info = fit, fit.precision, fit.precision.information
        self.rng = rng
        super().__init__(NEAR_MODE * self.draw(), rng)

    def place(self, points: Array) -> State:
        fitted, positions = np.split(points, [self.info.n_fitted], axis=1)
        return self.fit.problem.restore(self.fit.displaced(fitted, positions))

    def evaluate(self, points: Array, with_density: bool) -> tuple[Array, Array | None]:
        state, info, variance = self.place(points), self.info, self.precision.variance
        residuals = state.likelihood.score(state.eta)
        on_shrunk = self.precision.solve(info.pull(residuals) - state.position / variance)
        force = np.hstack([residuals @ info.jacobian.fitted @ info.fitted_root, on_shrunk])
        return force, self.fit.problem.log_posterior(state, variance) if with_density else None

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
        before = np.stack([chains.log_densities, np.log(chains.squares(chains.points))])
        rates = [chains.transition(adapt=True) for _ in range(_ROUND)]
        drift = np.stack([chains.log_densities, np.log(chains.squares(chains.points))]) - before
        still = np.abs(drift.mean(axis=1)) < _STILL * drift.std(axis=1) / np.sqrt(_CHAINS)
        if settled := bool(rates[-1] > _MOVING and still.all()):
            break
    kept, diverging = [], []
    for _ in range(-(-count // _CHAINS)):
        chains.transition(adapt=False)
        kept.append(chains.points)
        diverging.append(chains.diverging)
    state = chains.place(np.concatenate(kept)[:count])
    return (
        state.fitted,
        state.position * fit.factors,
        bool(settled and np.mean(diverging) <= MOST_DIVERGENT),
    )
