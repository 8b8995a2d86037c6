"""Iterates that carry their degrees of freedom, and the risk that follows from those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...linalg.matrices import TINY, Array
from ...problem.state import State

_FULL = 0.95  # The share of the rows' freedom beyond which residuals say nothing.
_UNSEPARATED = 1.0  # Nats of loss a df. Below, labels are separated and leaving out flatters.
_NEWTON_STEPS, _CLOSE = 50, 1e-8  # For a concave equation, from below; and in degrees of freedom.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CarriedState(State):
    """A state of the sparse flow."""

    carried: float
    """The sum over the rows of each fitted mean's derivative in its outcome."""
    moving: bool
    """Whether the last step gained so much that this cannot be the end."""
    free_noise: bool
    """Whether the outcomes are Gaussian, with a noise that these residuals estimate."""

    @cached_property
    def df(self) -> Any:
        return self.carried

    @cached_property
    def ending(self) -> str | None:
        return None if self.moving else super().ending

    @cached_property
    def loo_loss(self) -> Any:
        """Generalised cross-validation: each row left out as if all had predictors of one size.

        With a known noise or a bare log-density it is the loss plus the degrees of freedom.
        """
        likelihood, loss = self.likelihood, -self.data_loglik
        if self.free_noise:
            rows, left = likelihood.data_size, 1 - self.df / likelihood.data_size
            if left < 1 - _FULL:
                return np.inf
            squares = max(self.chi2, TINY) / left**2
            return loss - self.chi2 / 2 + rows / 2 * (1 + np.log(squares / rows))
        if likelihood.quadratic or not likelihood.has_sampler:
            return loss + self.df
        if likelihood.single_trial and loss < _UNSEPARATED * self.df:
            return np.inf
        parts = likelihood.split(self.eta)
        weights = [np.broadcast_to(b.family.weight(e), e.shape + b.family.shape) for b, e in parts]
        each = (np.linalg.eigvalsh(w).ravel() if w.ndim == 3 else w for w in weights)
        spread = _spread(np.concatenate(list(each)), self.df)
        if not np.isfinite(spread):
            return np.inf
        total = 0.0
        for (block, eta), weight in zip(parts, weights, strict=True):
            if weight.ndim == 3:
                variance = spread * np.linalg.inv(np.eye(block.width) + spread * weight)
            else:
                variance = spread / (1 + spread * weight)
            left_out = block.family.leave_out(block.y, eta, variance)
            total -= block.family.log_density(block.y, left_out).sum()
        return total if np.isfinite(total) else np.inf


def _spread(weights: Array, df: float) -> float:
    """The variance of a left-out row's predictor at which the leverages sum to ``df``."""
    if not 0 <= df < _FULL * np.count_nonzero(weights):
        return np.inf
    spread = 0.0
    for _ in range(_NEWTON_STEPS):
        slopes = weights / (1 + spread * weights)
        if (gap := df - spread * slopes.sum()) < _CLOSE:
            return spread
        spread += gap / np.sum(slopes / (1 + spread * weights))
    return np.inf
