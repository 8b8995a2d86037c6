"""Whether the data are surprising under a prior."""

import numpy as np
from scipy import special

from ..linalg.matrices import Array

_LEAST_LEARNED = 0.05  # Of a prior's variance. Less cannot be told from Monte Carlo error.
_FURTHEST = 8.0  # A normal score beyond which distribution functions have lost their digits.


def conflict_p_value(scores: Array | None, past_bound: float, size: int) -> float:
    """The lesser of two p-values, for ``size`` elements, or NaN if there is neither.

    One is from how many standard errors ``past_bound`` the data lie, which no ``scores`` show.
    """
    beyond = np.minimum(size * special.ndtr(-past_bound), 1.0)
    return float(np.fmin(beyond, np.nan if scores is None else _in_the_tail(scores)))


def _in_the_tail(scores: Array) -> float:
    """A p-value from draws in rows, as normal scores under the prior.

    For a normal model, ``mean / √(1 - variance)`` is the estimate's distance from the prior's
    centre in prior predictive sds (Box 1980; Evans and Moshonov 2006). Bonferroni joins elements.
    """
    scores = np.clip(scores, -_FURTHEST, _FURTHEST) if np.isinf(scores).any() else scores
    z = np.abs(scores.mean(axis=0)) / np.sqrt(np.maximum(1 - scores.var(axis=0), _LEAST_LEARNED))
    return float(min(2 * z.size * special.ndtr(-z.max()), 1.0))
