"""Coordinates that leave the common scale, and stay at their mode under priors of their own."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..linalg import matrices
from ..linalg.matrices import Array
from .likelihood import Likelihood
from .predictors import Affine, Jacobian, Predictor
from .problem import Problem


@dataclass(frozen=True, eq=False)
class Exempt:
    """Normal priors for some coordinates of a problem.

    ``places`` index its shrunk coordinates or, if negative, its fitted ones from the end. In the
    problem that results, a shrunk one is fitted instead, and leaves an idle column behind. Each
    prior is one more row of the predictor, so closed forms still hold.
    """

    places: Array = field(default_factory=lambda: np.zeros(0, int))
    centers: Array = field(default_factory=lambda: np.zeros(0))
    widths: Array = field(default_factory=lambda: np.zeros(0))
    z: Array = field(default_factory=lambda: np.zeros(0))
    """By how much each contradicted the common scale, or NaN for one that was asked for."""

    @classmethod
    def standard(cls, mask: Array) -> Self:
        """The shrunk coordinates in ``mask``, each at scale 1."""
        places = np.flatnonzero(mask)
        return cls(places, *(np.full(places.size, each) for each in (0.0, 1.0, np.nan)))

    def __len__(self) -> int:
        return self.places.size

    def _columns(self) -> list[Array]:
        return [getattr(self, each.name) for each in fields(self)]

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.append, self._columns(), other._columns(), strict=True))

    def __getitem__(self, kept: Array) -> Self:
        return type(self)(*(each[kept] for each in self._columns()))

    @property
    def focus(self) -> Self:
        """Those that were asked for."""
        return self[np.isnan(self.z)]

    @property
    def moved(self) -> Array:
        """The shrunk coordinates that become fitted."""
        return self.places[self.places >= 0]

    def remaining(self, mask: Array) -> Array:
        """``mask`` over the shrunk coordinates, less those."""
        return np.asarray(mask & ~np.isin(np.arange(mask.size), self.moved))

    def among_fitted(self, count: int) -> Array:
        """Where each lies among the resulting problem's ``count`` fitted coordinates."""
        first = count - self.moved.size
        return first + np.where(self.places < 0, self.places, np.cumsum(self.places >= 0) - 1)

    def folded(self, fitted: Array, position: Array) -> tuple[Array, Array]:
        """A point of the resulting problem, as one of the original."""
        if not self.moved.size:
            return fitted, position
        position = position.copy()
        position[..., self.moved] = fitted[..., -self.moved.size :]
        return fitted[..., : -self.moved.size], position

    def unfolded(self, fitted: Array, position: Array) -> tuple[Array, Array]:
        kept = self.remaining(np.ones(position.shape[-1], bool))
        return np.concatenate([fitted, position[..., self.moved]], -1), position * kept

    def rescaled(self, factors: Array) -> Self:
        """The same priors, for shrunk coordinates that are ``factors`` times as large."""
        own = np.where(self.places < 0, 1.0, factors[np.maximum(self.places, 0)])
        return replace(self, centers=self.centers * own, widths=self.widths * own)

    def problem(self, base: Problem) -> Problem:
        if not len(self):
            return base
        predictor: Predictor = _WithPriors(base.predictor, self)
        if base.affine:
            origin = np.zeros(predictor.n_fitted), np.zeros(predictor.n_shrunk)
            predictor = Affine(predictor(*origin), predictor.jacobian(*origin))
        likelihood = Likelihood(base.likelihood.blocks, len(self))
        return replace(base.geometry.problem(predictor, likelihood, base.seed), plain=base)


class _WithPriors(Predictor):
    def __init__(self, base: Predictor, exempt: Exempt) -> None:
        self.base, self.exempt = base, exempt
        self.n_fitted, self.n_shrunk = base.n_fitted + exempt.moved.size, base.n_shrunk
        self._places = exempt.among_fitted(self.n_fitted)
        self._kept = 1.0 * exempt.remaining(np.ones(self.n_shrunk, bool))

    def __call__(self, fitted: Array, position: Array) -> Array:
        gaps = (fitted[..., self._places] - self.exempt.centers) / self.exempt.widths
        return np.concatenate([self.base(*self.exempt.folded(fitted, position)), gaps], axis=-1)

    def jacobian(self, fitted: Array, position: Array) -> Jacobian:
        base, moved = self.base.jacobian(*self.exempt.folded(fitted, position)), self.exempt.moved
        columns = matrices.product(base.shrunk, matrices.selection(moved, self.n_shrunk).T)
        priors = np.eye(self.n_fitted)[self._places] / self.exempt.widths[:, None]
        idle: Any = sparse.csr_array((len(priors), self.n_shrunk))
        idle = idle.toarray() if isinstance(base.shrunk, np.ndarray) else idle
        shrunk = matrices.join([matrices.scale_columns(base.shrunk, self._kept), idle], 0)
        information, count = base.information, self.base.n_fitted
        if information is not None:
            order = np.r_[:count, count + moved, count : count + self.n_shrunk]
            factors = np.append(np.ones(self.n_fitted), self._kept)
            information = information[np.ix_(order, order)] * np.outer(factors, factors)
        whole = np.vstack([np.hstack([base.fitted, matrices.dense(columns)]), priors])
        return Jacobian(whole, shrunk, information)
