"""Many short Hamiltonian chains at once, where importance weights cannot mend a Laplace fit."""

import numpy as np

from .map_solver import log_posterior
from .marginal import Conditional
from .matrices import Array
from .state import State

_CHAINS = 100
_ROUND = 10
_MOST_ROUNDS = 20


def hamiltonian_draws(
    fit: Conditional, count: int, rng: np.random.Generator
) -> tuple[Array, Array, bool]:
    """Fitted coordinates, positions, and whether the chains settled, for an affine predictor.

    The Laplace approximation is the mass matrix. Rounds of transitions are discarded until
    the mean log density, and the mean distance from the mode, stop drifting.
    """
    mode, precision = fit.state, fit.precision
    problem, info, variance, q = mode.problem, precision.information, precision.variance, mode.fitted.size

    def place(points: Array) -> State:
        positions = mode.position + points[:, q:]
        fitted = mode.fitted - points[:, q:] @ info.coupling.T + points[:, :q] @ info.fitted_root.T
        return State(problem, positions, fitted, problem.predictor(fitted, positions))

    def pull(state: State) -> Array:
        residuals = problem.likelihood.score(state.eta)
        on_shrunk = precision.solve(info.pull(residuals) - state.position / variance)
        return np.hstack([residuals @ info.jacobian.fitted @ info.fitted_root, on_shrunk])

    def draw() -> Array:
        return np.hstack([rng.standard_normal((_CHAINS, q)), precision.sample(_CHAINS, rng)])

    def squares(vectors: Array) -> Array:
        shrunk = vectors[:, q:]
        own = np.vecdot(shrunk, info(shrunk) + shrunk / variance)
        return np.asarray(own + np.vecdot(vectors[:, :q], vectors[:, :q]))

    points, step = 0.3 * draw(), 0.5
    state = place(points)
    heights, forces = log_posterior(state, variance), pull(state)

    def transition() -> float:
        nonlocal points, heights, forces
        velocity, moved, force = draw(), points, forces
        energy, steps = squares(velocity) / 2 - heights, step * rng.uniform(0.5, 1.3, (_CHAINS, 1))
        for _ in range(min(int(np.ceil(1.6 / step)), 30)):
            velocity = velocity + steps / 2 * force
            moved = moved + steps * velocity
            state = place(moved)
            force = pull(state)
            velocity = velocity + steps / 2 * force
        height = log_posterior(state, variance)
        accepted = np.log(rng.random(_CHAINS)) < energy - squares(velocity) / 2 + height
        points, forces = (np.where(accepted[:, None], *pair) for pair in ((moved, points), (force, forces)))
        heights = np.where(accepted, height, heights)
        return float(accepted.mean())

    settled = False
    for _ in range(_MOST_ROUNDS):
        before = np.stack([heights, np.log(squares(points))])
        for _ in range(_ROUND):
            rate = transition()
            step = min(step * np.exp(1.5 * (rate - 0.8)), 1.0)
        drift = np.stack([heights, np.log(squares(points))]) - before
        settled = rate > 0.5 and bool(np.all(np.abs(drift.mean(1)) < 2.5 * drift.std(1) / np.sqrt(_CHAINS)))
        if settled:
            break
    kept = []
    for _ in range(-(-count // _CHAINS)):
        transition()
        kept.append(points)
    state = place(np.concatenate(kept)[:count])
    return state.fitted, state.position * fit.factors, settled
