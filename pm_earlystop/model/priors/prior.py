"""Each free variable's prior as a centre and a metric on its unconstrained scale."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse, special

from ...core.errors import ModelError
from ...core.levels import ONE_SD
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ..graph.graph import Expression, Free, ModelGraph, substitute
from ..graph.named_dims import log_density_of
from ..private import change_dist_size, find_rng_nodes
from ..tape.derivatives import Dual
from ..tape.tape import Tape

type Values = Mapping[str, Array]
"""Values of free variables on their natural scale."""

_QUANTILE_NUMBERS = 200_000  # Drawn where a prior has no quantile function: widths to about 0.3%.
_LEAST_DRAWS = 500  # However many elements share those.
_VAGUE = 5.0  # On a log or logit scale: a width that spans four decades says nothing of the centre.


class Context(NamedTuple):
    """A free variable, with its parents' values and the Potentials that join its prior."""

    graph: ModelGraph
    free: Free
    values: Values
    potentials: Sequence[Expression] = ()


class Prior:
    """``unconstrained = center + root @ white``, with ``white`` standard normal.

    ``location`` is the centre as an expression, where other variables may move it. Every other
    parent is in ``spread_parents``, and will be held.
    """

    gaussian = False
    flat = False
    vague = False
    elementwise = True
    takes_start = True
    """Whether a start that the user gives shifts the coordinates' origin."""
    location: Expression | None = None

    def __init__(self, context: Context) -> None:
        self.graph, self.free, values, self.potentials = context
        self.name = self.free.name
        self.parents = self.graph.reaching([self.free.rv, *self.potentials]) - {self.name}
        self.spread_parents = set(self.parents)
        natural = self.graph.support_point(self.name, values)
        unconstrained = self.forward(natural, values)
        self.shape: tuple[int, ...] = unconstrained.shape
        valid = np.isfinite(unconstrained).all() or np.isnan(natural).any()
        self.support = natural if valid else self._valid_point(natural, values)
        """A valid natural value."""

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=int))

    @property
    def description(self) -> str:
        if self.flat:
            return "flat: one observation's worth"
        return "normal" if self.gaussian else "normal stand-in"

    @property
    def numeric_initval(self) -> bool:
        return not isinstance(self.free.initval, str | pt.Variable | None)

    def to_natural(self, unconstrained: Expression) -> Expression:
        transform = self.free.transform
        if transform is None:
            return unconstrained
        return transform.backward(unconstrained, *self.free.rv.owner.inputs)

    @cached_property
    def _forward(self) -> Tape:
        natural, transform = self.free.value, self.free.transform
        forward = transform.forward(natural, *self.free.rv.owner.inputs) if transform else natural
        return self.graph.tape([forward])

    def forward(self, natural: Array, values: Values) -> Array:
        inputs = self.graph.by_input({**values, self.name: natural})
        return np.asarray(self._forward(inputs)[0], float)

    @cached_property
    def unconstrained(self) -> Expression:
        return pt.tensor(dtype="float64", shape=self.shape)

    @cached_property
    def _backward(self) -> Tape:
        return Tape([self.to_natural(self.unconstrained)], [self.unconstrained, *self.graph.inputs])

    def _with(self, unconstrained: Any, values: Mapping[str, Any]) -> dict[Any, Any]:
        return {self.unconstrained: unconstrained, **self.graph.by_input(values)}

    def backward(self, unconstrained: Array, values: Values) -> Array:
        if self.free.transform is None:
            return unconstrained
        return np.asarray(self._backward(self._with(unconstrained, values))[0])

    def backward_dual(self, unconstrained: Dual, duals: Mapping[str, Dual]) -> Dual:
        if self.free.transform is None:
            return unconstrained
        return self.graph.linearize(self._backward, self._with(unconstrained, duals))[0]

    @cached_property
    def log_prior(self) -> Expression:
        """The user's log prior of the natural value."""
        own = log_density_of(self.free.rv, self.free.value).sum()
        return pt.add(own, *(potential.sum() for potential in self.potentials))

    @property
    def log_density_terms(self) -> list[Expression]:
        """The log prior and the log Jacobian, in terms of `unconstrained`."""
        free, jacobian = self.free, pt.zeros(())
        if free.transform is not None:
            jacobian = free.transform.log_jac_det(self.unconstrained, *free.rv.owner.inputs).sum()
        natural = {free.value: self.to_natural(self.unconstrained)}
        return [substitute(self.log_prior, natural), jacobian]

    @cached_property
    def _log_density(self) -> Tape:
        return Tape(self.log_density_terms, [self.unconstrained, *self.graph.inputs])

    def log_density(self, unconstrained: Array, values: Values) -> float:
        """The user's prior on the unconstrained scale."""
        own, jacobian = self._log_density(self._with(unconstrained, values))
        return float(own + jacobian)

    def allows(self, values: Values) -> bool:
        """Whether the variable's value lies inside its prior's support."""
        everywhere = self.location is not None or self.flat
        return everywhere or bool(self.graph.evaluate(self.log_prior, values) > -np.inf)

    def _valid_point(self, natural: Array, values: Values) -> Array:
        """A value in range, where a transform such as ``ordered`` rules out the prior's centre."""
        if self.numeric_initval:
            return np.broadcast_to(np.asarray(self.free.initval, float), natural.shape)
        if natural.ndim:
            count = natural.shape[-1]
            for offsets in (np.linspace(-1, 1, count), natural * np.linspace(-0.5, 0.5, count)):
                spread = np.asarray(natural + offsets)
                if np.isfinite(self.log_density(self.forward(spread, values), values)):
                    return spread
        middle = self.backward(np.zeros(self.shape), values)
        if np.isfinite(self.log_density(np.zeros(self.shape), values)):
            return middle
        raise ModelError(
            f"The centre of the prior of `{self.name}` lies outside its transform's range. "
            "Give the variable an initval."
        )

    @cached_property
    def location_tape(self) -> Tape:
        return self.graph.tape([pt.broadcast_to(self.location, self.shape).astype("float64")])

    def follows(self, moving: Collection[str]) -> bool:
        """Whether its centre moves with those variables."""
        return self.location is not None and not self.parents.isdisjoint(moving)

    def center(self, values: Values) -> Array:
        if self.location is not None:
            return np.asarray(self.location_tape(self.graph.by_input(values))[0])
        return self.forward(self.support, values)

    def median(self, values: Values) -> Array:
        """The natural value at which the variable starts by default."""
        return self.backward(self.center(values), values)

    def classified(self, values: Values) -> Prior:
        """This prior, with whatever else must be known before its variable can move."""
        return self

    def root(self, values: Values) -> Matrix:
        return matrices.diagonal(np.broadcast_to(self.widths(values), self.shape).ravel())

    def widths(self, values: Values) -> Array:
        """Each element's standard deviation, where `elementwise`."""
        return np.ones(self.shape)

    def flat_directions(self, values: Values) -> Array:
        """Columns along which the prior is flat, though not flat everywhere."""
        return np.zeros((self.size, 0))

    def _locate(self, location: Expression, others: Sequence[Expression]) -> None:
        self.location = location
        self.spread_parents = self.graph.reaching(others)


