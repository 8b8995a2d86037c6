"""A learner that predicts each row and then learns from it, in constant memory."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import Array, Matrix, is_finite, scale_columns
from ..problem.likelihood import Block
from ..problem.problem import Problem
from . import rows

_BINS = 512  # Of the history: finer than a plot, and a power of two, since they merge in pairs.
MOST_TRACKED = 12  # Weights in the history: as many lines as a plot can tell apart.
_NO_RATES = np.zeros(0)
_AUTO_FLOORS = np.append(0.0, np.geomspace(3e-4, 3.0, 11))
"""Of the rate that fits a typical row at once. Neighbours differ too little in loss to matter."""


@dataclass(frozen=True)
class StreamState:
    """All that a stream has learned. Its arrays change in place, and are what a file holds."""

    units: Array
    """Of each weight, in the problem's fitted and then shrunk coordinates."""
    weights: Array
    """One column for each floor's learner."""
    information: Array
    losses: Array
    """Each learner's recent loss."""
    clock: Array
    history: Array

    @classmethod
    def fresh(cls, problem: Problem, flat: Array, floor: float | str) -> Self:
        """The state before any row. ``flat`` marks the shrunk coordinates with flat priors."""
        block, start = rows.only_block(problem.likelihood), problem.start
        rows.outcomes(block, start.eta)
        fitted, learners = start.jacobian.fitted, _floors(floor).size
        noise = 1.0 if block.family.discrete else np.mean(start.information.root**2)
        # An intercept has no prior to set its unit, so one row's information does.
        units = np.append((noise * np.sum(fitted**2, 0) / block.rows) ** -0.5, np.ones(flat.size))
        information = np.append(np.zeros(fitted.shape[1]), 1.0 - flat)
        history = np.zeros((_BINS, rows.TRACKED + min(MOST_TRACKED, units.size)))
        clock = np.array([0.0, 0.0, 0.0, 1.0])
        weights = np.zeros((units.size, learners))
        return cls(units, weights, information, np.zeros(learners), clock, history)

    @property
    def count(self) -> int:
        return int(self.clock[rows.ROWS])

    @property
    def leading(self) -> Array:
        """The coordinates of the learner that has done best lately."""
        return np.asarray(self.weights[:, int(self.clock[rows.LEADER])] * self.units)

    def update(
        self, block: Block, offset: Array, matrix: Matrix, schedule: Any, floor: float | str
    ) -> Array:
        """Learn from a chunk, and return the mean predicted for each row before it was seen."""
        if not (np.isfinite(offset).all() and is_finite(matrix)):
            raise ModelError("The chunk's predictors are not finite. Drop those rows.")
        design = rows.design(scale_columns(matrix, self.units))
        means = self._follow(design, rows.outcomes(block, offset), schedule, floor)
        return means if block.family.shape else means[:, 0]

    def step(self, outcome: Any, entries: Array, schedule: Any, floor: float | str) -> float:
        """The same for one row, from its `rows.outcomes`, and its columns and then its offset."""
        design = entries[:-1] * self.units, rows.NO_INDICES, rows.NO_INDICES, self.units.size
        return self._follow(design, (*outcome[:3], entries[-1:]), schedule, floor).item()

    def _follow(self, design: Any, outcomes: Any, schedule: Any, floor: float | str) -> Array:
        rates, means = _NO_RATES, np.empty(outcomes[1].shape)
        if schedule is not None:
            rates = np.full(len(means), schedule(self.count + 1.0 + np.arange(len(means))), float)
            if not np.all((rates >= 0) & np.isfinite(rates)):
                raise ModelError("schedule gave a negative or non-finite rate. Rows count from 1.")
        learned = self.weights, self.information, self.losses, self.clock, self.history
        _kernel()(design, outcomes, rates, _floors(floor), floor == "auto", learned, means)
        return means

    def bins(self) -> tuple[dict[str, Array], Array]:
        """The history's statistics, and the coordinates that it tracks, by bin."""
        history = self.history[self.history[:, rows.COUNT] > 0]
        counts, seen = history[:, rows.COUNT], np.cumsum(history[:, rows.COUNT])
        sums = {
            "loss": rows.LOSS,
            "rate": rows.RATE,
            "floor": rows.FLOOR,
            "update_ratio": rows.UPDATE,
        }
        stats = {name: history[:, column] / counts for name, column in sums.items()}
        stats["running_loss"] = np.cumsum(history[:, rows.LOSS]) / seen
        stats["memory"] = np.minimum(counts / history[:, rows.FORGETTING], seen)
        tracked = history[:, rows.TRACKED :] * self.units[:MOST_TRACKED]
        return stats | {"row": seen.astype(int)}, tracked


def _floors(floor: float | str) -> Array:
    return _AUTO_FLOORS if floor == "auto" else np.array([floor], float)


@cache
def _kernel() -> Any:
    """Imported when it is first needed, since that loads numba."""
    from .kernels import follow

    return follow
