"""Looking for a better basin than the default start's, in a model that may have several."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from ...core.linalg.matrices import Array
from ...core.modes.marginal import BREAKDOWNS, finite
from ...core.modes.newton import ROUGH_MODE, newton
from ...core.path.methods.flow import GradientFlow
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ..graph.compiled import is_dear
from ..priors.prior import Values
from .problems import Problems

MARGIN = 5.0  # Nats by which the default start must lose before it is moved.
_TIE = 2.0  # Climbs that end within this of each other have found basins as good.
_SCREENED, _SCREENED_DEAR = 192, 24  # Prior draws, and as many points along the coordinates,
_SCREENED_ROWS = 2e7  # or as many as have this many rows in all.
_BEST, _UNSCREENED = 2, 3  # Climbs from the best of each kind, and from draws taken as they come.
_RADII = (0.03, 1.0, 0.3, 1.0)  # In prior sds. The first only breaks a symmetry.
_MOST_SCANNED = 4  # Coordinates at the least spacing; with more, each gets fewer points.
_LEAST_POINTS, _SCAN_WIDTH = 12, 1.5  # Along one, and how many prior sds their spread is.
_FLOW, _COARSE = GradientFlow(), GradientFlow(6)  # A fit's own, and one that only explores.
_MOST_STEPS = 150  # Of either: they span any raw units.
_ROUNDS, _SETTLED = 4, 0.5  # Of fitting the noise and the rest in turn, until the gain is this.
_DEAREST_STEP = 5e8  # Multiplications. A search takes some 300 steps, which then last 10 s.
_MOST_NOISE = 12  # Numbers. More would cost more to fit than the climb.


class Climb(NamedTuple):
    """From ``begin`` to ``end``, which are fitted and then shrunk coordinates."""

    begin: Array
    end: Array
    held: Array
    log_density: float
    """Of the posterior as written, at the end."""


class Basins:
    """Climbs of one model's posterior. They are seeded, since a start must not vary."""

    def __init__(self, problems: Problems) -> None:
        self.coordinates = coordinates = problems.coordinates
        self.problems = problems.with_flat_metric(coordinates.initial)
        self.rng, self.problem = (
            np.random.default_rng(0),
            self.problems.problem(coordinates.initial),
        )
        self.frame = self.problems.coordinates.frame(coordinates.initial)
        noise = (coordinates.held_slices[name] for name in coordinates.roles.noise)
        self.noise = np.array([i for at in noise for i in range(at.start, at.stop)], int)
        self.size = self.problem.predictor.n_fitted + self.problem.predictor.n_shrunk
        start = np.append(self.problem.start.fitted, self.problem.start.position)
        self.held = self._sharpened(self._with_best_noise(start, coordinates.initial))
        self.problem = self.problems.problem(self.held)
        self.default = self.climb(np.zeros(self.size), _FLOW)

    def _split(self, point: Array) -> list[Array]:
        return np.split(point, [self.problem.predictor.n_fitted])

    def values(self, point: Array) -> dict[str, Array]:
        return self.frame.values(self.coordinates.whites(*self._split(point)))

    def _of(self, names: Collection[str]) -> Array:
        """Which coordinates move those variables."""
        whites = {name: each + (name in names) for name, each in self.frame.zeros().items()}
        return np.asarray(np.concatenate(self.coordinates.gathered(whites)) != 0)

    def _at_noise(self, values: Values, held: Array) -> float:
        """The written log-likelihood and the held values' prior."""
        tapes, known = self.coordinates.tapes, self.coordinates.held_values(held)
        values = {**values, **{name: known[name] for name in self.coordinates.roles.noise}}
        return finite(
            lambda: (
                tapes.likelihood(values).loglik(tapes.eta(values)) + self.problems.log_prior(held)
            )
        )

    def _with_best_noise(self, point: Array, held: Array) -> Array:
        values, best = self.values(point), held.copy()

        def cost(noise: Array) -> float:
            best[self.noise] = noise
            return -self._at_noise(values, best)

        if 0 < self.noise.size <= _MOST_NOISE:
            options = {"xtol": 1e-2, "ftol": 1e-4}
            cost(
                scipy.optimize.minimize(cost, held[self.noise], method="Powell", options=options).x
            )
        return best

    def _sharpened(self, held: Array) -> Array:
        """With less noise, since as much as the start needs would merge a mixture's components."""

        def information(held: Array) -> float:
            return finite(lambda: self.problems.problem(held).start.information.diagonal.sum())

        axes = np.eye(held.size)[self.noise if self.noise.size <= _MOST_NOISE else []]
        signs = [np.sign(information(held + each) - information(held - each)) for each in axes]
        return np.asarray(held + np.nan_to_num(signs) @ axes)

    def _log_density(self, point: Array, held: Array) -> float:
        values, priors = self.values(point), self.frame.priors.items()
        own = (prior.log_density(prior.forward(values[n], values), values) for n, prior in priors)
        return finite(lambda: self._at_noise(values, held) + sum(own))

    def climb(self, begin: Array, flow: GradientFlow) -> Climb:
        """Follow the ``flow``, and then go to the mode."""
        climb, problem = Climb(begin, begin, self.held, -np.inf), self.problem
        try:
            for turn in range(_ROUNDS if self.noise.size else 1):
                problem = self.problems.problem(climb.held) if turn else problem
                state = problem.profiled(Iterate(0, 0.0, *self._split(climb.end)))
                state = newton(
                    problem, state if turn else _flowed(problem, state, flow), 1.0, ROUGH_MODE
                )[0]
                end, before = np.append(state.fitted, state.position), climb.log_density
                held = self._with_best_noise(end, climb.held)
                climb = Climb(begin, end, held, self._log_density(end, held))
                if climb.log_density < before + _SETTLED:
                    break
        except BREAKDOWNS:
            pass
        return climb

    @cached_property
    def _count(self) -> int:
        if is_dear(self.coordinates.tapes.predictors.outputs):
            return _SCREENED_DEAR
        return int(
            np.clip(_SCREENED_ROWS / self.problem.likelihood.size, _SCREENED_DEAR, _SCREENED)
        )

    def _screen(self, problem: Problem, point: Array) -> float:
        fitted, position = self._split(point)
        return finite(
            lambda: (
                problem.likelihood.loglik(problem.predictor(fitted, position))
                - position @ position / 2
            )
        )

    def _drawn(self) -> list[Array]:
        """Draws from the priors. Group effects, whose centres must stay, are only nudged."""
        roles, start = self.coordinates.roles, self.problem.start
        radii = np.resize(_RADII, self._count)[:, None] * self._of(roles.scaled)
        radii = radii + _RADII[0] * self._of(roles.own_scale)
        draws = radii * self.rng.standard_normal(radii.shape)
        draws[:, : start.fitted.size] = start.fitted
        ranked = sorted(draws[_UNSCREENED:], key=lambda each: -self._screen(self.problem, each))
        return [*draws[:_UNSCREENED], *ranked[:_BEST]]

    def _scanned(self) -> list[Array]:
        """The best other peaks along each coordinate, through the end of the default climb."""
        roles, end, peaks = self.coordinates.roles, self.default.end, []
        axes = np.flatnonzero(~self._of(roles.own_scale))
        count = max(
            _MOST_SCANNED * self._count // max(2 * axes.size, 2 * _MOST_SCANNED), _LEAST_POINTS
        )
        grid = _SCAN_WIDTH * special.ndtri((np.arange(count) + 0.5) / count)
        problem = self.problems.problem(self.default.held)
        for axis in self.rng.permutation(axes)[: 2 * self._count // count]:
            line = np.tile(end, (count + 1, 1))
            line[:, axis] = np.sort(np.append(grid, end[axis]))
            heights = np.array([-np.inf, *(self._screen(problem, each) for each in line), -np.inf])
            top = (heights[1:-1] > np.maximum(heights[:-2], heights[2:])) & (
                line[:, axis] != end[axis]
            )
            peaks += [(heights[i + 1], line[i]) for i in np.flatnonzero(top)]
        return [point for _, point in sorted(peaks, key=lambda peak: -peak[0])[:_BEST]]

    def _initial(self) -> Iterator[Array]:
        """The point that the model's initvals give, if it has any."""
        values, priors = self.values(np.zeros(self.size)), self.frame.priors
        given = {n: p.free.initval for n, p in priors.items() if p.numeric_initval}
        given = {name: np.broadcast_to(each, values[name].shape) for name, each in given.items()}
        rows = {name: np.asarray(each, float)[None] for name, each in (values | given).items()}
        whites = self.frame.zeros() | {name: self.frame.whiten(name, rows)[0] for name in given}
        if given:
            yield np.concatenate(self.coordinates.gathered(whites))

    def better(self, stuck: Collection[str]) -> tuple[dict[str, Array], float]:
        """A start for the variables that must move, if any must, and the nats that it gains."""
        begins = [*self._initial(), *self._drawn(), *self._scanned()]
        needed = -np.inf if stuck else self.default.log_density + MARGIN
        climbs = [self.climb(begin, _COARSE) for begin in begins]
        best = max(each.log_density for each in climbs)

        def rank(climb: Climb) -> tuple[float, float]:
            way = self._split(climb.end - climb.begin)[1]
            return -min(climb.log_density, best - _TIE), float(way @ way)

        # Coarse steps can leap to a basin that a fit's would not reach.
        hopeful = sorted((each for each in climbs if each.log_density > needed), key=rank)
        repeated = ((each, self.climb(each.begin, _FLOW)) for each in hopeful)
        kept = (
            new for old, new in repeated if new.log_density > max(old.log_density - _TIE, needed)
        )
        if (winner := next(kept, None)) is None:
            return {}, 0.0
        return self._fewest_moved(winner, stuck), winner.log_density - self.default.log_density

    def _fewest_moved(self, winner: Climb, stuck: Collection[str]) -> dict[str, Array]:
        """Where the ``winner`` began, for the variables without which it would not have won."""
        begin, priors, moved = winner.begin, self.frame.priors, set(self.frame.priors)
        gaps = np.abs(begin - self.default.end)
        for name in sorted(
            moved - set(stuck), key=lambda name: (gaps[self._of([name])].mean(), name)
        ):
            trial = np.where(self._of([name]), 0.0, begin)
            same = np.array_equal(trial, begin)
            if same or (
                trial.any() and self.climb(trial, _FLOW).log_density > winner.log_density - _TIE
            ):
                begin = trial
                moved.remove(name)
        values = self.values(begin)
        return {name: values[name] for name in priors if name in moved}


def _flowed(problem: Problem, state: State, flow: GradientFlow) -> State:
    """The state at the time that the priors as written amount to, or sooner at the top."""
    for moved in islice(flow.iterate_from(problem, state), _MOST_STEPS):
        if moved.time >= 1 or moved.decrement < ROUGH_MODE:
            break
    return moved


def better_start(problems: Problems, stuck: Collection[str]) -> tuple[dict[str, Array], float]:
    """A start for the variables that must move, and its gain. Large models only leave saddles."""
    coordinates = problems.coordinates
    rows, size = problems.likelihood(coordinates.initial).size, coordinates.scaled.size
    if rows * size * min(rows, size) <= _DEAREST_STEP:
        return Basins(problems).better(stuck)
    frame, rng = coordinates.frame(coordinates.initial), np.random.default_rng(0)
    zeros = frame.zeros()
    values = frame.values(
        zeros | {n: _RADII[0] * rng.standard_normal(zeros[n].size) for n in stuck}
    )
    return {name: values[name] for name in stuck}, 0.0
