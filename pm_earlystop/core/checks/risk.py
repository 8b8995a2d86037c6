"""Estimates of each iterate's error from the data alone, against which a judge is checked."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ..families.base import LEAST_LEFT
from ..linalg.matrices import TINY, Array
from ..linalg.spectrum import flow_gain
from ..path.driver import Path
from ..path.method import Method
from ..problem.curvature import Eigen
from ..problem.likelihood import Likelihood
from ..problem.problem import Problem
from ..problem.state import Iterate, State

_FOLDS = 10  # Each fit then has 90% of the counts, and the folds' noise cancels to first order.
_ROWS_A_DF = 3  # With fewer, residuals say more of the fit than of the noise.
_UNSEPARATED = 2  # Nats of loss a degree of freedom, below which labels are all but separated.
_SKEWED = 1.25  # The ratio of the two divergences between fits, which is 1 to second order.
_CLEAR, _MISFIT = 3.0, 1.5  # A dispersion counts from so many errors off 1, and spoils a posterior
# from this factor: its bands are then a fifth too narrow or wide.


@dataclass(frozen=True)
class Risk:
    """The error of some iterates, up to one constant."""

    name: str
    values: Array
    df: Array
    dispersion: float
    """The variance of the score, over what the model gives it."""
    divergences: Array
    """Of each iterate (columns) from each (rows)."""

    def errors_from(self, column: int) -> Array:
        """The standard errors of differences from one: of the noise along the way between fits."""
        return np.sqrt(self.dispersion * (self.divergences[column] + self.divergences[:, column]))

    def is_quadratic_from(self, column: int) -> Array:
        """Where the likelihood keeps its shape. Means near zero cost more than their df."""
        return np.asarray(self.divergences[column] <= _SKEWED * self.divergences[:, column])

    @property
    def best(self) -> int:
        return int(np.argmin(self.values))

    @property
    def excess(self) -> Array:
        return np.asarray(self.values - self.values.min())

    @property
    def errors(self) -> Array:
        return self.errors_from(self.best)

    @property
    def least(self) -> float:
        """About the least error itself: what a posterior mean of as many df would expect."""
        return float(self.dispersion * max(self.df[self.best], 1.0) / 2)

    @property
    def is_misfit(self) -> bool:
        """Whether the data vary so differently from the model that its bands would miss."""
        return not 1 / _MISFIT < self.dispersion < _MISFIT


def estimate_risk(
    problem: Problem,
    method: Method,
    path: Path,
    iterates: list[Iterate],
    divergences: Array,
    rng: np.random.Generator,
) -> Risk | None:
    """By thinning where the method fits intensities, else by residuals, unless it has no df."""
    rows = np.searchsorted(path.stats["iteration"], [each.iteration for each in iterates])
    loss, df = -path.stats["loglik"][rows], path.stats["df"][rows]
    if not np.isfinite(df).all():
        return None
    if problem.geometry.name == "entropy" and not problem.likelihood.quadratic:
        spare = problem.likelihood.rows - df
        ratios = np.where(spare > df * (_ROWS_A_DF - 1), path.stats["chi2"][rows] / spare, np.inf)
        best = int(np.argmin(ratios))
        clear = np.isfinite(ratios[best]) and ratios[best] > 1 + _CLEAR * np.sqrt(2 / spare[best])
        dispersion = float(ratios[best]) if clear else 1.0
        # Parts of an overdispersed count share its excess, which flatters a fit by this much.
        values = _thinned(problem, method, iterates, rng) + (dispersion - 1) * df
        return Risk("thinned counts", values, df, dispersion, divergences)
    # Unlike the rule, a verdict allows for no dispersion that could be chance.
    chance = _CLEAR * np.sqrt(2 / max(problem.likelihood.rows - df.max(), 1.0))
    dispersion = problem.dispersion if problem.dispersion > 1 + chance else 1.0
    if problem.likelihood.single_trial:
        # Past that, the loss that a fit seems to save is no more than it would lose on new labels.
        loss = np.maximum(loss, loss[loss >= _UNSEPARATED * df].min(initial=loss[0]))
    elif df[best := int(np.argmin(loss + dispersion * df))] * _ROWS_A_DF <= problem.likelihood.rows:
        state = problem.geometry.whitened(problem, problem.restore(iterates[best]))
        dispersion = _held_out_dispersion(state) or dispersion
    return Risk("held-out residuals", loss + dispersion * df, df, dispersion, divergences)


def _held_out_dispersion(state: State) -> float | None:
    """What rows lose when left out, to first order, over the degrees of freedom."""
    curvature, likelihood = state.curvature, state.likelihood
    if not (isinstance(curvature, Eigen) and curvature.has_rows and likelihood.has_sampler):
        return None
    terms, leverages = [], []
    parts = likelihood.split(state.eta), state.row_variances(flow_gain(state.time))
    for (block, eta), variance in zip(*parts, strict=True):
        family, weight = block.family, block.family.weight(eta)
        loss = family.score(block.y, eta) * (eta - family.leave_out(block.y, eta, variance))
        leverage = (variance * weight).reshape(block.rows, -1).sum(axis=1)
        terms.append(loss.reshape(block.rows, -1).sum(axis=1))
        leverages.append(leverage)
    losses, leverage = np.concatenate(terms), np.concatenate(leverages)
    # A row that fits itself has no residual to speak of.
    used = leverage < 1 - np.sqrt(LEAST_LEFT)
    losses, leverage = losses[used], leverage[used]
    ratio = losses.sum() / max(leverage.sum(), TINY)
    error = max(np.linalg.norm(losses - ratio * leverage), np.sqrt(2) * np.linalg.norm(leverage))
    return float(ratio) if abs(ratio - 1) * leverage.sum() > _CLEAR * error else None


def _thinned(
    problem: Problem, method: Method, iterates: list[Iterate], rng: np.random.Generator
) -> Array:
    """The mean loss on a tenth of each count, of the same iterates run on the rest.

    Parts of a Poisson count are independent, and both are scaled up to the whole's mean.
    """
    blocks, columns = (
        problem.likelihood.blocks,
        {int(s.iteration): i for i, s in enumerate(iterates)},
    )
    left, losses = [np.round(block.y).astype(int) for block in blocks], np.zeros(len(iterates))

    def likelihood(counts: list[Array], factor: float) -> Likelihood:
        pairs = zip(blocks, counts, strict=True)
        return Likelihood(replace(block, y=factor * y) for block, y in pairs)

    for fold in range(_FOLDS):
        part = [rng.binomial(each, 1 / (_FOLDS - fold)) for each in left]
        left = [each - taken for each, taken in zip(left, part, strict=True)]
        rest = [np.maximum(block.y - taken, 0) for block, taken in zip(blocks, part, strict=True)]
        train = problem.with_outcomes(likelihood(rest, _FOLDS / (_FOLDS - 1)))
        test, own = likelihood(part, _FOLDS), np.full(len(iterates), np.nan)
        for state in islice(method.iterate(train), max(columns) + 1):
            if state.iteration in columns:
                own[columns[state.iteration]] = -test.loglik(state.eta)
        losses += np.where(np.isnan(own), -test.loglik(state.eta), own) / _FOLDS
    return losses
