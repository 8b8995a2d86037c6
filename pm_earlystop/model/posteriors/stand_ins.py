"""Posteriors that normal approximations can reach, with the weights that make them exact."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from ...core.families.links import Tempered
from ...core.geometry.normal import NormalGeometry
from ...core.linalg.matrices import Array
from ...core.posterior.draws import Draws
from ...core.problem.likelihood import Likelihood
from ...core.problem.problem import Problem
from ..priors.frame import rows_of
from ..priors.prior import Prior
from ..problem.coordinates import Coordinates
from ..problem.problems import Problems, fixed_design
from ..problem.reading import Reading

_MOST_HYPERPARAMETERS = 10  # Beyond this many, importance sampling over them seldom works.
_MOST_FITTED = 500  # Each has a dense column, and a prior that the weights must make up for.


@dataclass(frozen=True, eq=False)
class StandIns(Problems):
    """Problems in which some variables have the centred prior and all others the user's own.

    That prior and the likelihood may be raised to ``powers``. A normal prior is used as it is. Any
    other is flat or its stand-in here, and ``corrected`` by importance weights.
    """

    corrected: Sequence[str]
    powers: tuple[float, float]

    @cached_property
    def noise_only(self) -> bool:
        return False

    def log_prior(self, held: Array) -> float:
        return self.coordinates.held_log_prior(held, self.powers[0])

    def likelihood(self, held: Array) -> Likelihood:
        likelihood, power = super().likelihood(held), self.powers[1]
        if power == 1:
            return likelihood
        return Likelihood(replace(b, family=Tempered(b.family, power)) for b in likelihood.blocks)

    def problem(self, held: Array) -> Problem:
        problem, power = super().problem(held), self.powers[0]
        return problem if power == 1 else problem.rescaled(np.full(self.scaled.size, power**-0.5))

    def natural(self, draws: Draws) -> dict[str, Array]:
        positions = draws.positions * self.powers[0] ** -0.5
        return self.coordinates.natural(draws.held, *self.exempt.folded(draws.fitted, positions))

    def log_corrections(self, draws: Draws) -> Array:
        """The log of the user's prior over the one that made ``draws``."""
        stand_ins = draws.positions[:, self.coordinates.mask(self.corrected)]
        total = np.vecdot(stand_ins, stand_ins) / 2
        for i, values in enumerate(rows_of(self.natural(draws)) if self.corrected else ()):
            for prior in (self.coordinates.priors[name] for name in self.corrected):
                unconstrained = prior.forward(values[prior.name], values)
                total[i] += prior.log_density(unconstrained, values, self.powers[0])
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)


def stand_ins(
    reading: Reading,
    scaled: Collection[str],
    held_free: bool,
    powers: tuple[float, float] = (1.0, 1.0),
) -> StandIns | None:
    """The problems with the centred prior on ``scaled``, unless weights cannot correct them."""
    roles, variables, own = reading.roles, reading.variables, reading.coordinates
    priors = [variables.priors[name] for name in roles.moving if name not in scaled]

    def exact(prior: Prior) -> bool:
        untouched = powers[0] == 1 or prior.free.transform is None
        return prior.gaussian and untouched and prior.name not in own.shifts and not prior.flat

    flat = {p.name for p in priors if p.flat or (p.name in roles.fitted and not exact(p))}
    corrected = [p for p in priors if not exact(p) and (not p.flat or p.free.transform)]
    shrunk = variables.in_order(set(roles.moving) - flat)
    if held_free and (roles.at_median or reading.held.size > _MOST_HYPERPARAMETERS):
        return None
    if held_free and any(prior.spread_parents for prior in corrected):
        return None
    if powers[0] != 1 and any(variables.priors[name].spread_parents for name in shrunk):
        return None
    own_scale = set(shrunk) - set(scaled)
    changed = replace(roles, fitted=variables.in_order(flat), shrunk=shrunk, own_scale=own_scale)
    widths = {name: each for name, each in own.flat_widths.items() if name in scaled}
    coordinates = Coordinates(changed, own.tapes, widths)
    if len(coordinates.basis) > _MOST_FITTED or (variables.densities and powers[1] != 1):
        return None
    names, seed = [prior.name for prior in corrected], reading.problem.seed
    design = fixed_design(coordinates)
    problems = StandIns(coordinates, design, NormalGeometry(), seed, names, powers)
    problems = problems.identified(reading.held)
    return problems if problems.coordinates.identified or not held_free else None


def with_same_exemptions(problems: StandIns, reading: Reading) -> StandIns:
    """``problems``, in which what the fit exempts from the common scale has the fit's priors."""
    exempt, places = reading.problems.exempt, problems.coordinates.places
    owners = [reading.coordinates.owner(place) for place in exempt.places]
    kept = np.array([name in reading.roles.scaled for name, _ in owners], bool)
    moved = np.array([places(name, np.array(i)) for name, i in compress(owners, kept)], int)
    return replace(problems, exempt=replace(exempt[kept], places=moved))
