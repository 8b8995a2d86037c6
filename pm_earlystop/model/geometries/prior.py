"""The contract of a geometry's PyMC side: how a model is read into it, and its prior as a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ...core.path.method import Method
from ...core.problem.problem import Geometry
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
