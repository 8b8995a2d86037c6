"""Posteriors from Markov chains: NUTS, and the user's own."""

from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..geometry.normal import NormalGeometry
from ..linalg.spectrum import ridge_gain
from ..problem.curvature import Eigen
from .draws import CHAINS, DRAW_BUDGET, LEAST_DRAWS, Chains, Posterior
from .route import Request, Route, Target

_ACCEPTANCE, _HARDER = 0.9, 0.98  # Above PyMC's default, since a free scale makes a funnel.
_LEAST_DRAWS, _LEAST_TUNING = 100, 500  # A chain's: less would fail the diagnostics anyway.
_SLOW_ESS, _SLOW_R_HAT = 200, 1.2  # Chains that are only slow, and not stuck apart,
_LONGER = 5  # are run this many times as long.
_DOMINANT = 0.7  # Where the data set this share of the directions, the centred form mixes better.
_MOST_GIVEN = 4000  # Of the user's draws: all that pm.sample makes by default.


class SamplingError(ModelError):
    """The sampler could not run at all."""


class NUTS(Route):
    """NUTS in the parameterisation that the data favour, then harder in the other, then longer."""

    name = "nuts"

    def applies(self, target: Target) -> bool:
        normal = isinstance(target.problem.geometry, NormalGeometry)
        return normal or not target.has_centered_prior

    def count(self, target: Target, asked: int | None) -> int:
        """Twice the usual, where memory allows, since chains' draws are not independent."""
        usual = super().count(target, asked)
        return usual if asked or usual < target.problem.budget.draws else 2 * usual

    def draw(self, target: Target, request: Request) -> Posterior | None:
        if not (request.insisted or target.affords_nuts):
            return None
        first, count, attempts = _favors_centering(target), request.draws, {}

        def attempt(again: bool, factor: int) -> Posterior:
            draws, seed = factor * count // CHAINS, request.rng.integers(np.iinfo(np.int32).max + 1)
            settings = {"draws": max(draws, _LEAST_DRAWS), "tune": max(draws, _LEAST_TUNING)}
            accept = _HARDER if again else _ACCEPTANCE
            chains = target.sample(
                first != again, again, int(seed), chains=CHAINS, target_accept=accept, **settings
            )
            return chains.thinned(self.name, count)

        for again in (False, True):
            try:
                attempts[again] = attempt(again, 1 + again)
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                continue
            if not attempts[again].failure:
                return attempts[again]
        if not attempts:
            raise SamplingError(
                f"NUTS could not sample the model: {cause}. Pass draws with posterior=."
            )
        again = max(attempts, key=lambda each: np.nan_to_num(attempts[each].diagnostics["ess"]))
        seen = attempts[again].diagnostics
        slow = seen["ess"] < _SLOW_ESS and seen.get("r_hat", np.inf) < _SLOW_R_HAT
        return attempt(again, _LONGER) if slow and count >= _SLOW_ESS else attempts[again]


def _favors_centering(target: Target) -> bool:
    if not isinstance(target.problem.geometry, NormalGeometry):
        return True
    curvature, variance = target.fit.state.curvature, target.fit.precision.variance
    df = curvature.trace(lambda values: values * ridge_gain(variance)(values))
    return bool(df > _DOMINANT * curvature.information.size) and isinstance(curvature, Eigen)


@dataclass(frozen=True)
class Given(Route):
    """The user's own chains."""

    chains: Chains

    name = "user"

    def applies(self, target: Target) -> bool:
        return True

    def count(self, target: Target, asked: int | None) -> int:
        suited = DRAW_BUDGET // target.problem.likelihood.size
        return asked or int(np.clip(suited, LEAST_DRAWS, _MOST_GIVEN))

    def draw(self, target: Target, request: Request) -> Posterior:
        return self.chains.thinned(self.name, request.draws)
