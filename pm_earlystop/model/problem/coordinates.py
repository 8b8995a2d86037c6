"""The variables laid out as held, fitted and shrunk vectors."""

from collections.abc import Collection
from copy import copy
from typing import NamedTuple

import numpy as np

from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ..priors.frame import Frame
from ..priors.prior import Values
from ..roles.roles import Roles
from .tapes import Tapes


class Settled(NamedTuple):
    """Scales moved from their medians, and the widths under which positions mean what they did."""

    values: Values
    widths: Values


class Coordinates:
    """Where each variable lies in the held, fitted and shrunk vectors, and in what units."""

    settled = Settled({}, {})

    def __init__(
        self,
        roles: Roles,
        tapes: Tapes | None = None,
        flat_widths: Values | None = None,
        basis: Array | None = None,
    ) -> None:
        self.roles, self.priors, point = roles, roles.variables.priors, roles.variables.point
        self.tapes = tapes or Tapes(roles.variables, roles.moving)
        self.flat_widths = flat_widths or {}
        """The widths that stand in for flat priors."""
        self.shifts = roles.variables.shifts(roles.moving)
        null = {name: self.priors[name].flat_directions(point) for name in roles.shrunk}
        self.null = {name: columns for name, columns in null.items() if columns.size}
        """The directions of shrunk variables that are fitted, since their priors are flat there."""
        self.held_slices = slices_of({name: self.priors[name].size for name in roles.estimated})
        self.shrunk_slices = slices_of({name: self.priors[name].size for name in roles.shrunk})
        fitted = {name: self.priors[name].size for name in roles.fitted}
        fitted |= {name: columns.shape[1] for name, columns in self.null.items()}
        self.fitted_slices = slices_of(fitted)
        self.basis = np.eye(sum(fitted.values())) if basis is None else basis
        """The combinations of fitted coordinates that the likelihood can tell apart."""
        self.fitted_roots = {name: self._fitted_root(name) for name in roles.fitted}
        self.scaled = self.mask(roles.scaled)
        self.initial = self.held_vector(point)

    def changed(self, flat_widths: Values, basis: Array) -> Coordinates:
        return Coordinates(self.roles, self.tapes, flat_widths, basis).settling(self.settled)

    def settling(self, settled: Settled) -> Coordinates:
        other = copy(self)
        other.settled = settled
        return other

    @property
    def identified(self) -> bool:
        """Whether the likelihood can tell all the fitted variables apart."""
        return bool(self.basis.shape[0] == self.basis.shape[1])

    def _fitted_root(self, name: str) -> Matrix:
        prior, point = self.priors[name], self.roles.variables.point
        null = prior.flat_directions(point)
        return prior.root(point) + null @ null.T if null.size else prior.root(point)

    def held_vector(self, values: Values) -> Array:
        """The inverse of `held_values`."""
        parts = [self.priors[n].forward(values[n], values).ravel() for n in self.roles.estimated]
        return np.concatenate([np.zeros(0), *parts])

    def held_values(self, held: Array) -> dict[str, Array]:
        """Every variable's natural value, with the held ones at ``held``."""
        values = {**self.roles.variables.point, **self.settled.values}
        for name, part in self.held_slices.items():
            prior = self.priors[name]
            values[name] = prior.backward(held[part].reshape(prior.shape), values)
        return values

    def frame(self, held: Array) -> Frame:
        values, roots = self.held_values(held), dict(self.fitted_roots)
        widths = {**self.flat_widths, **self.settled.widths}
        for name in self.roles.shrunk:
            given = widths.get(name)
            root = self.priors[name].root(values) if given is None else matrices.diagonal(given)
            roots[name] = np.hstack([root, self.null[name]]) if name in self.null else root
        known = {name: value for name, value in values.items() if name not in roots}
        return Frame(self.priors, known, roots, self.shifts, values)

    def whites(self, fitted: Array, position: Array) -> dict[str, Array]:
        """Each moving variable's whitened coordinates: the shrunk ones, then the fitted."""
        whites = {name: position[..., part] for name, part in self.shrunk_slices.items()}
        fitted = fitted @ self.basis.T
        for name, part in self.fitted_slices.items():
            own = fitted[..., part]
            whites[name] = np.concatenate([whites[name], own], axis=-1) if name in whites else own
        return whites

    def gathered(self, whites: Values) -> tuple[Array, Array]:
        """The adjoint of `whites`: the fitted and the shrunk coordinates."""
        fitted = [
            whites[name][..., at.start - at.stop :] for name, at in self.fitted_slices.items()
        ]
        shrunk = [
            whites[name][..., : at.stop - at.start] for name, at in self.shrunk_slices.items()
        ]
        return np.concatenate([shrunk[0][..., :0], *fitted], -1) @ self.basis, np.concatenate(
            shrunk, -1
        )

    def mask(self, names: Collection[str]) -> Array:
        """Which shrunk coordinates belong to ``names``."""
        parts = [np.full(at.stop - at.start, n in names) for n, at in self.shrunk_slices.items()]
        return np.concatenate([np.zeros(0, bool), *parts])

    def places(self, name: str, indices: Array) -> Array:
        """Where some coordinates of a variable lie, as `Exempt` counts them."""
        if name in self.shrunk_slices:
            return np.asarray(self.shrunk_slices[name].start + indices)
        return np.asarray(self.fitted_slices[name].start + indices - len(self.basis))

    def owner(self, place: int) -> tuple[str, int]:
        """The inverse of `places`."""
        slices = self.shrunk_slices if place >= 0 else self.fitted_slices
        place += len(self.basis) * (place < 0)
        return next((name, int(place - at.start)) for name, at in slices.items() if place < at.stop)

    def held_log_prior(self, held: Array) -> float:
        values = self.held_values(held)
        parts = ((self.priors[name], held[part]) for name, part in self.held_slices.items())
        return sum(prior.log_density(u.reshape(prior.shape), values) for prior, u in parts)

    def natural(self, held: Array, fitted: Array, positions: Array) -> dict[str, Array]:
        """The free variables' values, with a leading axis of points."""
        distinct, which = np.unique(held, axis=0, return_inverse=True)
        whites, count = self.whites(fitted, positions), len(which)
        priors = self.priors
        if not any(priors[name].spread_parents for name in whites):
            values = self.frame(distinct[0]).many(whites, count)
            each = [self.held_values(point) for point in distinct]
            return values | {n: np.stack([v[n] for v in each])[which] for n in self.held_slices}
        groups = [np.flatnonzero(which == i) for i in range(len(distinct))]
        parts = [
            self.frame(point).many({name: w[rows] for name, w in whites.items()}, rows.size)
            for point, rows in zip(distinct, groups, strict=True)
        ]
        back = np.argsort(np.concatenate(groups))
        return {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}


def slices_of(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values()), dtype=int).tolist()
    return {n: slice(end - size, end) for (n, size), end in zip(sizes.items(), ends, strict=True)}
