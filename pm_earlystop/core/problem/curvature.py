"""Functions of the Fisher information, through its spectrum."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..linalg.lanczos import BASIS_BUDGET, Ritz, lanczos
from ..linalg.matrices import Array, batches, dense, random_signs, scale_rows, take_columns, times
from ..linalg.spectrum import RANK_TOLERANCE, Components, Filter, eigensystem, wide_eigensystem
from .information import Information

ROW_BUDGET = 30_000_000  # Most entries of a dense matrix over the rows. Beyond it, sketch.
PROBES = 16  # Random probes of a trace: its error is then a quarter of one probe's.
_PROBE_ENTRIES = 200_000  # One long probe averages as well as many short ones.
_GRADED = 1e6  # A diagonal entry this far above the median costs the others six digits.
_KERNEL_ROUNDING = 1e-14  # Of its trace: what projecting the fitted columns out leaves behind.
_FILTER_STEPS = 120  # Lanczos steps for a vector: they resolve eigenvalues over four decades.
_PROBE_STEPS = 50  # Quadrature is exact to twice the degree, so probes need fewer.
_LEAST_STEPS = 12  # Even where they pass the memory budget, since fewer resolve nothing.


class Curvature(ABC):
    """The spectrum of an `Information`. Nothing is decomposed until it is asked for."""

    def __init__(self, information: Information, seed: int = 0) -> None:
        self.information, self.seed = information, seed

    @property
    @abstractmethod
    def values(self) -> Array:
        """The non-zero eigenvalues."""

    @property
    def counts(self) -> Array:
        """How many times each eigenvalue counts."""
        return np.ones(self.values.size)

    @abstractmethod
    def components(self, vector: Array, horizon: float = np.inf) -> Components:
        """Decompose ``vector``, accurately enough for filters that reach time ``horizon``."""

    @abstractmethod
    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        """``f(H) v``, null space included."""

    @abstractmethod
    def _filtered_probes(self, function: Filter) -> Array: ...

    def along(self, direction: Array) -> Any:
        """``v' H v``."""
        return np.vecdot(direction, self.information(direction))

    def reweighted(self, information: Information) -> Curvature:
        """The curvature of ``information``, whose weights are a multiple of this one's."""
        return type(self)(information, self.seed)

    @property
    def largest(self) -> float:
        return float(self.values.max(initial=0.0))

    @property
    def rank(self) -> float:
        return float(self.counts.sum())

    @property
    def informed(self) -> float:
        """The rank, or a bound on it where that is much cheaper."""
        return self.rank

    def trace(self, function: Filter) -> Any:
        return function(self.values) @ self.counts

    def row_factor(self, function: Filter) -> Array:
        """``B`` such that ``BB'`` is the predictor's covariance when ``f(H)`` is the coordinates'.

        This default is a random sketch: unbiased, and noisy for any one row.
        """
        shrunk = self.information.push(self._filtered_probes(lambda v: np.sqrt(function(v))))
        return np.hstack([shrunk.T / np.sqrt(len(shrunk)), self.information.fitted_rows])

    def row_variances(self, function: Filter) -> Array:
        return np.asarray(np.sum(self.row_factor(function) ** 2, axis=1))


class _Eigensystem(NamedTuple):
    values: Array
    vectors: Array
    dual: bool = False
    """Whether ``vectors`` combine rows, which `Information.pull` turns into eigenvectors."""


