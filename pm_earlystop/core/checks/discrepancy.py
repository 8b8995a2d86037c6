"""What each posterior draw says about the data (Gelman, Meng and Stern 1996)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..linalg.matrices import Array
from ..problem.likelihood import Block, Likelihood


@dataclass(frozen=True)
class Discrepancies:
    """One row a draw. The lists have an array for each outcome, or are empty."""

    statistic: str | None
    realized: Array
    replicated: Array
    tails: Array
    """The chance that replicated data are more discrepant. Their mean is the model's p-value."""
    pointwise: list[Array]
    simulated: list[Array]


def discrepancies(
    base: Likelihood,
    draws: Iterable[tuple[Likelihood, Array]],
    keep: bool,
    rng: np.random.Generator,
) -> Discrepancies:
    """The discrepancies of each draw's likelihood and predictor, by row too if ``keep``."""
    statistic = "chi2" if base.has_chi2 else "deviance" if base.has_deviance else None
    totals, pointwise, simulated = [], [], []

    def total(parts: list[tuple[Block, Array]], outcomes: list[Array]) -> float:
        if statistic is None:
            return np.nan
        pairs = zip(parts, outcomes, strict=True)
        return sum(getattr(block.family, statistic)(y, eta).sum() for (block, eta), y in pairs)

    for likelihood, eta in draws:
        parts = likelihood.split(eta)
        replicas = [b.family.sample(part, rng) for b, part in parts] if base.has_sampler else []
        totals.append((total(parts, [b.y for b, _ in parts]), total(parts, replicas)))
        if keep:
            pointwise.append([b.family.unrounded().log_density(b.y, part) for b, part in parts])
            simulated.append(replicas)
    realized, replicated = np.transpose(totals)
    tails = np.heaviside(replicated - realized, 0.5)
    if base.quadratic:
        tails = special.chdtrc(base.expected_chi2, realized)
    by_outcome = (
        [np.stack(each) for each in zip(*rows, strict=True)] for rows in (pointwise, simulated)
    )
    return Discrepancies(statistic, realized, replicated, tails, *by_outcome)
