"""An observed variable as a family, a predictor and the parameters that are held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from ...core.errors import ModelError
from ...core.families.base import Family
from ...core.families.continuous import LogScale
from ...core.families.counts import Binomial, Poisson
from ...core.families.hinge import Hinge
from ...core.families.links import CONVERSIONS, Intensity, Linked
from ...core.linalg.matrices import TINY, Array
from ...core.problem.likelihood import Block
from ..graph.graph import Expression, ModelGraph
from .forms import LINKS, Form, hinge, mv_normal, peeled
from .outcome import DensityOutcome, ObservedOutcome


@dataclass(frozen=True, eq=False)
class FamilyOutcome(ObservedOutcome):
    """An observed variable whose distribution has a family, seen through ``link``."""

    form: Form
    link: str

    @property
    def description(self) -> str:
        kind = self.distribution.replace("Mixture", "zero-inflated")
        of = " of its scale" if self.form.build is LogScale else ""
        return f"{self.name} ({kind}, {self.link} link{of})"

    @property
    def links(self) -> list[str]:
        """The links that the family can be seen through, its own first."""
        return [self.form.link, *(used for own, used in CONVERSIONS if own == self.form.link)]

    @property
    def width(self) -> int | None:
        """The number of predictors a row, for families that have a vector of them."""
        return self.layout[-1] if self.form.vector else None

    @property
    def has_labels(self) -> bool:
        """Whether each outcome is the number of a class."""
        return self.form.vector and self.rv.owner.op.ndim_supp == 0

    def shows(self, link: str) -> bool:
        """Whether the last thing that the model does to the mean is to undo ``link``."""
        return peeled(self.form.mean, link) is not None

    @cached_property
    def predictor(self) -> Expression:
        inner = peeled(self.form.mean, self.link)
        return LINKS[self.link](self.form.mean) if inner is None else inner

    @property
    def shapes(self) -> Sequence[Expression]:
        return self.form.shapes

    @property
    def bare_locations(self) -> Sequence[Expression]:
        inner = peeled(self.form.mean, self.form.link)
        return self.locations if inner is None else [inner]

    @property
    def range_score(self) -> Expression | None:
        mean, link = self.form.mean, self.form.link
        if link not in ("log", "logit") or self.shows(link):
            return None
        possible = (mean > 0) | (link == "log") & np.asarray(self.data == 0)
        return pt.switch(possible, -pt.abs(LINKS[link](mean)), -np.inf).sum()

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.layout[:-1] if self.width else self.layout

    def laid_out(self, graph: ModelGraph, point: Mapping[str, Array]) -> Self:
        classes = graph.evaluate(self.form.mean, point).shape[-1:] if self.has_labels else ()
        return replace(self, layout=(*self.data.shape, *classes))

    def as_density(self) -> DensityOutcome:
        return DensityOutcome(self.name, self.locations, self.rv, self.data)

    def pulls(self, graph: ModelGraph, point: Mapping[str, Array]) -> tuple[Any, Any]:
        if self.form.vector:
            return not self.has_labels or np.ptp(self.data) > 0, True
        if self.form.build is hinge:
            return self.data > 0, self.data <= 0
        if self.form.build is Binomial:
            return self.data > 0, self.data < graph.evaluate(self.shapes[0], point)
        return super().pulls(graph, point)

    def flat_predictor(self, eta: Array) -> Array:
        """The predictor as a vector, with a tiny mean for the zero of a row with no exposure."""
        eta = np.ravel(eta)
        return np.where(eta == -np.inf, np.log(TINY), eta) if self.link == "log" else eta

    def _by_row(self, shape: Array) -> Any:
        if self.form.build is mv_normal:
            square = self.layout[-1:] * 2
            if shape.size == np.prod(square):
                return shape.reshape(square)
            return np.broadcast_to(shape, (*self.layout, square[0])).reshape(-1, *square)
        if np.size(shape) == 1 and not self.width:
            return np.float64(np.ravel(shape)[0])
        return np.broadcast_to(shape, self.row_shape).ravel().astype(float)

    def family(self, shapes: Sequence[Array]) -> Family:
        width = [self.width] if self.width else []
        family = self.form.build(*width, *map(self._by_row, shapes))
        if self.link == self.form.link:
            return family
        if type(family) is Poisson and self.link == "identity":
            return Intensity()
        return Linked(family, CONVERSIONS[self.form.link, self.link])

    def block(self, shapes: Sequence[Array]) -> Block:
        y = np.eye(self.layout[-1])[self.data] if self.has_labels else self.data
        y = np.asarray(y, float).reshape((-1, self.width) if self.width else -1)
        family = self.family(shapes)
        if isinstance(family, Hinge):
            family = replace(family, signs=np.where(y > 0, 1.0, -1.0))
        return Block(self.name, family, y)

    def as_data(self, y: Array) -> Array:
        """Simulated outcomes of its block, with a leading axis, in the form of the user's data."""
        y = y.argmax(axis=-1) if self.has_labels else y
        return y.reshape(-1, *self.data.shape).astype(self.data.dtype)

    def check(self, shapes: Sequence[Array]) -> None:
        if self.has_labels:
            last = self.layout[-1] - 1
            fine, needs = (self.data >= 0) & (self.data <= last), f"0 to {last}"
        else:
            fine, needs = self.form.support.allows(self.data, *shapes), self.form.support.words
        if not np.all(fine):
            first = tuple(np.argwhere(~np.atleast_1d(fine))[0].tolist())
            raise ModelError(
                f"The outcomes of `{self.name}` must be {needs}, but the one at index "
                f"{list(first)} is {np.atleast_1d(self.data)[first]}. Correct the data, or "
                "use a distribution that allows it."
            )
