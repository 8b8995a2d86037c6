"""Passes of SGD over one problem: preparing its rows, choosing the first rate, running."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import ModelError
from ..linalg.matrices import TINY, Array, column_squares, is_operator, scale_columns, take_rows
from ..problem.predictors import Affine
from ..problem.problem import Problem
from . import rows

SAMPLE, _SAMPLE_PARTS = 1000, 50  # The batch: these rows or that part, so that rare columns recur.
BLOCK = 64  # Rows of a large problem are visited in blocks of this many, which stay in cache.
_LEAST_BLOCKS, _MIXED = 200, 1.3  # With so many, random order keeps their F ratio under this.
_SPREAD = 100.0  # Columns whose mean squares differ more are evened out, or no one rate suits.
_EMPTY = 1e-20  # Of the largest mean square: a smaller column is the rounding of its centring.
_INTERCEPT_SHARE = 0.02  # As in Bottou's program, intercepts move slowly: every row moves them.
_CAUTION, _MOST_TRIALS = 4, 8  # The search starts this far below the rule, and spans 2^8 each way.
_CLEARLY = 3  # Standard errors: on sparse rows a batch holds little but noise.


class Learner:
    """The weights here are positions over ``units``, and a column's penalty follows its unit.

    With ``penalty`` zero the units are 1, because they would change the path's metric.
    """

    def __init__(self, problem: Problem, penalty: float, rng: np.random.Generator) -> None:
        predictor = problem.predictor
        if not isinstance(predictor, Affine) or is_operator(predictor.slopes.shrunk):
            raise ModelError(
                'SGD needs a predictor that is a matrix times the parameters. Use method="flow".'
            )
        self.problem, self.penalty, self.rng = problem, penalty, rng
        self.block = block = rows.only_block(problem.likelihood)
        self.count, matrix, columns = block.rows, predictor.slopes.shrunk, predictor.slopes.fitted
        batch = min(self.count, max(SAMPLE, self.count // _SAMPLE_PARTS))
        self.sample = np.sort(rng.choice(self.count, batch, replace=False))
        places = self._places(self.sample)
        self.coupling = np.zeros((predictor.n_fitted, predictor.n_shrunk))
        if not sparse.issparse(matrix):
            self.coupling = problem.start.information.coupling
            matrix = matrix - columns @ self.coupling
        self.outcomes = rows.outcomes(block, problem.start.eta)
        typical = problem.likelihood.take(self.sample)[0].root(problem.start.eta[places])
        self.curvature = float(np.mean((typical if typical.ndim == 1 else typical.diagonal()) ** 2))
        if not block.family.calibrated:
            # A hinge's curvature is all at its corner, and its margin is of size 1.
            self.curvature = 1.0
        self.units, self.refunds = np.ones(predictor.n_shrunk), np.zeros(0)
        if penalty:
            self._even_out(take_rows(matrix, places))
        self.matrix = scale_columns(matrix, self.units)
        squares = column_squares(take_rows(self.matrix, places))
        self.row_squares = max(squares.sum() / places.size, TINY)
        share = _INTERCEPT_SHARE if sparse.issparse(matrix) else 1 / predictor.n_shrunk
        sizes = np.maximum(np.mean(columns**2, axis=0), TINY)
        self.fitted_units = np.sqrt(share * self.row_squares / sizes)
        self.columns = np.ascontiguousarray(columns * self.fitted_units)
        self._mix()
        self.reset()

    def _places(self, observations: Array) -> Array:
        return (observations[:, None] * self.block.width + np.arange(self.block.width)).ravel()

    def _even_out(self, sample: Any) -> None:
        """Shrink the columns that dwarf the rest, and give back the penalty that adds."""
        seen = np.full(self.units.size, float(sample.shape[0]))
        if sparse.issparse(sample):
            seen = np.bincount(sample.tocsr().indices, minlength=self.units.size)
        squares = column_squares(sample) / np.maximum(seen, 1)
        if not squares.any():
            return
        smallest = squares[squares > _EMPTY * squares.max()].min()
        if sparse.issparse(sample):
            smallest = np.median(squares[squares > 0])
        target = max(smallest, self.penalty / self.curvature)
        if squares.max() > _SPREAD * target:
            self.units = np.sqrt(target / np.maximum(squares, target))
            added = self.penalty * (1 - self.units**2)
            self.refunds = added * sample.shape[0] / np.maximum(seen, 1)

    def _mix(self) -> None:
        """Choose to shuffle blocks if the rows are already in random order, and else rows."""
        self.stride = 1
        if self.count >= _LEAST_BLOCKS * BLOCK:
            whole = self.count // BLOCK * BLOCK
            y = self.outcomes[1][:whole, 0]
            between = y.reshape(-1, BLOCK).mean(axis=1).var() * BLOCK
            self.stride = BLOCK if between <= _MIXED * y.var() else 1

    def reset(self) -> None:
        size, fitted = self.units.size, self.fitted_units.size
        self.weights = np.zeros(size), np.zeros(size), np.zeros(fitted), np.zeros(fitted)
        self.clock = np.array([0.0, 1.0, 0.0, 0.0])

    def restart_average(self) -> None:
        self.weights[1][:], self.weights[3][:], self.clock[2:] = 0.0, 0.0, 0.0

    def sweep(
        self,
        rate: float,
        decay: float = 0.0,
        power: float = 1.0,
        average_from: float = np.inf,
        among: Array | None = None,
    ) -> None:
        """One pass in random order, over all the rows or ``among`` some."""
        from .kernels import sweep

        stride = self.stride if among is None else 1
        order = self.rng.permutation(np.arange(0, self.count, stride)) if among is None else among
        schedule = np.array([rate, decay, power, self.penalty, average_from], float)
        data = self._design, self.columns, self.outcomes
        sweep(*data, order, stride, schedule, self.weights, self.refunds, self.clock)

    @cached_property
    def _design(self) -> Any:
        return rows.design(self.matrix)

    def _current(self) -> tuple[Array, Array]:
        """The fitted and shrunk weights: their average, if one has been started."""
        (scaled, lag, fitted, fitted_sum), (_, factor, factors, averaged) = self.weights, self.clock
        if averaged:
            return fitted_sum / averaged, (factors * scaled - lag) / averaged
        return fitted, factor * scaled

    def point(self) -> tuple[Array, Array]:
        """The problem's fitted coordinates and position."""
        fitted, weights = self._current()
        position = weights * self.units
        fitted = self.problem.start.fitted + fitted * self.fitted_units
        return fitted - self.coupling @ position, position

    def weights_rate(self) -> float:
        """The rate at which the first updates are the size of the expected final weights.

        Those are the prior's size, or what gives a typical row a predictor of one noise sd.
        """
        by_data = 1 / (self.curvature * self.row_squares)
        if not self.penalty:
            return by_data
        by_prior = np.sqrt(self.units.size / (self.penalty * self.count) * by_data)
        return float(min(by_data, by_prior))

    def searched_rate(self) -> float:
        """Halve or double the rate while one pass over a small batch ends clearly better."""
        likelihood, places = self.problem.likelihood.take(self.sample)
        matrix, offset = take_rows(self.matrix, places), self.outcomes[3][places]
        order = self.rng.permutation(self.sample)
        # Two thirds of the batch are learned from, and the rest stand for all other rows.
        cut = order.size * 2 // 3
        seen, unseen = order[: max(cut, 1)], np.isin(self.sample, order[cut:])
        # The rows learned from count for their share of the objective, as their penalty does.
        share = seen.size / self.count if self.penalty else 0.0

        @cache
        def costs(rate: float) -> Array:
            self.reset()
            self.sweep(rate, among=seen)
            fitted, weights = self._current()
            eta = offset + matrix @ weights + self.columns[places] @ fitted
            losses = -likelihood.pointwise(eta)
            learned = share * losses[~unseen].mean() if share else 0.0
            penalty = self.penalty * np.sum((weights * self.units) ** 2) / 2
            return (1 - share) * losses[unseen] + learned + penalty

        def better(new: Array, old: Array) -> bool:
            gain = old - new
            if not np.isfinite(gain).all():
                return not np.isfinite(old).all()
            return bool(gain.mean() > _CLEARLY * gain.std() / np.sqrt(gain.size))

        rate = self.weights_rate() / _CAUTION
        here = costs(rate)
        factor = 2.0 if costs(2 * rate).mean() < here.mean() else 0.5
        for _ in range(_MOST_TRIALS):
            if not better(there := costs(rate * factor), here):
                break
            rate, here = rate * factor, there
        self.reset()
        return rate
