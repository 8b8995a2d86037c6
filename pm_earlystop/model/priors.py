"""Each free variable's prior as a centre and a metric on its unconstrained scale."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous, multivariate, timeseries, transforms
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes
from pytensor.tensor.random import basic as rvs
from scipy import linalg, sparse, special

from ..core import matrices
from ..core.errors import ModelError
from ..core.matrices import Array, Matrix
from .distributions import is_entropy_prior
from .graph import Expression, Free, ModelGraph, substitute
from .tape import Dual, Tape, evaluate

type Values = Mapping[str, Array]
"""Values of free variables on their natural scale."""

ONE_SD = special.ndtr(1.0)
_DENSE_PRIOR_LIMIT = 5000


class Prior:
    """``unconstrained = center + root @ white``, with ``white`` standard normal.

    ``location`` is the centre as an expression, where other variables may move it. Every other
    parent is in ``spread_parents``, and will be held.
    """

    gaussian = False
    flat = False
    elementwise = True
    location: Expression | None = None

    def __init__(
        self, graph: ModelGraph, free: Free, potentials: Sequence[Expression] = ()
    ) -> None:
        self.graph, self.free, self.name = graph, free, free.name
        self.potentials = list(potentials)
        self.parents = graph.reaching([free.rv, *potentials]) - {free.name}
        self.spread_parents = set(self.parents)
        self.shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=int))

    @property
    def description(self) -> str:
        if self.flat:
            return "flat: one observation's worth"
        return "normal" if self.gaussian else "normal stand-in"

    def _tape(self, *outputs: Expression) -> Tape:
        return Tape(outputs, self.graph.inputs)

    def _to_unconstrained(self, natural: Expression) -> Expression:
        transform = self.free.transform
        return (
            natural if transform is None else transform.forward(natural, *self.free.rv.owner.inputs)
        )

    def to_natural(self, unconstrained: Expression) -> Expression:
        transform = self.free.transform
        if transform is None:
            return unconstrained
        return transform.backward(unconstrained, *self.free.rv.owner.inputs)

    @cached_property
    def _forward(self) -> Tape:
        return self._tape(self._to_unconstrained(self.free.value))

    def forward(self, natural: Array, values: Values) -> Array:
        return np.asarray(
            self._forward(self.graph.by_input({**values, self.name: natural}))[0], float
        )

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
        return self._backward.linearize(self._with(unconstrained, duals))[0]

    @cached_property
    def log_prior(self) -> Expression:
        """The user's log prior of the natural value."""
        own = pm.logp(self.free.rv, self.free.value, warn_rvs=False).sum()
        return pt.add(own, *(potential.sum() for potential in self.potentials))

    def _log_density_terms(self) -> list[Expression]:
        free, jacobian = self.free, pt.zeros(())
        if free.transform is not None:
            jacobian = free.transform.log_jac_det(self.unconstrained, *free.rv.owner.inputs).sum()
        return [
            substitute(self.log_prior, {free.value: self.to_natural(self.unconstrained)}),
            jacobian,
        ]

    @cached_property
    def _log_density(self) -> Tape:
        return Tape(self._log_density_terms(), [self.unconstrained, *self.graph.inputs])

    def log_density(self, unconstrained: Array, values: Values, power: float = 1.0) -> float:
        """The user's prior, raised to ``power``, on the unconstrained scale."""
        own, jacobian = self._log_density(self._with(unconstrained, values))
        return float(power * own + jacobian)

    def support_point(self, values: Values) -> Array:
        """A valid natural value. It also fixes the variable's shape."""
        natural = self.graph.support_point(self.name, values)
        unconstrained = self.forward(natural, values)
        if not np.isfinite(unconstrained).all():
            natural = self._valid_point(natural, values)
            unconstrained = self.forward(natural, values)
        self.shape = unconstrained.shape
        return natural

    def _valid_point(self, natural: Array, values: Values) -> Array:
        """Under a transform such as ``ordered``, the prior's own centre is out of bounds."""
        initval = self.free.initval
        if initval is not None and not isinstance(initval, str | pt.Variable):
            return np.broadcast_to(np.asarray(initval, float), natural.shape)
        if natural.ndim:
            count = natural.shape[-1]
            for offsets in (np.linspace(-1, 1, count), natural * np.linspace(-0.5, 0.5, count)):
                spread = np.asarray(natural + offsets)
                if np.isfinite(self.log_density_at(spread, values)):
                    return spread
        raise ModelError(
            f"The centre of the prior of `{self.name}` lies outside its transform's range. "
            "Give the variable an initval."
        )

    def log_density_at(self, natural: Array, values: Values) -> float:
        unconstrained = self.forward(natural, values)
        self.shape = unconstrained.shape
        return self.log_density(unconstrained, values)

    @cached_property
    def location_tape(self) -> Tape:
        return self._tape(pt.broadcast_to(self.location, self.shape).astype("float64"))

    def center(self, values: Values) -> Array:
        if self.location is not None:
            return np.asarray(self.location_tape(self.graph.by_input(values))[0])
        return self.forward(self.support_point(values), values)

    def root(self, values: Values) -> Matrix:
        return matrices.diagonal(np.broadcast_to(self.widths(values), self.shape).ravel())

    def widths(self, values: Values) -> Array:
        """Each element's standard deviation, where `elementwise`."""
        raise NotImplementedError

    def flat_directions(self, values: Values) -> Array:
        """Columns along which the prior is flat, though not flat everywhere."""
        return np.zeros((self.size, 0))

    def _locate(self, location: Expression, others: Sequence[Expression]) -> None:
        self.location = location
        self.spread_parents = self.graph.reaching(others)


