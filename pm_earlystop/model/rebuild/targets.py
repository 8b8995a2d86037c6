"""Posteriors that normal approximations can reach, with the weights that make them exact."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...core.families import Tempered
from ...core.linalg.matrices import Array
from ...core.posterior.laplace import Draws
from ...core.problem.likelihood import Likelihood
from ...core.problem.problem import Problem
from ..priors.frame import rows_of
from ..priors.prior import Values
from ..problem.coordinates import Coordinates
from ..problem.reading import Reading

MOST_HYPERPARAMETERS = 10
"""Beyond this many, importance sampling over them seldom works."""


class Target(Coordinates):
    """Coordinates in which the ``scaled`` variables have the centred prior and all others the
    user's own, which like the likelihood may be raised to a power.

    A normal prior is used as it is. Any other is flat or its stand-in here, and ``corrected``
    by importance weights.
    """

    def __init__(
        self,
        reading: Reading,
        scaled: Collection[str],
        prior_power: float = 1.0,
        likelihood_power: float = 1.0,
    ) -> None:
        roles, priors, shifts = reading.roles, reading.variables.priors, reading.coordinates.shifts
        self.prior_power, self.likelihood_power = prior_power, likelihood_power
        own = [name for name in (*roles.fitted, *roles.shrunk) if name not in scaled]

        def exact(name: str) -> bool:
            prior = priors[name]
            untouched = prior_power == 1 or prior.free.transform is None
            return prior.gaussian and untouched and name not in shifts and not prior.flat

        flat = [n for n in own if priors[n].flat or (n in roles.fitted and not exact(n))]
        self.corrected = [
            n for n in own if not exact(n) and (not priors[n].flat or priors[n].free.transform)
        ]
        shrunk = [name for name in priors if name in scaled or (name in own and name not in flat)]
        changed = replace(
            roles,
            fitted=[name for name in priors if name in flat],
            shrunk=shrunk,
            own_scale=set(shrunk) - set(scaled),
        )
        super().__init__(reading.variables, changed, reading.coordinates.seed)
        self.flat_widths = {n: w for n, w in reading.coordinates.flat_widths.items() if n in scaled}
        self.anchor = reading.held

    def reachable(self, held_free: bool) -> bool:
        """Whether the weights would be right, and have a chance of being usable."""
        moving_spread = [n for n in self.corrected if held_free and self.priors[n].spread_parents]
        densities = any(outcome.form is None for outcome in self.variables.outcomes)
        if moving_spread or len(self.basis) > 500 or (densities and self.likelihood_power != 1):
            return False
        if held_free and (self.roles.at_median or self.anchor.size > MOST_HYPERPARAMETERS):
            return False
        if self.prior_power != 1 and any(self.priors[n].spread_parents for n in self.roles.shrunk):
            return False
        self.identify_fitted(self.anchor)
        return not held_free or self.basis.shape[0] == self.basis.shape[1]

    @cached_property
    def noise_only(self) -> bool:
        return False

    def log_prior(self, held: Array, power: float = 1.0) -> float:
        return super().log_prior(held, self.prior_power)

    def likelihood(self, values: Values) -> Likelihood:
        likelihood = super().likelihood(values)
        if self.likelihood_power == 1:
            return likelihood
        return Likelihood(
            replace(block, family=Tempered(block.family, self.likelihood_power))
            for block in likelihood.blocks
        )

    def problem(self, held: Array) -> Problem:
        problem = super().problem(held)
        if self.prior_power == 1:
            return problem
        return problem.rescaled(np.full(self.scaled.size, self.prior_power**-0.5))

    def natural(self, draws: Draws) -> dict[str, Array]:
        return natural_draws(
            self, replace(draws, positions=draws.positions * self.prior_power**-0.5)
        )

    def log_corrections(self, draws: Draws) -> Array:
        """The log of the user's prior over the one that made ``draws``."""
        total = np.zeros(len(draws.positions))
        if not self.corrected:
            return total
        for i, values in enumerate(rows_of(self.natural(draws))):
            for name in self.corrected:
                prior = self.priors[name]
                total[i] += prior.log_density(
                    prior.forward(values[name], values), values, self.prior_power
                )
        stand_ins = draws.positions[:, self.mask(self.corrected)]
        return np.nan_to_num(
            total + np.vecdot(stand_ins, stand_ins) / 2, nan=-np.inf, neginf=-np.inf
        )


def natural_draws(coordinates: Coordinates, draws: Draws) -> dict[str, Array]:
    """The free variables' values, with a leading axis of draws."""
    distinct, which = np.unique(draws.held, axis=0, return_inverse=True)
    whites, count = coordinates.whites(draws.fitted, draws.positions), len(which)
    priors = coordinates.priors
    if not any(priors[name].spread_parents for name in whites):
        values = coordinates.frame(distinct[0]).many(whites, count)
        each = [coordinates.held_values(held) for held in distinct]
        return values | {n: np.stack([v[n] for v in each])[which] for n in coordinates.held_slices}
    groups = [np.flatnonzero(which == i) for i in range(len(distinct))]
    parts = [
        coordinates.frame(held).many({name: w[rows] for name, w in whites.items()}, rows.size)
        for held, rows in zip(distinct, groups, strict=True)
    ]
    back = np.argsort(np.concatenate(groups))
    return {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}
