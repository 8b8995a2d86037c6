"""The mirror flow, with the derivative of each iterate in the outcomes carried beside it."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ...linalg.line_search import backtrack
from ...linalg.matrices import TINY, Array
from ...problem.information import Information
from ...problem.problem import Problem
from ...problem.state import LOGLIK_ROUNDING, Iterate, State
from .entropy import HyperbolicEntropy
from .risk import CarriedState
from .spaces import space_for

PATIENCE = 1.6  # The factor by which time grows past the least risk, before that is believed.
MOST_STEPS = 3000  # A decade of time takes about fifty.
_MOST_CHANGE, _AIM = 0.5, 0.47  # Of a dual coordinate in one step, and so of its log metric.
_FIRST_DF = 0.1  # That the first step may use.
_GROWTH, _IDLE_GROWTH = 0.35, 2.0  # The longest step over the time, and until one df is used.
_MORE_DF = (1.5, 4.0)  # The risk must also stay least until the df have grown so: times, plus.
_SETTLED = 1e-6  # Nats. A step that gains more has not converged.
_HALVINGS = 20  # Of a step that already changes the metric little.
_KEPT_ROWS = 50_000  # Up to this many, each step keeps its predictor.


class Step(NamedTuple):
    """What is kept of an iterate."""

    iterate: Iterate
    eta: Array | None
    df: float
    moving: bool
    risk: float
    chi2: float


class MirrorFlow:
    """One problem's flow. It goes as far as it is asked, and remembers the way.

    Steps are linearly implicit, so that effects which have entered do not limit their length.
    """

    def __init__(self, problem: Problem, prior: HyperbolicEntropy, free_noise: bool) -> None:
        self.problem, self.prior, self._free_noise = problem, prior, free_noise
        self._is_linear, start = problem.affine and problem.likelihood.quadratic, problem.start
        self._linear_from = start if self._is_linear else None
        self._space = space_for(start.information, problem.affine)
        self._dual, self._tangents = np.zeros(start.position.size), 0 * self._space.probes
        self._space.update(start.information, prior.metric(start.position))
        fastest, stiffest = np.abs(start.score).max(), prior.knee * start.information.diagonal.sum()
        self._step = 1 / max(fastest / _AIM, stiffest / _FIRST_DF, np.sqrt(TINY))
        self.steps: list[Step] = []
        self._keep(start, bool(fastest**2 > _SETTLED * start.information.diagonal.max()))

    def __iter__(self) -> Iterator[Step]:
        for i in count():
            if i == len(self.steps) and not self._advance():
                return
            yield self.steps[i]

    def _keep(self, state: State, moving: bool) -> None:
        information, size = self._space.information, state.likelihood.data_size
        df = _fitted_df(information, size) + self._space.trace(self._tangents)
        own = {"carried": df, "moving": moving, "free_noise": self._free_noise}
        self._state = CarriedState.like(state, **own)
        eta, risk = state.eta if size <= _KEPT_ROWS else None, self._state.loo_loss
        self.steps.append(Step(Iterate.at(state), eta, df, moving, risk, self._state.chi2))

    def _moved(self, dual: Array, step: float) -> State:
        state, position = self._state, self.prior.position(dual)
        fitted = state.fitted - self._space.information.coupling @ (position - state.position)
        guess = Iterate(state.iteration + 1, state.time + step, fitted, position)
        return (self.problem.restore if self._is_linear else self.problem.profiled)(guess, state)

    def _advance(self) -> bool:
        state, space = self._state, self._space
        if state.ending:
            return False

        def attempt(step: float) -> State | None:
            moved = self._moved(self._dual + step * rates, step)
            rounding = LOGLIK_ROUNDING * (1 + abs(state.loglik))
            return moved if moved.loglik >= state.loglik - rounding else None

        space.factorize(self._step)
        rates = space.lift(space.resolve(space.force(state, self._linear_from)))
        fastest = max(np.abs(rates).max(), TINY)
        accepted = backtrack(attempt, min(self._step, _MOST_CHANGE / fastest), _HALVINGS)
        if accepted is None:
            return False
        moved, step = accepted
        self._dual = self._dual + step * rates
        information = space.information if self._is_linear else moved.curvature.information
        space.update(information, self.prior.metric(moved.position))
        # With the new stiffness under the old factor, this is the derivative of the step itself.
        self._tangents += step * space.resolve(space.probes - space.stiffness(self._tangents))
        self._keep(moved, moved.loglik - state.loglik > _SETTLED)
        idle = self.steps[-1].df < self.steps[0].df + 1
        self._step = min(_AIM / fastest, (_IDLE_GROWTH if idle else _GROWTH) * moved.time)
        return True

    def least_risk(self) -> tuple[Step, int]:
        """The step of least risk, and the iteration by which that is clear.

        The risk is level between effects of very different sizes, so time alone cannot tell.
        """
        best, predictor = self.steps[0], self.problem.predictor
        most = min(self.problem.likelihood.data_size, best.df + predictor.n_shrunk)
        for step in self:
            best = step if step.risk < best.risk else best
            enough = min(_MORE_DF[0] * best.df + _MORE_DF[1], (best.df + most) / 2)
            spent = step.df > enough or step.risk > best.risk + enough - best.df
            waited = step.iterate.time > PATIENCE * best.iterate.time
            if (spent and waited) or step.iterate.iteration == MOST_STEPS:
                break
        return best, step.iterate.iteration


def _fitted_df(information: Information, data_size: int) -> float:
    """Those of the fitted coordinates, less what their priors' rows take."""
    priors = information.jacobian.fitted[data_size:] @ information.fitted_root
    return float(information.fitted_root.shape[1] - np.sum(priors**2))
