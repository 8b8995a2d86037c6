"""Opening the bounds of a prior against which its posterior is pressed."""

from typing import NamedTuple

import numpy as np
import pymc as pm

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from .edits import Replacement
from .given import bounds, replacements
from .targets import Priors

_PRESSED = 1.25  # Mean over sd of the distance to a bound: 1.32 with the maximum on it, 1 beyond.
_REACH = 100.0  # Posterior sds by which a bound is opened: enough for data 8 standard errors past.
_MOST = 10  # Elements, since each loses its prior.


class Opened(NamedTuple):
    """A flat prior for the elements at ``places``, that reaches past their ``limits``."""

    edits: list[Replacement]
    places: Array
    limits: Array
    signs: Array
    """1 for an upper bound, and -1 for a lower."""

    def past(self, draws: Array) -> float:
        """How many sds past its bound the furthest element lies, in ``draws`` under this prior."""
        own = draws.reshape(len(draws), -1)[:, self.places]
        return float(np.max(self.signs * (own.mean(axis=0) - self.limits) / own.std(axis=0)))


def opened(priors: Priors, name: str, draws: Array) -> Opened | None:
    """None unless a bound is pressed, and the rest of the model can take values beyond it."""
    variables, shape = priors.variables, draws.shape[1:]
    joint, ends = bounds(variables, variables.graph.free[name].rv)
    if joint is not None or name in variables.graph.hidden:
        return None
    ends, draws = np.broadcast_to(ends, (2, *shape)).reshape(2, -1), draws.reshape(len(draws), -1)
    mean, sd = draws.mean(axis=0), draws.std(axis=0)
    roles = priors.reading.roles
    is_scale = (ends[0] >= 0) & (name in (*roles.estimated, *roles.at_median, *roles.at_stop))
    ratios = np.abs(mean - ends) / sd
    ratios[0, is_scale & (ends[0] == 0)] = np.inf
    least, side = ratios.min(axis=0), ratios.argmin(axis=0)
    places = np.sort(np.argsort(least)[: min(np.sum(least < _PRESSED), _MOST)])
    if not places.size:
        return None
    wide = mean + _REACH * sd * np.array([[-1.0], [1.0]])
    wide[0] = np.where(is_scale, np.maximum(wide[0], 0.0), wide[0])
    kept = np.clip(wide, *ends)
    lower, upper = (np.where(side == end, wide[end], kept[end])[places] for end in (0, 1))
    own = shape if places.size == mean.size else places.shape
    flat = pm.Uniform.dist(lower.reshape(own), upper.reshape(own))
    try:
        edits = list(replacements(variables, name, places, flat, ""))
    except ModelError:
        return None
    return Opened(edits, places, ends[side[places], places], 2.0 * side[places] - 1)
