"""The linear algebra of steps in a metric ``D``, in whichever space is smaller.

The dual coordinates move with the score, so they are a combination of the design's rows. A space
holds them as they are, or as that combination. In either, ``M`` is how fast the score falls as they
rise: ``H D``, or ``W X D X'`` with the fitted coordinates profiled out of the weights ``W``.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg, sparse

from ...linalg.matrices import TINY, Array, batches, dense, is_operator, random_signs
from ...problem.information import Information
from ...problem.policies import FACTORIZATION_LIMIT
from ...problem.state import State

_PROBES, _FEW_PROBES = 48, 8  # Twenty degrees of freedom are then known to within one, or two.
_EXACT_TRACE = 128  # Up to this side, each direction gets a probe of its own.
_JITTER = 1e-9  # Of the diagonal, so that a singular information has a root.
_STALE, _STALE_DF = 0.5, 0.005  # A change in a log metric, and in its df, that a kernel may lack.
_LEAST_UNIT = 0.01  # Of the mean, for a row that has no weight at the start.
_MUCH_LEFT = 1e-6  # Of the first sum of squares.
_CHUNK = 2**20  # Entries of the design that are gathered at a time.
_RESIDUAL, _MOST_PRODUCTS = 1e-3, 200  # Of conjugate gradients: a step needs no more.
_SPARSE_WORK = 2000  # What a step by them costs for each non-zero, in dense multiplications.


class Space(ABC):
    """Vectors are in rows. Probes are seeded alike every time, since a fit must not vary."""

    probes: Array
    information: Information
    metric: Array
    step = 0.0

    def update(self, information: Information, metric: Array) -> None:
        self.information, self.metric = information, metric

    def factorize(self, step: float) -> None:
        """Prepare `resolve`, which holds until this is called again."""
        self.step = step

    def force(self, state: State, linear_from: State | None) -> Array:
        """The score, in this space. It may be known to be linear from a start."""
        return state.score

    def lift(self, vector: Array) -> Array:
        """The dual coordinates of a vector of this space."""
        return vector

    @abstractmethod
    def stiffness(self, vectors: Array) -> Array:
        """``M v``."""

    @abstractmethod
    def resolve(self, vectors: Array) -> Array:
        """``(I + step M)⁻¹ v``."""

    def solve(self, dual: Array) -> Array:
        """The same for any dual coordinates."""
        return self.resolve(dual)

    @abstractmethod
    def trace(self, tangents: Array) -> float:
        """The trace of ``M A``, from what a matrix ``A`` makes of the `probes`."""


def _signs(size: int, count: int = _PROBES) -> Array:
    """Vectors whose outer products sum to the identity, on average."""
    return np.eye(size) if size <= _EXACT_TRACE else random_signs(0, count, size) / np.sqrt(count)


def _row_units(information: Information) -> Array:
    """Probes that vary as each row's score does make the least noisy trace."""
    root = information.root
    return (
        np.maximum(root, np.mean(root) * _LEAST_UNIT) if root.ndim == 1 else np.ones(root.shape[0])
    )


class Columns(Space):
    """For a tall design: a Cholesky factor of the information's size.

    Probes along its own triangular root are nearly exact, so fewer are needed.
    """

    def __init__(self, start: Information) -> None:
        diagonal, signs = np.diag(start.matrix), _signs(start.size, _PROBES // 2)
        values, vectors = start.matrix + np.diag(_JITTER * diagonal + (diagonal == 0)), signs.T
        lower = np.linalg.cholesky(values)
        self.probes = signs @ lower.T
        self._duals = linalg.solve_triangular(lower, vectors, lower=True, trans=1).T
        self._readout = self._duals @ start.matrix
        self.information = start

    def update(self, information: Information, metric: Array) -> None:
        if information is not self.information:
            self._readout = self._duals @ information.matrix
        super().update(information, metric)

    def factorize(self, step: float) -> None:
        matrix, self._divisors = self.information.matrix.copy(), step * self.metric
        matrix.flat[:: len(matrix) + 1] += 1 / self._divisors + _JITTER**1.5 * np.diag(matrix)
        self._factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)

    def force(self, state: State, linear_from: State | None) -> Array:
        """From the information while that keeps its digits, to spare a pass over the rows."""
        if linear_from is None or state.chi2 < _MUCH_LEFT * linear_from.chi2:
            return state.score
        return np.asarray(linear_from.score - self.information.matrix @ state.position)

    def stiffness(self, vectors: Array) -> Array:
        return np.asarray((vectors * self.metric) @ self.information.matrix)

    def resolve(self, vectors: Array) -> Array:
        solved = linalg.cho_solve(self._factor, vectors.T, check_finite=False)
        return np.asarray(solved.T / self._divisors)

    def trace(self, tangents: Array) -> float:
        return float(np.vdot(self._readout * self.metric, tangents))


