"""The posterior precision ``H + I / s²``, factorised in the way that suits its structure."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ..linalg import matrices
from ..linalg.elimination import Elimination
from ..linalg.markov import WhitenedFactor
from ..linalg.matrices import Array, Matrix
from ..linalg.spectrum import ridge_gain
from .curvature import ROW_BUDGET, Curvature, Eigen

_JITTER = 1e-14  # Of the diagonal: keeps rounding from making a singular matrix indefinite.


class Precision(ABC):
    """``H + I / variance``, for the information of a ``curvature``."""

    def __init__(self, curvature: Curvature, variance: float) -> None:
        self.curvature, self.variance = curvature, variance
        self.information = curvature.information

    def squares(self, vectors: Array) -> Array:
        """Each row's squared length in posterior standard deviations."""
        return np.asarray(np.vecdot(vectors, self.information(vectors) + vectors / self.variance))

    @property
    def has_spread(self) -> bool:
        """Whether `row_covariances` costs about as much as the factorisation."""
        info = self.information
        return (
            info.sparse_gram is not None
            or isinstance(info.jacobian.shrunk, np.ndarray)
            or (sparse.issparse(info.jacobian.shrunk) and info.rows * info.size <= ROW_BUDGET)
        )

    def row_covariances(self) -> tuple[Matrix, Array]:
        """Each row's covariance with the shrunk coordinates that it has, and its variance."""
        info = self.information
        design, fitted = info.jacobian.shrunk, info.jacobian.fitted
        coupled = self.solve(info.coupling).T
        shrunk = self._spread(design, fitted, coupled)
        own = info.fitted_root @ info.fitted_root.T + info.coupling @ coupled
        variances = np.vecdot(fitted @ own - design @ coupled, fitted)
        return shrunk, variances + matrices.entrywise(shrunk, design).sum(axis=1)

    def _spread(self, design: Matrix, left: Array, right: Array) -> Matrix:
        """``design @ covariance - left @ right.T``, where the design has entries."""
        outer = matrices.outer_entries(design, left, right)
        if not sparse.issparse(design):
            return self.solve(design) - outer
        if self.information.sparse_gram is None:
            whole = (design @ self._covariance())[design.tocoo().coords]
        else:
            whole = matrices.masked_product(design, self._covariance()).data
        return matrices.with_entries(design, whole - outer.data)

    def _covariance(self) -> Matrix:
        """The inverse, at least for the pairs of coordinates that share a row."""
        return self.solve(np.eye(self.information.size))

    @abstractmethod
    def solve(self, vector: Array) -> Array:
        """Solve for one vector, or for several in rows."""

    @abstractmethod
    def log_det(self) -> float:
        """``log det(I + s² H)``."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Zero-mean normal draws, in rows."""


class Cholesky(Precision):
    """A dense factor."""

    @cached_property
    def _lower(self) -> Array:
        matrix = self.information.matrix
        return np.linalg.cholesky(matrix + np.diag(1 / self.variance + _JITTER * np.diag(matrix)))

    def solve(self, vector: Array) -> Array:
        return np.asarray(linalg.cho_solve((self._lower, True), vector.T, check_finite=False).T)

    def squares(self, vectors: Array) -> Array:
        return np.asarray(np.sum((vectors @ self._lower) ** 2, axis=-1))

    def log_det(self) -> float:
        return float(np.sum(np.log(self.variance * np.diag(self._lower) ** 2)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((self.information.size, count))
        return np.asarray(linalg.solve_triangular(self._lower, noise, lower=True, trans=1).T)


class _Bordered(Precision):
    """A sparse factor, to which Woodbury's identity adds what the fitted coordinates take."""

    @property
    @abstractmethod
    def factor(self) -> Elimination | WhitenedFactor:
        """Of the precision before the fitted coordinates are profiled out."""

    @cached_property
    def _border(self) -> tuple[Array, float]:
        """``U``, such that ``UU'`` is added to the covariance, and the change in `log_det`."""
        cross = self.information.cross.T @ self.information.fitted_root
        solved = self.factor.solve(cross)
        taken, vectors = np.linalg.eigh(cross.T @ solved)
        # Under a very wide prior, group effects leave an intercept only rounding error.
        left = np.maximum(1 - taken, _JITTER)
        return solved @ (vectors / np.sqrt(left)) @ vectors.T, np.log(left).sum()

    def solve(self, vector: Array) -> Array:
        border, solved = self._border[0], self.factor.solve(np.atleast_2d(vector).T).T
        return np.asarray(solved.reshape(vector.shape) + vector @ border @ border.T)

    def log_det(self) -> float:
        own = self.factor.log_det() + self._border[1]
        return float(own + self.factor.size * np.log(self.variance))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        border = self._border[0]
        own, more = (rng.standard_normal((size, count)) for size in border.shape)
        return np.asarray(self.factor.colored(own) + border @ more).T


class Markov(_Bordered):
    """For a design under a prior with a sparse precision."""

    has_spread = False

    @cached_property
    def factor(self) -> WhitenedFactor:
        info = self.information
        return WhitenedFactor(matrices.scale_rows(info.root, info.jacobian.shrunk), self.variance)


class Eliminated(_Bordered):
    """For a design with short rows."""

    @cached_property
    def factor(self) -> Elimination:
        gram = self.information.sparse_gram
        assert gram is not None
        return Elimination(gram + sparse.diags_array(1 / self.variance + _JITTER * gram.diagonal()))

    def _covariance(self) -> Matrix:
        inverse, border = self.factor.selected_inverse(), self._border[0]
        return inverse + matrices.outer_entries(inverse, border, border)


class Spectral(Precision):
    """Filters on the curvature's spectrum."""

    @property
    def has_spread(self) -> bool:
        dense = isinstance(self.information.jacobian.shrunk, np.ndarray)
        return dense and isinstance(self.curvature, Eigen)

    def solve(self, vector: Array) -> Array:
        return self.curvature.apply(ridge_gain(self.variance), vector, self.variance)

    def log_det(self) -> float:
        return float(self.curvature.trace(lambda v: np.log1p(self.variance * v)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise, variance = rng.standard_normal((count, self.information.size)), self.variance
        return self.curvature.apply(lambda v: (v + 1 / variance) ** -0.5, noise, variance)
