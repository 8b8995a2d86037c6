"""The error of each iterate, if each of some values of the variables were the truth."""

from collections.abc import Sequence

import numpy as np

from ...core.checks.verdicts import losses_under, quadratic_losses, unjudgeable
from ...core.linalg.matrices import Array
from ...core.problem.state import Iterate
from ..priors.prior import Values
from ..problem.reading import Reading


def losses_of(
    reading: Reading, iterates: list[Iterate], truths: Sequence[Values], rng: np.random.Generator
) -> Array:
    """The loss of each iterate (columns) under each truth (rows)."""
    problem = reading.problem
    if not problem.likelihood.is_joint:
        return losses_under(problem, iterates, map(reading.true_predictor, truths), rng)
    fit = reading.marginal_fit
    center = problem.restore(Iterate(0, 0.0, fit.state.fitted, fit.position))
    values = {name: np.stack([each[name] for each in truths]) for name in reading.graph.free}
    return quadratic_losses(center, iterates, reading.located(values))


def obstacle_to_judging(reading: Reading) -> str | None:
    """Why no loss can be measured, if none can."""
    roles, likelihood = reading.roles, reading.problem.likelihood
    reached = reading.graph.reaching(outcome.source for outcome in reading.variables.outcomes)
    multipliers = [
        n for n in (*roles.estimated, *roles.at_median) if n in reached and n not in roles.noise
    ]
    if likelihood.is_joint and multipliers:
        return (
            f"The log-density is one sum, in which `{multipliers[0]}` scales other variables. "
            "Give it a term a row, or write those variables in centred form."
        )
    return unjudgeable(likelihood)
