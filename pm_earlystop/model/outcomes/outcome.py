"""The contract of a term of the likelihood, and the two kinds that have no family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pytensor import scalar as ps
from pytensor.tensor.random.basic import VonMisesRV

from ...core.families.base import LogDensity
from ...core.linalg.matrices import Array
from ...core.problem.likelihood import Block
from ..graph.graph import Expression, ModelGraph, is_distribution, substitute
from ..graph.joint import is_elementwise_partial
from ..graph.named_dims import log_density_of
from ..private import CustomDistRV, MixtureRV, rewrite_pregrad
from .forms import read_form
from .locations import parameters_of


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """A term of the likelihood. The defaults are for one known only by its log-density."""

    name: str
    locations: Sequence[Expression]
    """The parameters whose variables are not merely noise."""
    layout: tuple[int, ...] = field(default=(), kw_only=True)
    """The shape of the predictor."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def source(self) -> Expression:
        """Its variable in the graph."""

    @property
    @abstractmethod
    def log_density(self) -> Expression:
        """PyMC's own."""

    @cached_property
    def predictor(self) -> Expression:
        return rewrite_pregrad(substitute(self.log_density, {}))

    @property
    def shapes(self) -> Sequence[Expression]:
        """The parameters that its family holds fixed."""
        return ()

    @property
    def parameters(self) -> Sequence[Expression]:
        """All the parameters of its distribution, or all but the locations."""
        return self.shapes

    @property
    def bare_locations(self) -> Sequence[Expression]:
        """The locations, behind their inverse link where that comes off, so as not to overflow."""
        return self.locations

    @property
    def effects(self) -> Sequence[Expression]:
        """What shows how the variables act together on its locations."""
        return self.bare_locations

    @property
    def data_users(self) -> Sequence[Expression]:
        """Where to look for data that are not finite."""
        return [*self.locations, *self.shapes]

    @property
    def range_score(self) -> Expression | None:
        """A number that is finite only with the parameters in range, and greater well inside it."""
        return None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of its pointwise log-likelihood."""
        return self.layout

    @property
    def has_one_peak(self) -> bool:
        """Whether a row's log-density is known to have a single peak in its locations."""
        return False

    def as_density(self) -> Outcome:
        """The same term, known only by its log-density."""
        return self

    def pulls(self, graph: ModelGraph, point: Mapping[str, Array]) -> tuple[Any, Any]:
        """The rows that keep a predictor from falling for ever, and those that keep it down."""
        return True, True

    def laid_out(self, graph: ModelGraph, point: Mapping[str, Array]) -> Self:
        return replace(self, layout=graph.evaluate(self.predictor, point).shape)

    def flat_predictor(self, eta: Array) -> Array:
        return np.ravel(eta)

    def block(self, shapes: Sequence[Array]) -> Block:
        """The core's view of it, at these values of its `shapes`."""
        return Block(self.name, LogDensity(), np.zeros(int(np.prod(self.layout))))

    def check(self, shapes: Sequence[Array]) -> None:  # noqa: B027
        """Refuse outcomes that their distribution cannot produce."""


@dataclass(frozen=True, eq=False)
class PotentialOutcome(Outcome):
    """A Potential that belongs to the likelihood."""

    term: Expression

    @property
    def description(self) -> str:
        return f"{self.name} (a Potential)"

    @property
    def source(self) -> Expression:
        return self.term

    @property
    def log_density(self) -> Expression:
        return self.term

    @property
    def effects(self) -> Sequence[Expression]:
        return [self.term]

    @property
    def data_users(self) -> Sequence[Expression]:
        return [self.term]


@dataclass(frozen=True, eq=False)
class ObservedOutcome(Outcome):
    """An observed variable."""

    rv: Expression
    data: Array

    @property
    def distribution(self) -> str:
        op = self.rv.owner.op
        if isinstance(getattr(op, "scalar_op", None), ps.Clip):
            return "Censored"
        kind = (
            type(op).__name__ if hasattr(op, "inner_outputs") or is_distribution(op) else "derived"
        )
        return kind.removesuffix("RV").removeprefix("Earlystop").lstrip("_")

    @property
    def source(self) -> Expression:
        return self.rv

    @cached_property
    def log_density(self) -> Expression:
        return log_density_of(self.rv, self.data)

    @property
    def has_one_peak(self) -> bool:
        op = self.rv.owner.op
        mixed = isinstance(op, MixtureRV) and read_form(self.rv) is None
        return is_distribution(op) and not (mixed or isinstance(op, CustomDistRV | VonMisesRV))

    def pulls(self, graph: ModelGraph, point: Mapping[str, Array]) -> tuple[Any, Any]:
        return self.data.dtype.kind == "f" or self.data != 0, True


@dataclass(frozen=True, eq=False)
class DensityOutcome(ObservedOutcome):
    """An observed variable whose distribution has no family."""

    joint: Expression | None = None
    """Its log-density, where that is not its distribution's alone."""

    @property
    def source(self) -> Expression:
        partly = is_elementwise_partial(self.rv.owner.op)
        return self.rv if self.joint is None or partly else self.joint

    @cached_property
    def log_density(self) -> Expression:
        return super().log_density if self.joint is None else self.joint

    @property
    def parameters(self) -> Sequence[Expression]:
        return parameters_of(self.rv)

    @property
    def description(self) -> str:
        return f"{self.name} ({self.distribution}, by its log-density)"

    @property
    def range_score(self) -> Expression:
        return self.predictor.sum()
