"""The priors that sweeps go through: each as written, but wider, elsewhere or heavier-tailed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.random.op import RandomVariable

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ..graph.elements import elements
from ..graph.graph import Expression
from ..priors.prior import LocationScale, Quantiles
from ..private import continuous, multivariate
from ..roles.variables import Variables
from .edits import Batched, Law, Power, Replacement

_PARAMETERS: Mapping[Any, tuple[int | None, int]] = {
    (rvs.NormalRV, rvs.LaplaceRV, rvs.CauchyRV, rvs.LogisticRV, rvs.LogNormalRV): (0, 1),
    (continuous.TruncatedNormalRV, continuous.SkewNormalRV, rvs.MvNormalRV): (0, 1),
    rvs.StudentTRV: (1, 2),
    (rvs.HalfNormalRV, continuous.HalfStudentTRV): (None, 1),
    (rvs.ExponentialRV, continuous.HalfCauchyRV, multivariate.ZeroSumNormalRV): (None, 0),
}
"""Which parameter is the location, if any is, and which the scale."""
_HEAVY = 3  # Degrees of freedom: the fewest that leave a variance.


@dataclass(frozen=True, eq=False)
class Variants:
    """Other priors for the free variable ``name``."""

    variables: Variables
    name: str

    @property
    def _node(self) -> Any:
        return self.variables.graph.free[self.name].rv.owner

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.variables.point[self.name].shape

    @cached_property
    def _positions(self) -> tuple[int | None, int] | None:
        return next((v for kind, v in _PARAMETERS.items() if isinstance(self._node.op, kind)), None)

    @property
    def stretches(self) -> bool:
        return self._positions is not None

    @property
    def by_element(self) -> bool:
        """Whether its elements can be stretched or replaced one by one."""
        return isinstance(self._node.op, RandomVariable) and self._node.op.ndim_supp == 0

    @cached_property
    def _moved(self) -> Law:
        """Its own family, with a factor on the scale and a shift of the location."""
        assert self._positions is not None
        node, (at, scale) = self._node, self._positions
        factor = pt.tensor(dtype="float64", shape=self._shape if self.by_element else ())
        shift = pt.tensor(dtype="float64", shape=self._shape)
        old = list(node.op.dist_params(node))
        new = list(old)
        new[scale] = old[scale] * factor ** (1 + isinstance(node.op, rvs.MvNormalRV))
        if at is not None:
            new[at] = old[at] + shift
        if isinstance(node.op, RandomVariable):
            size = self._shape[: len(self._shape) - node.op.ndim_supp]
            rv = node.op.make_node(node.inputs[0], size, *new).default_output()
        elif node.op.ndim_supp:
            axes = node.op.ndim_supp
            rv = pm.ZeroSumNormal.dist(new[0], n_zerosum_axes=axes, shape=self._shape)
        else:
            rv = node.op.rv_op(*new, size=self._shape)
        return Law(self.variables, self.name, rv, [factor, shift])

    def stretched(self, factors: Any, start: Array | None = None) -> Replacement:
        """With its scale times ``factors``, and centred at any ``start``."""
        shift = 0.0 if start is None or not self._is_located else self._shift_to(start)
        return Replacement(self._moved, [factors if self.by_element else np.max(factors), shift])

    @property
    def _is_located(self) -> bool:
        located = self._positions is not None and self._positions[0] is not None
        return located and not isinstance(self.variables.priors[self.name], Quantiles)

    def _shift_to(self, start: Array) -> Array:
        prior, point = self.variables.priors[self.name], self.variables.prior_point
        return np.asarray(prior.forward(start, point) - prior.center(point))

    def centered(self, start: Array) -> Replacement | None:
        """About ``start``. A bounded prior becomes a truncated normal that is as wide."""
        prior, point = self.variables.priors[self.name], self.variables.prior_point
        if prior.flat:
            return None
        if self._is_located:
            return self.stretched(1.0, start)
        if not isinstance(prior, Quantiles):
            raise ModelError(
                f"The prior of `{self.name}` has no location for a start to move. Give the "
                "other prior in priors=."
            )
        center, width = prior.center(point), prior.widths(point)
        low, below, above, high = (
            prior.backward(np.asarray(center + steps * width), point)
            for steps in (-np.inf, -1, 1, np.inf)
        )
        rv = pm.TruncatedNormal.dist(start, (above - below) / 2, lower=low, upper=high)
        return Replacement(Law(self.variables, self.name, rv, []), [])

    def heavier(self, places: Array) -> Replacement | None:
        """A Student-t for a normal, or a Cauchy for a lighter-tailed Student-t or Laplace."""
        prior, op = self.variables.priors[self.name], self._node.op
        if (
            not isinstance(prior, LocationScale)
            or prior.free.transform
            or isinstance(op, rvs.CauchyRV)
        ):
            return None
        whole, places = places.size == prior.size, np.sort(places)
        if not (whole or self.is_separable):
            return None

        def own(parameter: Any) -> Expression:
            full = pt.broadcast_to(parameter, self._shape)
            return full if whole else full.ravel()[places]

        nu = _HEAVY if prior.gaussian else 1
        rv = pm.StudentT.dist(nu, mu=own(prior.location), sigma=own(prior.scale))
        return Replacement(Law(self.variables, self.name, rv, [], None if whole else places), [])

    @property
    def is_separable(self) -> bool:
        graph = self.variables.graph
        part = elements(graph.free[self.name].rv, self._shape, np.arange(1))
        return self.name not in graph.hidden and part is not None

    def normal(self, places: Array) -> Law | None:
        """A normal prior for some unbounded elements, with their centre and sds left open."""
        whole = places.size == np.prod(self._shape)
        if self.variables.graph.free[self.name].transform or not (whole or self.is_separable):
            return None
        shape = self._shape if whole else places.shape
        center, sd = pt.dscalar(), pt.tensor(dtype="float64", shape=shape)
        rv = pm.Normal.dist(center, sd, shape=shape)
        return Law(self.variables, self.name, rv, [center, sd], None if whole else np.sort(places))

    @cached_property
    def log_density(self) -> Batched:
        return Batched(self.variables.graph, self.variables.priors[self.name].log_prior)

    def raised(self, power: float) -> Power:
        return Power(self.name, power, self.log_density, self.variables.priors[self.name].log_prior)
