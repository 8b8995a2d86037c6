"""The columns that contradict a common scale, in a Gaussian linear model given by its spectrum.

With ``K`` the marginal covariance of the residual ``r``, a column ``x`` has ``q = x' K⁻¹ x`` and
``z = x' K⁻¹ r / √q``. The largest is tested at the scale and noise of greatest evidence without
it, since among a few columns it would otherwise widen the scale enough to hide itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ..linalg.matrices import TINY, Array
from ..linalg.spectrum import inverse_root

_LEVEL = 0.05  # Two-sided, over all the candidates. A level of 20% costs null truths far more.
_ODDS = 2.0  # Prior odds that some column is apart. The evidence must outweigh its share of them.
_CLEAR, _HARM = 4.5, 0.7  # In standard errors with no prior: an effect, and what the scale takes.
_UNSHRUNK = 0.01  # A scale that takes this share of an effect stands in for no prior.
_COLLINEAR = 0.95  # The correlation, given all else, from which columns go together,
_AS_GOOD = 6.0  # if the data cannot tell which it was: their z² then differ by less than this.
_SPENT = 1e-9  # The share of a column's q that is left when those already taken explain it.
_RANGE, _GRID = (0.01, 100.0), 120  # Variances, over the best and the worst known direction's.


@dataclass(frozen=True)
class Spectrum:
    """The information's eigenvalues, and in its eigenbasis the score at zero and some columns."""

    values: Array
    score: Array
    columns: Array
    dispersion: float = 1.0
    unexplained: tuple[float, int] | None = None
    """To estimate the noise: the chi-squared at the maximum, and the rows less the fitted."""
    variance: float | None = None
    """The common variance, if it is known."""

    @cached_property
    def variances(self) -> Array:
        if self.variance is not None:
            return np.array([self.variance])
        low, high = np.divide(_RANGE, [self.values.max(), self.values.min()])
        # With many rows, the effects themselves lie far beyond their standard errors.
        high = max(high, np.max((self.score / self.values) ** 2))
        return np.append(0.0, np.geomspace(low, high, _GRID))

    @cached_property
    def unfitted(self) -> Array:
        return np.asarray(1 / (1 + self.variances[:, None] * self.values))


class _Evidence(NamedTuple):
    """At each variance, with the columns ``taken`` flat: the evidence, and each column's terms."""

    model: Spectrum
    squares: Array
    log_det: Array
    pulls: Array
    q: Array
    factors: tuple[Array, ...] = ()
    taken: tuple[int, ...] = ()

    def best(self) -> tuple[int, float, float]:
        """The row of the variance of greatest evidence, its noise variance, and -2 log evidence."""
        noise = np.full(self.squares.size, self.model.dispersion)
        cost = self.log_det + self.squares / noise
        if self.model.unexplained:
            chi2, freedom = self.model.unexplained[0], self.model.unexplained[1] - len(self.taken)
            noise = np.maximum(chi2 + self.squares, TINY) / freedom
            cost = self.log_det + freedom * (np.log(noise) + 1)
        row = int(np.argmin(np.nan_to_num(cost, nan=np.inf)))
        return row, float(noise[row]), float(cost[row])

    def squared_z(self, row: int, noise: float) -> Array:
        return np.asarray(self.pulls[row] ** 2 / self.q[row] / noise)

    def taking(self, column: int) -> _Evidence:
        model, own = self.model, np.maximum(self.q[:, [column]], TINY)
        cross = (model.unfitted * model.values * model.columns[column]) @ model.columns.T
        factor = (cross - sum(each[:, [column]] * each for each in self.factors)) / np.sqrt(own)
        z = self.pulls[:, [column]] / np.sqrt(own)
        totals = self.squares - z[:, 0] ** 2, self.log_det + np.log(own[:, 0])
        terms = self.pulls - factor * z, self.q - factor**2
        return _Evidence(model, *totals, *terms, (*self.factors, factor), (*self.taken, column))

    def threshold(self, row: int, q: float, tests: int) -> float:
        """Student's, with the degrees of freedom to which the other columns pin ``q`` down."""
        model, doubt = self.model, TINY
        if model.variance is None:
            weights = model.unfitted[row] * model.values
            # Columns that are flat say nothing of the scale.
            basis = np.linalg.qr((model.columns[list(self.taken)] * np.sqrt(weights)).T)[0]
            inner = (basis.T * weights) @ basis
            left = weights**2 @ (1 - 2 * np.sum(basis**2, axis=1)) + np.sum(inner**2)
            doubt += q**2 / max(left, TINY)
        if model.unexplained:
            doubt += 1 / (model.unexplained[1] - len(self.taken))
        return float(-special.stdtrit(max(1 / doubt, 1.0), _LEVEL / 2 / tests))


