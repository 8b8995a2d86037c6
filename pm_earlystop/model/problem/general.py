"""The general route, which asks of a model only what NUTS does: a log-density and its gradient."""

import numpy as np

from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.problem.predictors import Jacobian
from ..tape.derivatives import check_dense_size
from .predictor import GraphPredictor, positive_information

_STEP = 1e-3  # In standard errors, or in prior sds if those are smaller: six digits of curvature.
_TOO_FAR = 100  # A step over which the slope turns this many times too much is taken again,
_MOST_CUT, _TRIES = 1e-3, 8  # shorter by up to this, which in all covers any raw units.


class GeneralPredictor(GraphPredictor):
    """Each row's log-density, with PyTensor's gradient and with curvature from its differences."""

    def _evaluated(self, point: Array) -> tuple[Array, Array]:
        """The rows and the gradient of their sum, at the fitted and then the shrunk coordinates."""
        coordinates, frame = self.coordinates, self.frame
        deviations = frame.deviations(coordinates.whites(*np.split(point, [self.n_fitted])))
        names = coordinates.tapes.variables.graph.free
        others = (frame.known[name] for name in names if name in frame.known)
        rows, *slopes = coordinates.tapes.general(*deviations.values(), *others)
        pairs = zip(deviations, slopes, strict=True)
        pulled = {name: matrices.times(frame.roots[name].T, np.ravel(each)) for name, each in pairs}
        return rows, np.concatenate(coordinates.gathered(pulled))

    def _differences(self, point: Array, gradient: Array, axis: int) -> tuple[Array, Array]:
        """The slopes of the rows and of the gradient along one coordinate."""
        step = _STEP * np.eye(1, point.size, axis)[0]
        for _ in range(_TRIES):
            above = self._evaluated(point + step)
            inside = np.isfinite(above[0]).all()
            turn = np.abs(step @ (above[1] - gradient)) / _STEP**2 if inside else np.inf
            if turn <= _TOO_FAR:
                break
            step *= np.fmax(turn**-0.5, _MOST_CUT)
        below = self._evaluated(point - step)
        return (above[0] - below[0]) / (2 * step[axis]), (above[1] - below[1]) / (2 * step[axis])

    def expand(self, fitted: Array, position: Array, shrunk: bool = True) -> tuple[Array, Jacobian]:
        point = np.concatenate([fitted, position])
        rows, gradient = self._evaluated(point)
        count = point.size if shrunk else fitted.size
        check_dense_size(max(rows.size, count), count)
        scores, hessian = np.zeros((rows.size, count)), np.zeros((count, count))
        for axis in range(count):
            scores[:, axis], curvature = self._differences(point, gradient, axis)
            hessian[axis] = curvature[:count]
        # The rows' slopes are approximate, but their sum is the exact gradient.
        scores = np.nan_to_num(scores, posinf=0.0, neginf=0.0)
        scores += (gradient[:count] - scores.sum(axis=0)) / rows.size
        information = positive_information(hessian, scores)
        return rows, Jacobian(scores[:, : fitted.size], scores[:, fitted.size :], information)
