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
from ..priors.frame import rows_of
from ..problem.coordinates import Coordinates
from ..problem.design import design_of
from ..problem.problems import Problems
from ..problem.reading import Reading

_MOST_HYPERPARAMETERS = 10  # Beyond this many, importance sampling over them seldom works.
_MOST_FITTED = 500  # Each has a dense column, and a prior that the weights must make up for.


@dataclass(frozen=True, eq=False)
class StandIns(Problems):
    """Problems in which some variables have the centred prior and all others the user's own.

    The likelihood may be raised to a ``power``. A normal prior is used as it is. Any other is flat
    or its stand-in here, and ``corrected`` by importance weights.
    """

    corrected: Sequence[str]
    power: float

    @cached_property
    def noise_only(self) -> bool:
        return False

    def likelihood(self, held: Array) -> Likelihood:
        likelihood, power = super().likelihood(held), self.power
        if power == 1:
            return likelihood
        return Likelihood(replace(b, family=Tempered(b.family, power)) for b in likelihood.blocks)

    def natural(self, draws: Draws) -> dict[str, Array]:
        point = self.exempt.folded(draws.fitted, draws.positions)
        return self.coordinates.natural(draws.held, *point)

    def log_corrections(self, draws: Draws) -> Array:
        """The log of the user's prior over the one that made ``draws``."""
        stand_ins = draws.positions[:, self.coordinates.mask(self.corrected)]
        total = np.vecdot(stand_ins, stand_ins) / 2
        for i, values in enumerate(rows_of(self.natural(draws)) if self.corrected else ()):
            for prior in (self.coordinates.priors[name] for name in self.corrected):
                unconstrained = prior.forward(values[prior.name], values)
                total[i] += prior.log_density(unconstrained, values)
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)


def stand_ins(reading: Reading, scaled: Collection[str], power: float = 1.0) -> StandIns | None:
    """The problems with the centred prior on ``scaled``, unless weights cannot correct them."""
    roles, variables, own = reading.roles, reading.variables, reading.coordinates
    priors = [variables.priors[name] for name in roles.moving if name not in scaled]

    flat = {
        p.name
        for p in priors
        if p.flat or (p.name in roles.fitted and not reading.is_standard(p.name))
    }
    corrected = [p for p in priors if not reading.is_standard(p.name)]
    corrected = [p for p in corrected if not p.flat or p.free.transform]
    shrunk = variables.in_order(set(roles.moving) - flat)
    if roles.at_median or reading.held.size > _MOST_HYPERPARAMETERS:
        return None
    if any(prior.spread_parents for prior in corrected):
        return None
    own_scale = set(shrunk) - set(scaled)
    changed = replace(roles, fitted=variables.in_order(flat), shrunk=shrunk, own_scale=own_scale)
    widths = {name: each for name, each in own.flat_widths.items() if name in scaled}
    coordinates = Coordinates(changed, own.tapes, widths)
    if len(coordinates.basis) > _MOST_FITTED or (variables.densities and power != 1):
        return None
    names, seed = [prior.name for prior in corrected], reading.problem.seed
    design = design_of(coordinates)
    problems = StandIns(coordinates, design, NormalGeometry(), seed, names, power)
    problems = problems.identified(reading.held)
    return problems if problems.coordinates.identified else None


def with_same_exemptions(problems: StandIns, reading: Reading) -> StandIns:
    """``problems``, in which what the fit exempts from the common scale has the fit's priors."""
    exempt, places = reading.problems.exempt, problems.coordinates.places
    owners = [reading.coordinates.owner(place) for place in exempt.places]
    kept = np.array([name in reading.roles.scaled for name, _ in owners], bool)
    moved = np.array([places(name, np.array(i)) for name, i in compress(owners, kept)], int)
    return replace(problems, exempt=replace(exempt[kept], places=moved))
