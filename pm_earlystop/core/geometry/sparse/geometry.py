"""The sparse geometry, and the problem that finds its own knee."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ...linalg.matrices import TINY, Array
from ...modes.maximum import damped_maximum
from ...problem.likelihood import Likelihood
from ...problem.predictors import Predictor
from ...problem.problem import Geometry, MapPath, Problem, Progress
from ...problem.state import Iterate, State
from ..normal import NormalGeometry
from .entropy import HyperbolicEntropy
from .flow import MirrorFlow, Step
from .modes import Modes
from .risk import CarriedState

# Knees, in standard errors. Few effects suit a sharp one, and many of one size a blunt one. Where
# the risk is only approximate, a very sharp knee makes it too noisy to stop on.
_SHARPEST, _SHARP, _BLUNT = 5e-6, 4e-4, 1.0
_PREFERENCE = 1.0  # Nats of risk by which the blunt knee must win.
_QUIET, _RETUNINGS = 0.05, 2  # A noise below this share of the start's needs a sharper knee.
_ENTRY = (0.5, 0.3)  # Scales run from this dual of the first effect to this threshold on z.


class Pilot(NamedTuple):
    """A flow, run until its least risk is clear."""

    flow: MirrorFlow
    best: Step
    end: int
    clock: float = 1.0
    """The time of the problem that holds it, over that of the flow."""


@dataclass(frozen=True)
class SparseGeometry(Geometry):
    """The geometry of the mirror flow. Its prior's knee belongs to each `SparseProblem`."""

    free_noise: bool = False
    """Whether the outcomes are Gaussian with an estimated noise, which the risk must not trust."""

    name = "sparse"
    reach = 4.0  # A mode shrinks the effects that have entered, and the flow does not.
    has_evidence = False

    def problem(self, predictor: Predictor, likelihood: Likelihood, seed: int = 0) -> Problem:
        return SparseProblem(predictor, likelihood, self, seed)

    def penalty(self, problem: Problem, position: Array) -> Any:
        return prior_of(problem)(position)

    def stable_step(self, start: State) -> float:
        return float(_ENTRY[0] / max(np.abs(start.score).max(), np.sqrt(TINY)))

    def scale_range(self, start: State) -> tuple[float, float]:
        last = np.arcsinh(1 / _SHARPEST) * standard_error(start) / _ENTRY[1]
        return min(self.stable_step(start), last / 100) ** 0.5, last**0.5

    def mode(self, problem: Problem, near: State, variance: float) -> tuple[State, bool]:
        if np.isinf(variance):
            return NormalGeometry().mode(problem, near, variance)
        return Modes(problem, prior_of(problem))(near, variance)

    def modes(self, problem: Problem, scales: Array, advance: Progress) -> MapPath:
        search = Modes(problem, prior_of(problem))
        return MapPath.along(
            problem.start,
            lambda near, v: search(near, v) if np.isfinite(v) else self.mode(problem, near, v),
            scales,
            advance,
        )

    def squared_distance(self, problem: Problem, mode: State, position: Array) -> float:
        gap = position - mode.position
        own = prior_of(problem).divergence(position, mode.position)
        return float(gap @ mode.information(gap) + 2 * own / mode.time)

    def width(self, problem: Problem, scale: float) -> float:
        return prior_of(problem).width(scale)

    def unit_scale(self, problem: Problem) -> float:
        return prior_of(problem).scale_of_width(1.0)

    def whitened(self, problem: Problem, state: State) -> State:
        units = np.sqrt(prior_of(problem).metric(state.position))
        predictor = state.predictor.rescaled(units)
        return replace(state, predictor=predictor, position=state.position / units, inherited=None)

    def maximum(self, problem: Problem, near: State) -> State:
        return damped_maximum(problem, near)


def prior_of(problem: Problem) -> HyperbolicEntropy:
    return cast(SparseProblem, problem).prior


def standard_error(start: State) -> float:
    """A typical coordinate's, given all the others."""
    seen = start.information.diagonal[start.information.diagonal > 0]
    return float(np.median(seen) ** -0.5) if seen.size else 1.0


