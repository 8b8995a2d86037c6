"""Which centred normal prior an iterate amounts to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..linalg.matrices import Array
from ..problem.curvature import Eigen
from ..problem.state import State

_BELOW = 5  # How far under the log of the time the search for the log variance begins.
_FLAT = 1e8  # It ends at this multiple of the worst known direction's sampling variance.
_GRIDS = (61, 21, 21, 21)  # Points of each grid. The last has steps of a few in ten thousand.


def nearest_normal_scale(state: State) -> Any:
    """The scale whose mode is nearest to ``state``, in that posterior's standard deviations.

    The mode is taken one Newton step away, which is exact for a Gaussian linear model.
    ``state`` may be a batch whose times differ.
    """
    time = np.asarray(state.time, float)
    if not np.any(time > 0) or state.curvature.values.size == 0:
        return np.zeros(np.shape(state.loglik))[()]
    distance = _squared_distance(state)
    widest = np.log(_FLAT / state.curvature.values.min())
    low = np.broadcast_to(np.log(np.where(time > 0, time, 1.0)), np.shape(state.loglik))
    low = np.minimum(low, widest) - _BELOW
    center, reach = (low + widest) / 2, (widest - low) / 2
    for span in (np.linspace(-1, 1, count) for count in _GRIDS):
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
    overlaps = [m.expand(np.eye(m.values.size)) @ vectors.T * m.coefficients[:, None] for m in pair]

    def krylov(variances: Array) -> Array:
        gains = (1 / (m.values + 1 / variances[:, None]) for m in pair)
        by_score, by_position = map(np.matmul, gains, overlaps, strict=True)
        cross = by_score[:, 1] + by_position[:, 0]
        return np.abs(by_score[:, 0] - cross / variances + by_position[:, 1] / variances**2)

    return krylov