class Eigen(Curvature):
    """A full eigendecomposition, made in the smaller of the rows and the coordinates."""

    @cached_property
    def _system(self) -> _Eigensystem:
        info = self.information
        if info.size <= info.rows or info.jacobian.information is not None:
            return _Eigensystem(*eigensystem(info.matrix))
        used = info.diagonal[info.diagonal > 0]
        graded = used.size and used.max() > _GRADED * np.median(used)
        if graded and info.rows * info.size <= ROW_BUDGET:
            return _Eigensystem(*wide_eigensystem(info.weighted(), np.sqrt(info.diagonal)))
        kernel = scale_rows(info.root, scale_rows(info.root, info.jacobian.kernel).T)
        rounding = _KERNEL_ROUNDING * np.trace(kernel)
        basis = scale_rows(info.root, info.fitted_rows)
        kernel = kernel - basis @ (basis.T @ kernel)
        values, vectors = np.linalg.eigh(kernel - (kernel @ basis) @ basis.T)
        kept = values > max(rounding, RANK_TOLERANCE * values[-1])
        values, vectors = values[kept], vectors[:, kept] - basis @ (basis.T @ vectors[:, kept])
        return _Eigensystem(values, scale_rows(info.root.T, vectors / np.sqrt(values)), dual=True)

    @property
    def values(self) -> Array:
        return self._system.values

    def reweighted(self, information: Information) -> Eigen:
        return _Reweighted(information, self)

    def project(self, vectors: Array) -> Array:
        _, basis, dual = self._system
        return np.asarray((self.information.push(vectors) if dual else vectors) @ basis)

    def of_coordinates(self, places: Array) -> Array:
        """`project` of some unit vectors."""
        info, (_, basis, dual) = self.information, self._system
        if not dual:
            return np.asarray(basis[places])
        columns = dense(take_columns(info.jacobian.shrunk, places))
        return np.asarray((columns - info.jacobian.fitted @ info.coupling[:, places]).T @ basis)

    def expand(self, coefficients: Array) -> Array:
        combined = coefficients @ self._system.vectors.T
        return self.information.pull(combined) if self._system.dual else np.asarray(combined)

    def components(self, vector: Array, horizon: float = np.inf) -> Components:
        return Components(self.values, self.project(vector), self.expand)

    def along(self, direction: Array) -> Any:
        return self.project(direction) ** 2 @ self.values

    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        coefficients = self.project(vectors)
        result = self.expand(function(self.values) * coefficients)
        if self.values.size < self.information.size:
            at_zero = np.nan_to_num(function(np.zeros(1)), posinf=0.0)
            result = result + at_zero * (vectors - self.expand(coefficients))
        return result

    @property
    def has_rows(self) -> bool:
        return self.information.rows * self.values.size <= ROW_BUDGET

    @cached_property
    def rows(self) -> Array:
        """The change in the predictor along each eigenvector, in columns."""
        info, basis = self.information, self._system.vectors
        if not self._system.dual:
            return info.push(basis.T).T
        coupled = times(info.jacobian.shrunk, info.coupling) @ basis
        return np.asarray(info.jacobian.kernel @ basis - info.jacobian.fitted @ coupled)

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        return self.rows**2, np.sum(self.information.fitted_rows**2, axis=1)

    def row_factor(self, function: Filter) -> Array:
        if not self.has_rows:
            return super().row_factor(function)
        return np.hstack([self.rows * np.sqrt(function(self.values)), self.information.fitted_rows])

    def row_variances(self, function: Filter) -> Array:
        if not self.has_rows:
            return super().row_variances(function)
        shrunk, fitted = self._squares
        return np.asarray(shrunk @ function(self.values) + fitted)

    def _filtered_probes(self, function: Filter) -> Array:
        probes = random_signs(self.seed, PROBES, self.information.size)
        return self.components(probes).apply(function)


class _Reweighted(Eigen):
    """Another's eigenvectors, with its eigenvalues scaled."""

    def __init__(self, information: Information, original: Eigen) -> None:
        super().__init__(information, original.seed)
        self._original: Eigen = original._original if isinstance(original, type(self)) else original

    @cached_property
    def _system(self) -> _Eigensystem:
        ratio = self.information.root.max() / self._original.information.root.max()
        return self._original._system._replace(values=self._original.values * ratio**2)

    @cached_property
    def rows(self) -> Array:
        return self._original.rows


class Perturbed(Eigen):
    """Another's eigenvectors, with its eigenvalues moved to first order in the weights' change."""

    def __init__(self, information: Information, original: Eigen) -> None:
        super().__init__(information, original.seed)
        self._original = original

    @cached_property
    def _system(self) -> _Eigensystem:
        values = self.information.root**2 @ self._original._squares[0]
        return self._original._system._replace(values=values)

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        return self._original._squares[0], np.sum(self.information.fitted_rows**2, axis=1)


class Lanczos(Curvature):
    """Ritz values for quadratic forms, and stochastic Lanczos quadrature for traces."""

    def _run(self, vectors: Array, steps: int, horizon: float) -> list[Ritz]:
        size = self.information.size
        steps = min(steps, size, max(BASIS_BUDGET // size, _LEAST_STEPS))
        parts = batches(len(vectors), max(BASIS_BUDGET // (steps * size), 1))
        batched = (lanczos(self.information, vectors[part], steps, horizon) for part in parts)
        return [each for batch in batched for each in batch]

    @cached_property
    def _probes(self) -> list[Ritz]:
        size = self.information.size
        signs = random_signs(self.seed, int(np.clip(_PROBE_ENTRIES // size, 1, PROBES)), size)
        return [each.positive() for each in self._run(signs, _PROBE_STEPS, np.inf)]

    @cached_property
    def values(self) -> Array:
        return np.concatenate([probe.values for probe in self._probes])

    @cached_property
    def counts(self) -> Array:
        return np.concatenate([p.coefficients**2 for p in self._probes]) / len(self._probes)

    @property
    def rank(self) -> float:
        return min(super().rank, self.information.rows - self.information.n_fitted)

    @property
    def informed(self) -> float:
        return min(self.information.size, self.information.rows)

    def components(self, vector: Array, horizon: float = np.inf) -> Components:
        return self._run(vector[None], _FILTER_STEPS, horizon)[0].positive()

    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        def finite(values: Array) -> Array:
            return np.nan_to_num(function(values), posinf=0.0)

        each = (self._run(v[None], _FILTER_STEPS, horizon)[0] for v in np.atleast_2d(vectors))
        return np.reshape([ritz.apply(finite) for ritz in each], vectors.shape)

    def _filtered_probes(self, function: Filter) -> Array:
        return np.stack([probe.apply(function) for probe in self._probes])
