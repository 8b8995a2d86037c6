"""The hyperbolic entropy (Ghai, Hazan and Singer 2020): normal within its knee, Laplace beyond."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...levels import ONE_SD
from ...linalg.matrices import Array

_TAIL, _POINTS = 30.0, 2000  # Nats at which a grid ends, and enough points for three digits.
_REFINEMENTS = 12  # Each at least halves the error.


@dataclass(frozen=True)
class HyperbolicEntropy:
    """``Σ d asinh(d / knee) - √(d² + knee²) + knee``, whose slope is the dual of ``d``."""

    knee: float

    def terms(self, position: Array) -> Array:
        rise = position**2 / (self.metric(position) + self.knee)
        return np.asarray(position * self.dual(position) - rise)

    def __call__(self, position: Array) -> Any:
        return self.terms(position).sum(axis=-1)

    def dual(self, position: Array) -> Array:
        return np.asarray(np.arcsinh(position / self.knee))

    def position(self, dual: Array) -> Array:
        return np.asarray(self.knee * np.sinh(dual))

    def metric(self, position: Array) -> Array:
        """The slope of a position in its dual."""
        return np.asarray(np.sqrt(position**2 + self.knee**2))

    def divergence(self, position: Array, center: Array) -> float:
        """Bregman's."""
        return float(self(position) - self(center) - self.dual(center) @ (position - center))

    def width(self, scale: float) -> float:
        """Half the central 68% of one element's prior at that ``scale``."""
        if not 0 < scale < np.inf:
            return scale
        reach = _TAIL * scale**2 + np.sqrt(2 * _TAIL * self.knee) * scale
        edges = np.linspace(0, reach, _POINTS)
        mass = np.cumsum(np.exp(-self.terms((edges[1:] + edges[:-1]) / 2) / scale**2))
        return float(np.interp(2 * ONE_SD - 1, mass / mass[-1], edges[1:]))

    def scale_of_width(self, width: float) -> float:
        """The inverse of `width`, which grows as the scale or, beyond the knee, its square."""
        scale = float(np.sqrt(self.terms(np.array(width))))
        for _ in range(_REFINEMENTS):
            scale *= np.sqrt(width / self.width(scale))
        return scale
