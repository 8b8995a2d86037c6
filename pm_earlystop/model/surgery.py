"""New PyMC models that differ from the user's only in their priors."""

from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from scipy import sparse

from ..core import matrices
from ..core.curvature import Eigen
from ..core.entropy.problem import EntropicProblem
from ..core.matrices import Array
from .distributions import entropy_prior
from .graph import Expression, substitute
from .priors import LocationScale, Prior
from .reading import Reading


class Builder:
    """Copies a model's coords, Data, likelihood and Deterministics around new free variables."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.graph = reading, reading.graph
        self.model = pm.Model(model=None)
        self.memo: dict[Any, Any] = {}
        # Bambi gives some variables dims of the wrong length, and mends them after sampling.
        values, coords = (
            reading.variables.point | reading.shown(reading.variables.point),
            self.graph.coords,
        )
        self.dims = {
            name: dims
            for name, dims in self.graph.dims.items()
            if all(
                coords.get(d or "") is None or len(coords[d]) == n
                for d, n in zip(dims, np.shape(values.get(name, 0.0)), strict=False)
            )
        }
        for name, length in self.graph.dim_lengths.items():
            self.model.add_coord(name, self.graph.coords[name], length=self.copy(length))
        for name, source in self.graph.data.items():
            data = self.copy(source)
            data.name = name
            self.model.register_data_var(data, dims=self.dims.get(name))

    def copy(self, expression: Expression) -> Expression:
        """``expression`` in the new model, which owns its data and its random generators."""
        for each in ancestors([expression], blockers=self.memo):
            if isinstance(each, SharedVariable) and each not in self.memo:
                random = isinstance(each.type, RandomType)
                value = np.random.default_rng() if random else deepcopy(each.get_value(borrow=True))
                self.memo[each] = type(each)(each.type, value, strict=False, name=each.name)
        return substitute(expression, self.memo)

    def fresh(self, name: str) -> str:
        graph = self.graph
        taken = {*graph.free, *graph.deterministics, *graph.observed, *graph.data, *graph.coords}
        while name in taken or name in self.model.named_vars:
            name += "_new"
        return name

    def keep(self, name: str) -> None:
        """Give ``name`` the user's own prior."""
        free = self.graph.free[name]
        self.memo[free.value] = self.model.register_rv(
            self.copy(free.rv),
            name,
            dims=self.dims.get(name),
            default_transform=None,
            transform=free.transform,
            initval=self.reading.frame.values(self.reading.frame.zeros())[name]
            if free.initval is not None
            else None,
        )

    def define(self, name: str, natural: Any) -> None:
        """Make ``name`` a Deterministic."""
        free = self.graph.free[name]
        natural = pt.specify_shape(
            pt.as_tensor(natural).astype(free.value.dtype), self.reading.variables.point[name].shape
        )
        self.memo[free.value] = pm.Deterministic(
            name, natural, dims=self.dims.get(name), model=self.model
        )

    def origin(self, name: str) -> Expression:
        """The start of ``name`` on its unconstrained scale, following its parents."""
        frame = self.reading.frame
        if name in frame.origins:
            return pt.as_tensor(frame.origins[name])
        return self.copy(frame.priors[name].location) + frame.shifts.get(name, 0.0)

    def place(self, name: str, deviation: Expression) -> None:
        """Make ``name`` its start plus a flat ``deviation`` on the unconstrained scale."""
        prior = self.reading.variables.priors[name]
        self.place_at(name, self.origin(name) + deviation.reshape(prior.shape))

    def place_at(self, name: str, unconstrained: Expression) -> None:
        prior = self.reading.variables.priors[name]
        self.memo[prior.unconstrained] = pt.specify_shape(unconstrained, prior.shape)
        self.define(name, self.copy(prior.to_natural(prior.unconstrained)))

    def direct(self, name: str, distribution: Any, **parameters: Any) -> None:
        """Give ``name`` a prior on its unconstrained scale, under its own name if it can."""
        prior, point = self.reading.variables.priors[name], self.reading.variables.point
        dims = self.dims.get(name) if prior.shape == point[name].shape else None
        plain = prior.free.transform is None
        label = name if plain else self.fresh(f"{name}_unconstrained")
        with self.model:
            variable = distribution(label, **parameters, shape=prior.shape, dims=dims)
        if plain:
            self.memo[prior.free.value] = variable
        else:
            self.place_at(name, variable)

    def uncenter(self, name: str) -> None:
        """Give ``name`` the user's own normal prior, in non-centred form."""
        prior = self.reading.variables.priors[name]
        assert isinstance(prior, LocationScale)
        white = self.vector(f"{name}_whitened", pm.Normal, prior.size).reshape(prior.shape)
        self.place_at(name, self.copy(prior.location) + self.copy(prior.scale) * white)

    def vector(self, label: str, distribution: Any, size: int, **parameters: Any) -> Expression:
        with self.model:
            return distribution(self.fresh(label), **parameters, shape=size)

    def shrink(
        self, name: str, scale: Any, flat_part: Callable[[str], Expression], centered: bool = True
    ) -> None:
        """Give ``name`` the prior ``N(start, scale² M)``."""
        prior, root = self.reading.variables.priors[name], self.reading.frame.roots[name]
        if prior.elementwise and centered:
            sigma = scale * root.diagonal().reshape(prior.shape)
            self.direct(name, pm.Normal, mu=self.origin(name), sigma=sigma)
            return
        white = self.vector(
            f"{name}_whitened", pm.Normal, prior.size, sigma=scale if centered else 1.0
        )
        self.place_white(name, white if centered else scale * white, flat_part)

    def place_white(
        self, name: str, white: Expression, flat_part: Callable[[str], Expression]
    ) -> None:
        if name in self.reading.coordinates.null:
            white = pt.concatenate([white, flat_part(name)])
        self.place(name, _times(self.reading.frame.roots[name], white))

    def finish(self, potentials: Collection[str] = ()) -> pm.Model:
        graph, model = self.graph, self.model
        for name, observed in graph.observed.items():
            data = self.copy(observed.data)
            data = data.data if isinstance(data, Constant) else data
            model.register_rv(self.copy(observed.rv), name, observed=data, dims=self.dims.get(name))
        for name, term in graph.potentials.items():
            if name in potentials or name not in self.reading.variables.prior_potentials:
                pm.Potential(name, self.copy(term).copy(), dims=self.dims.get(name), model=model)
        for name, expression in graph.deterministics.items():
            if not graph.reaching([expression]) - {
                n for n, f in graph.free.items() if f.value in self.memo
            }:
                pm.Deterministic(name, self.copy(expression), dims=self.dims.get(name), model=model)
        return model


