"""Keeping the fitted coordinates at their maximum, given the shrunk ones."""

from collections import deque

import numpy as np

from ..linalg.line_search import SUFFICIENT_GAIN, backtrack
from ..linalg.matrices import Array
from ..linalg.secant import corrected
from .information import Information
from .likelihood import Likelihood
from .predictors import Predictor

_MOST_STEPS = 200  # From far out on a log link, a step gains only about one unit.
_CONVERGED = 1e-12  # The Newton decrement that leaves a millionth of a standard error.
_TRUSTED = 1e-6  # Below this decrement the quadratic model is safe, and needs no test.
_NEGLIGIBLE = 1e-9  # A gain that the rounding of the log-likelihood would hide.
_FAR, _OLDEST = 0.05, 8  # The decrement, and the number of steps, that put weights out of date.
_QUADRATIC, _MEMORY = 1.0, 4  # Below this decrement, so many secants hold for the next step.
_BLOCKED = 1e-4  # A step cut to this share has met a corner or a boundary.


def profile(
    predictor: Predictor, likelihood: Likelihood, fitted: Array, position: Array, eta: Array
) -> tuple[Array, Array]:
    """The fitted coordinates and the predictor after Fisher scoring from ``fitted`` and ``eta``.

    Secant corrections make up for weights that are not the observed ones, or are a little old.
    """

    def attempt(length: float) -> Array | None:
        moved = predictor.shifted(eta, fitted, position, length * step)
        expected = length * decrement
        trusted = decrement < _TRUSTED or expected < _NEGLIGIBLE
        enough = trusted or likelihood.loglik(moved) >= loglik + SUFFICIENT_GAIN * expected
        return moved if enough else None

    previous, gradient, length = np.inf, np.zeros(fitted.size), 1.0
    step, history = np.zeros(fitted.size), deque[tuple[Array, Array]](maxlen=_MEMORY)
    for turn in range(_MOST_STEPS if fitted.size else 0):
        jacobian = predictor.fitted_jacobian(fitted, position)
        before, gradient = gradient, likelihood.score(eta) @ jacobian.fitted
        if previous > _FAR or turn % _OLDEST == 0:
            root = Information(jacobian, likelihood.root(eta)).fitted_root
        if previous > _QUADRATIC or length < 1:
            history.clear()
        elif step @ (before - gradient) > 0:
            history.append((step, before - gradient))
        step = corrected(gradient, history, (root @ root.T).__matmul__)
        if not np.isfinite(decrement := float(gradient @ step)):
            break
        loglik = 0.0 if decrement < _TRUSTED else likelihood.loglik(eta)
        if (accepted := backtrack(attempt)) is None:
            break
        eta, length = accepted
        fitted = fitted + length * step
        left = decrement * min(decrement / previous, 1.0) if turn and length == 1 else decrement
        if left < _CONVERGED or (length < _BLOCKED and length * decrement < _NEGLIGIBLE):
            break
        previous = decrement
    return fitted, eta
