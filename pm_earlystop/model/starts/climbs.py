"""Climbing the posterior as written from any point, to see which mode that point leads to."""

from collections.abc import Collection
from contextlib import suppress
from copy import copy
from typing import NamedTuple

import numpy as np
import scipy

from ...core.linalg.matrices import Array
from ...core.modes.marginal import BREAKDOWNS, finite
from ...core.modes.maximum import COARSE_GROWTH, MOST_TO_ARRIVE, arrival
from ...core.modes.newton import ROUGH_MODE, newton
from ...core.path.methods.flow import GradientFlow
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ..priors.prior import Values
from ..problem.problems import Problems

FINE, COARSE = GradientFlow.growth, COARSE_GROWTH  # A fit's own steps, and ones that only explore.
_FLAT, _FLAT_LOG = 1e3, 3.0  # Widths that stand in for a flat prior's, as a vague one's would.
_ROUNDS, _SETTLED = 3, 0.5  # Of fitting the noise and the rest in turn, until the gain is this.
_MOST_NOISE = 12  # Numbers. More would cost more to fit than the climb.
_POWELL = {"xtol": 1e-2, "ftol": 1e-4}  # Well within a nat.


class Climb(NamedTuple):
    """From ``begin`` to ``end``. A point is the fitted and then the shrunk coordinates."""

    begin: Array
    end: Array
    held: Array
    log_density: float
    """Of the posterior as written, at the end."""


class Climber:
    """Climbs on one model, with the noise fitted and all other held values at their start."""

    def __init__(self, problems: Problems) -> None:
        coordinates, priors = problems.coordinates, problems.coordinates.priors
        flat = (priors[name] for name in coordinates.roles.shrunk if priors[name].flat)
        widths = {p.name: np.full(p.size, _FLAT_LOG if p.free.transform else _FLAT) for p in flat}
        self.problems = problems.changed(widths)
        self.coordinates, initial = self.problems.coordinates, coordinates.initial
        self.frame = self.coordinates.frame(initial)
        places = (
            np.arange(initial.size)[coordinates.held_slices[n]] for n in coordinates.roles.noise
        )
        noise = np.concatenate([np.zeros(0, int), *places])
        self._noise = noise if noise.size <= _MOST_NOISE else noise[:0]
        start = self.problems.problem(initial).start
        self.held = self._sharpened(self._with_best_noise(_point(start), initial))
        self.problem = self.problems.problem(self.held)

    def at_noise_of(self, climb: Climb) -> Climber:
        """The same with the noise that ``climb`` left. A saturated start's hides every slope."""
        other = copy(self)
        other.held, other.problem = climb.held, self.problems.problem(climb.held)
        return other

    def split(self, point: Array) -> list[Array]:
        return np.split(point, [self.coordinates.basis.shape[1]])

    def point(self, whites: Values) -> Array:
        return np.concatenate(self.coordinates.gathered(whites))

    def values(self, point: Array) -> dict[str, Array]:
        return self.frame.values(self.coordinates.whites(*self.split(point)))

    def mask(self, names: Collection[str]) -> Array:
        """Which coordinates move those variables."""
        return self.point({n: each + (n in names) for n, each in self.frame.zeros().items()}) != 0

    def _at_noise(self, values: Values, held: Array) -> float:
        """The log-likelihood plus the held values' log prior."""
        tapes, known = self.coordinates.tapes, self.coordinates.held_values(held)
        values = {**values, **{name: known[name] for name in self.coordinates.roles.noise}}
        loglik = finite(lambda: tapes.likelihood(values).loglik(tapes.eta(values)))
        return finite(lambda: loglik + self.problems.log_prior(held))

    def _with_best_noise(self, point: Array, held: Array) -> Array:
        values, best = self.values(point), held.copy()

        def cost(noise: Array) -> float:
            best[self._noise] = noise
            return -self._at_noise(values, best)

        if self._noise.size:
            found = scipy.optimize.minimize(
                cost, held[self._noise], method="Powell", options=_POWELL
            )
            best[self._noise] = found.x
        return best

    def _sharpened(self, held: Array) -> Array:
        """With less noise, since as much as the start needs would merge a mixture's components."""

        def information(held: Array) -> float:
            return finite(lambda: self.problems.problem(held).start.information.diagonal.sum())

        axes = np.eye(held.size)[self._noise]
        signs = [np.sign(information(held + each) - information(held - each)) for each in axes]
        return np.asarray(held + np.nan_to_num(signs) @ axes)

    def climb(self, begin: Array, growth: float) -> Climb:
        """Follow the flow, and then go to the mode, unless a fit would never get near it."""
        climb = Climb(begin, begin, self.held, -np.inf)
        with suppress(*BREAKDOWNS):
            state = arrival(self.problem, self._state(self.problem, begin), growth)
            if growth == FINE and state.iteration == MOST_TO_ARRIVE - 1:
                return self._ended(climb, state)
            climb = self._at_mode(climb, self.problem, state)
            for _ in range(_ROUNDS if self._noise.size else 0):
                problem, before = self.problems.problem(climb.held), climb.log_density
                climb = self._at_mode(climb, problem, self._state(problem, climb.end))
                if climb.log_density < before + _SETTLED:
                    break
        return climb

    def direct(self, climb: Climb) -> Climb:
        """Where Newton's method alone leads from where ``climb`` began, at its noise."""
        with suppress(*BREAKDOWNS):
            problem = self.problems.problem(climb.held)
            return self._ended(
                climb, newton(problem, self._state(problem, climb.begin), 1.0, ROUGH_MODE)[0]
            )
        return climb._replace(log_density=-np.inf)

    def _at_mode(self, climb: Climb, problem: Problem, state: State) -> Climb:
        """At the mode near ``state``, unless a stand-in's thin tail has pulled that downhill."""
        mode = newton(problem, state, 1.0, ROUGH_MODE)[0]
        ends = (mode, state) if mode.loglik < state.loglik - _SETTLED else (mode,)
        return max((self._ended(climb, each) for each in ends), key=lambda c: c.log_density)

    def _state(self, problem: Problem, point: Array) -> State:
        return problem.profiled(Iterate(0, 0.0, *self.split(point)))

    def _ended(self, climb: Climb, state: State) -> Climb:
        # A flat prior's density grows without end on a log scale.
        end, priors = _point(state), [(n, p) for n, p in self.frame.priors.items() if not p.flat]
        values, held = self.values(end), self._with_best_noise(end, climb.held)
        own = (prior.log_density(prior.forward(values[n], values), values) for n, prior in priors)
        return Climb(
            climb.begin, end, held, finite(lambda: self._at_noise(values, held) + sum(own))
        )


def _point(state: State) -> Array:
    return np.append(state.fitted, state.position)
