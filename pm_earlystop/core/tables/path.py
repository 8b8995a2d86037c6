"""Raking to a stop, after making sure that the known margins can be met."""

import numpy as np

from ..path.driver import Path, run
from ..path.rule import Rule
from ..path.rules.fixed import Convergence
from .feasibility import support
from .raking import ProportionalFitting, RakingProblem

_FIRST_TRY = 200  # Most tables converge in fewer sweeps, which spares the linear program.


def rake_path(problem: RakingProblem, name: str, rule: Rule, max_iter: int) -> tuple[Path, int]:
    """The path, and how many cells had to be set to zero for the margins to be met."""

    def follow(each: RakingProblem, rules: dict[str, Rule], most: int) -> Path:
        return run(each, ProportionalFitting(), rules, max_iter=most, observe=each.stats)

    forced = 0
    if problem.known:
        seeks_limit = rule == Convergence() and not problem.noisy
        known = problem.changed(problem.cells, problem.known)
        most = min(max_iter, _FIRST_TRY) if seeks_limit else _FIRST_TRY
        path = follow(known, {"convergence": Convergence()}, most)
        if path.ending == "max_iter":
            positive = support(known)
            forced = int(np.count_nonzero(problem.cells[~positive]))
            problem = problem.changed(problem.cells * positive, problem.margins)
        elif seeks_limit:
            return path, 0
    return follow(problem, {name: rule}, max_iter), forced
