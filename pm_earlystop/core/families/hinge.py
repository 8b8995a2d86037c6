"""The hinge losses as a pseudo-likelihood."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..linalg.matrices import TINY, Array
from .base import Family, half_squared_distances

ROUNDING = 1e-3  # The corner is rounded over this much margin: the loss moves by half that.
_FLAT_WEIGHT, _STRAIGHT_WEIGHT = 1e-8, 0.02  # Where it has no curvature, to keep steps finite.


@dataclass(frozen=True)
class Hinge(Family):
    """The predictor is the margin. The weight is the loss's curvature, so it needs ``signs``."""

    signs: Array
    squared: bool
    corner: float = ROUNDING

    discrete = single_trial = True
    has_chi2 = has_deviance = has_sampler = calibrated = False

    def unrounded(self) -> Self:
        return replace(self, corner=TINY)

    def log_density(self, y: Array, eta: Array) -> Array:
        shortfall = 1 - self.signs * eta
        if self.squared:
            return -(np.maximum(shortfall, 0) ** 2)
        return np.asarray(-(shortfall + np.hypot(shortfall, self.corner)) / 2)

    def score(self, y: Array, eta: Array) -> Array:
        shortfall = 1 - self.signs * eta
        if self.squared:
            return np.asarray(2 * self.signs * np.maximum(shortfall, 0))
        return np.asarray(self.signs * (1 + shortfall / np.hypot(shortfall, self.corner)) / 2)

    def weight(self, eta: Array) -> Array:
        shortfall = 1 - self.signs * eta
        if self.squared:
            return np.where(shortfall > 0, 2.0, _FLAT_WEIGHT)
        radius = np.hypot(shortfall, self.corner)
        return np.asarray((self.corner**2 / radius**2 + _STRAIGHT_WEIGHT) / (2 * radius))

    def mean(self, eta: Array) -> Array:
        return eta

    def divergence(self, truths: Array, fits: Array) -> Array:
        """Half the squared distance between margins."""
        return half_squared_distances(truths, fits)
