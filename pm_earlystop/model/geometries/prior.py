"""The contract of a geometry's PyMC side: how a model is read into it, and its prior as a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from ...core.linalg.matrices import Array
from ...core.path.method import Method
from ...core.problem.problem import Geometry
from ..priors.prior import Values
from ..problem.reading import Reading
from ..rebuild.builder import Builder
from ..roles.variables import Variables
from .whitened import read_whitened


class CenteredPrior(ABC):
    """A geometry, as a model meets it. The defaults are for one on whitened coordinates."""

    geometry: ClassVar[Geometry]

    def is_default_for(self, variables: Variables) -> bool:
        """Whether a model with these variables takes it when no method is named."""
        return False

    @abstractmethod
    def default_method(self, variables: Variables) -> Method: ...

    def read(self, variables: Variables, shrink: Any, seed: int, known: Any) -> Reading:
        """The model in this geometry, with any ``known`` held values taken as they are."""
        return read_whitened(variables, self.geometry, shrink, seed, known)

    @abstractmethod
    def declare(self, builder: Builder, name: str, scale: float) -> None:
        """Give the shrunk variable ``name`` this prior in a new model."""

    def log_density(self, reading: Reading, name: str, values: Values, scales: Array) -> Array:
        """This prior's log-density of ``name``, up to a constant, at each draw and its scale."""
        white = reading.frame.whiten(name, values)[:, : reading.variables.priors[name].size]
        return -self.geometry.penalty(white) / scales**2 - white.shape[1] * np.log(scales)