def _times(root: Any, vector: Expression) -> Expression:
    if sparse.issparse(root) or root.shape[0] == root.shape[1] == np.count_nonzero(
        np.diag(root)
    ) == np.count_nonzero(root):
        entries = sparse.coo_array(root)
        if entries.nnz == root.shape[0] == root.shape[1]:
            return root.diagonal() * vector
        return pt.zeros(root.shape[0])[entries.row].inc(entries.data * vector[entries.col])
    return pt.dot(matrices.dense(root), vector)


def _with_held_values(reading: Reading, shrink: Callable[[Builder, str, Any], None]) -> pm.Model:
    """A model with held variables fixed, fitted ones flat, and shrunk ones left to ``shrink``."""
    builder, coordinates = Builder(reading), reading.coordinates
    basis, slices = coordinates.basis, coordinates.fitted_slices
    shared = None
    if basis.shape[0] != basis.shape[1]:
        shared = pt.dot(basis, builder.vector("fitted_combinations", pm.Flat, basis.shape[1]))

    def flat_part(name: str) -> Expression:
        if shared is not None:
            return shared[slices[name]]
        return builder.vector(f"{name}_flat", pm.Flat, slices[name].stop - slices[name].start)

    for name in reading.graph.free:
        if name in reading.variables.unused:
            builder.keep(name)
        elif name in reading.roles.shrunk:
            shrink(builder, name, flat_part)
        elif name not in reading.roles.fitted:
            builder.define(name, reading.frame.known[name])
        elif (
            shared is None
            and reading.graph.free[name].transform is None
            and reading.problem.affine
            and not _needs_start(reading)
        ):
            builder.direct(name, pm.Flat)
        else:
            builder.place(name, _times(reading.frame.roots[name], flat_part(name)))
    return builder.finish()


def _needs_start(reading: Reading) -> bool:
    """Whether zero, where a flat variable starts in PyMC, may be outside a link's range."""
    return any(
        o.form and o.link in ("identity", "inverse", "log") and o.link != o.form.link
        for o in reading.variables.outcomes
    )


def centered(reading: Reading, scale: float) -> pm.Model:
    """The model whose shrunk variables have the centred prior of their geometry, at ``scale``."""

    def shrink(builder: Builder, name: str, flat_part: Any) -> None:
        size = reading.variables.priors[name].size
        if isinstance(problem := reading.problem, EntropicProblem):
            part, start = reading.coordinates.shrunk_slices[name], reading.variables.point[name]
            if scale == 0:
                builder.define(name, start)
                return
            with builder.model:
                weights = problem.weights[part].reshape(start.shape) / scale**2
                variable = entropy_prior(name, start, weights, dims=builder.dims.get(name))
            builder.memo[reading.graph.free[name].value] = variable
        elif scale == 0:
            builder.place_white(name, pt.zeros(size), flat_part)
        elif np.isinf(scale):
            builder.place_white(name, builder.vector(f"{name}_whitened", pm.Flat, size), flat_part)
        else:
            builder.shrink(name, scale, flat_part)

    return _with_held_values(reading, shrink)


