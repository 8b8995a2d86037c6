"""Rules that stop when a discrepancy falls to its expected level."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ModelError
from ...problem.problem import Problem
from ...problem.state import State
from ..method import Method
from ..rule import Rule, Watch, lacking

_TIE = 1 + 1e-9  # On 0/1 outcomes a discrepancy starts at its level, and rounding must not decide.


@dataclass(frozen=True)
class ChiSquared(Rule):
    """Stop at the first iterate whose Pearson chi-squared is at most ``level`` (``"chi2"``).

    This is the textbook rule, or Morozov's discrepancy principle.

    Parameters
    ----------
    level : float, optional
        By default the expectation at the truth: the number of outcomes, if they are scalars.

    Examples
    --------
    >>> ChiSquared(level=120.0)
    ChiSquared(level=120.0)
    """

    level: float | None = None

    _stem = "chi2"
    batches, uses_df = True, False

    @property
    def name(self) -> str:
        return self._stem if self.level is None else f"{self._stem}_at_{self.level:g}"

    def __post_init__(self) -> None:
        if self.level is not None and not 0 <= self.level < np.inf:
            raise ModelError(f"level must be a number that is not negative, not {self.level}.")

    def obstacle(self, problem: Problem) -> str | None:
        return lacking(problem, lambda family: family.has_chi2, "Pearson chi-squared")

    def suited(self, problem: Problem, method: Method) -> Rule:
        """The deviance stands in for a chi-squared that has no meaning."""
        meaningless = self.level is None and self.obstacle(problem)
        return Deviance() if meaningless and not Deviance().obstacle(problem) else self

    def threshold(self, state: State) -> Any:
        return state.likelihood.expected_chi2 if self.level is None else self.level

    def reached(self, state: State) -> Any:
        return state.chi2 <= _TIE * self.threshold(state)

    def watch(self, problem: Problem, method: Method) -> Watch:
        return _Level(self, problem, method)


@dataclass(frozen=True)
class ChiSquaredDF(ChiSquared):
    """Stop when chi-squared is at most ``level`` less the degrees of freedom (``"chi2_df"``).

    Examples
    --------
    >>> ChiSquaredDF()
    ChiSquaredDF(level=None)
    """

    _stem = "chi2_df"
    batches, uses_df = True, True

    def threshold(self, state: State) -> Any:
        return super().threshold(state) - state.df


@dataclass(frozen=True)
class Deviance(Rule):
    """Stop when the deviance is at most its exact expectation under the fit (``"deviance"``).

    Examples
    --------
    >>> Deviance()
    Deviance()
    """

    name = "deviance"
    batches, uses_df = True, False

    def obstacle(self, problem: Problem) -> str | None:
        return lacking(problem, lambda family: family.has_deviance, "deviance")

    def threshold(self, state: State) -> Any:
        return state.expected_deviance

    def reached(self, state: State) -> Any:
        level = state.expected_deviance
        return state.deviance <= level + (_TIE - 1) * abs(level)

    def watch(self, problem: Problem, method: Method) -> Watch:
        return _Level(self, problem, method)


class _Level(Watch):
    """A watch that records the level beside the discrepancy."""

    def stats(self, state: State) -> dict[str, Any]:
        return {f"{self.rule.name}_level": float(self.rule.threshold(state))}
