"""Iterative proportional fitting of cells to margins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy.sparse.linalg import LinearOperator

from ..families.links import Intensity
from ..geometry.entropy import Entropy
from ..linalg.matrices import Array
from ..path.method import Method
from ..problem.likelihood import Block, Likelihood
from ..problem.predictors import Affine, Jacobian
from ..problem.problem import Problem
from ..problem.state import State
from .margins import Margin

TOLERANCE = 1e-10  # Of each target, for a margin to be met: just above the rounding of long sums.
_DAMPING = 0.02  # The step towards estimated margins: fifty iterates to a full sweep's worth.
_MOST_SWEEPS = 1000  # To restore the known margins after such a step; a few are usual.


@dataclass(frozen=True, eq=False, kw_only=True)
class RakingProblem(Problem):
    """Cells whose outcomes are the margins, as counts in their samples."""

    cells: Array
    margins: Sequence[Margin]
    squares: Array
    """Each cell's sum of squared unit weights, when its own weight is 1."""
    units: float
    bounds: tuple[Any, Any] | None

    @classmethod
    def of(
        cls,
        cells: Array,
        margins: Sequence[Margin],
        squares: Array,
        units: float,
        bounds: Any = None,
    ) -> Self:
        def totals(x: Array) -> Array:
            return np.concatenate([margin.exposure * margin.totals(x) for margin in margins])

        likelihood = Likelihood(Block(m.name, Intensity(), m.exposure * m.targets) for m in margins)
        operator = LinearOperator((likelihood.size, cells.size), totals, dtype=float)
        slopes = Jacobian(np.zeros((likelihood.size, 0)), operator)
        plain = Entropy(cells).problem(Affine(np.zeros(likelihood.size), slopes), likelihood)
        own: Any = {
            "cells": cells,
            "margins": margins,
            "squares": squares,
            "units": units,
            "bounds": bounds,
        }
        return cls(plain.predictor, likelihood, plain.geometry, **own)

    def changed(self, cells: Array, margins: Sequence[Margin]) -> Self:
        return self.of(cells, margins, self.squares, self.units, self.bounds)

    @property
    def noisy(self) -> list[Margin]:
        return [margin for margin in self.margins if margin.sample_size is not None]

    @property
    def known(self) -> list[Margin]:
        return [margin for margin in self.margins if margin.sample_size is None]

    def _origin(self) -> State:
        noisy = [margin.sample_size is not None for margin in self.margins]
        return self.unprofiled(RakingState, self.cells, noisy=noisy)

    def expected_chi2(self) -> float:
        """One for each cell of an estimated margin, less one for its total."""
        return float(sum(np.count_nonzero(m.totals(self.cells)) - 1 for m in self.noisy))

    def stats(self, state: State) -> dict[str, float]:
        """Kish's effective sample size and design effect, and the margins' error."""
        cells = state.position
        effective = cells.sum() ** 2 / np.einsum("i,i,i", cells, cells, self.squares)
        kish = {"design_effect": self.units / effective, "effective_sample_size": effective}
        return {"margin_error": cast(RakingState, state).error()} | kish


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RakingState(State):
    """A table on the way to its margins."""

    noisy: list[bool]
    """Whether each margin is an estimate."""
    settled: bool = False
    """Whether the last damped step changed nothing."""

    def _totals(self, noisy: bool | None) -> list[tuple[Array, Array]]:
        """The targets and totals of the estimated margins, the known ones, or all."""
        pairs = zip(self.noisy, self.likelihood.split(self.eta), strict=True)
        return [(block.y, totals) for kind, (block, totals) in pairs if noisy in (None, kind)]

    def error(self, noisy: bool | None = None) -> float:
        """The largest error of a margin's total, as a share of its target."""
        shares = (np.abs(t - y) / np.where(y > 0, y, y.sum()) for y, t in self._totals(noisy))
        return max((float(each.max()) for each in shares), default=0.0)

    @cached_property
    def chi2(self) -> Any:
        """The chi-squared of the estimated margins, or of all if none is."""
        return sum(np.sum((y - t) ** 2 / t) for y, t in self._totals(any(self.noisy) or None))

    @cached_property
    def ending(self) -> str | None:
        return "converged" if self.settled or self.error() <= TOLERANCE else None


class ProportionalFitting(Method):
    """Scale the cells to each margin in turn (Deming and Stephan 1940). An iterate is a sweep.

    An estimated margin gets a small step up its likelihood, in proportion to its sample size.
    With bounds, the cells are the clipped product of the factors, which solves the bounded problem.
    """

    name, geometry = "ipf", "entropy"

    def uses_curvature(self, problem: Problem) -> bool:
        return False

    def iterate(self, problem: Problem) -> Iterator[State]:
        assert isinstance(problem, RakingProblem)
        noisy, free = problem.noisy, problem.cells
        exact = problem.known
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
            for _ in range(_MOST_SWEEPS):
                cells = sweep(cells)
                state = cast(RakingState, problem.state(bounded(cells)))
                drift = abs(state.position.sum() / total - 1)
                if max(state.error(noisy=False), drift) <= TOLERANCE:
                    break
            return cells

        free = settle(free) if noisy else free
        state = problem.state(bounded(free))
        while True:
            yield state
            for margin in noisy:
                totals = margin.totals(state.position)
                ratios = np.divide(margin.targets, totals, np.ones(totals.size), where=totals > 0)
                free = margin.scaled(free, 1 + _DAMPING * margin.exposure / pooled * (ratios - 1))
            free = settle(free) if noisy else sweep(free)
            before, step = state, _DAMPING if noisy else 1.0
            state = problem.state(bounded(free), None, state.iteration + 1, state.time + step)
            if noisy and np.allclose(state.eta, before.eta, TOLERANCE, 0):
                state = RakingState.like(state, settled=True)
