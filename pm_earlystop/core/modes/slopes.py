"""The slopes of the marginal density of a linear predictor's hyperparameters, from one fit.

With the mode ``x``, the Jacobian ``J``, the weights ``W`` and the covariance ``Σ``, a change of
the hyperparameters changes the log evidence by

    d loglik(x) - tr(Σ J' W dJ) - Σᵢ vᵢ dWᵢ / 2,

where ``v`` are the rows' variances, and ``dW`` includes the mode's own move. Only the design and
the rows' terms are differenced, so no further mode or factorisation is needed.
"""

from typing import NamedTuple

import numpy as np

from ..errors import ModelError
from ..linalg import matrices
from ..linalg.matrices import TINY, Array, times
from .marginal import GaussianMarginal, Marginal
from .newton import Conditional

_STEP = 1e-7  # About the root of the rounding, which balances the two errors of a difference.
_PRIOR_STEP = 1e-4  # The same for a second difference.
_MOST_ENTRIES = 50_000_000  # Of the rows' changes, for all hyperparameters together: 400 MB.


class Slopes(NamedTuple):
    gradient: Array
    information: Array
    """The average of the observed and the expected information (Gilmour and others, 1995)."""
    moves: Array
    """How the mode's position follows each hyperparameter, in rows."""


def has_slopes(density: Marginal) -> bool:
    """Whether `slopes` serves it, and a closed form does not."""
    problem, count = density.base, density.anchor.size + 1
    likelihood = problem.likelihood
    if isinstance(density, GaussianMarginal):
        return False
    if not (problem.affine and likelihood.scalar) or count * likelihood.size > _MOST_ENTRIES:
        return False
    return problem.start.jacobian.information is None and problem.start.precision(1.0).has_spread


def slopes(density: Marginal, point: Array, fit: Conditional) -> Slopes:
    """At ``point``, where ``fit`` is the conditional one. An entry past the held is the scale."""
    state, precision, count = fit.state, fit.precision, density.anchor.size
    info, likelihood = state.information, state.likelihood
    weights, score = info.root**2, likelihood.score(state.eta)
    rows, covariances, variances = likelihood.pointwise(state.eta), *precision.row_covariances()
    weighted = matrices.scale_rows(weights, covariances)
    traces = matrices.entrywise(weighted, state.jacobian.shrunk).sum(axis=0)
    pull, here = times(state.jacobian.shrunk.T, score), fit.unscaled
    gradient, changes, moves = np.empty(point.size), np.empty((point.size, score.size)), []
    for k in range(point.size):
        if k < count:
            step = _STEP * (1 + abs(point[k]))
            there = density.hyper.problem(point[:count] + step * (np.arange(count) == k))
        else:
            step, there = _STEP, here
        factors = fit.factors * np.exp(step * (k == count) * density.hyper.scaled)
        jacobian = there.predictor.jacobian(state.fitted, state.position)
        if not np.array_equal(jacobian.fitted, state.jacobian.fitted):
            raise ModelError("a fitted coordinate's column follows the held values")
        eta = there.predictor(state.fitted, factors * state.position)
        new_pull = factors * times(jacobian.shrunk.T, score)
        new_traces = factors * matrices.entrywise(weighted, jacobian.shrunk).sum(axis=0)
        residual = there.likelihood.score(eta) - score
        move = precision.solve(new_pull - pull + info.pull(residual))
        gain = np.sum(there.likelihood.pointwise(eta) - rows) - np.sum(new_traces - traces)
        gain -= there.likelihood.penalty(eta) - state.penalty
        if not likelihood.quadratic:
            eta = eta + info.push(move) + state.jacobian.fitted @ info.fitted_step(residual)[0]
        gradient[k] = (gain - variances @ (there.likelihood.root(eta) ** 2 - weights) / 2) / step
        working = precision.variance * times(state.jacobian.shrunk, new_pull - pull)
        changes[k] = (weights * working - residual) / step
        moves.append((factors * (state.position + move) - fit.position) / step)
    pulled, fitted = info.pull(changes), changes @ info.fitted_rows
    changes /= np.maximum(info.root, TINY**0.25)
    information = changes @ changes.T - fitted @ fitted.T - pulled @ precision.solve(pulled).T
    prior_gradient, prior_curvature = _prior_slopes(density, point)
    information = (information + information.T) / 4 + np.diag(prior_curvature)
    return Slopes(gradient + prior_gradient, information, np.array(moves))


def _prior_slopes(density: Marginal, point: Array) -> tuple[Array, Array]:
    steps, here = _PRIOR_STEP * (1 + np.abs(point)), density.log_prior(point)
    up, down = (
        np.array([density.log_prior(point + s * e) for e in np.diag(steps)]) for s in (1, -1)
    )
    return (up - down) / (2 * steps), np.maximum(2 * here - up - down, 0.0) / steps**2
