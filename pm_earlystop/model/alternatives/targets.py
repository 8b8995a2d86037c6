"""Which of a model's priors each part of a sensitivity study changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from ...core.linalg.matrices import Array
from ..graph.graph import Expression
from ..priors.prior import Values
from ..problem.reading import Reading
from ..roles.variables import Variables
from .edits import Batched, Replacement
from .sweeps import Variants

_LOCAL = 3  # A scale with one element a coefficient, of at least this many, is no hyperprior.


@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of ``variables``, whose roles are those of a ``reading`` that may split them."""

    variables: Variables
    reading: Reading

    @cached_property
    def variants(self) -> dict[str, Variants]:
        return {name: Variants(self.variables, name) for name in self.variables.priors}

    def whole(self, name: str) -> tuple[str, Array]:
        """The variable that holds one of the reading's, and its places there."""
        if (part := self.reading.graph.parts.get(name)) and name not in self.variables.priors:
            return part.shown_as, part.places
        return name, np.arange(self.variables.point[name].size)

    def _gathered(self, names: list[str]) -> dict[str, Array]:
        places: dict[str, list[int]] = defaultdict(list)
        for name, own in map(self.whole, names):
            places[name] += own.tolist()
        return {name: np.array(own) for name, own in places.items()}

    @cached_property
    def top_level(self) -> list[str]:
        """Those with no free parent, and that no free scale multiplies."""
        priors, scaled = self.variables.priors, self._gathered([*self.reading.roles.own_scale])
        return [n for n, p in priors.items() if n not in scaled and p.parents.isdisjoint(priors)]

    @cached_property
    def coefficients(self) -> dict[str, Array]:
        """The places of the shrunk coefficients whose scale the model does not estimate."""
        return self._gathered(self.reading.roles.scaled)

    @cached_property
    def hyperpriors(self) -> dict[str, Array]:
        """Those of the scales of the other shrunk terms, but for local scales and the noise."""
        roles, variables = self.reading.roles, self.reading.variables
        noise = variables.graph.reaching(variables.shapes)
        pairs = ((scale, name) for name in roles.own_scale for scale in roles.scales[name])
        size = {name: each.size for name, each in variables.point.items()}
        scales = {s for s, name in pairs if s not in noise and size[s] < max(size[name], _LOCAL)}
        return self._gathered(variables.in_order(scales))

    @cached_property
    def stretched(self) -> dict[str, Array]:
        """What a scale stretches: the location-scale priors among those two kinds."""
        both = self.coefficients | self.hyperpriors
        return {name: places for name, places in both.items() if self.variants[name].stretches}

    def factors(self, name: str, places: Array, factor: float | Array) -> Array:
        """``factor`` at those ``places`` of a variable, and 1 elsewhere."""
        factors = np.ones(self.variables.point[name].shape)
        factors.flat[places] = factor
        return factors if self.variants[name].by_element else np.asarray(factors.flat[places].max())

    def stretching(self, places: Mapping[str, Array], factor: float) -> list[Replacement]:
        """The edits that multiply the scales at those ``places``, of priors that have one."""
        own = (n for n in places if self.variants[n].stretches and factor != 1)
        return [self.variants[n].stretched(self.factors(n, places[n], factor)) for n in own]

    def quantiles(self, rv: Expression, levels: Sequence[float]) -> Array:
        """A row a level and a column an element, or NaN if ``rv`` has no quantile function."""
        graph, point = self.variables.graph, self.variables.prior_point
        shape = tuple(graph.evaluate(rv.shape, point))
        try:
            found = [pm.icdf(rv, np.full(shape, each), warn_rvs=False) for each in levels]
        except NotImplementedError:
            found = [pt.full(shape, np.nan)] * len(levels)
        return np.stack([graph.evaluate(each, point).ravel() for each in found])

    def normal_scores(self, name: str, values: Values) -> Array | None:
        """Draws as standard normal under the prior, if it has a distribution function.

        A value where the prior is denser than at its median is no surprise, and scores zero.
        """
        prior, point, graph = (
            self.variables.priors[name],
            self.variables.prior_point,
            self.variables.graph,
        )
        if prior.flat or prior.potentials:
            return None
        if prior.gaussian and name in self.reading.frame.roots and self.reading.is_standard(name):
            return self.reading.frame.whiten(name, values)[:, : prior.size]
        try:
            below = pm.logcdf(prior.free.rv, prior.free.value, warn_rvs=False)
        except NotImplementedError:
            return None
        count, density = len(values[name]), pm.logp(prior.free.rv, prior.free.value, warn_rvs=False)
        scores = special.ndtri_exp(Batched(graph, below)(values)).reshape(count, -1)
        typical = Batched(graph, density)(values).reshape(count, -1).mean(axis=0)
        return np.where(typical < np.ravel(graph.evaluate(density, point)), scores, 0.0)
