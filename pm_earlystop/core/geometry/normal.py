"""The geometry of gradient steps, in which the centred prior is normal."""

from typing import Any

import numpy as np
import scipy

from ..linalg.matrices import Array
from ..modes.anderson import solve_together
from ..modes.maximum import COARSE_GROWTH, arrival, damped_maximum
from ..modes.newton import laplace, newton
from ..problem.curvature import Eigen
from ..problem.likelihood import Likelihood
from ..problem.linear_gaussian import LinearGaussian, Quadratic, evidence_bounds
from ..problem.policies import EXACT, curvature_policy
from ..problem.predictors import Affine, Predictor
from ..problem.problem import Geometry, MapPath, Problem, Progress
from ..problem.state import Iterate, State
from .matching import nearest_normal_scale

_SCALE_RANGE = (0.1, 10.0)  # In standard errors: priors that allow 1% and 99% of a direction.
_EVIDENCE_TOLERANCE = 0.03  # On the log scale: far finer than the data determine it.
_MISFIT = 3  # Standard deviations of chi-squared, from which a better mode is looked for.
_SPARE_SHARE = 0.25  # With fewer of the rows left over, the maximum says too little of dispersion.


class NormalGeometry(Geometry):
    """The geometry of whitened positions, in which scale ``s`` means the prior ``N(0, s² I)``."""

    name = "normal"
    default_rule = "residual"

    def problem(self, predictor: Predictor, likelihood: Likelihood, seed: int = 0) -> Problem:
        kind = Problem
        if isinstance(predictor, Affine) and likelihood.quadratic:
            exact = curvature_policy(predictor.slopes.shrunk) is EXACT
            kind = LinearGaussian if exact else Quadratic
        return kind(predictor, likelihood, self, seed)

    def penalty(self, problem: Problem, position: Array) -> Any:
        return np.vecdot(position, position) / 2

    def mode(self, problem: Problem, near: State, variance: float) -> tuple[State, bool]:
        if np.isinf(variance):
            assert problem.maximum is not None
            return problem.maximum, problem.maximum.ending == "converged"
        state, _, converged = newton(problem, near, variance)
        return state, converged

    def modes(self, problem: Problem, scales: Array, advance: Progress) -> MapPath:
        """All at once where the design is a matrix, and the rest by Newton's method."""
        start, inner = problem.start, np.flatnonzero((scales > 0) & np.isfinite(scales))
        if not (problem.affine and inner.size > 2 and isinstance(start.curvature, Eigen)):
            return super().modes(problem, scales, advance)
        modes = MapPath.of(scales, [start] * scales.size, scales == 0)
        fitted, positions, converged = modes.fitted, modes.positions, modes.converged
        fitted[inner], positions[inner], converged[inner] = solve_together(problem, scales[inner])
        advance(int(converged.sum()))
        order = np.argsort(scales)
        for rank in np.flatnonzero(~converged[order]):
            i, near = order[rank], problem.restore_mode(modes, order[rank - 1]) if rank else start
            state, converged[i] = self.mode(problem, near, scales[i] ** 2)
            fitted[i], positions[i] = state.fitted, state.position
            advance(1)
        return modes

    def own_mode(self, problem: Problem) -> State:
        """Newton's method can stall on a plateau of a curve that the flow crosses."""
        mode, rows = problem.mode(1.0), problem.likelihood.expected_chi2
        if problem.affine or not mode.chi2 > rows + _MISFIT * np.sqrt(2 * rows):
            return mode
        other = self.mode(problem, arrival(problem, problem.start, COARSE_GROWTH), 1.0)[0]
        return max(mode, other, key=lambda each: problem.log_posterior(each, 1.0))

    def scale_range(self, start: State) -> tuple[float, float]:
        values = start.curvature.values
        low, high = _SCALE_RANGE / np.sqrt([values.max(), values.min()] if values.size else [1, 1])
        return low, high

    def squared_distance(self, problem: Problem, mode: State, position: Array) -> float:
        gap = position - mode.position
        return float(gap @ mode.information(gap) + gap @ gap / mode.time)

    def nearest_scale(self, problem: Problem, state: State) -> Any | None:
        return nearest_normal_scale(state) if problem.budget.statistics else None

    def evidence_scale(self, problem: Problem) -> Any:
        """The scale of greatest marginal likelihood, by Laplace's method."""
        values, warm = problem.start.curvature.values, Iterate.at(problem.start)
        if values.size == 0:
            return 1.0

        def cost(log_scale: float) -> float:
            nonlocal warm
            fit = laplace(problem, np.full(warm.position.size, np.exp(log_scale)), warm)
            warm = fit.mode
            return -fit.log_evidence

        bounds, options = evidence_bounds(values), {"xatol": _EVIDENCE_TOLERANCE}
        return np.exp(scipy.optimize.minimize_scalar(cost, bounds=bounds, options=options).x)

    def maximum(self, problem: Problem, near: State) -> State:
        return damped_maximum(problem, near)

    def dispersion(self, problem: Problem) -> float:
        """Pearson's chi-squared at the maximum, over its degrees of freedom."""
        expected = problem.likelihood.expected_chi2
        spare = expected - problem.start.curvature.rank - problem.predictor.n_fitted
        if spare < _SPARE_SHARE * expected or problem.maximum is None:
            return 1.0
        return max(1.0, float(problem.maximum.chi2) / spare)
