"""What every method, rule and check works on, and the contract of its geometry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import TINY, Array
from .likelihood import Likelihood
from .policies import Budget, budget_for
from .predictors import Affine, Predictor
from .state import Iterate, State

type Progress = Callable[[int], None]
"""Told how many more pieces of work are finished."""
type Search = Callable[[State, float], tuple[State, bool]]
"""From a state near it and a variance, the mode and whether it was reached."""


@dataclass(frozen=True)
class MapPath:
    """Posterior modes, one row a scale."""

    scales: Array
    fitted: Array
    positions: Array
    converged: Array

    @classmethod
    def of(cls, scales: Array, points: Sequence[State | Iterate], converged: Any) -> Self:
        rows = Iterate.stacked(points)
        return cls(scales, rows.fitted, rows.position, np.asarray(converged))

    @classmethod
    def along(cls, start: State, search: Search, scales: Array, advance: Progress) -> Self:
        """The mode at each scale. Each ``search`` starts from the mode at the scale below."""
        state, points, converged = start, {}, scales == 0
        for i in np.argsort(scales):
            if scales[i] > 0:
                state, converged[i] = search(state, scales[i] ** 2)
            points[i] = Iterate.at(state)
            advance(1)
        return cls.of(scales, [points[i] for i in range(scales.size)], converged)


class Geometry(ABC):
    """A way of stepping, with the centred prior that stopping early then amounts to.

    At scale ``s`` that prior is ``exp(-penalty / s²)``. The defaults serve any geometry.
    """

    name: ClassVar[str]
    default_rule: ClassVar[str] = "least_risk"
    """The family of criteria from which ``"chi2_adjusted"`` picks."""
    reach: ClassVar[float] = 2.0
    """The most by which the scale nearest to an iterate may pass the root of its time."""
    has_evidence: ClassVar[bool] = True
    """Whether its prior is smooth enough for Laplace's method to give the marginal likelihood."""

    def problem(self, predictor: Predictor, likelihood: Likelihood, seed: int = 0) -> Problem:
        """The kind of problem that suits them."""
        return Problem(predictor, likelihood, self, seed)

    def origin(self, problem: Problem) -> State:
        """The state at the prior's centre, before its fitted coordinates are maximised."""
        return problem.unprofiled(State, np.zeros(problem.predictor.n_shrunk))

    @abstractmethod
    def penalty(self, problem: Problem, position: Array) -> Any:
        """Minus the log of the centred prior at scale 1, up to a constant."""

    def stable_step(self, start: State) -> float:
        """A step that is safe at the start: half the inverse of the largest eigenvalue."""
        return 0.5 / (start.curvature.largest or 1.0)

    @abstractmethod
    def mode(self, problem: Problem, near: State, variance: float) -> tuple[State, bool]:
        """The posterior mode at the scale ``√variance``, and whether the search converged."""

    def modes(self, problem: Problem, scales: Array, advance: Progress) -> MapPath:
        """The mode at each scale."""
        return MapPath.along(problem.start, partial(self.mode, problem), scales, advance)

    def own_mode(self, problem: Problem) -> State:
        """The mode at scale 1."""
        return problem.mode(1.0)

    @abstractmethod
    def scale_range(self, start: State) -> tuple[float, float]:
        """Scales from one that stays near the start to one that leaves the data free."""

    @abstractmethod
    def squared_distance(self, problem: Problem, mode: State, position: Array) -> float:
        """The squared distance in posterior sds from a ``mode``, whose time is its variance."""

    def width(self, problem: Problem, scale: float) -> float:
        """The centred prior's sd at that ``scale``, or half its central 68%, in the metric."""
        return scale

    def unit_scale(self, problem: Problem) -> float:
        """The scale at which the centred prior is as wide as the priors as written."""
        return 1.0

    def whitened(self, problem: Problem, state: State) -> State:
        """``state`` in coordinates where the penalty has a curvature of 1."""
        return state

    def nearest_scale(self, problem: Problem, state: State) -> Any | None:
        """The scale whose mode is nearest to ``state``, if that can be told without any mode."""
        return None

    def evidence_scale(self, problem: Problem) -> Any | None:
        """The scale of greatest marginal likelihood, if this geometry can find it."""
        return None

    def maximum(self, problem: Problem, near: State) -> State | None:
        """Where a search for the maximum likelihood ends, if this geometry has one."""
        return None

    def dispersion(self, problem: Problem) -> float:
        """The dispersion of counts, where this geometry can estimate it."""
        return 1.0

    def constrained(self, problem: Problem) -> Problem:
        """The problem whose modes are sought when their chi-squared is prescribed."""
        return problem


