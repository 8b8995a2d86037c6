"""The entropy prior, for a mean that is a non-negative linear function of positive variables."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from ...core.errors import ModelError
from ...core.families.continuous import Normal
from ...core.families.counts import Poisson
from ...core.geometry.entropy import Entropy
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, evenly_spaced
from ...core.path.method import Method
from ...core.path.methods.em import ExpectationMaximization
from ...core.problem.predictors import Affine
from ...core.problem.problem import Problem
from ..graph.distributions import entropy_prior, is_entropy_prior
from ..graph.given import listed
from ..graph.graph import OpaqueGraph, flowing_into
from ..outcomes.family import FamilyOutcome
from ..priors.prior import Context, LocationScale, Prior, Values
from ..problem.coordinates import Coordinates
from ..problem.data_checks import check_outcomes
from ..problem.design import design_of
from ..problem.problems import Problems
from ..problem.reading import Reading
from ..rebuild.builder import Builder
from ..roles.roles import Roles
from ..roles.variables import Variables, dependence
from ..tape.derivatives import Order
from ..tape.operators import LinearOp
from .prior import CenteredPrior

_RAKING_STEP = 0.05  # One full step of EM nearly solves a raking model, which would leave no path.
_PROBED_COLUMNS = 7  # Of an operator, whose entries cannot all be seen.
_ROUNDING = 1e-9  # Of the largest entry: an FFT leaves negative ones this small.
_IMPOSSIBLE = 1e50  # A chi-squared that only a count over a mean of zero can give.


class _Natural(LocationScale):
    """The stand-in under which a variable's coordinates are its own values."""

    description = "entropy"
    takes_start = False


class EntropyPrior(CenteredPrior):
    """The entropy prior on the positive variables of the mean. All others are as given."""

    def read_by_default(
        self, variables: Variables, shrink: Any, seed: int, known: Any
    ) -> Reading | None:
        """Poisson image and raking models."""
        counts = [o for o in variables.of_kind(FamilyOutcome) if o.form.build is Poisson]
        marked = _operators(variables) or _has_entropy_prior(variables)
        suits = len(counts) == len(variables.outcomes) and marked and not _obstacle(variables)
        return self.read(variables, shrink, seed, known) if suits and shrink is None else None

    def default_method(self, variables: Variables) -> Method:
        raking = _has_entropy_prior(variables) and not _has_convolution(variables)
        return ExpectationMaximization(_RAKING_STEP if raking else 1.0)

    def read(self, variables: Variables, shrink: Any, seed: int, known: Any) -> Reading:
        if shrink is not None:
            raise ModelError(
                "EM and the entropy prior shrink every variable of the mean. Use held, not shrink."
            )
        if reason := _obstacle(variables):
            raise ModelError(
                f'EM and the entropy prior do not suit this model: {reason}. Use method="flow" '
                'and prior="normal".'
            )
        graph, point, names = variables.graph, variables.point, _in_the_mean(variables)
        if unknown := sorted(graph.reaching(variables.shapes) & variables.priors.keys()):
            raise ModelError(
                f"The entropy prior needs a known noise. Give it with held={{{unknown[0]!r}: ...}}."
            )
        priors = dict(variables.priors)
        for name in names:
            context = Context(graph, replace(graph.free[name], transform=None), point)
            priors[name] = _Natural(context, pt.zeros(()), pt.ones(()))
        observed = variables.of_kind(FamilyOutcome)
        outcomes = [replace(each, link="identity", layout=each.data.shape) for each in observed]
        natural = replace(variables, priors=priors, outcomes=outcomes)
        others = [name for name in priors if name not in names]
        roles = Roles(natural, [], names, [], others, [], set(), True, predictor_is_held=False)
        coordinates = Coordinates(roles)
        check_outcomes(coordinates.tapes)
        center = np.concatenate([point[name].ravel() for name in names], dtype=float)
        problems = Problems(coordinates, design_of(coordinates), Entropy(center), seed)
        problem = problems.problem(coordinates.initial)
        _check_not_negative(problem)
        return Reading(problems, coordinates.initial, problem)

    def _weights(self, reading: Reading, name: str) -> Array:
        part = reading.coordinates.shrunk_slices[name]
        weights = cast(Entropy, reading.problem.geometry).weights[part]
        return weights.reshape(reading.variables.point[name].shape)

    def declare(self, builder: Builder, name: str, scale: float) -> None:
        start = builder.reading.variables.point[name]
        if scale == 0:
            builder.define(name, start)
            return
        with builder.model:
            weights = self._weights(builder.reading, name) / scale**2
            builder.bind(name, entropy_prior(name, start, weights, dims=builder.dims.get(name)))


