"""Posterior draws, with the diagnostics that say whether to trust them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import Array, evenly_spaced

CHAINS = 4  # Independent draws are stored as this many too, since ArviZ expects several.
DRAW_BUDGET = 20_000_000  # Numbers in one group of draws: 160 MB.
LEAST_DRAWS = 120  # However large each is: fewer cannot pass the diagnostics.
MOST_PARETO_K = 0.7  # ArviZ's limit for importance weights.
MOST_R_HAT = 1.05  # Looser than for a final analysis, since a verdict needs only means.
LEAST_ESS = 100  # It gives a share of draws to within five points.
MOST_DIVERGENT = 0.01  # Of the transitions: too few to move such a share.
_DIAGNOSED = 500  # About this many elements are diagnosed, which bounds the cost.
_SHORTEST_CHAIN = 8  # Split R-hat needs four draws in each half.


def array_stats() -> Any:
    """ArviZ's statistics of arrays. Importing them takes longer than most fits, so it waits."""
    return import_module("arviz_stats.base").array_stats


@dataclass(frozen=True)
class Draws:
    """Draws in a problem's coordinates, one row each."""

    held: Array
    scales: Array
    fitted: Array
    positions: Array

    def take(self, rows: Array) -> "Draws":
        return Draws(self.held[rows], self.scales[rows], self.fitted[rows], self.positions[rows])


@dataclass(frozen=True)
class Posterior:
    """Draws of every free variable, with one leading axis that runs through ``chains`` in turn."""

    route: str
    values: dict[str, Array]
    diagnostics: dict[str, float]
    scales: Array | None = None
    chains: int = CHAINS
    sample_stats: dict[str, Array] = field(default_factory=dict)
    least_ess: float = LEAST_ESS

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values())))

    def spaced(self, count: int) -> dict[str, Array]:
        """``count`` of the draws, evenly spaced."""
        rows = evenly_spaced(self.count, count)
        return {name: each[rows] for name, each in self.values.items()}

    @property
    def failure(self) -> str | None:
        """Why the draws cannot be trusted."""
        seen = self.diagnostics
        if not seen.get("pareto_k", 0) <= MOST_PARETO_K:
            return f"its Pareto k is {seen['pareto_k']:.2f}, above {MOST_PARETO_K}"
        if not seen.get("r_hat", 1) <= MOST_R_HAT:
            return f"its R-hat is {seen['r_hat']:.2f}, above {MOST_R_HAT}"
        if not seen["ess"] >= self.least_ess:
            return f"its effective sample size is {seen['ess']:.0f}, below {self.least_ess}"
        if seen.get("divergences", 0) > MOST_DIVERGENT * seen.get("transitions", 0):
            return f"it has {seen['divergences']:.0f} divergent transitions"
        return None


@dataclass(frozen=True)
class Chains:
    """What a sampler returned, with the leading axes (chain, draw)."""

    draws: dict[str, Array]
    stats: dict[str, Array]
    fixed: Mapping[str, Array]
    """A value of each variable, for those that were not drawn."""
    scales: Array | None = None

    def diagnostics(self) -> dict[str, float]:
        drawn = [*self.draws.values(), *([] if self.scales is None else [np.log(self.scales)])]
        chains, length = drawn[0].shape[:2]
        flat = np.concatenate([each.reshape(chains, length, -1) for each in drawn], axis=2)
        if not np.isfinite(flat).all():
            raise ModelError("posterior holds NaN or infinity. Sample again.")
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
        flat = np.moveaxis(flat[..., :: flat.shape[2] // _DIAGNOSED + 1], 2, 0)
        enough = flat.size and length >= _SHORTEST_CHAIN
        seen = {"ess": float(np.min(array_stats().ess(flat))) if enough else 0.0}
        if enough and chains > 1:
            seen["r_hat"] = float(np.max(array_stats().rhat(flat)))
        if "diverging" in self.stats:
            seen["divergences"] = int(self.stats["diverging"].sum())
            seen["transitions"] = chains * length
        return seen

    def thinned(self, route: str, count: int) -> Posterior:
        """About ``count`` of the draws, with the diagnostics of all."""
        chains, length = next(iter(self.draws.values())).shape[:2]
        kept = np.unique(evenly_spaced(length, max(count // chains, 1)))

        def thin(draws: Array) -> Array:
            return draws[:, kept].reshape(-1, *draws.shape[2:])

        total = chains * kept.size
        values = {name: np.broadcast_to(v, (total, *v.shape)) for name, v in self.fixed.items()}
        values |= {name: thin(each) for name, each in self.draws.items()}
        scales = None if self.scales is None else thin(self.scales)
        stats = {name: thin(each) for name, each in self.stats.items()}
        return Posterior(route, values, self.diagnostics(), scales, chains, stats)
