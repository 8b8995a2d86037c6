"""Whether a fit's residuals hold a pattern."""

import numpy as np
from scipy import special

from ..linalg.matrices import TINY, Array
from ..problem.state import State

_MOST_COLUMNS = 50  # Squares to try. Each more spreads the test's power thinner.
_ROWS_A_COLUMN = 5  # With fewer, the statistic is far from its chi-squared law.
_WIDEST = 2000  # Columns from which projecting the design out costs more than the fit.
_EXPLAINED = 1e-6  # The share of an alternative that is left when the design already holds it.
_COLLINEAR = 1e-7  # The relative singular value below which alternatives repeat each other.


def curvature_p_value(state: State) -> float:
    """A score test, robust to the noise model, for curvature that the predictor leaves out.

    The alternatives are the square and cube of the predictor (Ramsey 1969) and the squares of
    the design's first columns. It is 1 where there is too little to test.
    """
    likelihood, jacobian = state.likelihood, state.jacobian
    width = jacobian.fitted.shape[1] + jacobian.shrunk.shape[1]
    room = min(likelihood.rows / _ROWS_A_COLUMN, _WIDEST)
    if not (likelihood.scalar and likelihood.has_sampler) or width > room:
        return 1.0
    curvature, information = state.curvature, state.curvature.information
    columns = jacobian.shrunk @ np.eye(information.size, min(information.size, _MOST_COLUMNS))
    eta = _standardized(state.eta[:, None])
    extra = np.hstack([eta**2, eta**3, _standardized(columns) ** 2]).T
    weighted = extra * information.root**2
    explained = information.push(curvature.apply(np.reciprocal, information.pull(weighted)))
    fitted = information.fitted_rows
    left = extra - explained - weighted @ fitted @ fitted.T
    left = left[np.linalg.norm(left, axis=1) > _EXPLAINED * np.linalg.norm(extra, axis=1)]
    terms = (left * likelihood.score(state.eta)).T
    if terms.size == 0:
        return 1.0
    solution, _, rank, _ = np.linalg.lstsq(terms, np.ones(len(terms)), rcond=_COLLINEAR)
    return float(special.chdtrc(max(rank, 1), np.sum(terms @ solution)))


def _standardized(columns: Array) -> Array:
    return np.asarray((columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), TINY))
