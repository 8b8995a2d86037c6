"""The posterior precision ``H + I / s²``, factorised in the way that suits its structure."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from ..linalg.matrices import Array
from ..linalg.spectrum import ridge_gain
from .curvature import Curvature

_JITTER = 1e-14  # Of the diagonal: keeps rounding from making a singular matrix indefinite.


class Precision(ABC):
    """``H + I / variance``, for the information of a ``curvature``."""

    def __init__(self, curvature: Curvature, variance: float) -> None:
        self.curvature, self.variance = curvature, variance
        self.information = curvature.information

    def squares(self, vectors: Array) -> Array:
        """Each row's squared length in posterior standard deviations."""
        return np.asarray(np.vecdot(vectors, self.information(vectors) + vectors / self.variance))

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


class SparseLU(Precision):
    """Eliminates the least connected coordinates first, and the fitted ones last."""

    def __init__(self, curvature: Curvature, variance: float) -> None:
        super().__init__(curvature, variance)
        info = self.information
        gram = info.sparse_gram
        assert gram is not None
        whole = gram + sparse.diags_array(1 / variance + _JITTER * gram.diagonal())
        cross = info.fitted_root.T @ info.cross
        if info.n_fitted:
            whole = sparse.block_array([[whole, cross.T], [cross, np.eye(info.n_fitted)]])
        by_degree = np.argsort(np.diff(gram.indptr), kind="stable")
        self.order = np.concatenate([by_degree, info.size + np.arange(info.n_fitted)])
        whole = sparse.csr_array(whole)[self.order][:, self.order].tocsc()
        self.lu = splu(whole, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        self.back = np.argsort(self.order)[: info.size]

    def solve(self, vector: Array) -> Array:
        padding = np.zeros((self.information.n_fitted, *vector.shape[:-1]))
        return self.lu.solve(np.concatenate([vector.T, padding])[self.order])[self.back].T

    def log_det(self) -> float:
        return float(np.log(self.lu.U.diagonal()).sum() + self.back.size * np.log(self.variance))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((self.order.size, count))
        colored = self.lu.L @ (np.sqrt(self.lu.U.diagonal())[:, None] * noise)
        return np.asarray(self.lu.solve(colored[self.lu.perm_r])[self.back].T)


class Spectral(Precision):
    """Filters on the curvature's spectrum."""

    def solve(self, vector: Array) -> Array:
        return self.curvature.apply(ridge_gain(self.variance), vector, self.variance)

    def log_det(self) -> float:
        return float(self.curvature.trace(lambda v: np.log1p(self.variance * v)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise, variance = rng.standard_normal((count, self.information.size)), self.variance
        return self.curvature.apply(lambda v: (v + 1 / variance) ** -0.5, noise, variance)
