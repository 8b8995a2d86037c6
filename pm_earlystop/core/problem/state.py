"""A point on a path, with everything a method or rule may ask about it computed on demand."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..linalg.matrices import ROOT_TINY, Array, times
from ..linalg.spectrum import Components, Filter, flow_gain
from .curvature import Curvature
from .fitted import profile
from .information import Information
from .likelihood import Likelihood
from .policies import curvature_policy
from .precision import Precision
from .predictors import Jacobian, Predictor

LOGLIK_ROUNDING = 1e-11  # Of the log-likelihood: a smaller change may be rounding alone.
_FAIR_GAIN = 0.25  # Of what the local quadratic expects, as in a trust region.
_VISIBLE_GAIN = 10  # Times the rounding: an expected gain this large must show.
_OVERSHOOT = 0.6  # A step is too long once the slope along it has turned back by this share.
_HORIZON = 100  # Rules look about this many times further ahead than the present time.
_LEVEL, _LEVEL_A_ROW = 1e-10, 1e-13  # Below either Newton decrement, the likelihood is level.
_CONVERGED = 1e-14  # The decrement that leaves seven digits of a standard error.
_ETA_ROUNDING = 1e-29  # The squared relative error of a predictor: some fourteen roundings.
_ROW_ROUNDING = 1e-26  # What a row adds to the decrement even where its predictor is zero.
_FAR_OFF = 1e-3  # A Newton step this long, in squared standard errors at the start, is no end.
_DEAR_FACTORIZATION = 2e7  # Multiplications from which reusing a curvature is worth some error.
_DRIFT_IF_DEAR, _DRIFT_IF_CHEAP = 0.15, 0.02  # The mean change in log weight that reuse allows.
_WORST_DRIFT = 8  # Times that, for any one row.


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """An iterate. It is immutable, and no answer depends on what was asked of it before.

    Attributes
    ----------
    iteration, time
        Its number, and the sum of the steps that led to it.
    position
        The shrunk coordinates, whitened by the metric. Zero is the start.
    fitted
        The fitted coordinates, at their maximum given ``position``.
    eta
        The predictor.
    """

    predictor: Predictor
    likelihood: Likelihood
    seed: int
    position: Array
    fitted: Array
    eta: Array
    iteration: int = 0
    time: float = 0.0
    start: State | None = None
    """None at the start itself."""
    inherited: Curvature | None = None
    """The curvature of the state before, which serves here too while it still holds."""

    @classmethod
    def like(cls, state: State, **changes: Any) -> Self:
        """``state`` as one of this class."""
        return cls(**{each.name: getattr(state, each.name) for each in fields(state)} | changes)

    def profile(self, fitted: Array, position: Array, eta: Array) -> tuple[Array, Array]:
        """The best fitted coordinates at ``position`` and their predictor, from a guess at both."""
        return profile(self.predictor, self.likelihood, fitted, position, eta)

    @cached_property
    def loglik(self) -> Any:
        return self.likelihood.loglik(self.eta)

    @cached_property
    def penalty(self) -> Any:
        """What the priors of any freed or focus coordinates take from `loglik`."""
        return self.likelihood.penalty(self.eta)

    @property
    def data_loglik(self) -> Any:
        return self.loglik + self.penalty

    @property
    def squares(self) -> Any:
        """Chi-squared, with those priors as further rows."""
        return self.chi2 + 2 * self.penalty

    @cached_property
    def chi2(self) -> Any:
        """Pearson's chi-squared, or NaN for outcomes that have none."""
        return self.likelihood.chi2(self.eta)

    @property
    def deviance(self) -> Any:
        return 2 * (self.likelihood.saturated - self.data_loglik)

    @cached_property
    def expected_deviance(self) -> Any:
        return self.likelihood.expected_deviance(self.eta)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.predictor.jacobian(self.fitted, self.position)

    @cached_property
    def score(self) -> Array:
        """The gradient of the log-likelihood in ``position``."""
        residuals = self.likelihood.score(self.eta)
        score = times(self.jacobian.shrunk.T, residuals)
        if not self.fitted.size:
            return score
        # Cancels what is left of the fitted coordinates' score, to first order.
        coupling = (self.inherited or self).information.coupling
        return np.asarray(score - (residuals @ self.jacobian.fitted) @ coupling)

    @cached_property
    def information(self) -> Information:
        return Information(self.jacobian, self.likelihood.root(self.eta))

    @cached_property
    def curvature(self) -> Curvature:
        """The information's spectrum, or the inherited one while the weights have hardly moved."""
        if self.inherited and still_holds(self.inherited.information, self.information):
            return self.inherited
        return curvature_policy(self.jacobian.shrunk).decompose(self.information, self.seed)

    def precision(self, variance: float) -> Precision:
        """The posterior precision under the centred normal prior of that ``variance``."""
        return curvature_policy(self.jacobian.shrunk).factorize(self.curvature, variance)

    @cached_property
    def components(self) -> Components:
        """The score in the eigenbasis of the information."""
        return self.curvature.components(self.score, _HORIZON * self.time or np.inf)

    @cached_property
    def decrement(self) -> Any:
        """Twice the log-likelihood that a Newton step expects to gain."""
        return self.components.quadratic_form(np.reciprocal)

    def remaining(self, values: Array) -> Array:
        """The share of each eigendirection that is not yet fitted."""
        return np.exp(-self.time * values)

    @cached_property
    def df(self) -> Any:
        """Effective degrees of freedom, fitted coordinates included."""
        return self.predictor.n_fitted + self.curvature.trace(lambda v: 1 - self.remaining(v))

    def row_variances(self, gain: Filter) -> list[Array]:
        """By block, each row's variance when the position's is ``gain`` of the information."""
        likelihood, curvature = self.likelihood, self.curvature
        if likelihood.scalar:
            return [part for _, part in likelihood.split(curvature.row_variances(gain))]
        return [
            np.einsum("mia,mib->iab", part, part) if b.family.shape else np.sum(part**2, 0)
            for b, part in likelihood.split(curvature.row_factor(gain).T)
        ]

    def leave_one_out(self, gain: Filter) -> Any:
        """The log-likelihood of each row when left out, summed; ``gain`` is the fit's filter."""
        likelihood, variances = self.likelihood, self.row_variances(gain)
        return sum(
            b.family.log_density(b.y, b.family.leave_out(b.y, part, variance)).sum(axis=-1)
            for (b, part), variance in zip(likelihood.split(self.eta), variances, strict=True)
        )

    @cached_property
    def loo_loss(self) -> Any:
        """The negative of the approximate leave-one-out log-likelihood."""
        return -self.leave_one_out(flow_gain(self.time))

    @cached_property
    def ending(self) -> str | None:
        """``"converged"`` at a maximum, ``"diverged"`` where there is none, else None."""
        level = max(_LEVEL, _LEVEL_A_ROW * self.likelihood.rows, self._tolerance)
        if np.any(self.decrement > level):
            return None
        if self._flattened():
            return "diverged"
        return "converged" if np.all(self.decrement <= self._tolerance) else None

    @cached_property
    def _tolerance(self) -> float:
        """The decrement that cannot be told from zero, given the rounding of the predictor."""
        root = self.information.root
        size = np.abs(self.eta) + np.abs(np.dot(self.fitted, self.jacobian.fitted.T))
        scaled = root * size if root.ndim == 1 else times(abs(root), size)
        rounding = _ETA_ROUNDING * np.sum(scaled**2, -1).max() + _ROW_ROUNDING * size.shape[-1]
        return float(_CONVERGED * min(1.0, np.min((self.start or self).decrement)) + rounding)

    def _flattened(self) -> bool:
        """Whether the score vanished because the curvature did, with the maximum still far off."""
        at_start = (self.start or self).curvature
        if self.curvature.informed < at_start.informed:
            return True
        return bool(at_start.along(self.components.apply(np.reciprocal)) > _FAR_OFF)

    def improves_on(self, before: State, expected: float = 0.0) -> bool:
        """Whether the step from ``before`` gained a fair part of the ``expected`` log-likelihood.

        Near a maximum the gain drowns in rounding, and the slope along the step decides.
        """
        gain = self.loglik - before.loglik
        rounding = LOGLIK_ROUNDING * (1 + abs(before.loglik))
        if not np.isfinite(gain) or gain < -rounding:
            return False
        if gain > rounding or expected > _VISIBLE_GAIN * rounding:
            return bool(gain >= _FAIR_GAIN * expected and np.isfinite(self.score).all())
        step = self.position - before.position
        return bool(self.score @ step >= -_OVERSHOOT * (before.score @ step))