def outliers(model: Spectrum, tests: int, most: int) -> tuple[Array, Array, Array]:
    """Up to ``most`` of the columns, of ``tests`` in all, with their z and their own widths."""
    unfitted, columns = model.unfitted, model.columns
    totals = unfitted @ (model.score**2 / model.values), -np.log(unfitted).sum(axis=1)
    terms = (unfitted * model.score) @ columns.T, (unfitted * model.values) @ columns.T**2
    now, groups = _Evidence(model, *totals, *terms), list[Array]()
    waiting = np.ones(len(columns), bool)
    while len(groups) < model.values.size - (model.variance is None):
        row = now.best()[0]
        waiting &= now.q[row] > _SPENT * terms[1][row]
        if not waiting.any():
            break
        top = int(np.argmax(np.where(waiting, now.squared_z(row, 1.0), -1.0)))
        then = now.taking(top)
        if not _stands_apart(now, then, tests):
            break
        row, noise, _ = then.best()
        squares = now.squared_z(row, noise)
        alike = then.q[row] < (1 - _COLLINEAR**2) * now.q[row]
        group = np.flatnonzero(waiting & alike & (squares > squares[top] - _AS_GOOD))
        if sum(map(len, groups)) + group.size > most:
            break
        now, waiting[group] = then, False
        groups.append(group)
    return _with_widths(now, groups, tests)


def _stands_apart(now: _Evidence, then: _Evidence, tests: int) -> bool:
    """Whether the column that ``then`` has taken should be freed."""
    (old_row, old_noise, before), (row, noise, after), top = now.best(), then.best(), then.taken[-1]
    shrinkage = 1 - now.model.variances * now.q[:, top]
    wide = int(np.argmin(np.abs(np.log(np.maximum(shrinkage, TINY) / _UNSHRUNK))))
    square = now.squared_z(row, noise)[top]
    alone = np.sqrt(now.squared_z(wide, noise)[top] / shrinkage[wide])
    # An effect in larger units than the rest cannot contradict them, and is shrunk all the same.
    if alone > _CLEAR and now.squared_z(old_row, old_noise)[top] > _HARM * alone:
        return bool(square > special.ndtri(_LEVEL / 2 / tests) ** 2)
    # Among correlated columns, any one can stand in for the rest and so seem to need no scale.
    after += np.log(square * (noise if now.model.unexplained else 1.0) / now.q[row, top]) + 1
    favored = (before - after) / 2 > np.log(tests / _ODDS)
    return bool(favored and square > then.threshold(row, now.q[row, top], tests) ** 2)


def _with_widths(now: _Evidence, groups: list[Array], tests: int) -> tuple[Array, Array, Array]:
    """Each given the others, without any that later ones have made needless."""
    model, (row, noise, _), kept = now.model, now.best(), np.arange(len(groups))
    while kept.size:
        columns = model.columns[np.take(now.taken, kept)]
        root = inverse_root((columns * model.unfitted[row] * model.values) @ columns.T)
        errors = np.sqrt(noise * np.sum(root**2, axis=1))
        z = root @ (root.T @ (columns @ (model.unfitted[row] * model.score))) / errors
        if np.abs(z).min() > -special.ndtri(_LEVEL / 2 / tests):
            sizes = np.array([groups[i].size for i in kept])
            widths = np.sqrt(noise * model.variances[row] + (z**2 - 1) * errors**2 / sizes)
            return np.concatenate([groups[i] for i in kept]), z.repeat(sizes), widths.repeat(sizes)
        kept = np.delete(kept, np.argmin(np.abs(z)))
    return np.zeros(0, int), np.zeros(0), np.zeros(0)
