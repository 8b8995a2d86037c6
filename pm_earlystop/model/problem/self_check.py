"""Comparing our reading of a model with PyMC's own log-density, which is the authority."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import TINY, Array
from ...core.problem.likelihood import Likelihood
from ...core.problem.predictors import Jacobian
from ...core.problem.problem import Problem
from ..priors.frame import Frame
from ..tape.tape import Tape
from .coordinates import Coordinates

_SAME_VALUE = (1e-6, 1e-4)  # Relative, and in nats a row: rounding, even for counts of 1e9.
_LOSSY = (-38.0, -20.0)  # A log-density made from a chance near 1 loses digits here, and then ends.
_STEP = 1e-5  # Of a change that moves a typical row by its standard deviation.
_NEARBY = 0.3  # Of the same: enough to show one wrong column among thousands.
_SAMPLED_ROWS = 1000  # Enough to tell the units of each column.
_SAME_SLOPE = 1e-3  # Relative, over all the rows: a hundred times the error of that step.
_ROUNDING = 1e-14  # Of a row's log-density.
_FEW_ROWS = 20_000  # Up to this many, more points cost nothing that shows.
_MANY_ROWS = 200_000  # Beyond this many, the comparison at the estimate is all that a fit affords.


class Mismatch(Exception):
    """Our likelihood or score is not PyMC's."""


@dataclass(frozen=True, eq=False)
class SelfCheck:
    """A problem, beside the model that it was read from."""

    coordinates: Coordinates
    frame: Frame
    problem: Problem

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Compare near the start first or, with many rows, only before a refusal is believed."""
        many = self.problem.likelihood.size > _MANY_ROWS
        if not many:
            self.near_start()
        try:
            yield
        except ModelError:
            if many:
                self.near_start()
            raise

    def near_start(self) -> None:
        """Compare at a random point and, where that is cheap, at the start and one more."""
        predictor, rng = self.problem.predictor, np.random.default_rng(0)
        origin = np.zeros(predictor.n_fitted + predictor.n_shrunk)
        if self.coordinates.roles.general:
            return
        eta, jacobian = predictor(*self._split(origin)), predictor.jacobian(*self._split(origin))
        self._compare(self._direction(eta, jacobian, rng), rng)
        if self.problem.likelihood.size <= _FEW_ROWS:
            self._compare(origin, None)
            self._compare(self._direction(eta, jacobian, rng), None)

    def at_estimate(self, fitted: Array, position: Array) -> None:
        """Compare there, and refuse an estimate that its prior rules out."""
        point, roles = np.concatenate([fitted, position]), self.coordinates.roles
        problem, rng = self.problem, np.random.default_rng(1)
        if problem.affine and problem.likelihood.size > _MANY_ROWS:
            # The design is then the Jacobian, so one value where every column acts tests both.
            change = self._direction(problem.start.eta, problem.start.jacobian, rng)
            self._compare(point + _NEARBY * change, None)
        elif not roles.general:
            self._compare(point, rng)
        values = self.frame.values(self.coordinates.whites(fitted, position))
        for name in roles.moving:
            prior = roles.variables.priors[name]
            if not prior.allows(values):
                raise ModelError(
                    f"The estimate of `{name}` is a value that its prior rules out. Give the "
                    "variable a transform that keeps it in range, as default_transform= does."
                )

    def _split(self, point: Array) -> list[Array]:
        return np.split(point, [self.problem.predictor.n_fitted])

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self.problem.likelihood.unrounded()

    @cached_property
    def _stabilized(self) -> Tape:
        variables = self.coordinates.roles.variables
        return variables.graph.tape(each.as_density().predictor for each in variables.outcomes)

    def _direction(self, eta: Array, jacobian: Jacobian, rng: np.random.Generator) -> Array:
        """A random change within the priors' widths, in which all columns have a like share."""
        rows = matrices.evenly_spaced(eta.size, min(eta.size, _SAMPLED_ROWS))
        squares = np.full(jacobian.shrunk.shape[1], float(rows.size))
        if not matrices.is_operator(jacobian.shrunk):
            squares = matrices.column_squares(matrices.take_rows(jacobian.shrunk, rows))
        squares = np.concatenate([np.sum(jacobian.fitted[rows] ** 2, axis=0), squares]) / rows.size
        root = self.problem.likelihood.root(eta) if self.problem.likelihood.scalar else np.ones(1)
        weight = np.nan_to_num(np.mean(root**2)) or 1.0
        reach = np.fmin((squares * weight * squares.size + TINY) ** -0.5, 1.0)
        return np.asarray(reach * rng.standard_normal(squares.size))

    def _compare(self, point: Array, rng: np.random.Generator | None) -> None:
        """Compare each row's log-density and, given ``rng``, its slope in a random direction."""
        predictor, likelihood = self.problem.predictor, self._likelihood
        eta, step, change = predictor(*self._split(point)), None, None
        if rng is not None:
            jacobian = predictor.jacobian(*self._split(point))
            step = _STEP * self._direction(eta, jacobian, rng)
            fitted, shrunk = self._split(step)
            moved = jacobian.fitted @ fitted + matrices.times(jacobian.shrunk, shrunk)
            parts = likelihood.split(likelihood.score(eta) * moved)
            change = np.concatenate([each.reshape(b.rows, -1).sum(axis=1) for b, each in parts])
        ours = np.nan_to_num(likelihood.pointwise(eta), nan=-np.inf)
        # As PyMC runs it, its graph is first rewritten to keep the digits of extreme values.
        if self._differs(self.coordinates.tapes.written, point, ours, step, change) and (
            what := self._differs(self._stabilized, point, ours, step, change)
        ):
            raise Mismatch(what)

    def _differs(
        self, tape: Tape, point: Array, ours: Array, step: Array | None, change: Array | None
    ) -> str | None:
        def theirs(at: Array) -> Array:
            values = self.frame.values(self.coordinates.whites(*self._split(at)))
            terms = tape(self.coordinates.roles.variables.graph.by_input(values))
            return np.nan_to_num(np.concatenate([np.ravel(each) for each in terms]), nan=-np.inf)

        here = theirs(point)
        if here.shape != ours.shape:
            return "log-likelihood"
        same = np.isclose(ours, here, *_SAME_VALUE)
        lossy = (np.maximum(ours, here) < _LOSSY[1]) & (
            (here > _LOSSY[0]) | (here < -1 / _ROUNDING)
        )
        if not np.all(same | lossy):
            return "log-likelihood"
        if step is None or change is None:
            return None
        rise = theirs(point + step) - here
        used = same & (np.abs(here) < 1 / _ROUNDING) & (np.abs(rise) < 1 / _ROUNDING)
        allowed = _SAME_SLOPE * np.linalg.norm(rise[used]) + _ROUNDING * np.linalg.norm(here[used])
        if np.linalg.norm((rise - change)[used]) <= allowed:
            return None
        # Curvature, a kink or a solver's noise all show in the second difference.
        bend = np.linalg.norm((rise + theirs(point - step) - here)[used])
        return None if np.linalg.norm((rise - change)[used]) <= allowed + 2 * bend else "score"
