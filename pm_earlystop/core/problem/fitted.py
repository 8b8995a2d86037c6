"""Keeping the fitted coordinates at their maximum, given the shrunk ones."""

import numpy as np

from ..linalg.line_search import SUFFICIENT_GAIN, backtrack
from ..linalg.matrices import Array
from .information import Information
from .likelihood import Likelihood
from .predictors import Predictor

_MOST_STEPS = 200  # From far out on a log link, a step gains only about one unit.
_CONVERGED = 1e-12  # The Newton decrement that leaves a millionth of a standard error.
_TRUSTED = 1e-6  # Below this decrement the quadratic model is safe, and needs no test.
_NEGLIGIBLE = 1e-9  # A gain that the rounding of the log-likelihood would hide.
_BLOCKED = 1e-4  # A step cut to this share has met a corner or a boundary.


def profile(
    predictor: Predictor, likelihood: Likelihood, fitted: Array, position: Array, eta: Array
) -> tuple[Array, Array]:
    """The fitted coordinates and the predictor after Fisher scoring from ``fitted`` and ``eta``."""

    def attempt(length: float) -> Array | None:
        moved = predictor.shifted(eta, fitted, position, length * step)
        expected = length * decrement
        trusted = decrement < _TRUSTED or expected < _NEGLIGIBLE
        enough = trusted or likelihood.loglik(moved) >= loglik + SUFFICIENT_GAIN * expected
        return moved if enough else None

    for _ in range(_MOST_STEPS if fitted.size else 0):
        information = Information(predictor.fitted_jacobian(fitted, position), likelihood.root(eta))
        step, decrement = information.fitted_step(likelihood.score(eta))
        if not np.isfinite(decrement):
            break
        loglik = 0.0 if decrement < _TRUSTED else likelihood.loglik(eta)
        if (accepted := backtrack(attempt)) is None:
            break
        eta, length = accepted
        fitted = fitted + length * step
        if decrement < _CONVERGED or (length < _BLOCKED and length * decrement < _NEGLIGIBLE):
            break
    return fitted, eta