def _operators(variables: Variables) -> list[LinearOp]:
    nodes = (each.owner for each in flowing_into(variables.locations) if each.owner)
    return [node.op for node in nodes if isinstance(node.op, LinearOp)]


def _has_convolution(variables: Variables) -> bool:
    return any(op.layout is None for op in _operators(variables))


def _has_entropy_prior(variables: Variables) -> bool:
    return any(is_entropy_prior(prior.free.rv) for prior in variables.priors.values())


def is_image_model(variables: Variables) -> bool:
    """Whether an operator acts on a picture or a signal, as opposed to a design on slopes."""
    operators = _operators(variables)
    if not operators or _has_entropy_prior(variables):
        return _has_convolution(variables)
    pictured = any(variables.point[name].ndim > 1 for name in _in_the_mean(variables))
    return pictured or any(not o.layout or matrices.is_operator(o.operator(())) for o in operators)


def _in_the_mean(variables: Variables) -> list[str]:
    return variables.in_order(variables.graph.reaching(variables.locations))


def _is_positive(prior: Prior, point: Values) -> bool:
    """Whether its range is exactly the positive numbers."""
    if prior.free.transform is None or prior.shape != point[prior.name].shape:
        return False
    return bool(np.allclose(prior.backward(np.ones((1,) * len(prior.shape)), point), np.e))


def _obstacle(variables: Variables) -> str | None:
    """Why the entropy geometry does not fit this model."""
    if isinstance(variables.graph, OpaqueGraph):
        return "its mean could not be read as a matrix"
    for outcome in variables.outcomes:
        if not (isinstance(outcome, FamilyOutcome) and outcome.form.build in (Poisson, Normal)):
            return f"`{outcome.name}` is neither Poisson nor Normal"
    if not (names := _in_the_mean(variables)):
        return "no free variable sets the mean"
    for name in names:
        if not _is_positive(variables.priors[name], variables.point):
            return f"`{name}` does not have a prior on the positive numbers, such as HalfFlat"
    for outcome in variables.outcomes:
        if dependence(variables, outcome.locations[0], names).order != Order.AFFINE:
            return f"the mean of `{outcome.name}` is not linear in {listed(names)}"
    return None


def _check_not_negative(problem: Problem) -> None:
    assert isinstance(problem.predictor, Affine)
    operator, size = problem.predictor.slopes.shrunk, problem.predictor.n_shrunk
    if matrices.is_operator(operator):
        # The images of a few scattered points show the signs of a typical column.
        points = np.zeros(size)
        points[evenly_spaced(size, _PROBED_COLUMNS)] = 1.0
        entries = operator @ points
    else:
        entries = operator.data if sparse.issparse(operator) else operator
    if not np.isfinite(entries).all() or not np.isfinite(problem.predictor.offset).all():
        raise ModelError(
            "The operator or background holds NaN or infinity. Mask or fill in those pixels."
        )
    negative_background = problem.predictor.offset.min() < 0 and not problem.likelihood.quadratic
    if entries.min(initial=0.0) < -_ROUNDING * entries.max(initial=0.0) or negative_background:
        raise ModelError(
            "EM and the entropy prior need an operator and a background with no negative entries. "
            'Clip the kernel at zero, or use method="flow".'
        )
    if not np.isfinite(problem.start.loglik) or problem.start.chi2 > _IMPOSSIBLE:
        raise ModelError(
            "Some counts are positive where the mean is always zero. Mask them or add a background."
        )
