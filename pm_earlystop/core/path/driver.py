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
from ..problem.state import Iterate, State
from .method import Method
from .rule import Rule, Watch

KEPT_ITERATES = 1200  # More than a plot has pixels for.
KEPT_ENTRIES = 8_000_000  # Numbers in one group of a result: 64 MB.
_LEAST_KEPT = 8  # However large each is, since fewer show no path.
_FIRST_SPACING, _THINNING = 0.005, 1.5  # The relative gap between kept iterates, and its growth.
_WELL_PAST = 30.0  # Times the latest stop's time: by then the error has clearly risen.
_JUST_PAST = 7.5  # The same for a path that pays by the step.
_EXHAUSTED = 1e-8  # The decrement below which a method that can go no further has converged.

type Beyond = Literal["nothing", "other stops", "well past"]
type Observer = Callable[[State], Mapping[str, Any] | None]


@dataclass
class Path:
    """A finished run. ``ending`` is why the path went no further."""

    stops: dict[str, Iterate] = field(default_factory=dict)
    reached: dict[str, Any] = field(default_factory=dict)
    stats: dict[str, Array] = field(default_factory=dict)
    iterates: list[Iterate] = field(default_factory=list)
    ending: str = "halted"
    criteria: dict[str, str] = field(default_factory=dict)
    """The way in which each rule stopped."""

    def thinned(self, most: int) -> list[Iterate]:
        """At most about ``most`` iterates, log-spaced, with the first, the last and every stop."""
        numbers = np.array([each.iteration for each in self.iterates])
        if numbers.size <= most:
            return self.iterates
        spaced = np.searchsorted(numbers[:-1], np.geomspace(1, numbers[-1], most))
        stops = (int(stop.iteration) for stop in self.stops.values())
        wanted = {0, numbers[-1], *numbers[spaced], *stops}
        return [each for each in self.iterates if each.iteration in wanted]

    def status(self, rule: str) -> str:
        if self.reached[rule]:
            if rule == "convergence":
                return "converged"
            return "stopped" if self.stops[rule].iteration else "stopped_at_start"
        return {"converged": "not_reached", "stalled": "max_iter"}.get(self.ending, self.ending)


class _Record:
    """Statistics of every iterate, and as many of the iterates as the budget allows."""

    def __init__(self, problem: Problem, with_df: bool) -> None:
        self.with_df = with_df
        self.stats: dict[str, list[Any]] = defaultdict(list)
        self.iterates: list[Iterate] = []
        self.room = min(max(KEPT_ENTRIES // problem.predictor.n_shrunk, _LEAST_KEPT), KEPT_ITERATES)
        self.began, self.spacing = perf_counter(), 0.0

    def add(self, state: State, extra: Mapping[str, Any]) -> None:
        for name in ("iteration", "time", "loglik", "chi2", "deviance"):
            self.stats[name].append(state.data_loglik if name == "loglik" else getattr(state, name))
        self.stats["df"].append(state.df if self.with_df else np.nan)
        for name, value in {**extra, "elapsed": perf_counter() - self.began}.items():
            self.stats[name].append(value)
        if not self.iterates or self._spaced(self.iterates[-1], state.iteration):
            self.iterates.append(Iterate.at(state))
        while len(self.iterates) > self.room:
            self.spacing = max(_THINNING * self.spacing, _FIRST_SPACING)
            kept = self.iterates[:1]
            for iterate in self.iterates[1:]:
                if self._spaced(kept[-1], iterate.iteration):
                    kept.append(iterate)
            self.iterates = kept

    def _spaced(self, last: Iterate, iteration: int) -> bool:
        return bool(iteration >= (1 + self.spacing) * last.iteration)


def run(
    problem: Problem,
    method: Method,
    rules: Mapping[str, Rule],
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
    watches = {name: rule.watch(problem, method) for name, rule in rules.items()}
    needed = list(watches.values()) if until is None else [watches[name] for name in until]
    least = max(rule.least_iteration for rule in rules.values())
    max_iter = max(method.max_iter(problem), least) if max_iter is None else max_iter
    wants_df = any(each.uses_df for each in watches.values()) and not method.is_blind(problem)
    log = _Record(problem, wants_df or method.uses_curvature(problem))
    path, last = Path(), None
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
            met = all(each.done.all() for each in needed)
            if met and _far_enough(problem, method, state, watches.values(), beyond):
                break
            if state.ending and state.iteration >= least:
                path.ending = state.ending
                break
            if state.iteration >= max_iter:
                path.ending = "diverged" if any(w.is_hopeless() for w in needed) else "max_iter"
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
        path.criteria[name] = each.criterion or each.rule.name
    if record:
        count = min(map(len, log.stats.values()))
        path.stats = {name: np.array(values[:count]) for name, values in log.stats.items()}
        every = [*log.iterates, *path.stops.values(), Iterate.at(last)]
        by_number = {int(iterate.iteration): iterate for iterate in every}
        path.iterates = [by_number[number] for number in sorted(by_number)]
    return path


def _unskipped(
    problem: Problem, method: Method, watches: list[Watch], max_iter: int
) -> Iterator[State]:
    """The method's iterates, and any that it jumped over at which something first fires."""

    def fires(state: State) -> bool:
        pending = (w for w in watches if w.done.ndim == 0 and not w.done)
        return state.iteration >= max_iter or any(w.fires(state) for w in pending)

    low = -1
    for state in method.iterate(problem):
        while state.iteration > low + 1 and fires(state):
            first = state
            while first.iteration > low + 1:
                middle = method.at(problem, (low + first.iteration) // 2)
                assert middle is not None, "only a method with a closed form may skip iterates"
                first, low = (middle, low) if fires(middle) else (first, middle.iteration)
            if first is state:
                break
            low = first.iteration
            yield first
        low = state.iteration
        yield state


def _far_enough(
    problem: Problem, method: Method, state: State, watches: Collection[Watch], beyond: Beyond
) -> bool:
    """Whether a path whose needed rules have fired has also gone as far ``beyond`` as was asked."""
    if beyond == "nothing":
        return True
    cheap = method.is_cheap(problem)
    times = [np.max(each.stop.time * each.done) for each in watches]
    ratio = state.time / max(*times, 2 * problem.stable_step())
    if not all(each.done.all() for each in watches):
        return not cheap and bool(ratio >= _WELL_PAST)
    return beyond == "other stops" or bool(ratio >= (_WELL_PAST if cheap else _JUST_PAST))


def _ending_when_exhausted(last: State | None) -> str:
    if last is None:
        return "stalled"
    return last.ending or ("converged" if np.all(last.decrement < _EXHAUSTED) else "stalled")
