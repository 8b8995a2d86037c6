"""A smaller model to search in, where a model has too many coordinates for many climbs."""

from dataclasses import replace
from typing import Self

import numpy as np

from ...core.linalg.matrices import Array
from ..priors.frame import Frame
from ..priors.prior import Values
from ..problem.coordinates import Coordinates, slices_of
from ..problem.problems import Problems

_DEAREST_STEP = 5e8  # Multiplications. A search takes some 300 steps, which then last 10 s.
_FEW = 30  # Elements. So small a vector costs a step no more than the rows themselves do.


class Tied(Coordinates):
    """Coordinates in which some vectors lie at ``whites``, and their elements move as one."""

    def __init__(self, free: Coordinates, whites: Values) -> None:
        super().__init__(free.roles, free.tapes, free.flat_widths, free.basis)
        self.free, self.tied = free, whites
        sizes = {name: self.priors[name].size for name in self.roles.shrunk}
        self.shrunk_slices = slices_of(sizes | dict.fromkeys(whites, 1))
        self.scaled = self.mask(self.roles.scaled)

    def changed(self, flat_widths: Values, basis: Array) -> Self:
        return type(self)(self.free.changed(flat_widths, basis), self.tied)

    def frame(self, held: Array) -> Frame:
        free = self.free.frame(held)
        roots, shifts = dict(free.roots), dict(free.shifts)
        for name, white in self.tied.items():
            root, prior = roots[name], self.priors[name]
            shifts[name] = shifts.get(name, 0.0) + (root @ white).reshape(prior.shape)
            together = root @ (np.arange(white.size) < prior.size).astype(float)
            roots[name] = np.column_stack([together, *self.null.get(name, np.zeros(0)).T])
        return Frame(self.priors, free.known, roots, shifts, self.held_values(held))

    def untied(self, whites: Values) -> dict[str, Array]:
        """The free coordinates that lie as far from the start as ``whites`` do from the ties."""
        sizes = {name: self.priors[name].size for name in self.tied}
        spread = {n: np.append(np.full(k, whites[n][0]), whites[n][1:]) for n, k in sizes.items()}
        return {**whites, **spread}


def too_large(coordinates: Coordinates, rows: int) -> list[str]:
    """The largest shrunk variables, without which a search is affordable."""
    sizes = {name: coordinates.priors[name].size for name in coordinates.roles.shrunk}
    size, names = sum(sizes.values()), []
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if rows * size * min(rows, size) > _DEAREST_STEP and sizes[name] > _FEW:
            size -= sizes[name] - 1
            names.append(name)
    return names


def tied(problems: Problems, whites: Values) -> Problems:
    return replace(problems, coordinates=Tied(problems.coordinates, whites), design=None)
