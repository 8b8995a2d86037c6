"""The one loop that runs any method with any rules."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import Array
from ..problem.problem import Problem
from ..problem.state import State
from .methods import Method
from .rule import Stop, Watch, watch

DEFAULT_MAX_ITER = 10_000
KEPT_ITERATES = 1200
KEPT_ENTRIES = 8_000_000
WELL_PAST = 30.0
"""A path run past its stops goes on to this multiple of the latest stop's time."""

type Beyond = Literal["nothing", "other stops", "well past"]
type Observer = Callable[[State], Mapping[str, Any] | None]


@dataclass
class Path:
    """A finished run. ``ending`` is why the path went no further."""

    stops: dict[str, Stop] = field(default_factory=dict)
    reached: dict[str, Any] = field(default_factory=dict)
    stats: dict[str, Array] = field(default_factory=dict)
    iterates: list[Stop] = field(default_factory=list)
    ending: str = "halted"

    def status(self, rule: str) -> str:
        if self.reached[rule]:
            if rule == "convergence":
                return "converged"
            return "stopped" if self.stops[rule].iteration else "stopped_at_start"
        return {"converged": "not_reached", "stalled": "max_iter"}.get(self.ending, self.ending)


class _Record:
    """Statistics of every iterate, and as many of the iterates as the budget allows."""

    def __init__(self, problem: Problem) -> None:
        self.stats: dict[str, list[Any]] = defaultdict(list)
        self.iterates: list[Stop] = []
        self.room = int(np.clip(KEPT_ENTRIES // problem.predictor.n_shrunk, 8, KEPT_ITERATES))
        self.began, self.spacing = perf_counter(), 0.0

    def add(self, state: State, extra: Mapping[str, Any]) -> None:
        for name in ("iteration", "time", "loglik", "chi2", "deviance"):
            self.stats[name].append(getattr(state, name))
        # Where degrees of freedom are dear, they are recorded only if a rule asked for them.
        self.stats["df"].append(state.df if state.inspectable else vars(state).get("df", np.nan))
        for name, value in {**extra, "elapsed": perf_counter() - self.began}.items():
            self.stats[name].append(value)
        if not self.iterates or self._spaced(self.iterates[-1], state.iteration):
            self.iterates.append(Stop.at(state))
        while len(self.iterates) > self.room:
            self.spacing = max(1.5 * self.spacing, 0.005)
            kept = self.iterates[:1]
            for iterate in self.iterates[1:]:
                if self._spaced(kept[-1], iterate.iteration):
                    kept.append(iterate)
            self.iterates = kept

    def _spaced(self, last: Stop, iteration: int) -> bool:
        return bool(iteration >= (1 + self.spacing) * last.iteration)


def run(
    problem: Problem,
    method: Method,
    rules: Mapping[str, Any],
    *,
    until: Sequence[str] | None = None,
    beyond: Beyond = "nothing",
    max_iter: int | None = None,
    record: bool = True,
    observe: Observer | None = None,
) -> Path:
    """Run ``method`` until the rules named in ``until`` have fired, or by default until all have.

    ``beyond`` may take it on to the other rules' stops, or well past those too. ``observe``
    sees every iterate, and what it returns is recorded. Without ``record`` only the stops are
    kept, and Ctrl-C is not caught.
    """
    watches = {name: watch(rule, problem, method) for name, rule in rules.items()}
    needed = list(watches.values()) if until is None else [watches[name] for name in until]
    counted = [w for w in watches.values() if hasattr(w.rule, "iteration")]
    if max_iter is None:
        usual = method.max_iter(problem) if hasattr(method, "max_iter") else DEFAULT_MAX_ITER
        max_iter = max([usual, *(w.rule.iteration for w in counted)])
    path, log, last = Path(), _Record(problem), None
    try:
        for state in _unskipped(problem, method, list(watches.values()), max_iter):
            if not np.isfinite(state.loglik).all():
                path.ending = "diverged"
                break
            for each in watches.values():
                if not each.done.all():
                    each.update(state)
            extra = dict((observe and observe(state)) or {})
            if record:
                for each in watches.values():
                    extra.update(each.stats(state))
                log.add(state, extra)
            last = state
            if all(w.done.all() for w in needed) and _far_enough(
                state, method, watches.values(), beyond
            ):
                break
            if state.ending and all(w.done.all() for w in counted):
                path.ending = state.ending
                break
            if state.iteration >= max_iter:
                path.ending = _ending_at_limit(problem, needed)
                break
        else:
            path.ending = _ending_when_exhausted(last)
    except KeyboardInterrupt:
        if last is None or not record:
            raise
        path.ending = "interrupted"
    if last is None:
        raise ModelError("The method yielded no iterate. It must first yield the initial state.")
    for name, each in watches.items():
        if not each.done.all():
            each.finish(last, path.ending)
        path.stops[name], path.reached[name] = each.stop, each.done
    if record:
        count = min(map(len, log.stats.values()))
        path.stats = {name: np.array(values[:count]) for name, values in log.stats.items()}
        every = [*log.iterates, *path.stops.values(), Stop.at(last)]
        by_number = {int(iterate.iteration): iterate for iterate in every}
        path.iterates = [by_number[number] for number in sorted(by_number)]
    return path


def _unskipped(
    problem: Problem, method: Any, watches: list[Watch], max_iter: int
) -> Iterator[State]:
    """The method's iterates, and any that it jumped over at which something first fires."""

    def fires(state: State) -> bool:
        pending = (w for w in watches if w.done.ndim == 0 and not w.done)
        return state.iteration >= max_iter or any(w.fires(state) for w in pending)

    low = -1
    for state in method.iterate(problem):
        while hasattr(method, "at") and state.iteration > low + 1 and fires(state):
            first = state
            while first.iteration > low + 1:
                middle = method.at(problem, (low + first.iteration) // 2)
                first, low = (middle, low) if fires(middle) else (first, middle.iteration)
            if first is state:
                break
            low = first.iteration
            yield first
        low = state.iteration
        yield state


def _far_enough(state: State, method: Method, watches: Collection[Watch], beyond: Beyond) -> bool:
    """The factorised flow and closed forms can wait for every rule; other paths pay by the step."""
    if beyond == "nothing":
        return True
    problem = state.problem
    cheap = problem.factorized and state.inspectable
    cheap = cheap and (problem.closed_form is not None or not hasattr(method, "at"))
    times = [np.max(each.stop.time * each.done) for each in watches]
    ratio = state.time / max(*times, 2 * problem.stable_step())
    if not all(each.done.all() for each in watches):
        return not cheap and bool(ratio >= WELL_PAST)
    return beyond == "other stops" or bool(ratio >= (WELL_PAST if cheap else WELL_PAST / 4))


def _ending_at_limit(problem: Problem, needed: list[Watch]) -> str:
    """Slow methods never get far enough to see that the maximum they seek is infinite."""
    seeks_maximum = any(getattr(w.rule, "name", None) == "convergence" for w in needed)
    if (
        seeks_maximum
        and problem.affine
        and problem.factorized
        and not problem.entropic
        and problem.maximum.ending == "diverged"
    ):
        return "diverged"
    return "max_iter"


def _ending_when_exhausted(last: State | None) -> str:
    if last is None:
        return "stalled"
    return last.ending or ("converged" if np.all(last.decrement < 1e-8) else "stalled")
