"""Posterior draws, with the diagnostics that say whether to trust them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from scipy import special

from ..errors import ModelError
from ..linalg.matrices import Array, batches, evenly_spaced

CHAINS = 4  # Independent draws are stored as this many too, since ArviZ expects several.
DRAW_BUDGET = 20_000_000  # Numbers in one group of draws: 160 MB.
LEAST_DRAWS = 120  # However large each is: fewer cannot pass the diagnostics.
MOST_PARETO_K = 0.7  # ArviZ's limit for importance weights.
MOST_R_HAT = 1.05  # Looser than for a final analysis, since a verdict needs only means.
LEAST_ESS = 100  # It gives a share of draws to within five points.
MOST_DIVERGENT = 0.01  # Of the transitions: too few to move such a share.
_DIAGNOSED = 200  # Of the slowest elements by each quick measure, for ArviZ to diagnose.
_ALL_DIAGNOSED = 1200  # Up to this many elements it diagnoses all, in about a second.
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

    def take(self, rows: Array) -> Draws:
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
    most_pareto_k: float = MOST_PARETO_K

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
        if not seen.get("pareto_k", 0) <= self.most_pareto_k:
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

    def thinned(self, route: str, count: int) -> Posterior:
        """About ``count`` of the draws with their diagnostics, and the divergences of all."""
        chains, length = next(iter(self.draws.values())).shape[:2]
        kept = np.unique(evenly_spaced(length, max(count // chains, 1)))

        def thin(draws: Array) -> Array:
            return draws[:, kept].reshape(-1, *draws.shape[2:])

        total, drawn = chains * kept.size, {name: thin(each) for name, each in self.draws.items()}
        fixed = {name: np.broadcast_to(v, (total, *v.shape)) for name, v in self.fixed.items()}
        scales = None if self.scales is None else thin(self.scales)
        columns = [*drawn.values(), *([] if scales is None else [scales])]
        seen = mixing(np.concatenate([each.reshape(chains, kept.size, -1) for each in columns], 2))
        if "diverging" in self.stats:
            seen["divergences"] = int(self.stats["diverging"].sum())
            seen["transitions"] = chains * length
        stats = {name: thin(each) for name, each in self.stats.items()}
        return Posterior(route, fixed | drawn, seen, scales, chains, stats)


def mixing(draws: Array) -> dict[str, float]:
    """The least bulk ESS and the largest R-hat, of draws with the axes (chain, draw, element)."""
    if not np.isfinite(draws).all():
        raise ModelError("posterior holds NaN or infinity. Sample again.")
    draws, (chains, length) = draws[..., np.ptp(draws, axis=(0, 1)) > 0], draws.shape[:2]
    if not draws.size or length < _SHORTEST_CHAIN:
        return {"ess": 0.0}
    series = np.moveaxis(draws[..., _slowest(draws)], 2, 0)
    seen = {"ess": float(np.min(array_stats().ess(series)))}
    return seen | ({"r_hat": float(np.max(array_stats().rhat(series)))} if chains > 1 else {})


def _slowest(draws: Array) -> Array:
    """The elements whose ranks, or whose distances from the median, drift most over the chains."""
    (chains, length, size), worst = draws.shape, []
    if size <= _ALL_DIAGNOSED:
        return np.arange(size)
    for part in batches(size, _ALL_DIAGNOSED):
        flat = np.moveaxis(draws[:, : length // 4 * 4, part], 2, 0).reshape(
            -1, chains * (length // 4 * 4)
        )
        ranks = np.argsort(np.argsort(flat, axis=1), axis=1)
        levels = (np.arange(flat.shape[1]) + 0.5) / flat.shape[1]
        scores = special.ndtri(levels)[ranks], special.ndtri(np.abs(2 * levels - 1))[ranks]
        pieces = (each.reshape(len(flat), n * chains, -1) for each in scores for n in (2, 4))
        worst.append([each.mean(axis=2).var(axis=1) for each in pieces])
    return np.unique(np.argsort(-np.hstack(worst), axis=1)[:, :_DIAGNOSED])
