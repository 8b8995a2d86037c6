"""The error of each iterate, if each of some values of the variables were the truth."""

from collections.abc import Sequence

import numpy as np

from ...core.checks.verdicts import losses_under, quadratic_losses
from ...core.geometry.sparse.geometry import SparseProblem
from ...core.linalg.matrices import Array
from ...core.problem.state import Iterate, State
from ..priors.prior import Values
from ..problem.reading import Reading


def losses_of(
    reading: Reading, iterates: list[Iterate], truths: Sequence[Values], rng: np.random.Generator
) -> Array:
    """Under each truth (rows), the loss of each iterate and then of the truths' mean."""
    problem = reading.problem
    if not problem.likelihood.is_joint:
        return losses_under(problem, iterates, map(reading.true_predictor, truths), rng)
    values = {name: np.stack([each[name] for each in truths]) for name in reading.graph.free}
    return quadratic_losses(_center(reading), Iterate.stacked(iterates), reading.located(values))


def divergences_of(reading: Reading, iterates: list[Iterate], rng: np.random.Generator) -> Array:
    """The divergence of each iterate (columns) from each (rows)."""
    problem, rows = reading.problem, Iterate.stacked(iterates)
    if problem.likelihood.is_joint:
        return quadratic_losses(_center(reading), rows, rows)[:, :-1]
    own = (problem.predictor(each.fitted, each.position) for each in iterates)
    return losses_under(problem, iterates, own, rng)[:, :-1]


def _center(reading: Reading) -> State:
    if isinstance(reading.problem, SparseProblem):
        return reading.problem.state_of(reading.problem.pilot.best)
    fit = reading.marginal_fit
    return reading.problem.restore(Iterate(0, 0.0, fit.state.fitted, fit.position))


def obstacle_to_judging(reading: Reading) -> str | None:
    """Why no loss can be measured under other held values than the fit's, if none can."""
    roles = reading.roles
    if reading.problem.likelihood.is_joint:
        reached = reading.graph.reaching(outcome.source for outcome in reading.variables.outcomes)
        for name in (*roles.estimated, *roles.at_median):
            if name in reached and name not in roles.noise:
                return f"the log-density is one sum, in which `{name}` scales other variables"
    return None
