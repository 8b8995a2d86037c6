"""All the scales of a generalised linear model at once, as matrix products."""

import numpy as np

from ..linalg.matrices import TINY, Array, batches, times
from ..problem.curvature import Eigen
from ..problem.problem import Problem

_PASSES = 40  # A scale that needs more is quicker by Newton's method, which takes it over.
_MEMORY = 6  # Past steps in the acceleration: more only make it ill-conditioned.
_TOLERANCE = 1e-12  # On the squared distance to the mode in posterior standard deviations.
_BATCH_ENTRIES = 8_000_000  # Of the predictors worked on at once: 64 MB.
_LEAST_BATCH = 4  # Fewer scales gain nothing from a matrix product.
_WEIGHT_ROWS = 2000  # A sample that gives the mean Fisher weight to a few percent.
_WEIGHT_RANGE = (1e-8, 1e8)  # Keeps the preconditioner finite where the weights vanish.
_RIDGE = 1e-10  # On the mixing weights, whose past steps become collinear near the mode.


def solve_together(problem: Problem, scales: Array) -> tuple[Array, Array, Array]:
    """Fitted coordinates, positions and convergence at each scale.

    The eigendecomposition at the start preconditions every scale, rescaled by how the mean
    Fisher weight has changed there, and Anderson acceleration supplies the rest.
    """
    stride = max(_BATCH_ENTRIES // problem.likelihood.size, _LEAST_BATCH)
    parts = [_solve(problem, scales[part]) for part in batches(scales.size, stride)]
    fitted, positions, converged = (np.concatenate(each) for each in zip(*parts, strict=True))
    return fitted, positions, converged


def _solve(problem: Problem, scales: Array) -> tuple[Array, Array, Array]:
    start, likelihood = problem.start, problem.likelihood
    curvature = start.curvature
    assert isinstance(curvature, Eigen)
    info, q = curvature.information, start.fitted.size
    values = np.concatenate([np.ones(q), curvature.values])
    prior = np.hstack([np.zeros((scales.size, q)), np.outer(scales**-2.0, curvature.counts)])
    stride = likelihood.rows // _WEIGHT_ROWS + 1
    sample, places = likelihood.take(np.arange(0, likelihood.rows, stride))

    def mean_weight(eta: Array) -> Array:
        weights = [b.family.weight(part) for b, part in sample.split(eta[:, places])]
        return np.asarray(sum(np.abs(w).reshape(len(eta), -1).sum(axis=1) for w in weights))

    def unpack(points: Array) -> tuple[Array, Array]:
        positions = curvature.expand(points[:, q:])
        fitted = start.fitted + points[:, :q] @ info.fitted_root.T - positions @ info.coupling.T
        return fitted, positions

    first = np.concatenate([np.zeros(q), curvature.project(start.score)])
    base, weight = mean_weight(start.eta[None]), np.ones(scales.size)
    points, gradients = np.zeros_like(prior), np.tile(first, (scales.size, 1))
    steps = gradients / (values + prior)
    moves, changes = np.zeros((2, scales.size, _MEMORY, values.size))
    converged = np.zeros(scales.size, bool)
    for turn in range(_PASSES):
        live = np.flatnonzero(~converged)
        if live.size == 0:
            break
        trial = points[live] + steps[live]
        eta = problem.predictor(*unpack(trial))
        residuals = likelihood.score(eta)
        on_fitted = residuals @ info.jacobian.fitted
        on_shrunk = times(info.jacobian.shrunk.T, residuals) - on_fitted @ info.coupling
        gradient = np.hstack([on_fitted @ info.fitted_root, curvature.project(on_shrunk)])
        gradient -= prior[live] * trial
        # An overshoot turns the slope along the step well past zero: go back half way.
        slope = np.vecdot(gradients[live], steps[live])
        fine = np.vecdot(gradient, steps[live]) >= -np.abs(slope)
        steps[live[~fine]] /= 2
        live, trial, gradient = live[fine], trial[fine], gradient[fine]
        if live.size == 0:
            continue
        weight[live] = np.clip(mean_weight(eta)[fine] / base, *_WEIGHT_RANGE)
        moves[live, turn % _MEMORY] = steps[live]
        changes[live, turn % _MEMORY] = gradient - gradients[live]
        points[live], gradients[live] = trial, gradient
        inverse = 1 / (weight[live, None] * values + prior[live])
        steps[live] = _accelerated(gradient, inverse, moves[live], changes[live])
        left = np.maximum(np.vecdot(gradient, inverse * gradient), np.vecdot(steps[live], gradient))
        converged[live] = left < _TOLERANCE
    return (*unpack(points + steps * converged[:, None]), converged)


def _accelerated(gradient: Array, inverse: Array, moves: Array, changes: Array) -> Array:
    """The Anderson step, or the plain preconditioned one where that would lead downhill."""
    norms = np.sqrt(np.sum(changes**2 * inverse[:, None], axis=-1, keepdims=True)) + TINY
    moves, changes = moves / norms, changes / norms
    weighted = changes * inverse[:, None]
    normal = weighted @ changes.mT + _RIDGE * np.eye(_MEMORY)
    mix = np.linalg.solve(normal, weighted @ gradient[..., None])[..., 0]
    step = inverse * (gradient - np.vecmat(mix, changes)) - np.vecmat(mix, moves)
    return np.where(np.vecdot(step, gradient)[:, None] > 0, step, inverse * gradient)
