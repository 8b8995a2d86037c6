"""Iterative proportional fitting of cells to margins."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from ..families import Intensity
from ..geometry.entropy import EntropicProblem, EntropicState
from ..linalg.matrices import Array, Matrix, selection
from ..problem.likelihood import Block, Likelihood
from ..problem.predictors import Affine, Jacobian
from ..problem.problem import Problem
from ..problem.state import State

TOLERANCE = 1e-10
"""A margin is met when no total is further from its target than this share of it."""
DAMPING = 0.02
LARGEST_PROGRAM = 300_000
"""Most cells for which linear programming settles whether the margins can be met."""


@dataclass(frozen=True)
class Margin:
    """``codes`` gives each cell's place among ``targets``, and broadcasts to ``layout``.

    ``sample_size`` is None if the targets are known exactly.
    """

    name: str
    codes: Array
    layout: tuple[int, ...]
    targets: Array
    sample_size: float | None = None

    def totals(self, cells: Array) -> Array:
        axes = range(len(self.layout))
        kept = [axis for axis in axes if self.codes.shape[axis] > 1]
        sums = np.einsum(cells.reshape(self.layout), axes, kept)
        return np.bincount(self.codes.ravel(), sums.ravel(), self.targets.size)

    def scaled(self, cells: Array, factors: Array) -> Array:
        return np.asarray(cells.reshape(self.layout) * factors[self.codes]).ravel()

    def flat_codes(self) -> Array:
        return np.broadcast_to(self.codes, self.layout).ravel()

    @property
    def exposure(self) -> float:
        """Sampled units for each unit of the table."""
        return 1.0 if self.sample_size is None else self.sample_size / self.targets.sum()

    def matrix(self) -> Matrix:
        return selection(self.flat_codes(), self.targets.size).T.tocsr()


@dataclass(frozen=True, eq=False)
class RakingProblem(EntropicProblem):
    """The outcomes are the margins, as counts in their samples."""

    margins: tuple[Margin, ...] = ()
    bounds: tuple[Any, Any] | None = None
    squares: Array = field(default_factory=lambda: np.ones(0))
    """Each cell's sum of squared unit weights, when its own weight is 1."""
    units: float = 1.0

    @classmethod
    def of(cls, cells: Array, margins: list[Margin], **more: Any) -> "RakingProblem":
        def totals(x: Array) -> Array:
            return np.concatenate([margin.exposure * margin.totals(x) for margin in margins])

        likelihood = Likelihood(Block(m.name, Intensity(), m.exposure * m.targets) for m in margins)
        operator = LinearOperator((likelihood.size, cells.size), totals, dtype=float)
        predictor = Affine(
            np.zeros(likelihood.size), Jacobian(np.zeros((likelihood.size, 0)), operator)
        )
        return cls(predictor, likelihood, origin=cells, margins=tuple(margins), **more)

    @cached_property
    def factorized(self) -> bool:
        return False

    @property
    def noisy(self) -> list[Margin]:
        return [margin for margin in self.margins if margin.sample_size is not None]

    def state(
        self, position: Array, near: State | None = None, iteration: int = 0, time: float = 0.0
    ) -> "RakingState":
        return RakingState(self, position, np.zeros(0), self.mean(position), iteration, time)

    def expected_chi2(self) -> float:
        """One for each cell of an estimated margin, less one for its total."""
        return float(sum(np.count_nonzero(m.totals(self.origin)) - 1 for m in self.noisy))


class RakingState(EntropicState):
    problem: RakingProblem
    settled = False
    """Whether the last sweep changed nothing."""

    def _errors(self, noisy: bool | None = None) -> Iterator[tuple[Array, Array]]:
        for margin, (block, fitted) in zip(
            self.problem.margins, self.problem.likelihood.split(self.eta), strict=True
        ):
            if noisy is None or noisy == (margin.sample_size is not None):
                yield block.y, fitted

    def error(self, noisy: bool | None = None) -> float:
        """The largest error of a margin's total, as a share of its target."""
        shares = (
            np.abs(fitted - y) / np.where(y > 0, y, y.sum()) for y, fitted in self._errors(noisy)
        )
        return max((float(each.max()) for each in shares), default=0.0)

    @cached_property
    def chi2(self) -> Any:
        """Of the estimated margins, if there are any."""
        pairs = self._errors(True if self.problem.noisy else None)
        return sum(np.sum((y - fitted) ** 2 / fitted) for y, fitted in pairs)

    @cached_property
    def ending(self) -> str | None:
        return (
            "converged"
            if self.error() <= TOLERANCE or (self.settled and self.problem.noisy)
            else None
        )

    def stats(self) -> dict[str, float]:
        """Kish's effective sample size and design effect, and the margins' error."""
        effective = self.position.sum() ** 2 / np.einsum(
            "i,i,i", self.position, self.position, self.problem.squares
        )
        return {
            "margin_error": self.error(),
            "design_effect": self.problem.units / effective,
            "effective_sample_size": effective,
        }


