"""Whether a fit's residuals hold a pattern."""

import numpy as np
from scipy import special

from ..linalg.matrices import TINY, Array
from ..problem.state import State

_MOST_COLUMNS = 50


def curvature_p_value(state: State) -> float:
    """A score test, robust to the noise model, for curvature that the predictor leaves out.

    The alternatives are the square and cube of the predictor (Ramsey 1969) and the squares of
    the design's first columns. It is 1 where there is too little to test.
    """
    likelihood, jacobian = state.problem.likelihood, state.jacobian
    width = jacobian.fitted.shape[1] + jacobian.shrunk.shape[1]
    if not (likelihood.scalar and likelihood.has_sampler) or width > min(likelihood.rows / 5, 2000):
        return 1.0
    curvature, information = state.curvature, state.curvature.information
    columns = jacobian.shrunk @ np.eye(information.size, min(information.size, _MOST_COLUMNS))
    eta = _standardized(state.eta[:, None])
    extra = np.hstack([eta**2, eta**3, _standardized(columns) ** 2]).T
    weighted = extra * information.root**2
    explained = information.push(curvature.apply(np.reciprocal, information.pull(weighted)))
    fitted = jacobian.fitted @ information.fitted_root
    left = extra - explained - weighted @ fitted @ fitted.T
    left = left[np.linalg.norm(left, axis=1) > 1e-6 * np.linalg.norm(extra, axis=1)]
    terms = (left * likelihood.score(state.eta)).T
    if terms.size == 0:
        return 1.0
    solution, _, rank, _ = np.linalg.lstsq(terms, np.ones(len(terms)), rcond=1e-7)
    return float(special.chdtrc(max(rank, 1), np.sum(terms @ solution)))


def _standardized(columns: Array) -> Array:
    return np.asarray((columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), TINY))