@dataclass(frozen=True, eq=False)
class Problem:
    """A maximum-likelihood problem in coordinates whose metric is the identity.

    In the normal geometry the start is position zero, so scale ``s`` means ``N(0, s² I)``.
    """

    predictor: Predictor
    likelihood: Likelihood
    geometry: Geometry
    seed: int = 0
    """Fixes holdout splits and the probes of stochastic traces."""
    plain: Problem | None = None
    """The same without exemptions, if it has any."""
    splitter: Callable[[Problem, Array, Array], tuple[Problem, Problem]] | None = None
    """Makes the problems of `split`, where something was chosen by looking at every row."""
    begin: Iterate | None = field(default=None, kw_only=True)
    """Where `start` is, for a search that has a better point than the prior's centre."""

    @property
    def affine(self) -> bool:
        return isinstance(self.predictor, Affine)

    @cached_property
    def budget(self) -> Budget:
        return budget_for(self.predictor.jacobian(self.start.fitted, self.start.position).shrunk)

    def unprofiled[S: State](self, kind: type[S], position: Array, **more: Any) -> S:
        fitted = np.zeros(self.predictor.n_fitted)
        eta = self.predictor(fitted, position)
        return kind(self.predictor, self.likelihood, self.seed, position, fitted, eta, **more)

    def _origin(self) -> State:
        if (at := self.begin) is None:
            return self.geometry.origin(self)
        eta = self.predictor(at.fitted, at.position)
        return State(self.predictor, self.likelihood, self.seed, at.position, at.fitted, eta)

    @cached_property
    def start(self) -> State:
        origin = self._origin()
        fitted, eta = origin.profile(origin.fitted, origin.position, origin.eta)
        state = replace(origin, fitted=fitted, eta=eta)
        if not np.isfinite(state.loglik).all():
            raise ModelError(
                "The log-likelihood is not finite at the start. Check that every outcome is "
                "possible under its distribution, or give another start with start={...}."
            )
        return state

    def initial_state(self) -> State:
        """Iterate 0."""
        return self.start

    def advance(self, state: State, step: Array, time: float | None = None) -> State:
        """The next iterate, ``step`` further on and ``time`` later.

        ``time`` is the multiple of the score that the step amounts to, and by default its
        projection on the score.
        """
        if time is None:
            time = max(float(step @ state.score / max(state.score @ state.score, TINY)), 0.0)
        return self.state(state.position + step, state, state.iteration + 1, state.time + time)

    def stable_step(self) -> float:
        """A step of gradient ascent that is safe at the start: half the inverse top eigenvalue."""
        return self.geometry.stable_step(self.start)

    def state(
        self, position: Array, near: State | None = None, iteration: int = 0, time: float = 0.0
    ) -> State:
        """The state at ``position``, its fitted coordinates maximised starting from ``near``."""
        fitted = np.zeros(self.predictor.n_fitted)
        if near is not None and fitted.size:
            coupling = near.curvature.information.coupling
            fitted = near.fitted - (position - near.position) @ coupling.T
        return self.profiled(Iterate(iteration, time, fitted, position), near)

    def profiled(self, guess: Iterate, near: State | None = None) -> State:
        eta = self.predictor(guess.fitted, guess.position)
        fitted, eta = self.start.profile(guess.fitted, guess.position, eta)
        return self.placed(Iterate(guess.iteration, guess.time, fitted, guess.position), eta, near)

    def restore(self, iterate: Iterate | State, near: State | None = None) -> State:
        """The state of a kept iterate. It may reuse the curvature of a state ``near`` it."""
        return self.placed(iterate, self.predictor(iterate.fitted, iterate.position), near)

    def placed(self, iterate: Iterate | State, eta: Array, near: State | None) -> State:
        """`restore`, where the predictor is known."""
        place = vars(Iterate.at(iterate))
        inherited = None if near is None else near.curvature
        return replace(self.start, **place, eta=eta, start=self.start, inherited=inherited)

    def penalty(self, position: Array) -> Any:
        """Minus the log of the centred prior at scale 1, up to a constant."""
        return self.geometry.penalty(self, position)

    def log_posterior(self, state: State, variance: float) -> Any:
        return state.loglik - self.penalty(state.position) / variance

    def modes(self, scales: Array, advance: Progress = lambda count: None) -> MapPath:
        """The posterior mode at each scale, from 0 (the start) to infinity (the maximum)."""
        return self.geometry.modes(self, scales, advance)

    def restore_mode(self, modes: MapPath, row: int) -> State:
        variance = modes.scales[row] ** 2
        return self.restore(Iterate(0, variance, modes.fitted[row], modes.positions[row]))

    def mode(self, scale: Any) -> State:
        """The posterior mode at one scale."""
        return self.restore_mode(self.modes(np.array([scale], float)), 0)

    @cached_property
    def own_mode(self) -> State:
        """The posterior mode at scale 1, which is the priors' own width."""
        return self.geometry.own_mode(self)

    def evidence_scale(self) -> Any | None:
        return self.geometry.evidence_scale(self)

    def maximum_from(self, near: State) -> State | None:
        return self.geometry.maximum(self, near)

    @cached_property
    def maximum(self) -> State | None:
        """Where damped Newton steps lead. Its ``ending`` says whether that is a maximum."""
        return self.maximum_from(self.start)

    @cached_property
    def dispersion(self) -> float:
        """How many times more variable the counts are than their family allows, at least 1."""
        if self.plain is not None:
            return self.plain.dispersion
        # Counts of 0 and 1, as in a survival model, cannot show their spread.
        blocks = self.likelihood.blocks
        counts = any(each.family.may_be_overdispersed and each.y.max() > 1 for each in blocks)
        return self.geometry.dispersion(self) if counts and self.likelihood.has_chi2 else 1.0

    def loss_from(self, truth: Array) -> Callable[[State], Any]:
        """The divergence of a state from the true predictor, as a function."""
        return lambda state: self.likelihood.divergence(truth[None], state.eta[None])[0, 0]

    def take(self, rows: Array) -> Problem:
        """The problem on some of the rows."""
        likelihood, places = self.likelihood.take(rows)
        return self.geometry.problem(self.predictor.take(places), likelihood, self.seed)

    def split(self, train: Array, test: Array) -> tuple[Problem, Problem]:
        """The problems on the training and on the test rows."""
        if self.splitter:
            return self.splitter(self, train, test)
        return self.take(train), self.take(test)

    def rescaled(self, factors: Array) -> Problem:
        """The problem whose metric has standard deviations ``factors`` times this one's."""
        return self.geometry.problem(self.predictor.rescaled(factors), self.likelihood, self.seed)

    def with_outcomes(self, likelihood: Likelihood) -> Problem:
        """The problem on other outcomes from the same families, or at another noise level."""
        plain = self.plain and self.plain.with_outcomes(Likelihood(likelihood.blocks))
        return replace(self, likelihood=likelihood, plain=plain)
