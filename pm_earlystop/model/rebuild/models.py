"""New PyMC models that differ from the user's only in their priors."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...core.linalg.matrices import Array
from ...core.problem.curvature import Eigen
from ..graph.graph import Expression
from ..outcomes.family import FamilyOutcome
from ..priors.prior import LocationScale, Prior
from ..problem.reading import Reading
from .builder import Builder

_LEAST_UNFITTED = 1e-16  # A direction that is fitted to rounding gets a wide prior, not a flat one.


def with_held_values(reading: Reading, shrink: Callable[[Builder, str], None]) -> pm.Model:
    """A model with held variables fixed, fitted ones flat, and shrunk ones left to ``shrink``."""
    builder, basis = Builder(reading), reading.coordinates.basis
    if not reading.coordinates.identified:
        combinations = builder.vector("fitted_combinations", pm.Flat, basis.shape[1])
        builder.combinations = pt.dot(basis, combinations)
    # A flat variable starts at zero in PyMC, which may be outside a link's range.
    links = [o.link for o in reading.variables.of_kind(FamilyOutcome) if o.link != o.form.link]
    unbounded = {"identity", "inverse", "log"}.isdisjoint(links)
    plain = reading.roles.affine and reading.coordinates.identified and unbounded
    for name, free in reading.graph.free.items():
        if name in reading.variables.unused:
            builder.keep(name)
        elif name in reading.roles.shrunk:
            shrink(builder, name)
        elif name not in reading.roles.fitted:
            builder.define(name, reading.frame.known[name])
        elif plain and free.transform is None and not builder.exempt(name)[0].size:
            builder.direct(name, pm.Flat)
        else:
            builder.place_fitted(name)
    return builder.finish()


def spectral(reading: Reading, remaining: Array, time: float) -> pm.Model:
    """The model whose MAP leaves the share ``remaining`` of each eigendirection unfitted.

    Directions that the data say nothing about get the limiting variance, ``time``.
    """
    curvature = reading.problem.start.curvature
    assert isinstance(curvature, Eigen)
    values, size = curvature.values, curvature.information.size
    # In units of the posterior sd, so that optimisers and samplers see a sphere.
    unit, spread = np.sqrt((1 - remaining) / values), np.maximum(remaining, _LEAST_UNFITTED) ** -0.5
    vectors = curvature.expand(np.eye(values.size)).T
    position: list[Expression] = []

    def shrink(builder: Builder, name: str) -> None:
        if not position:
            informed = builder.vector("implied_directions", pm.Normal, values.size, sigma=spread)
            position.append(pt.dot(vectors * unit, informed))
            if values.size < size:
                rest = np.sqrt(time) * builder.vector("uninformed_directions", pm.Normal, size)
                position[0] += rest - pt.dot(vectors, pt.dot(vectors.T, rest))
        builder.place_white(name, position[0][reading.coordinates.shrunk_slices[name]])

    return with_held_values(reading, shrink)


def reference(reading: Reading, centered: bool) -> tuple[pm.Model, str | None]:
    """The reference model, and the name of its log scale if it has one.

    Shrunk variables without a scale of their own share a free one, uniform in the effective
    degrees of freedom. Every other variable keeps the user's prior.
    """
    builder, roles, variables = Builder(reading), reading.roles, reading.variables
    label = scale = None
    if reading.marginal.has_scale:
        values, counts = reading.marginal.scale_prior.values, reading.marginal.scale_prior.counts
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

    for name in reading.graph.free:
        if name in variables.fixed:
            builder.define(name, variables.fixed[name])
        elif name in roles.scaled:
            builder.shrink(name, 1.0 if scale is None else scale, centered)
        elif name in roles.own_scale and not centered and _is_plain_normal(variables.priors[name]):
            builder.uncenter(name)
        elif name not in variables.unused:
            builder.keep(name)
            kept += variables.attached.get(name, [])
    return builder.finish(kept), label


def _is_plain_normal(prior: Prior) -> bool:
    return isinstance(prior, LocationScale) and prior.gaussian and bool(prior.spread_parents)


def tempered(reading: Reading, power: float, centered: bool) -> pm.Model:
    """The user's model with its likelihood raised to a ``power``."""
    builder, variables = Builder(reading), reading.variables
    for name in reading.graph.free:
        if name in variables.fixed:
            builder.define(name, variables.fixed[name])
        elif name in variables.priors and not centered and _is_plain_normal(variables.priors[name]):
            builder.uncenter(name)
        elif name in variables.priors:
            builder.keep(name)
    model = builder.finish([p for n in variables.priors for p in variables.attached.get(n, [])])
    if power != 1:
        loglik = pt.add(*(outcome.log_density.sum() for outcome in variables.outcomes))
        with model:
            # As data, so that every power shares one compiled function.
            extra = pm.Data(builder.fresh("extra_power"), power - 1.0)
            pm.Potential(builder.fresh("tempering"), extra * builder.copy(loglik))
    return model


def initial_values(reading: Reading, model: pm.Model, log_scale: str | None) -> dict[str, Array]:
    """Where chains of ``model`` start: near the fit, since a curve's start may be far from it."""
    if reading.problem.geometry.name != "normal":
        return {name: reading.variables.point[name] for name in reading.roles.shrunk}
    scale = reading.marginal.split(reading.marginal_mode.point)[1]
    fit = reading.marginal_fit
    values = reading.values(fit.state.fitted, fit.position)
    priors, free = reading.variables.priors, {rv.name for rv in model.free_RVs}
    initial = {name: values[name] for name in priors if name in free}
    for name in set(reading.roles.shrunk) - free:
        prior = priors[name]
        if f"{name}_unconstrained" in free:
            initial[f"{name}_unconstrained"] = prior.forward(values[name], values)
    return initial | ({log_scale: np.log(scale)} if log_scale else {})