@dataclass(frozen=True, eq=False)
class SparseProblem(Problem):
    """A problem under the hyperbolic entropy, at the knee whose flow has the least risk."""

    geometry: SparseGeometry
    knee: float | None = None
    """If given, no other is tried."""

    def _piloted(self, knee: float) -> Pilot:
        flow = MirrorFlow(self._normal, HyperbolicEntropy(knee), self.geometry.free_noise)
        return Pilot(flow, *flow.least_risk())

    @cached_property
    def _normal(self) -> Problem:
        """For flows to hold, so that nothing refers back to this problem."""
        return Problem(self.predictor, self.likelihood, NormalGeometry(), self.seed)

    @cached_property
    def start(self) -> State:
        return self._normal.start

    @cached_property
    def pilot(self) -> Pilot:
        if self.knee is not None:
            return self._piloted(self.knee)
        error, noise = standard_error(self.start), self._noise(self.start.chi2, 0.0)
        knee = error * (_SHARPEST if self.likelihood.quadratic else _SHARP)
        sharp = self._piloted(knee * noise)
        for _ in range(_RETUNINGS):
            if (left := self._noise(sharp.best.chi2, sharp.best.df)) > _QUIET * noise:
                break
            noise = max(left, _QUIET**3 * noise)
            sharp = self._piloted(knee * noise)
        blunt = self._piloted(_BLUNT * error * self._noise(sharp.best.chi2, sharp.best.df))
        return blunt if blunt.best.risk < sharp.best.risk - _PREFERENCE else sharp

    def _noise(self, chi2: float, df: float) -> float:
        """The noise that residuals show, over the held one, if they are to be asked."""
        spare = max(self.likelihood.data_size - df, 1.0)
        return max(chi2 / spare, np.sqrt(TINY)) ** 0.5 if self.geometry.free_noise else 1.0

    @property
    def prior(self) -> HyperbolicEntropy:
        return self.pilot.flow.prior if self.knee is None else HyperbolicEntropy(self.knee)

    def state_of(self, step: Step) -> State:
        at = replace(step.iterate, time=step.iterate.time * self.pilot.clock)
        state = self.restore(at) if step.eta is None else self.placed(at, step.eta, None)
        own = {"carried": step.df, "moving": step.moving, "free_noise": self.geometry.free_noise}
        return CarriedState.like(state, **own, inherited=self.start.curvature)

    def flow(self) -> Iterator[State]:
        return map(self.state_of, self.pilot.flow)

    def at_noise(self, likelihood: Likelihood, ratio: float) -> Self:
        """The same with ``ratio`` times a free noise, which only makes its flow slower."""
        other = replace(self, likelihood=likelihood)
        vars(other)["pilot"] = self.pilot._replace(clock=self.pilot.clock * ratio**2)
        return other

    def split(self, train: Array, test: Array) -> tuple[Problem, Problem]:
        """Both keep this knee, since times on one flow mean nothing on another."""
        one, other = (cast(Self, each) for each in super().split(train, test))
        return replace(one, knee=self.prior.knee), replace(other, knee=self.prior.knee)

    def entries(self, iterates: Sequence[Iterate]) -> tuple[Array, Array]:
        """The coordinates that get a standard error from the start, in order, and when."""
        errors, places, iterations = np.sqrt(self.start.information.diagonal), [], []
        waiting = np.ones(errors.size, bool)
        for each in iterates:
            sizes = np.abs(each.position) * errors
            new = np.flatnonzero(waiting & (sizes > 1))
            places += new[np.argsort(-sizes[new])].tolist()
            iterations += [each.iteration] * new.size
            waiting[new] = False
        return np.array(places, int), np.array(iterations, int)

    def typical(self, point: Iterate) -> Array:
        """Each coordinate's root mean square under the prior that stopping at ``point`` implies."""
        variances = max(point.time, self.stable_step()) * self.prior.metric(point.position)
        variances /= 1 + variances * self.start.information.diagonal
        return np.asarray(np.sqrt(point.position**2 + variances))