def spectral(reading: Reading, remaining: Array, time: float) -> pm.Model:
    """The model whose MAP leaves the share ``remaining`` of each eigendirection unfitted.

    Directions that the data say nothing about get the limiting variance, ``time``.
    """
    curvature = reading.problem.start.curvature
    assert isinstance(curvature, Eigen)
    values, size = curvature.values, curvature.information.size
    # In units of the posterior sd, so that optimisers and samplers see a sphere.
    unit, spread = np.sqrt((1 - remaining) / values), np.maximum(remaining, 1e-16) ** -0.5
    vectors = curvature.expand(np.eye(values.size)).T
    position: list[Expression] = []

    def shrink(builder: Builder, name: str, flat_part: Any) -> None:
        if not position:
            informed = builder.vector("implied_directions", pm.Normal, values.size, sigma=spread)
            position.append(pt.dot(vectors * unit, informed))
            if values.size < size:
                rest = np.sqrt(time) * builder.vector("uninformed_directions", pm.Normal, size)
                position[0] += rest - pt.dot(vectors, pt.dot(vectors.T, rest))
        builder.place_white(name, position[0][reading.coordinates.shrunk_slices[name]], flat_part)

    return _with_held_values(reading, shrink)


def reference(reading: Reading, centered: bool) -> tuple[pm.Model, str | None]:
    """The reference model, and the name of its log scale if it has one.

    Shrunk variables without a scale of their own share a free one, uniform in the effective
    degrees of freedom. Every other variable keeps the user's prior.
    """
    builder, roles, variables = Builder(reading), reading.roles, reading.variables
    label = scale = None
    if reading.marginal.has_scale:
        values, counts = reading.marginal.spectrum
        label = builder.fresh("log_prior_scale")
        with builder.model:
            # The derivative of s²λ / (1 + s²λ) in log s is a logistic density.
            parts = pm.Logistic.dist(-0.5 * np.log(values), 0.5)
            if values.size > 1:
                log_scale = pm.Mixture(label, counts / counts.sum(), parts)
            else:
                log_scale = pm.Logistic(label, -0.5 * np.log(values[0]), 0.5)
        scale = pt.exp(log_scale)
    kept: list[str] = []

    def flat_part(name: str) -> Expression:
        return builder.vector(f"{name}_flat", pm.Flat, reading.coordinates.null[name].shape[1])

    for name in reading.graph.free:
        if name in variables.fixed:
            builder.define(name, variables.fixed[name])
        elif name in roles.shrunk and name not in roles.own_scale:
            builder.shrink(name, scale, flat_part, centered)
        elif name in roles.own_scale and not centered and _is_plain_normal(variables.priors[name]):
            builder.uncenter(name)
        elif name not in variables.unused:
            builder.keep(name)
            kept += variables.attached.get(name, [])
    return builder.finish(kept), label


def _is_plain_normal(prior: Prior) -> bool:
    return isinstance(prior, LocationScale) and prior.gaussian and bool(prior.spread_parents)


def tempered(
    reading: Reading, prior_power: float, likelihood_power: float, centered: bool
) -> pm.Model:
    """The user's model with its prior and its likelihood each raised to a power."""
    builder, variables = Builder(reading), reading.variables
    for name in reading.graph.free:
        if name in variables.fixed:
            builder.define(name, variables.fixed[name])
        elif name in variables.priors and not centered and _is_plain_normal(variables.priors[name]):
            builder.uncenter(name)
        elif name in variables.priors:
            builder.keep(name)
    model = builder.finish(
        [each for name in variables.priors for each in variables.attached.get(name, [])]
    )
    if (prior_power, likelihood_power) != (1, 1):
        prior = pt.add(*(each.log_prior for each in variables.priors.values()))
        terms: list[Expression] = [
            o.term if o.rv is None else pm.logp(o.rv, o.data, warn_rvs=False)
            for o in variables.outcomes
        ]
        with model:
            # As data, so that every pair of powers shares one compiled function.
            extra = pm.Data(
                builder.fresh("extra_powers"), np.array([prior_power, likelihood_power]) - 1.0
            )
            both = builder.copy(pt.stack([prior, pt.add(*(term.sum() for term in terms))]))
            pm.Potential(builder.fresh("tempering"), extra @ both)
    return model


def initial_values(reading: Reading, model: pm.Model, log_scale: str | None) -> dict[str, Array]:
    """Where chains of ``model`` start: near the fit, since a curve's start may be far from it."""
    density = reading.marginal
    scale = density.split(reading.marginal_mode)[1]
    fit = density.conditional(reading.held, scale)
    values = reading.values(fit.state.fitted, fit.state.position * fit.factors)
    priors, free = reading.variables.priors, {rv.name for rv in model.free_RVs}
    found = {name: values[name] for name in priors if name in free}
    for name in set(reading.roles.shrunk) - free:
        prior = priors[name]
        if f"{name}_unconstrained" in free:
            found[f"{name}_unconstrained"] = prior.forward(values[name], values)
    return found | ({log_scale: np.log(scale)} if log_scale else {})
