"""The contract of a geometry's PyMC side: how a model is read into it, and its prior as a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ...core.path.method import Method
from ...core.problem.problem import Geometry
from ...core.problem.state import Iterate
from ..problem.reading import Reading
from ..rebuild.builder import Builder
from ..roles.variables import Variables
from .whitened import read_whitened, started_roles


class CenteredPrior(ABC):
    """A geometry, as a model meets it. The defaults are for one on whitened coordinates."""

    geometry: ClassVar[Geometry]

    def read_by_default(
        self, variables: Variables, shrink: Any, seed: int, known: Any
    ) -> Reading | None:
        """`read`, if a model with these variables takes this geometry when no method is named."""
        return None

    @abstractmethod
    def default_method(self, variables: Variables) -> Method: ...

    def read(self, variables: Variables, shrink: Any, seed: int, known: Any) -> Reading:
        """The model in this geometry, with any ``known`` held values taken as they are."""
        return read_whitened(started_roles(variables, shrink), self.geometry, seed, known)

    def at_stop(self, reading: Reading, stop: Iterate) -> Reading:
        """The reading with any values that follow from the estimate."""
        return reading

    @abstractmethod
    def declare(self, builder: Builder, name: str, scale: float) -> None:
        """Give the shrunk variable ``name`` this prior in a new model."""
