"""Posterior draws with their diagnostics, and importance weights."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from ...core.linalg.matrices import Array
from ...core.memory import require_memory
from .job import Job

CHAINS = 4

MOST_PARETO_K = 0.7

MOST_R_HAT = 1.05

LEAST_ESS = 100

MOST_DIVERGENT = 0.01

DRAW_BUDGET = 20_000_000


@dataclass
class Posterior:
    """Draws of every free variable, with one leading axis that runs through ``chains`` in turn."""

    route: str
    values: dict[str, Array]
    diagnostics: dict[str, float]
    chains: int = CHAINS
    scales: Array | None = None
    sample_stats: dict[str, Array] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values())))

    @property
    def failure(self) -> str | None:
        """Why the draws cannot be trusted."""
        found = self.diagnostics
        if not found.get("pareto_k", 0) <= MOST_PARETO_K:
            return f"its Pareto k is {found['pareto_k']:.2f}, above {MOST_PARETO_K}"
        if not found.get("r_hat", 1) <= MOST_R_HAT:
            return f"its R-hat is {found['r_hat']:.2f}, above {MOST_R_HAT}"
        if self.route != "exact" and not found["ess"] >= LEAST_ESS:
            return f"its effective sample size is {found['ess']:.0f}, below {LEAST_ESS}"
        if found.get("divergences", 0) > MOST_DIVERGENT * found.get("transitions", 0):
            return f"it has {found['divergences']:.0f} divergent transitions"
        return None


def draw_count(job: Job, asked: int | None) -> int:
    """The number of draws ``asked`` for if they fit in memory, or as many as the size suits."""
    reading = job.reading
    size = sum(value.size for value in reading.shown(reading.variables.point).values())
    most = reading.problem.budget.draws
    count = asked or int(
        np.clip(DRAW_BUDGET // max(size, reading.problem.likelihood.size), 120, most)
    )
    require_memory(
        3 * count * size,
        f"{count:,} draws of {size:,} numbers",
        "Ask for fewer draws, or drop large Deterministics.",
    )
    return count


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """Pareto-smoothed weights that sum to one, and the Pareto k of their tail."""
    finite = np.isfinite(log_weights)
    weights, spread = np.zeros(log_weights.size), log_weights[finite]
    if spread.size < 25:
        return special.softmax(np.nan_to_num(log_weights)), np.inf
    if np.ptp(spread) < 1e-6:
        weights[finite] = 1 / spread.size
        return weights, 0.0
    try:
        with warnings.catch_warnings(action="ignore"):
            spread, pareto_k = array_stats.psislw(-spread)
    except ValueError:
        pareto_k = 0.0  # The largest weights are all equal, so they have no tail.
    weights[finite] = special.softmax(spread)
    # A few weights far below the rest look like a heavy tail, though they are bounded.
    bounded = weights.max() * spread.size < 3
    return weights, float(min(pareto_k, 0.5) if bounded else pareto_k)


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, in random order."""
    levels = (np.arange(count) + rng.random()) / count
    return rng.permutation(np.searchsorted(np.cumsum(weights), levels).clip(0, weights.size - 1))
