"""Rules that stop at the least loss on rows that the fit has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import ModelError
from ...problem.problem import Problem
from ...problem.state import State
from ..driver import run
from ..method import Method
from ..rule import LeastLoss, Rule, Watch, lacking_likelihood
from ..splits import split
from .outlook import nothing_left

_LOO_ROWS = 3  # Two to fit and one to leave out.
_HOLDOUT_ROWS = 4  # Three to fit, as those need, and one to test.


@dataclass(frozen=True)
class LeaveOneOut(Rule):
    """Stop at the least leave-one-out loss along the path (``"loo"``).

    The loss is exact for the flow on a Gaussian linear model, and one Newton step from the
    full fit otherwise. The search ends once the loss has failed to improve while time grows
    tenfold (threefold on class labels) and no gain is predicted further on.

    Examples
    --------
    >>> LeaveOneOut()
    LeaveOneOut()
    """

    name = "loo"
    batches = True

    def obstacle(self, problem: Problem) -> str | None:
        return lacking_likelihood(problem) or _too_few_rows(problem, _LOO_ROWS)

    def watch(self, problem: Problem, method: Method) -> Watch:
        # Once labels are separated the approximation falls again, though the true loss rises.
        patience = LeastLoss.patience if problem.likelihood.single_trial else method.patience
        return _LeastValidation(self, problem, method, patience)


class _LeastValidation(LeastLoss):
    """The least loss, once it has stayed least and no gain is predicted further on."""

    def __init__(self, rule: Rule, problem: Problem, method: Method, patience: float) -> None:
        super().__init__(rule, problem, method)
        self.patience = patience

    def may_halt(self, state: State, stale: Any) -> Any:
        return stale & nothing_left(self.problem, self.method, state) if np.any(stale) else stale


@dataclass(frozen=True)
class Holdout(Rule):
    """Stop at the time of least loss on held-out rows, then use all rows (``"holdout"``).

    Parameters
    ----------
    fraction : float
        The share of rows held out. They are stratified by outcome.
    groups : sequence, optional
        One label a row. Whole groups are then held out.
    patience : float
        The search ends when the loss has not improved while time grew by this factor.

    Examples
    --------
    >>> Holdout(fraction=0.3).patience
    10.0
    """

    fraction: float = 0.2
    groups: Sequence[Any] | None = None
    patience: float = 10.0

    name = "holdout"
    uses_df = False

    def __post_init__(self) -> None:
        if not 0 < self.fraction < 1:
            raise ModelError(f"fraction must lie between 0 and 1, not {self.fraction}.")
        if not self.patience > 1:
            raise ModelError(f"patience is a factor of time above 1, not {self.patience}.")
        if self.groups is not None:
            object.__setattr__(self, "groups", tuple(str(g) for g in np.ravel(self.groups)))

    def obstacle(self, problem: Problem) -> str | None:
        return _too_few_rows(problem, _HOLDOUT_ROWS)

    def watch(self, problem: Problem, method: Method) -> Watch:
        rng = np.random.default_rng(problem.seed)
        train, test = problem.split(*split(problem.likelihood, self.fraction, rng, self.groups))
        search = _Search(test, self.patience)
        path = run(train, method, {"holdout": search}, record=False)
        best = path.stops["holdout"].time if path.reached["holdout"] else np.inf
        return _NearestTime(self, problem, method, best, search.losses)


@dataclass(frozen=True)
class _Search(Rule):
    """The rule that runs on the training rows, and notes the loss on ``test`` at each time."""

    test: Problem
    patience: float
    losses: dict[float, float] = field(default_factory=dict)

    def watch(self, problem: Problem, method: Method) -> Watch:
        return _LeastHoldout(self, problem, method, self.patience)


class _LeastHoldout(_LeastValidation):
    def loss(self, state: State) -> Any:
        test = self.rule.test
        loss = -test.likelihood.pointwise(test.predictor(state.fitted, state.position)).sum()
        self.rule.losses[state.time] = loss
        return loss


class _NearestTime(Watch):
    """The iterate nearest, in the log of time, to the time of least holdout loss."""

    def __init__(
        self, rule: Rule, problem: Problem, method: Method, time: float, losses: dict[float, float]
    ) -> None:
        super().__init__(rule, problem, method)
        self.time, self.curve = time, (list(losses), list(losses.values()))

    def fires(self, state: State) -> Any:
        return state.time >= self.time

    def update(self, state: State) -> None:
        self.done = np.bool_(self.fires(state))
        nearer = not self.done or state.time * self.stop.time <= self.time**2
        self.stop = self.stop.moved(nearer, state)

    def finish(self, state: State, ending: str) -> None:
        self.done = np.bool_(ending == "converged" and np.isfinite(self.time))

    def stats(self, state: State) -> dict[str, Any]:
        return {"holdout_loss": np.interp(state.time, *self.curve, right=np.nan)}


def _too_few_rows(problem: Problem, least: int) -> str | None:
    rows = problem.likelihood.rows
    if rows < least:
        return f"the likelihood has {rows} separate term(s), and leaving rows out needs {least}"
    return None
