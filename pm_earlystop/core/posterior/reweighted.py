"""A judge's draws from those of the model as written, which differs only in some priors."""

import numpy as np
from scipy import special

from .draws import LEAST_ESS, Posterior
from .route import Request, Route, Target
from .weights import effective_size, most_pareto_k, resample, smoothed

_LEAST_EFFICIENCY = 0.2  # Below this share, mass that the source never reached could hide from k.
_GRID, _REACH = 200, 30.0  # Log scales, and how many of their sds they span on the open side.


class Reweighted(Route):
    """Importance weights with the common scale integrated out, and then that scale."""

    name = "reweighted"

    def applies(self, target: Target) -> bool:
        return target.reweighting is not None

    def draw(self, target: Target, request: Request) -> Posterior | None:
        assert target.reweighting is not None
        (source, scale_prior, squares, size, log_ratios), rng = target.reweighting, request.rng
        # Given a draw, the log scale lies about its root mean square, whatever that is.
        offsets = np.linspace(-_REACH / 5, _REACH, _GRID) / np.sqrt(2 * size)
        log_scales = np.log(squares / size)[:, None] / 2 + offsets
        knots = np.linspace(log_scales.min(), log_scales.max(), 4 * _GRID)
        table = np.interp(log_scales, knots, scale_prior(knots))
        table -= size * (log_scales + np.exp(-2 * offsets) / 2)
        weights, pareto_k = smoothed(log_ratios + special.logsumexp(table, axis=1))
        efficiency = effective_size(weights) / source.count
        # The weights' error adds to the source's own.
        ess = 1 / (1 / source.diagnostics["ess"] + (1 / efficiency - 1) / source.count)
        if efficiency < _LEAST_EFFICIENCY and not request.insisted:
            return None
        rows = resample(weights, request.draws, rng)
        chosen = np.argmax(table[rows] + rng.gumbel(size=(rows.size, _GRID)), axis=1)
        values = {name: each[rows] for name, each in source.values.items()}
        seen = {"pareto_k": pareto_k, "ess": min(ess, request.draws)}
        least, most = min(source.least_ess or LEAST_ESS, LEAST_ESS), most_pareto_k(weights)
        scales = np.exp(log_scales[rows, chosen])
        return Posterior(self.name, values, seen, scales, least_ess=least, most_pareto_k=most)
