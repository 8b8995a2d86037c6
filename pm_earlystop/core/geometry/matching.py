"""Which centred prior an iterate amounts to, and how closely."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..linalg.matrices import Array
from ..problem.curvature import Eigen
from ..problem.state import State
from .entropy import EntropicState

_SPAN = np.linspace(-1, 1, 21)


def matched_scale(state: State) -> Any:
    """The scale whose MAP is nearest to ``state``, in that posterior's standard deviations.

    The MAP is taken one Newton step away, which is exact for a Gaussian linear model.
    ``state`` may be a batch whose times differ. Where the curvature is not to be had, the
    first-order theory answers.
    """
    time = np.asarray(state.time, float)
    if not (state.inspectable and state.problem.affordable):
        return np.sqrt(time)[()]
    if not np.any(time > 0) or state.curvature.values.size == 0:
        return np.zeros(np.shape(state.loglik))[()]
    distance = _squared_distance(state)
    widest = np.log(1e8 / state.curvature.values.min())
    low = np.broadcast_to(np.log(np.where(time > 0, time, 1.0)) - 5, np.shape(state.loglik))
    low = np.minimum(low, widest - 5)
    center, reach = (low + widest) / 2, (widest - low) / 2
    for span in (np.linspace(-1, 1, 61), _SPAN, _SPAN, _SPAN):
        grid = center[..., None] + reach[..., None] * span
        best = np.argmin(distance(np.exp(grid)), axis=-1)
        center = np.take_along_axis(grid, best[..., None], -1)[..., 0]
        reach = reach * (span[1] - span[0])
    return np.where(time > 0, np.exp(center / 2), 0.0)[()]


def _squared_distance(state: State) -> Callable[[Array], Array]:
    curvature = state.curvature
    if isinstance(curvature, Eigen):
        score = curvature.project(state.score)[..., None, :]
        position = curvature.project(state.position)[..., None, :]

        def exact(variances: Array) -> Array:
            precisions = 1 / variances[..., None]
            squares = (score - position * precisions) ** 2 / (curvature.values + precisions)
            return np.asarray(squares.sum(axis=-1))

        return exact
    # Both Krylov spaces together hold the answer at every scale.
    pair = state.components, curvature.components(state.position, state.time)
    vectors = np.stack([state.score, state.position])
    overlaps = [
        (m.expand(np.eye(m.values.size)) @ vectors.T * m.coefficients[:, None]) for m in pair
    ]

    def krylov(variances: Array) -> Array:
        by_score, by_position = (
            1 / (m.values + 1 / variances[:, None]) @ overlap
            for m, overlap in zip(pair, overlaps, strict=True)
        )
        cross = by_score[:, 1] + by_position[:, 0]
        return np.abs(by_score[:, 0] - cross / variances + by_position[:, 1] / variances**2)

    return krylov


def distance(mode: State, position: Array) -> float:
    """The root mean square distance of ``position`` from a mode, in its posterior's sds.

    The mode's time is its prior's variance, and the mean is over the informed directions.
    """
    if mode.time == 0:
        return 0.0
    problem = mode.problem
    if isinstance(mode, EntropicState):
        # In square roots, which stay meaningful where either image is near zero.
        gap = 2 * np.sqrt(mode.problem.weights) * (np.sqrt(position) - np.sqrt(mode.position))
        squares = (
            2
            * problem.likelihood.divergence(mode.eta[None], mode.problem.mean(position)[None])[0, 0]
        )
    else:
        gap = position - mode.position
        squares = gap @ (problem.start if problem.quadratic else mode).information(gap)
    directions = (
        problem.start.curvature.rank
        if problem.factorized
        else min(gap.size, problem.likelihood.size)
    )
    return float(np.sqrt(max(squares + gap @ gap / mode.time, 0.0) / max(directions, 1.0)))
