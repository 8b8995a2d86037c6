"""Looking for a better basin than the default start's, in a model that may have several."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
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
_SCREENED, _SCREENED_DEAR = 96, 24  # Prior draws,
_SCREENED_ROWS = 4e6  # or as many as have this many rows in all.
_BEST, _UNSCREENED = 2, 3  # Climbs from the best of each kind, and from draws taken as they come.
_RADII = (0.03, 1.0, 1.0, 1.0, 0.3, 1.0, 1.0, 1.0)  # In prior sds. The first breaks a symmetry.
_FLAT = 1e3  # The width that stands in for a flat prior's, as a vague one's would.
_LEAST_RADIUS = 1e-8
_SCANS = 2  # Times as many points as draws, shared out among the coordinates.
_LEAST_PEAK = 1e-3  # Nats. Along an amplitude, every point scores alike but for rounding.
_LEAST_POINTS, _SCAN_WIDTH = 12, 1.5  # Along one, and how many prior sds their spread is.
_FLOW, _COARSE = GradientFlow(), GradientFlow(6)  # A fit's own, and one that only explores.
_MOST_STEPS = 150  # Of either: they span any raw units.
_SHARES = (0.5, 0.9, 0.99)  # Of the way to the best mode, where a fit cannot follow all of it.
_ROUNDS, _SETTLED = 3, 0.5  # Of fitting the noise and the rest in turn, until the gain is this.
_DEAREST_STEP = 5e8  # Multiplications. A search takes some 300 steps, which then last 10 s.
_MOST_NOISE = 12  # Numbers. More would cost more to fit than the climb.


class Climb(NamedTuple):
    """From ``begin`` to ``end``, which are fitted and then shrunk coordinates."""

    begin: Array
    end: Array
    held: Array
    log_density: float
    """Of the posterior as written, at the end."""


class Better(NamedTuple):
    """What a search found."""

    moved: dict[str, Array]
    """A start for the variables that must move, if any must."""
    gain: float = 0.0
    held: Array | None = None
    """Held values that suit the mode which a fit will reach."""


class Basins:
    """Climbs of one model's posterior. They are seeded, since a start must not vary."""

    def __init__(self, problems: Problems) -> None:
        self.coordinates = coordinates = problems.coordinates
        flat = (
            prior
            for prior in map(coordinates.priors.__getitem__, coordinates.roles.shrunk)
            if prior.flat
        )
        self.problems = problems.changed({prior.name: np.full(prior.size, _FLAT) for prior in flat})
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
        """Follow the ``flow``, and then go to the mode, unless a fit would never get near it."""
        climb = Climb(begin, begin, self.held, -np.inf)
        with suppress(*BREAKDOWNS):
            state = self.problem.profiled(Iterate(0, 0.0, *self._split(begin)))
            *_, state = islice(_until_arrived(flow.iterate_from(self.problem, state)), _MOST_STEPS)
            if flow is _FLOW and state.iteration == _MOST_STEPS - 1:
                return self._ended(climb, state)
            climb = self._ended(climb, newton(self.problem, state, 1.0, ROUGH_MODE)[0])
            for _ in range(_ROUNDS if self.noise.size else 0):
                problem, before = self.problems.problem(climb.held), climb.log_density
                state = problem.profiled(Iterate(0, 0.0, *self._split(climb.end)))
                climb = self._ended(climb, newton(problem, state, 1.0, ROUGH_MODE)[0])
                if climb.log_density < before + _SETTLED:
                    break
        return climb

    def _ended(self, climb: Climb, state: State) -> Climb:
        end = np.append(state.fitted, state.position)
        held = self._with_best_noise(end, climb.held)
        return Climb(climb.begin, end, held, self._log_density(end, held))

    @cached_property
    def _count(self) -> int:
        if is_dear(self.coordinates.tapes.predictors.outputs):
            return _SCREENED_DEAR
        return int(
            np.clip(_SCREENED_ROWS / self.problem.likelihood.size, _SCREENED_DEAR, _SCREENED)
        )

    def _screened(self, problem: Problem, point: Array) -> tuple[float, Array]:
        """The log posterior that one Gauss-Newton step from ``point`` expects, and that step.

        It settles the amplitudes, without which no frequency scores better than another.
        """
        fitted, position = self._split(point)
        try:
            state = problem.restore(Iterate(0, 0.0, fitted, position))
            height, step = problem.log_posterior(state, 1.0), 0 * point
            if np.isfinite(height) and not self.coordinates.roles.variables.densities:
                own, gain = state.information.fitted_step(problem.likelihood.score(state.eta))
                shift = state.precision(1.0).solve(state.score - position)
                height += (gain + shift @ (state.score - position)) / 2
                step = np.append(own - state.information.coupling @ shift, shift)
        except BREAKDOWNS:
            return -np.inf, 0 * point
        return np.nan_to_num(height, nan=-np.inf, posinf=-np.inf, neginf=-np.inf), step

    def _drawn(self) -> list[Array]:
        """Draws from the priors. Group effects, whose centres must stay, are only nudged."""
        roles, start = self.coordinates.roles, self.problem.start
        radii = np.resize(_RADII, self._count)[:, None] * self._of(roles.scaled)
        # Under a vague prior, the basin may lie at any order of magnitude below its width.
        radii[1::2] *= _LEAST_RADIUS ** self.rng.random(radii[1::2].shape) ** 2
        radii = radii + _RADII[0] * self._of(roles.own_scale)
        draws = radii * self.rng.standard_normal(radii.shape)
        draws[:, : start.fitted.size] = start.fitted
        ranked = sorted(
            draws[_UNSCREENED:], key=lambda each: -self._screened(self.problem, each)[0]
        )
        return [*draws[:_UNSCREENED], *ranked[:_BEST]]

    def _scanned(self) -> list[Array]:
        """The best other peaks along each coordinate, through the end of the default climb."""
        end, axes = self.default.end, np.flatnonzero(~self._of(self.coordinates.roles.own_scale))
        count = max(_SCANS * self._count // max(axes.size, _SCANS), _LEAST_POINTS)
        grid = _SCAN_WIDTH * special.ndtri((np.arange(count) + 0.5) / count)
        problem, peaks = self.problems.problem(self.default.held), []
        for axis in self.rng.permutation(axes)[: _SCANS * self._count // count]:
            line = np.tile(end, (count + 1, 1))
            line[:, axis] = np.sort(np.append(grid, end[axis]))
            heights, steps = map(
                np.array, zip(*(self._screened(problem, each) for each in line), strict=True)
            )
            steps[:, axis] = 0.0
            padded = np.pad(heights, 1, constant_values=-np.inf)
            top = (heights > np.maximum(padded[:-2], padded[2:]) + _LEAST_PEAK) & (
                line[:, axis] != end[axis]
            )
            peaks += [(heights[i], line[i] + steps[i]) for i in np.flatnonzero(top)]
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

    def better(self, stuck: Collection[str]) -> Better:
        begins = [*self._initial(), *self._drawn(), *self._scanned()]
        needed = -np.inf if stuck else self.default.log_density + MARGIN
        climbs = [self.climb(begin, _COARSE) for begin in begins]
        best = max(each.log_density for each in climbs)

        def rank(climb: Climb) -> tuple[float, float]:
            way = self._split(climb.end - climb.begin)[1]
            return -min(climb.log_density, best - _TIE), float(way @ way)

        # Coarse steps can leap to a basin that a fit's would not reach.
        hopeful = sorted((each for each in climbs if each.log_density > needed), key=rank)
        tied = sum(each.log_density >= best - _TIE for each in hopeful)
        nearer = [_advanced(each, share) for each in hopeful[:1] for share in _SHARES]
        tries = [*hopeful[:tied], *nearer, *hopeful[tied:]]
        repeated = ((each, self.climb(each.begin, _FLOW)) for each in tries)
        kept = (
            new for old, new in repeated if new.log_density > max(old.log_density - _TIE, needed)
        )
        if (winner := next(kept, None)) is None:
            return Better({}, held=self.default.held)
        gain = winner.log_density - self.default.log_density
        return Better(self._fewest_moved(winner, stuck), gain, winner.held)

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


def _advanced(climb: Climb, share: float) -> Climb:
    return climb._replace(begin=climb.begin + share * (climb.end - climb.begin))


def _until_arrived(states: Iterable[State]) -> Iterator[State]:
    """Up to the time that the priors as written amount to, or sooner to the top."""
    for state in states:
        yield state
        if state.time >= 1 or state.decrement < ROUGH_MODE:
            return


def better_start(problems: Problems, stuck: Collection[str]) -> Better:
    """The outcome of a search or, for a model too large for one, a nudge off its saddle."""
    coordinates = problems.coordinates
    rows, size = problems.likelihood(coordinates.initial).size, coordinates.scaled.size
    if rows * size * min(rows, size) <= _DEAREST_STEP:
        return Basins(problems).better(stuck)
    frame, rng = coordinates.frame(coordinates.initial), np.random.default_rng(0)
    zeros = frame.zeros()
    values = frame.values(
        zeros | {n: _RADII[0] * rng.standard_normal(zeros[n].size) for n in stuck}
    )
    return Better({name: values[name] for name in stuck})
