"""Refusing starts from which no iteration can work, by the name of the cause."""

from itertools import islice
from typing import NoReturn

import numpy as np

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.path.methods.flow import GradientFlow
from ...core.problem.predictors import Jacobian
from ...core.problem.problem import Problem
from ..graph.given import listed
from ..problem.coordinates import Coordinates
from ..problem.data_checks import refuse_missing_predictors
from ..tape.duals import block_of

_FIRST_ITERATES = 4  # Some starts free themselves, and do so within these.
_NUDGE, _FITTED_NUDGE = 1e-3, 1e-6  # In standard errors and prior sds: too small to leave a basin.
_PARALLEL = 1e-12  # The angle within which two columns are multiples of each other.
_ROUNDED = 1e-3  # Twins that part by less than this share of the nudge's effect did so by rounding.


def is_sound(problem: Problem, fitted: Array, position: Array) -> bool:
    """Whether the likelihood and its gradient are finite at a point."""
    if not np.isfinite(problem.likelihood.loglik(problem.predictor(fitted, position))):
        return False
    jacobian = problem.predictor.jacobian(fitted, position)
    return matrices.is_finite(jacobian.shrunk) and bool(np.isfinite(jacobian.fitted).all())


def refuse_start(coordinates: Coordinates, problem: Problem) -> NoReturn:
    """Refuse a start whose likelihood or gradient is not finite."""
    variables = coordinates.roles.variables
    zeros = np.zeros(problem.predictor.n_fitted), np.zeros(problem.predictor.n_shrunk)
    parts = problem.likelihood.split(problem.predictor(*zeros))
    moving = variables.graph.whole_names(coordinates.roles.moving)
    for outcome, (block, part) in zip(variables.outcomes, parts, strict=True):
        if not np.isfinite(block.family.log_density(block.y, part)).all():
            refuse_missing_predictors(variables, outcome)
            raise ModelError(
                f"The log-likelihood of `{outcome.name}` is not finite at the start. Check that "
                "its scale is positive and its mean is in range there, or give another start "
                f"for {listed(moving)} with start={{...}}."
            )
    for outcome in variables.outcomes:
        refuse_missing_predictors(variables, outcome)
    frame = coordinates.frame(coordinates.initial)
    duals = variables.graph.by_input(frame.duals(frame.zeros()))
    outputs = variables.graph.linearize(coordinates.tapes.predictors, duals)
    blocks = {name: block_of(outputs, name, root.shape[1]) for name, root in frame.roots.items()}
    names = [name for name, block in blocks.items() if not matrices.is_finite(block)]
    names = variables.graph.whole_names(names or blocks)
    raise ModelError(
        f"The gradient of the log-likelihood in {listed(names)} is not finite at the start. "
        f"Give another start with start={{{names[0]!r}: ...}}."
    )


def stuck_variables(coordinates: Coordinates, problem: Problem) -> list[str]:
    """The variables at a saddle or a symmetry that the iteration would never leave.

    There, some parameters have no effect, or the same effect as others, and would differ
    after the least nudge. A few steps are taken first, since some starts free themselves.
    """
    *_, state = islice(GradientFlow().iterate(problem), _FIRST_ITERATES)
    rng = np.random.default_rng(0)
    reach = _NUDGE / np.sqrt(np.maximum(state.information.diagonal, 1.0))
    nudged = problem.predictor.jacobian(
        state.fitted + _FITTED_NUDGE * rng.standard_normal(state.fitted.size),
        state.position + reach * rng.standard_normal(reach.size),
    )
    now, apart = _angles(state.jacobian), _angles(nudged)
    stuck = np.isnan(now) & ~np.isnan(apart)
    for left, right in (_twins(now), _twins(_angles(problem.start.jacobian))):
        gaps = np.abs(now[left] - now[right]), np.abs(apart[left] - apart[right])
        tied = (gaps[1] >= _PARALLEL) & (gaps[0] < np.maximum(_ROUNDED * gaps[1], _PARALLEL))
        stuck[left[tied]] = stuck[right[tied]] = True
    return [name for name, part in coordinates.shrunk_slices.items() if stuck[part].any()]


def refuse_saddle(names: list[str]) -> NoReturn:
    raise ModelError(
        f"The start is a saddle point for {listed(names)}: the gradient is zero there, or the "
        "same for parameters that should differ, so no iteration can leave it. Give a start "
        f"that breaks the symmetry, as in start={{{names[0]!r}: ...}}, or give none."
    )


def _angles(jacobian: Jacobian) -> Array:
    """Alike for shrunk columns that are multiples of each other, and NaN for a column of zeros."""
    probes = np.random.default_rng(1).standard_normal((2, jacobian.shrunk.shape[0]))
    first, second = matrices.times(jacobian.shrunk.T, probes)
    if len(jacobian.fitted) == 1:
        return np.where(first == 0, np.nan, np.arange(first.size))
    return np.asarray(np.arctan(first / second))


def _twins(angles: Array) -> tuple[Array, Array]:
    order = np.argsort(angles)
    tied = np.abs(np.diff(angles[order])) < _PARALLEL
    return order[:-1][tied], order[1:][tied]