class Rows(Space):
    """For a wide design: a kernel over the rows, updated only by columns whose metric has moved."""

    def __init__(self, start: Information) -> None:
        design, units, signs = start.jacobian.shrunk, _row_units(start), _signs(start.rows)
        self._columns = design.T.tocsr() if sparse.issparse(design) else design.T
        self._start, self.probes, self._duals = start, signs * units, signs / units
        self._kernel, self.metric = np.zeros((start.rows,) * 2), np.zeros(start.size)

    def _centered(self, places: Array) -> Array:
        """Columns, in rows. Centring them keeps the digits of those with large means."""
        start = self._start
        return np.asarray(
            dense(self._columns[places]) - start.coupling.T[places] @ start.jacobian.fitted.T
        )

    def update(self, information: Information, metric: Array) -> None:
        gaps = metric - self.metric
        allowed = np.minimum(_STALE * metric, _STALE_DF / (self.step * self._start.diagonal + TINY))
        moved = np.abs(gaps) > allowed / 2
        # Going as far ahead as it was behind leaves the kernel without bias.
        gaps = np.where(moved, gaps + np.sign(gaps) * allowed / 2 * (self.metric > 0), 0.0)
        for sign in (1, -1):
            places = np.flatnonzero(moved & (sign * gaps > 0))
            for some in batches(places.size, max(_CHUNK // information.rows, 1)):
                columns = self._centered(places[some])
                columns *= np.sqrt(sign * gaps[places[some], None])
                self._kernel += sign * (columns.T @ columns)
        super().update(information, self.metric + gaps)
        self._transposed = self._weighed(self._kernel)

    def _weighed(self, changes: Array) -> Array:
        rows, weighed = self.information.fitted_rows, self.information.weigh(changes)
        weighed -= (weighed @ rows) @ self.information.weigh(rows.T)
        return weighed

    def factorize(self, step: float) -> None:
        self.step, matrix = step, step * self._transposed
        matrix.flat[:: len(matrix) + 1] += 1
        self._factor = linalg.lu_factor(matrix.T, overwrite_a=True, check_finite=False)

    def force(self, state: State, linear_from: State | None) -> Array:
        return state.likelihood.score(state.eta)

    def lift(self, vector: Array) -> Array:
        return self.information.pull(vector)

    def stiffness(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self._transposed)

    def resolve(self, vectors: Array) -> Array:
        return np.asarray(linalg.lu_solve(self._factor, vectors.T, check_finite=False).T)

    def solve(self, dual: Array) -> Array:
        pushed = self._weighed(self.information.push(self.metric * dual))
        return dual - self.step * self.lift(self.resolve(pushed))

    def trace(self, tangents: Array) -> float:
        return float(np.vdot(self._duals, self.stiffness(tangents)))


class Products(Space):
    """For a design that is large both ways: conjugate gradients on its products."""

    def __init__(self, start: Information) -> None:
        units = _row_units(start)
        signs = _signs(start.rows, _FEW_PROBES)
        self.probes, self._duals = start.pull(signs * units), signs / units
        self._readout = start.pull(start.weigh(self._duals))
        self.information = start

    def update(self, information: Information, metric: Array) -> None:
        if information is not self.information:
            self._readout = information.pull(information.weigh(self._duals))
        super().update(information, metric)

    def factorize(self, step: float) -> None:
        self._factored = self.information, step * self.metric

    def stiffness(self, vectors: Array) -> Array:
        return self.information(vectors * self.metric)

    def resolve(self, vectors: Array) -> Array:
        """All the vectors at once, which SciPy's solver cannot take."""
        information, variances = self._factored
        gains, residual = variances / (1 + variances * information.diagonal), np.atleast_2d(vectors)
        solved, direction = np.zeros(residual.shape), residual * gains
        first = size = np.vecdot(residual, direction)[:, None]
        for _ in range(_MOST_PRODUCTS):
            if np.all(size <= _RESIDUAL**2 * first):
                break
            image = information(direction) + direction / variances
            length = size / (np.vecdot(direction, image)[:, None] + TINY)
            solved, residual = solved + length * direction, residual - length * image
            size, before = np.vecdot(residual, residual * gains)[:, None], size
            direction = residual * gains + size / (before + TINY) * direction
        return np.reshape(solved / variances, vectors.shape)

    def trace(self, tangents: Array) -> float:
        return float(np.vdot(self._readout * self.metric, tangents))


def space_for(start: Information, affine: bool) -> Space:
    """The cheapest."""
    design = start.jacobian.shrunk
    if start.jacobian.information is not None:
        return Columns(start)
    wide = affine and start.rows < start.size and not is_operator(design)
    side = start.rows if wide else start.size
    thin = sparse.issparse(design) and _SPARSE_WORK * design.nnz < side**3
    if side > FACTORIZATION_LIMIT or thin:
        return Products(start)
    return Rows(start) if wide else Columns(start)
