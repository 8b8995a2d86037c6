"""Freeing the coordinates that contradict the common scale, which would otherwise erase them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..linalg.matrices import TINY, Array
from ..modes.marginal import marginalized
from ..modes.outliers import Spectrum, outliers
from ..problem.curvature import Eigen
from ..problem.exempt import Exempt
from ..problem.linear_gaussian import LinearGaussian
from ..problem.problem import Problem
from ..problem.state import Iterate, State
from .driver import run
from .method import Method
from .methods.flow import GradientFlow
from .methods.sparse_flow import SparseFlow
from .rules.adjusted import AdjustedChiSquared

_ROUNDS = 5  # Of testing and fitting again, which changes the weights and the held values.
_ROWS_EACH, _MOST = 4, 200  # At most one is freed for so many rows, and so many in all.
_TESTED = 500  # Of more candidates than this, only the likeliest get the exact test in a round,
_TESTED_BY_SOLVES = 10  # and fewer where each costs an iterative solve.
_SETBACK = 10.0  # In deviance + 2 df: a curve that freeing makes so much worse has changed basin.


def default_stop(problem: Problem, method: Method | None = None) -> State:
    """Where the default rule stops that geometry's flow, or a ``method`` that replaces it."""
    if not (method and method.replaces_flow(problem)):
        method = SparseFlow() if problem.geometry.name == SparseFlow.geometry else GradientFlow()
    path = run(problem, method, {"stop": AdjustedChiSquared()}, record=False)
    return problem.restore(path.stops["stop"])


@dataclass(frozen=True, eq=False)
class Freeing:
    """Which shrunk coordinates take the common scale, and which of those may be freed."""

    scaled: Array
    candidates: Array
    focus: Exempt
    noise_is_unknown: bool
    method: Method | None = None

    def __call__(
        self, refit: Callable[[Exempt], tuple[Problem, Exempt]], stop: Iterate | None = None
    ) -> Exempt:
        """What to give ``refit``, which returns a problem and the same priors in its units.

        ``stop`` is the default one under the focus alone, where that is known already.
        """
        asked, before, risk = self.focus, self.focus, np.inf
        for _ in range(_ROUNDS):
            problem, exempt = refit(asked)
            candidates = np.flatnonzero(exempt.remaining(self.candidates))
            room = min(problem.likelihood.rows // _ROWS_EACH, _MOST) - len(asked) + len(self.focus)
            if isinstance(problem, LinearGaussian) and self.scaled.sum() <= _TESTED:
                state = problem.start
            else:
                state = problem.restore(stop) if stop else default_stop(problem, self.method)
            if not problem.affine:
                previous, risk = risk, 2 * (state.df - state.loglik)
                if not risk < previous + _SETBACK:
                    return before
            if not (candidates.size and room > 0):
                break
            if not len(more := self._contradicting(problem, state, exempt, candidates, room)):
                break
            asked, before, stop = exempt + more, asked, None
        return asked

    def afresh(self, base: Problem) -> Exempt:
        """The exemptions that a problem's own data call for, at its held values."""
        return self(lambda exempt: (exempt.problem(base), exempt))

    def split(self, problem: Problem, train: Array, test: Array) -> tuple[Problem, Problem]:
        """The problems on two sets of rows, of which the second has no say in what is freed."""
        training, testing = ((problem.plain or problem).take(rows) for rows in (train, test))
        exempt = self.afresh(training)
        return exempt.problem(training), exempt.problem(testing)

    def _contradicting(
        self, problem: Problem, state: State, exempt: Exempt, candidates: Array, room: int
    ) -> Exempt:
        """Those that the test finds, in the quadratic approximation at ``state``."""
        curvature, info, tests = state.curvature, state.information, self.candidates.sum()
        scaled, exact = exempt.remaining(self.scaled), isinstance(curvature, Eigen)
        score = state.score + info(state.position)
        if exact and self.scaled.all():
            assert isinstance(curvature, Eigen)
            tested = _likeliest(state, candidates, _TESTED)
            unexplained = None
            if self.noise_is_unknown and isinstance(problem, LinearGaussian):
                unexplained = problem.end.squares, problem.likelihood.size - info.n_fitted
            columns = curvature.of_coordinates(tested)
            spectrum = curvature.values, curvature.project(score), columns
            model = Spectrum(*spectrum, problem.dispersion, unexplained)
        else:
            block, variance = np.flatnonzero(scaled), None
            if block.size > _TESTED:
                # Among so many, a few cannot have moved the scale.
                count = _TESTED if exact else _TESTED_BY_SOLVES
                block, variance = _likeliest(state, candidates, count), state.time
            widths = np.where(self.scaled, np.sqrt(state.time), 1.0)
            values, vectors, pull = marginalized(state, score, block, widths)
            among = np.isin(block, candidates)
            tested, spectrum = block[among], (values, pull @ vectors, vectors[among])
            model = Spectrum(*spectrum, problem.dispersion, variance=variance)
        if not (model.values.size and np.isfinite(model.score).all()):
            return Exempt()
        found, z, widths = outliers(model, int(tests), room)
        return Exempt(tested[found], np.zeros(found.size), widths, z)


def _likeliest(state: State, candidates: Array, count: int) -> Array:
    """The ``count`` candidates whose z would be largest if the columns were orthogonal."""
    if candidates.size <= count:
        return candidates
    diagonal = state.information.diagonal
    pull = state.position / state.time if state.time else state.score
    squares = pull**2 * (1 + state.time * diagonal) / (diagonal + TINY) * (diagonal > 0)
    return np.sort(candidates[np.argsort(-squares[candidates])[:count]])
