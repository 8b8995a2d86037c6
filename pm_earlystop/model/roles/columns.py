"""What each element's column in the predictor's Jacobian shows about it.

Columns are compared by their products with a few random vectors, so that the cost is the same for
any size or storage.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.sparse.linalg import lsqr

from ...core.linalg import matrices
from ...core.linalg.matrices import TINY, Array, Matrix
from ..graph.graph import Expression
from ..tape.derivatives import Dual
from ..tape.duals import block_of
from .probe import Probe

_PROBES = 3  # Products that tell two columns apart: a chance match needs two angles to agree.
_CONSTANT = 1e-10  # The share of a column that rounding leaves when its mean is taken out.
_PARALLEL = 1e-8  # The angle within which two columns are multiples of each other.
_IN_SPAN = 1e-6  # The relative residual of a column that others can make,
_SOLVER = {"atol": 1e-10, "btol": 1e-10, "iter_lim": 300}  # when it is found this accurately.


class Side(NamedTuple):
    """A predictor, with ``width`` entries a row."""

    expression: Expression
    dual: Dual
    width: int = 1
    pulls: tuple[Any, Any] = (True, True)
    """The rows that keep it from falling for ever, and those that keep it from rising."""


class Columns:
    """The moving elements' columns, over some predictors."""

    def __init__(self, probe: Probe, sides: list[Side]) -> None:
        self.priors, self.sides = probe.priors, sides
        self.tolerance, self.rng = probe.graph.least_tolerance, np.random.default_rng(0)
        duals = [side.dual for side in sides]
        self.blocks = {n: block_of(duals, n, prior.size) for n, prior in self.priors.items()}
        firsts = np.cumsum([0, *(side.width for side in sides)])
        numbered = (np.arange(np.size(side.dual.value)) % side.width for side in sides)
        slots = np.concatenate([a + b for a, b in zip(firsts, numbered, strict=False)])
        # Rows with no exposure do not move with anything.
        alive = np.concatenate([np.ravel(dual.value) != np.log(TINY) for dual in duals])
        self.raw = self.rng.standard_normal((_PROBES, slots.size)) * alive
        counts = np.maximum(np.bincount(slots, alive), 1)
        means = np.stack([np.bincount(slots, each) / counts for each in self.raw])
        self.centered = (self.raw - means[:, slots]) * alive
        products = self._products(np.vstack([self.raw[0], self.centered]))
        self.signatures = {name: each[:, 1:] for name, each in products.items()}
        """For each variable, a row an element. It is zero for a constant column."""
        self.norms = {name: np.abs(each[:, 0]) for name, each in products.items()}
        """The order of magnitude of each column's length."""

    def _products(self, probes: Array) -> dict[str, Array]:
        return {name: matrices.times(block.T, probes).T for name, block in self.blocks.items()}

    @cached_property
    def constant(self) -> dict[str, Array]:
        """The elements that move every row of a predictor alike."""
        share = max(_CONSTANT, self.tolerance)
        left = {name: np.linalg.norm(each, axis=1) for name, each in self.signatures.items()}
        return {name: left[name] < share * self.norms[name] for name in left}

    @property
    def has_intercept(self) -> bool:
        found = (*self.constant.values(), *self.per_output(self.priors).values())
        return any(each.any() for each in found)

    def _matched(self, name: str, sums: Array) -> Array:
        """Which elements have a column that is a multiple of one whose signature is in ``sums``."""
        own, theirs = (
            np.nan_to_num(each / (np.linalg.norm(each, axis=1)[:, None] + TINY))
            for each in (self.signatures[name], sums)
        )
        tree = scipy.spatial.KDTree(np.vstack([theirs, -theirs]))
        gaps, _ = tree.query(own, distance_upper_bound=max(_PARALLEL, self.tolerance))
        return np.asarray(np.isfinite(gaps) & own.any(axis=1))

    @cached_property
    def _group_sums(self) -> list[tuple[str, Array, Array]]:
        """For each axis of each variable: its name, each element's sum, and their signatures."""
        sums = []
        for name, prior in self.priors.items():
            for axis in (axis for axis, length in enumerate(prior.shape) if length > 1):
                rest = np.arange(prior.size // prior.shape[axis]).reshape(
                    np.delete(prior.shape, axis)
                )
                places = np.broadcast_to(np.expand_dims(rest, axis), prior.shape).ravel()
                totals = self.signatures[name].reshape(*prior.shape, _PROBES).sum(axis=axis)
                sums.append((name, places, totals.reshape(-1, _PROBES)))
        return sums

    def group_means(self, name: str) -> Array:
        """The elements that do what moving all of another variable's groups alike would do."""
        others = [each for each in self._group_sums if each[0] != name]
        if any(self._is_nested(name, *each) for each in others):
            return np.ones(self.priors[name].size, bool)
        return self._matched(name, np.vstack([np.zeros(_PROBES), *(sums for _, _, sums in others)]))

    def _is_nested(self, name: str, other: str, places: Array, sums: Array) -> bool:
        """Whether the groups of ``other`` are shared out among the elements of ``name``."""
        own, theirs, count = self.blocks[name], self.blocks[other], len(sums)
        size, matrix_free = own.shape[1], matrices.is_operator(own) or matrices.is_operator(theirs)
        if matrix_free or not 1 < size < theirs.shape[1] or size % count:
            return False
        if count == 1:
            apart = np.linalg.norm(np.cross(self.signatures[name].sum(axis=0), sums[0]))
            lengths = np.linalg.norm(self.norms[name]) * np.linalg.norm(self.norms[other])
            if apart > _IN_SPAN * lengths or not _one_a_row(own):
                return False
        summed = matrices.product(theirs, matrices.selection(places, count))
        return spans(summed, own @ np.ones(size)) and spans(
            theirs, own @ self.rng.uniform(1, 2, size)
        )

    def is_baseline(self, name: str) -> bool:
        """Whether every row has one of its elements as an intercept, as with baseline hazards."""
        block, left = self.blocks[name], np.linalg.norm(self.signatures[name].sum(axis=0))
        constant = left < max(_CONSTANT, self.tolerance) * np.linalg.norm(self.norms[name])
        return bool(constant) and not matrices.is_operator(block) and _one_a_row(block)

    def per_output(self, names: Collection[str]) -> dict[str, Array]:
        """The elements that shift one output of several, where every output has such a one."""
        found = {name: np.zeros(self.priors[name].size, bool) for name in names}
        ends = np.cumsum([np.size(side.dual.value) for side in self.sides])
        for side, probes in zip(self.sides, np.split(self.centered, ends, axis=1), strict=False):
            shape = np.shape(side.dual.value)
            if side.width > 1 or len(shape) < 2 or not 1 < min(shape) < sorted(shape)[1]:
                continue
            outputs = np.moveaxis(probes.reshape(-1, *shape), 1 + np.argmin(shape), 0)
            sums = outputs.reshape(min(shape), _PROBES, -1).sum(axis=2)
            matches = {name: self._matched(name, sums) for name in names}
            shifts = (each | self.constant[name] for name, each in matches.items() if each.any())
            if sum(map(np.sum, shifts)) >= len(sums):
                found = {name: found[name] | matches[name] for name in names}
        return found

    @cached_property
    def bounded(self) -> dict[str, Array]:
        """The elements that have a maximum, as one for a group of zero counts has not."""
        both = []
        for side in self.sides:
            shape = np.shape(side.dual.value)
            both.append([np.broadcast_to(way, shape).ravel() for way in side.pulls])
        products = self._products(np.abs(self.raw[0]) * np.hstack(both))
        return {name: np.asarray(each.all(axis=1)) for name, each in products.items()}

    def is_deviation(self, name: str, fitted: Collection[str]) -> bool:
        """Whether smaller ``fitted`` variables already move its rows as all of it would."""
        size = self.priors[name].size
        above = [self.blocks[each] for each in fitted if self.priors[each].size < size]
        if not above or any(map(matrices.is_operator, above)):
            return False
        return spans(matrices.join(above, 1), self.blocks[name] @ np.ones(size))


def _one_a_row(block: Matrix) -> bool:
    """Whether it indexes a vector. A basis of splines sums to one as well, but does not."""
    total = block @ np.ones(block.shape[1])
    return bool(np.isclose(matrices.column_squares(block).sum(), total @ total))


def spans(matrix: Matrix, column: Array) -> bool:
    norms = np.sqrt(matrices.column_squares(matrix))
    if not (np.isfinite(norms).all() and np.isfinite(column).all() and column.any()):
        return False
    unit = matrices.scale_columns(matrix, 1 / np.where(norms > 0, norms, 1.0))
    left = column - unit @ lsqr(unit, column, **_SOLVER)[0]
    return bool(np.linalg.norm(left) <= _IN_SPAN * np.linalg.norm(column))
