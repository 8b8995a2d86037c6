"""Stochastic gradient descent, as a truncated fit and as a solver for the mode."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import ModelError
from ...linalg.matrices import Array
from ...online.learner import Learner
from ...problem.problem import Problem
from ...problem.state import State

_ENOUGH_UPDATES = 400_000


class _Sampled(State):
    """Noise keeps SGD from ever converging, so the question is not worth asking."""

    @cached_property
    def inspectable(self) -> bool:  # type: ignore[override]
        return self.problem.factorized and self.problem.affordable

    @cached_property
    def ending(self) -> str | None:
        return None


@dataclass(frozen=True)
class SGD:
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

    def __post_init__(self) -> None:
        if self.epochs is not None and not (
            isinstance(self.epochs, int | np.integer) and self.epochs >= 1
        ):
            raise ModelError(f"epochs must be a whole number, at least 1; got {self.epochs!r}.")
        rate = self.first_rate
        if rate not in ("search", "weights") and (isinstance(rate, str) or not 0 < rate < np.inf):
            raise ModelError(
                f'first_rate must be "search", "weights" or a positive number; got {rate!r}.'
            )

    def max_iter(self, problem: Problem) -> int:
        return 60

    def _rate(self, learner: Learner) -> float:
        if self.first_rate == "search":
            return learner.searched_rate()
        return learner.weights_rate() if self.first_rate == "weights" else float(self.first_rate)

    def iterate(self, problem: Problem) -> Iterator[State]:
        learner = Learner(problem, 0.0, np.random.default_rng(problem.seed))
        start, top = problem.start, self._rate(learner)
        state: Any = _Sampled(problem, start.position, start.fitted, start.eta)
        growth, most_passes = (
            (1.4, _ENOUGH_UPDATES // learner.count + 5) if problem.affordable else (2.0, 1)
        )
        # A pass at rate r takes time r.
        span = min(0.2 * problem.stable_step() if problem.affordable else top / 8, top)
        elapsed = 0.0
        while True:
            yield state
            passes = int(min(np.ceil(span / top), most_passes))
            rate = min(span / passes, top)
            learner.restart_average()
            for _ in range(passes):
                learner.sweep(rate, average_from=0.0 if self.average else np.inf)
            elapsed += rate * passes
            fitted, position = learner.point()
            found = problem.state(position, State(problem, position, fitted, start.eta))
            time = elapsed - self.average * rate * passes / 2
            state = _Sampled(
                problem, position, found.fitted, found.eta, state.iteration + 1, time, state.nearby
            )
            span *= growth

    def solve(self, problem: Problem, scale: float) -> tuple[Array, Array]:
        """The fitted coordinates and the position, near the mode at ``scale``."""
        count = problem.likelihood.rows
        learner = Learner(problem, 1 / (count * scale**2), np.random.default_rng(problem.seed))
        rate = self._rate(learner)
        epochs = self.epochs or int(np.clip(np.ceil(_ENOUGH_UPDATES / count), 5, 200))
        # A flat prior has no λ, so the data's own curvature must make the rate fall.
        decay = max(rate * learner.penalty, 1 / (count * epochs))
        power, average_from = (0.75, count * epochs / 2) if self.average else (1.0, np.inf)
        for _ in range(epochs):
            learner.sweep(rate, decay, power, average_from)
        return learner.point()