class FlatPrior(Prior):
    flat = True

    def widths(self, values: Values) -> Array:
        return np.ones(self.shape)


class LocationScale(Prior):
    """A symmetric prior whose width is its scale times ``unit(*shapes)``."""

    def __init__(
        self,
        graph: ModelGraph,
        free: Free,
        location: Any,
        scale: Any,
        *shapes: Any,
        unit: Any = None,
    ) -> None:
        super().__init__(graph, free)
        self._locate(location, [scale, *shapes])
        self.scale = scale
        self.gaussian, self._unit, self._spread = unit is None, unit, self._tape(scale, *shapes)

    def widths(self, values: Values) -> Array:
        scale, *shapes = self._spread(self.graph.by_input(values))
        return np.asarray(scale, float) * (1.0 if self._unit is None else self._unit(*shapes))


class Quantiles(Prior):
    """Any other scalar prior: its median, and half the width of its central 68%."""

    @cached_property
    def _icdf(self) -> Tape | None:
        level = pt.tensor(dtype="float64", shape=(1,) * len(self.shape))
        try:
            return Tape([pm.icdf(self.free.rv, level, warn_rvs=False)], [level, *self.graph.inputs])
        except NotImplementedError:
            return None

    def _quantiles(self, levels: Sequence[float], values: Values) -> list[Array]:
        inputs = self.graph.by_input(values)
        if self._icdf is not None:
            level = self._icdf.inputs[0]
            found = [self._icdf({level: np.full(level.type.shape, q), **inputs})[0] for q in levels]
        else:
            found = list(np.quantile(self._draws(inputs), levels, axis=0))
        return [np.broadcast_to(self.forward(each, values), self.shape) for each in found]

    def _draws(self, inputs: dict[Any, Any]) -> Array:
        """Seeded, since a start must not vary from run to run."""
        many = change_dist_size(self.free.rv, (max(200_000 // self.size, 500),), expand=True)
        seeds = {rng: np.random.default_rng(i) for i, rng in enumerate(find_rng_nodes([many]))}
        return np.asarray(Tape([many], [*seeds, *inputs])({**seeds, **inputs})[0])

    def center(self, values: Values) -> Array:
        return self._quantiles([0.5], values)[0]

    def widths(self, values: Values) -> Array:
        low, high = self._quantiles([1 - ONE_SD, ONE_SD], values)
        return np.asarray(np.abs(high - low) / 2)


class Covariance(Prior):
    """A multivariate normal or Student-t prior with a covariance over its last axis."""

    elementwise = False

    def __init__(
        self, graph: ModelGraph, free: Free, mean: Any, covariance: Any, nu: Any = None
    ) -> None:
        super().__init__(graph, free)
        others = [covariance] if nu is None else [covariance, nu]
        self._locate(mean, others)
        self.gaussian, self._spread = nu is None, self._tape(*others)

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
            lower = lower * student_unit(nu[0])[..., None, None]
        width = self.shape[-1]
        blocks = np.broadcast_to(lower, (*self.shape, width)).reshape(-1, width, width)
        count = len(blocks)
        whole = sparse.bsr_array((blocks.astype(float), np.arange(count), np.arange(count + 1)))
        return whole.toarray() if count == 1 or self.size <= 128 else whole.tocsr()


class Curved(Prior):
    """Any other prior, through the curvature of its log-density. Exact where that is quadratic."""

    elementwise = False

    def __init__(
        self, graph: ModelGraph, free: Free, potentials: Sequence[Expression] = (), mean: Any = None
    ) -> None:
        super().__init__(graph, free, potentials)
        self._null: Array | None = None
        self._latest: tuple[bytes, tuple[Array, Array]] | None = None
        if mean is not None:
            self._locate(mean, [each for each in free.rv.owner.inputs if each is not mean])

    @cached_property
    def _gradient(self) -> Tape:
        gradient = pt.grad(
            pt.add(*self._log_density_terms()), self.unconstrained, disconnected_inputs="ignore"
        )
        return Tape([gradient], [self.unconstrained, *self.graph.inputs])

    def _expand(self, at: Array, values: Values) -> tuple[Array, Array]:
        """The gradient and the precision at ``at``."""
        key = b"".join(
            np.asarray(each).tobytes() for each in (at, *map(values.get, sorted(self.parents)))
        )
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._differentiate(at, values)
        return latest[1]

    def _differentiate(self, at: Array, values: Values) -> tuple[Array, Array]:
        if self.size > _DENSE_PRIOR_LIMIT:
            raise ModelError(
                f"`{self.name}` has {self.size:,} correlated elements, and the limit is "
                f"{_DENSE_PRIOR_LIMIT:,}. Write it with a coarser basis, such as splines or HSGP."
            )
        duals = {name: Dual(value) for name, value in values.items()}
        seed = Dual(at, {0: matrices.diagonal(np.ones(self.size))})
        gradient = self._gradient.linearize(self._with(seed, duals))[0]
        precision = -matrices.dense(gradient.blocks.get(0, np.zeros((self.size, self.size))))
        return np.ravel(gradient.value), (precision + precision.T) / 2

    def support_point(self, values: Values) -> Array:
        natural = super().support_point(values)
        self._origin = self.forward(natural, values)
        return natural

    def classify(self, values: Values) -> None:
        """Find out whether the prior is Gaussian, and along which directions it is flat."""
        if self._null is not None:
            return
        gradient, precision = self._expand(self._origin, values)
        bend, directions = np.linalg.eigh(precision)
        scale = np.abs(bend).max()
        self._null = directions[:, np.abs(bend) <= 1e-14 * scale]
        step = np.random.default_rng(0).standard_normal(self.size) / np.sqrt(scale or 1.0)
        there = self._expand(self._origin + step.reshape(self.shape), values)[0]
        self.gaussian = np.allclose(there, gradient - precision @ step, 1e-8, 1e-8 * np.sqrt(scale))
        self.flat = self.elementwise = scale == 0
        if self.flat:
            self._null = self._null[:, :0]

    def flat_directions(self, values: Values) -> Array:
        self.classify(values)
        assert self._null is not None
        return self._null

    def widths(self, values: Values) -> Array:
        return np.ones(self.shape)

    def center(self, values: Values) -> Array:
        if self.location is not None:
            return super().center(values)
        if not self.gaussian or self.flat:
            return self._origin
        root, gradient = self.root(values), self._expand(self._origin, values)[0]
        return np.asarray(self._origin + (root @ (root.T @ gradient)).reshape(self.shape))

    def root(self, values: Values) -> Matrix:
        null = self.flat_directions(values)
        if self.flat:
            return super().root(values)
        precision = self._expand(self._origin, values)[1]
        if not self.gaussian:
            bend, directions = np.linalg.eigh(precision)
            precision = directions * np.abs(bend) @ directions.T
        lower = np.linalg.cholesky(precision + np.mean(np.diag(precision)) * null @ null.T)
        root = linalg.solve_triangular(lower, np.eye(self.size), lower=True).T
        return root - null @ (null.T @ root)


class _RelativeToDiagonal(transforms.Transform):  # type: ignore[misc]
    """A packed Cholesky factor as log diagonals, and other entries over their row's diagonal.

    PyMC leaves those entries as they are. The density then stays level as a row shrinks to
    zero, so that its mode can be a group sd of zero.
    """

    name = "relative"

    def __init__(self, size: int) -> None:
        rows, columns = np.tril_indices(size)
        self.on_diagonal = rows == columns
        self.row_diagonal = np.flatnonzero(self.on_diagonal)[rows]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(value[self.row_diagonal]) * pt.switch(self.on_diagonal, 1.0, value)

    def forward(self, value: Any, *inputs: Any) -> Any:
        diagonal = value[self.row_diagonal]
        return pt.switch(self.on_diagonal, pt.log(diagonal), value / diagonal)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value[self.row_diagonal].sum()


def student_unit(nu: Array) -> Array:
    return np.asarray(special.stdtrit(nu, ONE_SD))


_SYMMETRIC = {
    rvs.LaplaceRV: -np.log(2 * (1 - ONE_SD)),
    rvs.CauchyRV: np.tan(np.pi * (ONE_SD - 0.5)),
    rvs.LogisticRV: special.logit(ONE_SD),
}


def read_prior(graph: ModelGraph, free: Free, potentials: Sequence[Expression] = ()) -> Prior:
    node, transform = free.rv.owner, free.transform
    op = node.op
    if potentials:
        return Curved(graph, free, potentials)
    if isinstance(transform, transforms.CholeskyCovPacked):
        size = int(evaluate(op.dist_params(node)[0]))
        return Curved(graph, replace(free, transform=_RelativeToDiagonal(size)))
    if is_entropy_prior(free.rv):
        center, weights = op.dist_params(node)
        return LocationScale(
            graph, free, pt.log(center), (weights * center) ** -0.5, unit=lambda: 1.0
        )
    if isinstance(op, continuous.FlatRV | continuous.HalfFlatRV):
        return FlatPrior(graph, free)
    if isinstance(op, rvs.LogNormalRV) and isinstance(transform, transforms.LogTransform):
        return LocationScale(graph, free, *op.dist_params(node))
    if type(op).__name__ == "LogitNormal" and isinstance(transform, transforms.LogOddsTransform):
        return LocationScale(graph, free, *op.dist_params(node))
    if isinstance(op, multivariate.ZeroSumNormalRV):
        return LocationScale(graph, free, pt.zeros(()), op.dist_params(node)[0])
    if transform is None:
        if isinstance(op, rvs.NormalRV):
            return LocationScale(graph, free, *op.dist_params(node))
        if isinstance(op, rvs.StudentTRV):
            nu, location, scale = op.dist_params(node)
            return LocationScale(graph, free, location, scale, nu, unit=student_unit)
        if type(op) in _SYMMETRIC:
            unit = _SYMMETRIC[type(op)]
            return LocationScale(graph, free, *op.dist_params(node), unit=lambda: unit)
        if isinstance(op, rvs.MvNormalRV):
            return Covariance(graph, free, *op.dist_params(node))
        if isinstance(op, multivariate.MvStudentTRV):
            nu, mean, scale = op.dist_params(node)
            return Covariance(graph, free, mean, scale, nu)
        with_mean = multivariate.CARRV, multivariate.MatrixNormalRV, multivariate.KroneckerNormalRV
        if isinstance(op, with_mean):
            return Curved(graph, free, mean=op.dist_params(node)[0])
    series = isinstance(op, timeseries.RandomWalkRV | timeseries.AutoRegressiveRV)
    default = transforms._default_transform(op, free.rv) if transform is not None else None
    sampled = not type(op).__name__.startswith("CustomDist") or hasattr(op, "inner_outputs")
    joint = bool(getattr(op, "ndim_supp", None))
    if series or joint or type(default) is not type(transform) or not sampled:
        return Curved(graph, free)
    return Quantiles(graph, free)
