"""Which predicts better by leave-one-out: the prior as written, or the one that a stop implies."""

from typing import Any

import numpy as np

from ...core.checks.prediction import LeftOut, can_leave_out, elpd_by_laplace, smoothed_rows
from ...core.linalg.matrices import Array
from ...core.modes.newton import laplace
from ...core.posterior.draws import Posterior
from ...core.problem.curvature import Eigen
from ...core.problem.state import State
from ...model.priors.frame import rows_of
from ..shared.job import Job

_MEDIAN_DRAWS = 100  # They give a median to an eighth of an sd.


def compared(
    job: Job, stop: State, scale: float, own: Posterior | None, pointwise: list[Array]
) -> dict[str, Any]:
    """Both elpds and the error of their difference, or nothing where rows cannot be left out."""
    problem, likelihood = job.problem, job.problem.likelihood
    if own is None or own.failure or problem.geometry.name != "normal" or not np.isfinite(scale):
        return {}
    if not can_leave_out(likelihood):
        return {}
    # Asked last, since it decomposes the curvature.
    if not (isinstance(stop.curvature, Eigen) and stop.curvature.has_rows):
        return {}
    mode = problem.geometry.mode(problem, stop, scale**2)[0] if scale else problem.start
    implied, rows = elpd_by_laplace(mode, np.float64(scale) ** 2), np.arange(likelihood.rows)
    written: Array | None = None
    roles = job.reading.roles
    if not roles.at_median and all(map(job.reading.is_standard, roles.shrunk)):
        written = _under_normal_priors(job, own)
    elif pointwise:
        rows = smoothed_rows(likelihood)
        written = LeftOut(np.hstack(pointwise)[:, rows]).elpd(np.ones(own.count))
    if written is None or not np.isfinite(gaps := written - implied[rows]).all():
        return {}
    return {
        "elpd_implied": implied.sum(),
        "elpd_written": implied.sum() + likelihood.rows * gaps.mean(),
        "elpd_difference_se": likelihood.rows * gaps.std() / np.sqrt(rows.size),
    }


def _under_normal_priors(job: Job, own: Posterior) -> Array:
    """With the held values at their posterior medians, which may be far from the fit's."""
    reading = job.reading
    held = np.median(
        [reading.coordinates.held_vector(row) for row in rows_of(own.spaced(_MEDIAN_DRAWS))], 0
    )
    problem = reading.problems.plain.problem(held) if held.size else reading.plain_problem
    if reading.problems.noise_only and not reading.problems.exempt:
        problem = reading.problem.with_outcomes(problem.likelihood)
        return elpd_by_laplace(problem.mode(1.0), 1.0)
    return elpd_by_laplace(laplace(problem, np.ones(problem.predictor.n_shrunk)).state, 1.0)