def still_holds(old: Information, new: Information) -> bool:
    """Whether ``old`` may stand in for ``new``: it has the same design, and nearly its weights."""
    if old.jacobian is not new.jacobian:
        return False
    before, now = (i.root.diagonal() if i.root.ndim == 2 else i.root for i in (old, new))
    change = 2 * np.abs(np.log((now + ROOT_TINY) / (before + ROOT_TINY)))
    dear = old.rows * old.size * min(old.rows, old.size) > _DEAR_FACTORIZATION
    allowed = _DRIFT_IF_DEAR if dear else _DRIFT_IF_CHEAP
    return bool(change.mean() <= allowed and change.max() <= _WORST_DRIFT * allowed)


@dataclass(frozen=True)
class Iterate:
    """A state's number, time and coordinates. On a batch, each has one entry a replicate."""

    iteration: Any
    time: Any
    fitted: Array
    position: Array

    @classmethod
    def at(cls, state: State | Iterate) -> Iterate:
        return cls(state.iteration, state.time, state.fitted, state.position)

    @classmethod
    def stacked(cls, points: Iterable[State | Iterate]) -> Iterate:
        """Their coordinates, in rows."""
        fitted, positions = zip(*((each.fitted, each.position) for each in points), strict=True)
        return cls(0, 0.0, np.stack(fitted), np.stack(positions))

    def moved(self, where: Any, state: State | Iterate) -> Iterate:
        if np.ndim(where) == 0:
            return Iterate.at(state) if where else self
        if not where.any():
            return self
        return Iterate(
            np.where(where, state.iteration, self.iteration),
            np.where(where, state.time, self.time),
            np.where(where[:, None], state.fitted, self.fitted),
            np.where(where[:, None], state.position, self.position),
        )
