"""Maps from the fitted and shrunk coordinates to the predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..linalg.matrices import Array, Matrix, dense, scale_columns, take_columns, take_rows, times


@dataclass(frozen=True)
class Jacobian:
    """The predictor's derivatives in the fitted and in the shrunk coordinates."""

    fitted: Array
    shrunk: Matrix
    information: Array | None = None
    """What rows known only by their log-density add, over fitted then shrunk coordinates."""

    @cached_property
    def kernel(self) -> Array:
        return dense(self.shrunk @ self.shrunk.T)

    def take(self, places: Array) -> Jacobian:
        share = places.size / len(self.fitted)
        information = None if self.information is None else share * self.information
        return Jacobian(self.fitted[places], take_rows(self.shrunk, places), information)

    def columns(self, places: Array) -> Jacobian:
        """With only some of the shrunk coordinates."""
        information, count = self.information, self.fitted.shape[1]
        if information is not None:
            information = information[np.ix_(*2 * [np.r_[:count, count + places]])]
        return Jacobian(self.fitted, take_columns(self.shrunk, places), information)

    def rescaled(self, factors: Array) -> Jacobian:
        information = self.information
        if information is not None:
            both = np.concatenate([np.ones(self.fitted.shape[1]), factors])
            information = information * np.outer(both, both)
        return Jacobian(self.fitted, scale_columns(self.shrunk, factors), information)


class Predictor(ABC):
    """A map from fitted and shrunk coordinates to the outcomes' parameters."""

    n_fitted: int
    n_shrunk: int

    @abstractmethod
    def __call__(self, fitted: Array, position: Array) -> Array: ...

    @abstractmethod
    def jacobian(self, fitted: Array, position: Array) -> Jacobian: ...

    def fitted_jacobian(self, fitted: Array, position: Array) -> Jacobian:
        """`jacobian`, of which only the fitted part need be right."""
        return self.jacobian(fitted, position)

    def shifted(self, eta: Array, fitted: Array, position: Array, step: Array) -> Array:
        """The predictor, now ``eta``, after a ``step`` of the fitted coordinates."""
        return self(fitted + step, position)

    def take(self, places: Array) -> Predictor:
        """Some entries of the predictor."""
        return _Derived(self, places=places)

    def rescaled(self, factors: Array) -> Predictor:
        """The predictor of ``position * factors``."""
        return _Derived(self, factors=factors)


@dataclass(frozen=True)
class Affine(Predictor):
    offset: Array
    slopes: Jacobian

    @property
    def n_fitted(self) -> int:  # type: ignore[override]
        return int(self.slopes.fitted.shape[1])

    @property
    def n_shrunk(self) -> int:  # type: ignore[override]
        return int(self.slopes.shrunk.shape[1])

    def __call__(self, fitted: Array, position: Array) -> Array:
        eta = times(self.slopes.shrunk, position) + self.offset
        return np.asarray(eta + np.dot(fitted, self.slopes.fitted.T) if self.n_fitted else eta)

    def jacobian(self, fitted: Array, position: Array) -> Jacobian:
        return self.slopes

    def shifted(self, eta: Array, fitted: Array, position: Array, step: Array) -> Array:
        return np.asarray(eta + np.dot(step, self.slopes.fitted.T))

    def take(self, places: Array) -> Affine:
        return Affine(self.offset[places], self.slopes.take(places))

    def rescaled(self, factors: Array) -> Affine:
        return replace(self, slopes=self.slopes.rescaled(factors))


class _Derived(Predictor):
    def __init__(
        self, base: Predictor, places: Array | None = None, factors: Array | None = None
    ) -> None:
        self.base, self.places = base, places
        self.n_fitted, self.n_shrunk = base.n_fitted, base.n_shrunk
        self.factors = np.ones(self.n_shrunk) if factors is None else factors

    def __call__(self, fitted: Array, position: Array) -> Array:
        eta = self.base(fitted, position * self.factors)
        return eta if self.places is None else eta[..., self.places]

    def jacobian(self, fitted: Array, position: Array) -> Jacobian:
        jacobian = self.base.jacobian(fitted, position * self.factors).rescaled(self.factors)
        return jacobian if self.places is None else jacobian.take(self.places)

    def fitted_jacobian(self, fitted: Array, position: Array) -> Jacobian:
        jacobian = self.base.fitted_jacobian(fitted, position * self.factors)
        return jacobian if self.places is None else jacobian.take(self.places)
