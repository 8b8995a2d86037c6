"""From whitened coordinates to the values of the free variables."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ...core.linalg import matrices
from ...core.linalg.markov import Whitened
from ...core.linalg.matrices import Array, Matrix
from ..tape.derivatives import Dual
from .prior import Prior, Values


class Frame:
    """The map ``backward(center + shift + root @ white)`` to each variable that is not known.

    A centre follows the variables that it depends on, so a group effect's coordinates are its
    deviation from its mean, whichever way the hierarchy was written.
    """

    def __init__(
        self,
        priors: Mapping[str, Prior],
        known: Values,
        roots: Mapping[str, Matrix],
        shifts: Values,
        point: Values,
    ) -> None:
        self.known, self.roots, self.shifts = dict(known), roots, shifts
        self.priors = {name: prior for name, prior in priors.items() if name in roots}
        # Stand-in values serve expressions that ask a variable only for its shape.
        self._base = {**point, **known}
        self.origins = {
            name: prior.center(self._base) + shifts.get(name, 0.0)
            for name, prior in self.priors.items()
            if not prior.follows(roots)
        }
        """Centre plus shift, for variables whose centre does not move."""

    def unconstrained(self, name: str, white: Array, values: Values) -> Array:
        prior = self.priors[name]
        origin = self.origins.get(name)
        if origin is None:
            origin = prior.center(values) + self.shifts.get(name, 0.0)
        return np.asarray(origin + (self.roots[name] @ white).reshape(prior.shape))

    def deviations(self, whites: Values) -> dict[str, Array]:
        """The unconstrained values, less those centres that move."""
        offsets = {name: self.origins.get(name, self.shifts.get(name, 0.0)) for name in self.priors}
        moved = {n: (self.roots[n] @ whites[n]).reshape(p.shape) for n, p in self.priors.items()}
        return {name: np.asarray(offsets[name] + each) for name, each in moved.items()}

    def values(self, whites: Values) -> dict[str, Array]:
        values = dict(self._base)
        for name, prior in self.priors.items():
            values[name] = prior.backward(self.unconstrained(name, whites[name], values), values)
        return values

    def many(self, whites: Values, count: int) -> dict[str, Array]:
        """`values` for coordinates with a leading axis."""
        values = {n: np.broadcast_to(v, (count, *np.shape(v))) for n, v in self._base.items()}
        for name, prior in self.priors.items():
            root = self.roots[name]
            white = whites[name]
            moved = white * root.diagonal() if prior.elementwise else matrices.times(root, white)
            moved = moved.reshape(count, *prior.shape)
            moved += self._origins(name, values)
            if prior.free.transform is not None:
                pairs = zip(moved, rows_of(values), strict=True)
                moved = np.stack([prior.backward(np.asarray(each), row) for each, row in pairs])
            values[name] = moved
        return values

    def whiten(self, name: str, values: Values) -> Array:
        """The coordinates of one variable, from values with a leading axis."""
        prior, root, deviations = self.priors[name], self.roots[name], values[name]
        if prior.free.transform is not None:
            deviations = np.stack([prior.forward(row[name], row) for row in rows_of(values)])
        deviations = (deviations - self._origins(name, values)).reshape(len(deviations), -1)
        if prior.elementwise:
            return np.asarray(deviations / root.diagonal())
        if isinstance(root, Whitened):
            return matrices.times(root.whitener.matrix, deviations)
        if sparse.issparse(root):
            return np.asarray(spsolve(root.tocsc(), deviations.T).T)
        return np.linalg.lstsq(root, deviations.T)[0].T

    def _origins(self, name: str, values: Values) -> Array:
        if name in self.origins:
            return self.origins[name]
        centers = np.stack([self.priors[name].center(row) for row in rows_of(values)])
        return centers + self.shifts.get(name, 0.0)

    def duals(self, whites: Values, seeds: Mapping[str, Matrix] | None = None) -> dict[str, Dual]:
        """The values, with a Jacobian block from each of the ``seeds``: by default, the roots."""
        seeds = self.roots if seeds is None else seeds
        duals = {name: Dual(value) for name, value in self._base.items()}
        for name, prior in self.priors.items():
            if name in self.origins:
                center = Dual(self.origins[name])
            else:
                center = prior.graph.linearize(prior.location_tape, prior.graph.by_input(duals))[0]
                center = replace(center, value=center.value + self.shifts.get(name, 0.0))
            deviation = (self.roots[name] @ whites[name]).reshape(prior.shape)
            value = np.asarray(center.value + deviation)
            blocks: dict[Hashable, Matrix] = dict(center.blocks)
            if name in seeds:
                blocks[name] = seeds[name]
            duals[name] = prior.backward_dual(Dual(value, blocks, center.order), duals)
        return duals

    def zeros(self) -> dict[str, Array]:
        return {name: np.zeros(root.shape[1]) for name, root in self.roots.items()}


def rows_of(values: Values) -> Iterator[dict[str, Array]]:
    """One point at a time, from values with a leading axis."""
    for i in range(len(next(iter(values.values())))):
        yield {name: each[i, ...] for name, each in values.items()}
