"""A margin of a table."""

from dataclasses import dataclass

import numpy as np

from ..linalg.matrices import Array, Matrix, selection


@dataclass(frozen=True)
class Margin:
    """Totals to meet. ``codes`` places each cell among ``targets``, and broadcasts to ``layout``.

    ``sample_size`` is None if the targets are known exactly.
    """

    name: str
    codes: Array
    layout: tuple[int, ...]
    targets: Array
    sample_size: float | None = None

    def totals(self, cells: Array) -> Array:
        axes = range(len(self.layout))
        kept = [axis for axis in axes if self.codes.shape[axis] > 1]
        sums = np.einsum(cells.reshape(self.layout), axes, kept)
        return np.bincount(self.codes.ravel(), sums.ravel(), self.targets.size)

    def scaled(self, cells: Array, factors: Array) -> Array:
        return np.asarray(cells.reshape(self.layout) * factors[self.codes]).ravel()

    def flat_codes(self) -> Array:
        return np.broadcast_to(self.codes, self.layout).ravel()

    @property
    def exposure(self) -> float:
        """Sampled units for each unit of the table."""
        return 1.0 if self.sample_size is None else self.sample_size / self.targets.sum()

    def matrix(self) -> Matrix:
        return selection(self.flat_codes(), self.targets.size).T.tocsr()