@dataclass(frozen=True)
class ProportionalFitting:
    """Scale the cells to each margin in turn (Deming and Stephan 1940). An iterate is a sweep.

    An estimated margin gets a small step up its likelihood, in proportion to its sample size.
    With bounds, the cells are the clipped product of the factors, which solves the bounded problem.
    """

    name = "ipf"

    def iterate(self, problem: Problem) -> Iterator[State]:
        assert isinstance(problem, RakingProblem)
        noisy, free = problem.noisy, problem.origin
        exact = [margin for margin in problem.margins if margin.sample_size is None]
        total = problem.margins[0].targets.sum()
        pooled = sum(margin.exposure for margin in noisy)

        def bounded(cells: Array) -> Array:
            return cells if problem.bounds is None else np.clip(cells, *problem.bounds)

        def sweep(cells: Array) -> Array:
            for margin in exact:
                totals = margin.totals(bounded(cells))
                factors = np.divide(margin.targets, totals, np.zeros(totals.size), where=totals > 0)
                cells = margin.scaled(cells, factors)
            return cells if exact else cells * (total / bounded(cells).sum())

        def settle(cells: Array) -> Array:
            """Known margins hold at every iterate of a damped path."""
            for _ in range(1000):
                cells = sweep(cells)
                state = problem.state(bounded(cells))
                if (
                    state.error(noisy=False) <= TOLERANCE
                    and abs(state.position.sum() / total - 1) <= TOLERANCE
                ):
                    break
            return cells

        free = settle(free) if noisy else free
        state = problem.state(bounded(free))
        while True:
            yield state
            for margin in noisy:
                totals = margin.totals(state.position)
                ratios = np.divide(margin.targets, totals, np.ones(totals.size), where=totals > 0)
                free = margin.scaled(free, 1 + DAMPING * margin.exposure / pooled * (ratios - 1))
            free = settle(free) if noisy else sweep(free)
            before, step = state, DAMPING if noisy else 1.0
            state = problem.state(bounded(free), state, state.iteration + 1, state.time + step)
            state.settled = bool(noisy) and np.allclose(state.eta, before.eta, TOLERANCE, 0)


def feasible_support(problem: RakingProblem) -> Array | None:
    """Which cells can be positive when the margins are met; None if they cannot be met."""
    merged, which = np.unique(
        np.stack([m.flat_codes() for m in problem.margins]), axis=1, return_inverse=True
    )
    alive = np.bincount(which, problem.origin > 0)
    total = problem.margins[0].targets.sum()
    matrix = sparse.vstack(
        [
            replace(m, codes=codes, layout=codes.shape).matrix()
            for m, codes in zip(problem.margins, merged, strict=True)
        ]
    )
    targets = np.concatenate([m.targets for m in problem.margins]) * (alive.size / total)
    if problem.bounds is not None:
        limits = [
            np.bincount(which, np.broadcast_to(end, which.shape)) * alive.size / total
            for end in problem.bounds
        ]
        found = scipy.optimize.linprog(
            np.zeros(alive.size), A_eq=matrix, b_eq=targets, bounds=np.column_stack(limits)
        )
        return None if found.status == 2 else problem.origin > 0
    # On the cone of tables proportional to the margins, lift as many cells as possible to 1.
    count = alive.size
    found = scipy.optimize.linprog(
        np.concatenate([-np.ones(count), np.zeros(count + 1)]),
        A_eq=sparse.hstack([matrix, matrix, -targets[:, None]]),
        b_eq=np.zeros(targets.size),
        bounds=np.column_stack(
            [np.zeros(2 * count + 1), [*(alive > 0), *np.where(alive > 0, np.inf, 0), 1e7]]
        ),
    )
    if found.status != 0:
        return problem.origin > 0
    return (found.x[:count] > 1e-6)[which] & (problem.origin > 0) if found.x[-1] > 1e-6 else None
