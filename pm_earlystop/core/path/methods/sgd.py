"""Stochastic gradient descent, as a truncated fit and as a solver for the mode."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import ModelError
from ...linalg.matrices import Array
from ...online.learner import Learner
from ...problem.problem import MapPath, Problem, Progress
from ...problem.state import Iterate, State
from ..method import Method

_ENOUGH_UPDATES = 400_000  # They average the noise down to about a thousandth of the objective.
_LEAST_EPOCHS, _MOST_EPOCHS = 5, 200  # Bottou's five, and a cap for data of a few rows.
_MANY_ROWS = 5000  # With fewer, a holdout is noisy, and the flow costs less than the passes do.
_MAX_ITER = 60  # By then time has grown a billionfold, or the rate has long reached its cap.
_AVERAGED_DECAY = 0.75  # The power of the rate's decay under averaging, as in Bottou's program.
_FIRST_SPAN = 0.2  # Of a stable step: the first iterate fits a tenth of the best known direction.
_GROWTH = 1.4  # Of each iterate's span of time: about as fine a path as the flow's.
_BLIND_SPAN, _BLIND_GROWTH = 1 / 8, 2.0  # The same, of the top rate, where a pass is dear.


class _Sampled(State):
    """An iterate of SGD, which noise keeps from ever converging."""

    @cached_property
    def ending(self) -> str | None:
        return None


@dataclass(frozen=True)
class SGD(Method):
    """Stochastic gradient descent after Bottou (2010).

    As ``map_path(solver=...)`` it minimises the mean loss plus ``λ |w|^2 / 2``, where
    ``λ = 1 / (n s^2)``, at the rate ``1 / (λ (t + t0))``. As
    ``method="sgd"`` it has no penalty. An iterate is then the average over one or more passes,
    whose rate grows so that time does too, and time is the sum of the steps over ``n``.

    No step goes past the best fit to its own row, so no rate makes it blow up.

    Parameters
    ----------
    epochs : int, optional
        Passes as a solver. By default 5, or enough for 400,000 updates, up to 200.
    average : bool
        Return the mean of the weights over the later updates. As a solver, the rate then
        decays with the power 0.75.
    first_rate : "search", "weights" or float
        What sets ``t0``: a search by halving and doubling on a small batch, or the rate at
        which the first updates are the size of the expected final weights.

    Examples
    --------
    >>> SGD(epochs=5)
    SGD(epochs=5, average=True, first_rate='search')
    """

    epochs: int | None = None
    average: bool = True
    first_rate: str | float = "search"

    name = "sgd"
    is_noisy = True

    def __post_init__(self) -> None:
        whole = isinstance(self.epochs, int | np.integer) and self.epochs >= 1
        if self.epochs is not None and not whole:
            raise ModelError(f"epochs must be a whole number, at least 1; got {self.epochs!r}.")
        rate = self.first_rate
        if rate not in ("search", "weights") and (isinstance(rate, str) or not 0 < rate < np.inf):
            raise ModelError(f'first_rate must be "search", "weights" or positive; got {rate!r}.')

    def max_iter(self, problem: Problem) -> int:
        return _MAX_ITER

    def uses_curvature(self, problem: Problem) -> bool:
        return not self.replaces_flow(problem)

    def replaces_flow(self, problem: Problem) -> bool:
        budget = problem.budget
        return problem.likelihood.rows >= _MANY_ROWS or not (budget.refits and budget.statistics)

    def is_blind(self, problem: Problem) -> bool:
        return not problem.budget.statistics

    def _rate(self, learner: Learner) -> float:
        if self.first_rate == "search":
            return learner.searched_rate()
        return learner.weights_rate() if self.first_rate == "weights" else float(self.first_rate)

    def iterate(self, problem: Problem) -> Iterator[State]:
        learner = Learner(problem, 0.0, np.random.default_rng(problem.seed))
        top = self._rate(learner)
        # A pass at rate r takes time r.
        if self.is_blind(problem):
            span, growth, most_passes = _BLIND_SPAN * top, _BLIND_GROWTH, 1
        else:
            span, growth = min(_FIRST_SPAN * problem.stable_step(), top), _GROWTH
            most_passes = _ENOUGH_UPDATES // learner.count + _LEAST_EPOCHS
        state, elapsed = _Sampled.like(problem.restore(problem.start, problem.start)), 0.0
        while True:
            yield state
            passes = int(min(np.ceil(span / top), most_passes))
            rate = min(span / passes, top)
            learner.restart_average()
            for _ in range(passes):
                learner.sweep(rate, average_from=0.0 if self.average else np.inf)
            elapsed += rate * passes
            time = elapsed - self.average * rate * passes / 2
            guess = Iterate(state.iteration + 1, time, *learner.point())
            near = None if self.is_blind(problem) else state
            state = _Sampled.like(problem.profiled(guess, near))
            span *= growth

    def modes(self, problem: Problem, scales: Array, advance: Progress) -> MapPath:
        """A point near the mode at each scale. Only the start counts as converged."""
        points: list[State | Iterate] = []
        for scale in scales:
            points.append(Iterate(0, 0.0, *self.solve(problem, scale)) if scale else problem.start)
            advance(1)
        return MapPath.of(scales, points, scales == 0)

    def solve(self, problem: Problem, scale: float) -> tuple[Array, Array]:
        """The fitted coordinates and the position, near the mode at ``scale``."""
        count = problem.likelihood.rows
        learner = Learner(problem, 1 / (count * scale**2), np.random.default_rng(problem.seed))
        rate = self._rate(learner)
        epochs = self.epochs or min(max(-(-_ENOUGH_UPDATES // count), _LEAST_EPOCHS), _MOST_EPOCHS)
        # A flat prior has no λ, so the data's own curvature must make the rate fall.
        decay = max(rate * learner.penalty, 1 / (count * epochs))
        power = _AVERAGED_DECAY if self.average else 1.0
        average_from = count * epochs / 2 if self.average else np.inf
        for _ in range(epochs):
            learner.sweep(rate, decay, power, average_from)
        if problem.likelihood.priors:
            # The sweeps do not see those, which act on fitted coordinates alone.
            state = problem.profiled(Iterate(0, 0.0, *learner.point()))
            return state.fitted, state.position
        return learner.point()
