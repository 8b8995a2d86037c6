"""The predictor as a function of the held values."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.modes.marginal import BREAKDOWNS
from ...core.problem.predictors import Affine, Jacobian, Predictor
from .coordinates import Coordinates
from .general import GeneralPredictor
from .predictor import GraphPredictor

_NEAR, _FAR = (0.1, 0.4), (2.0, 4.0)  # Unconstrained: where it is learned, and where it is checked.
_SAME = 1e-11  # Of a column's largest entry: a smaller error is rounding.


def expanded(coordinates: Coordinates, held: Array) -> Predictor:
    """The predictor from the graph, as a matrix if it is affine."""
    kind = GeneralPredictor if coordinates.roles.general else GraphPredictor
    predictor = kind(coordinates, coordinates.frame(held))
    if not coordinates.roles.affine:
        return predictor
    return Affine(*predictor.expand(np.zeros(predictor.n_fitted), np.zeros(predictor.n_shrunk)))


class _Linear(NamedTuple):
    """A design whose stored entries are ``constant + slopes @ values``."""

    like: Affine
    constant: Array
    slopes: Matrix

    def __call__(self, values: Array) -> Affine:
        entries, old = self.constant + self.slopes @ values, self.like.slopes
        return Affine(
            self.like.offset, Jacobian(old.fitted, matrices.with_entries(old.shrunk, entries))
        )


class Design:
    """An affine predictor at any held values, which touches the graph as seldom as it can.

    Group sds and Cholesky factors enter a design linearly, so a few expansions give all others.
    """

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates, roles = coordinates, coordinates.roles
        self.is_fixed = not roles.predictor_is_held
        self._names = [name for name in roles.estimated if name not in roles.noise]
        self._latest: tuple[Array, Predictor] | None = None

    @cached_property
    def _initial(self) -> Predictor:
        return expanded(self.coordinates, self.coordinates.initial)

    def __call__(self, held: Array) -> Predictor:
        if self.is_fixed or np.array_equal(held, self.coordinates.initial):
            return self._initial
        values, latest = self._values(held), self._latest
        if latest is None or not np.array_equal(values, latest[0]):
            linear = self._linear
            predictor = linear(values) if linear else expanded(self.coordinates, held)
            latest = self._latest = values, predictor
        return latest[1]

    def _values(self, held: Array) -> Array:
        values = self.coordinates.held_values(held)
        return np.concatenate([np.zeros(0), *(np.ravel(values[name]) for name in self._names)])

    @cached_property
    def _linear(self) -> _Linear | None:
        try:
            return self._learned()
        except BREAKDOWNS:
            return None

    def _learned(self) -> _Linear | None:
        own, rng = self.coordinates, np.random.default_rng(0)
        size = own.initial.size
        places = [np.arange(size)[own.held_slices[name]] for name in self._names]
        base = own.initial + rng.uniform(*_NEAR, size)
        like, values = expanded(own, base), self._values(base)
        assert isinstance(like, Affine)
        if not places or (entries := _entries(like, like)) is None:
            return None
        columns, moves = [], []
        for axis in np.eye(size)[np.concatenate(places)]:
            moved = base + _NEAR[1] * axis
            if (there := _entries(expanded(own, moved), like)) is None:
                return None
            columns.append(sparse.csr_array((there - entries)[None]))
            moves.append(self._values(moved) - values)
        inverse = np.linalg.pinv(np.array(moves))
        inverse[np.abs(inverse) < _SAME * np.abs(inverse).max(axis=0)] = 0.0
        slopes = (sparse.csr_array(inverse) @ sparse.vstack(columns, format="csr")).T
        constant = entries - slopes @ values
        # Its rounding would swamp a scale far below the prior's.
        linear = _Linear(like, constant * (np.abs(constant) > _SAME * np.abs(entries)), slopes)
        for sign in (1, -1):
            far = own.initial + sign * rng.uniform(*_FAR, size)
            truth, guess = (
                _entries(expanded(own, far), like),
                _entries(linear(self._values(far)), like),
            )
            sizes = np.abs(entries) + abs(slopes) @ np.abs(self._values(far))
            if truth is None or not np.all(np.abs(truth - guess) <= _SAME * sizes):
                return None
        return linear


def _entries(predictor: Predictor, like: Affine) -> Array | None:
    """The stored entries of its design, if they are all in which it differs from ``like``."""
    assert isinstance(predictor, Affine)
    new, old = predictor.slopes.shrunk, like.slopes.shrunk
    same = np.array_equal(predictor.offset, like.offset) and np.array_equal(
        predictor.slopes.fitted, like.slopes.fitted
    )
    if not same or predictor.slopes.information is not None or not matrices.stored_alike(new, old):
        return None
    return np.asarray(new.data if sparse.issparse(new) else new.ravel())


def design_of(coordinates: Coordinates) -> Design | None:
    return Design(coordinates) if coordinates.roles.affine else None