class FlatPrior(Prior):
    """A prior with no width of its own."""

    flat = True


class LocationScale(Prior):
    """A symmetric prior whose width is its scale times ``unit(*shapes)``."""

    def __init__(
        self, context: Context, location: Any, scale: Any, *shapes: Any, unit: Any = None
    ) -> None:
        super().__init__(context)
        self._locate(location, [scale, *shapes])
        self.scale = scale
        self.gaussian, self._unit = unit is None, unit
        self._spread = self.graph.tape([scale, *shapes])

    def widths(self, values: Values) -> Array:
        scale, *shapes = self._spread(self.graph.by_input(values))
        return np.asarray(scale, float) * (1.0 if self._unit is None else self._unit(*shapes))


class Quantiles(Prior):
    """Any other scalar prior: its median, and half the width of its central 68%.

    A vague one, such as Gamma(0.01, 0.01) with its median of 4e-29, gets PyMC's support point.
    """

    _fixed: tuple[Array, Array] | None = None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if not self.parents:
            center, width = self._summary(context.values)
            vague = ~(width <= _VAGUE) & (self.free.transform is not None)
            support = self.forward(self.support, context.values)
            self._fixed = np.where(vague, support, center), np.where(vague, _VAGUE, width)
            self.vague = bool(vague.all())

    @cached_property
    def _icdf(self) -> Tape | None:
        level = pt.tensor(dtype="float64", shape=self.shape)
        try:
            return Tape([pm.icdf(self.free.rv, level, warn_rvs=False)], [level, *self.graph.inputs])
        except NotImplementedError:
            return None

    def _quantiles(self, values: Values) -> list[Array]:
        """The median, and the quantiles that would be an sd either side of a normal's."""
        inputs, levels = self.graph.by_input(values), (1 - ONE_SD, 0.5, ONE_SD)
        natural = []
        if self._icdf is not None:
            level = self._icdf.inputs[0]
            natural = [self._icdf({level: np.full(self.shape, q), **inputs})[0] for q in levels]
        if not natural or np.isnan(natural).any():
            natural = list(np.quantile(self._draws(inputs), levels, axis=0))
        return [np.broadcast_to(self.forward(each, values), self.shape) for each in natural]

    def _draws(self, inputs: dict[Any, Any]) -> Array:
        """Draws from the prior. They are seeded, since a start must not vary from run to run."""
        count = max(_QUANTILE_NUMBERS // self.size, _LEAST_DRAWS)
        many = change_dist_size(self.free.rv, (count,), expand=True)
        seeds = {rng: np.random.default_rng(i) for i, rng in enumerate(find_rng_nodes([many]))}
        return np.asarray(Tape([many], [*seeds, *inputs])({**seeds, **inputs})[0])

    def _summary(self, values: Values) -> tuple[Array, Array]:
        """The centre and the width."""
        if self._fixed is not None:
            return self._fixed
        low, median, high = self._quantiles(values)
        return median, np.asarray(np.abs(high - low) / 2)

    def center(self, values: Values) -> Array:
        return self._summary(values)[0]

    def widths(self, values: Values) -> Array:
        return self._summary(values)[1]


class Covariance(Prior):
    """A multivariate normal or Student-t prior with a covariance over its last axis."""

    elementwise = False

    def __init__(self, context: Context, mean: Any, covariance: Any, nu: Any = None) -> None:
        super().__init__(context)
        others = [covariance] if nu is None else [covariance, nu]
        self._locate(mean, others)
        self.gaussian, self._spread = nu is None, self.graph.tape(others)

    def root(self, values: Values) -> Matrix:
        covariance, *nu = self._spread(self.graph.by_input(values))
        try:
            lower = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError as error:
            raise ModelError(
                f"The prior covariance of `{self.name}` is not positive definite. "
                "Add a small number to its diagonal."
            ) from error
        if nu:
            lower = lower * t_unit(nu[0])[..., None, None]
        width = self.shape[-1]
        blocks = np.broadcast_to(lower, (*self.shape, width)).reshape(-1, width, width)
        count = len(blocks)
        whole = sparse.bsr_array((blocks.astype(float), np.arange(count), np.arange(count + 1)))
        return whole.toarray() if count == 1 or self.size <= matrices.SMALL_SIDE else whole.tocsr()


def t_unit(nu: Array) -> Array:
    return np.asarray(special.stdtrit(nu, ONE_SD))
