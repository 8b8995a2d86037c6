"""Whether margins can be met, and with which cells at zero."""

import numpy as np
import scipy
from scipy import sparse

from ..errors import ModelError
from ..linalg.matrices import Array, selection
from .raking import RakingProblem

_LARGEST_PROGRAM = 300_000  # Most cells for which linear programming answers in seconds.
_GREATEST_LIFT = 1e7  # The cone's bound: a cell that cannot reach 1e-7 of the mean is at zero.
_POSITIVE = 1e-6  # Above the solver's own tolerance.
_INFEASIBLE = 2  # linprog's status.


def support(problem: RakingProblem) -> Array:
    """Which cells can be positive when the margins are met. Infeasible margins are refused."""
    if problem.cells.size > _LARGEST_PROGRAM and problem.bounds is None:
        return problem.cells > 0
    if (positive := _by_program(problem)) is not None:
        return positive
    cause = "with these empty cells. Fill some in"
    cause = "within the bounds. Widen them" if problem.bounds else cause
    raise ModelError(f"The margins are infeasible {cause}, or merge categories.")


def _by_program(problem: RakingProblem) -> Array | None:
    every = np.stack([margin.flat_codes() for margin in problem.margins])
    merged, which = np.unique(every, axis=1, return_inverse=True)
    linprog = scipy.optimize.linprog
    alive = np.bincount(which, problem.cells > 0)
    total = problem.margins[0].targets.sum()
    pairs = zip(problem.margins, merged, strict=True)
    matrix = sparse.vstack([selection(codes, m.targets.size).T for m, codes in pairs], format="csr")
    targets = np.concatenate([m.targets for m in problem.margins]) * (alive.size / total)
    if problem.bounds is not None:
        ends = [np.bincount(which, np.broadcast_to(end, which.shape)) for end in problem.bounds]
        limits = np.column_stack(ends) * alive.size / total
        solution = linprog(np.zeros(alive.size), A_eq=matrix, b_eq=targets, bounds=limits)
        return None if solution.status == _INFEASIBLE else problem.cells > 0
    # On the cone of tables proportional to the margins, lift as many cells as possible to 1.
    count = alive.size
    cost = np.concatenate([-np.ones(count), np.zeros(count + 1)])
    cone = sparse.hstack([matrix, matrix, -targets[:, None]])
    most = np.r_[alive > 0, np.where(alive > 0, np.inf, 0), _GREATEST_LIFT]
    solution = linprog(cost, A_eq=cone, b_eq=0 * targets, bounds=np.c_[np.zeros(most.size), most])
    if solution.status != 0:
        return problem.cells > 0
    lifted = solution.x > _POSITIVE
    return lifted[:count][which] & (problem.cells > 0) if lifted[-1] else None
