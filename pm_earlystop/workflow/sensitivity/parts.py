"""The parts of a study, as independent tasks whose rows fill the groups of its result."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ...core.parallel import Gathered, gather
from ...core.posterior.draws import LEAST_DRAWS
from ..shared.runtime import progress, seed_for
from .pool import Change, Pool, Source

type Row = dict[str, Any]

_SWEPT = 0.5  # A point on a curve needs fewer draws than a row of a table.


@dataclass(frozen=True)
class Task:
    """Work that begins from the model as written, and may reuse its own refits."""

    work: Callable[[Pool], Any]
    refits: bool = True
    share: float = 1.0
    """Of the study's draws, that each of its refits gets."""


def walk(changes: Sequence[Change], refits: bool = True) -> Task:
    """The rows of some ``changes``, each near the last."""
    return Task(lambda pool: [pool.under(each).row for each in changes], refits, _SWEPT)


@dataclass(frozen=True)
class Part:
    """Tasks, and what makes a group of their results. One that failed gives None."""

    tasks: Sequence[Task]
    group: Callable[[list[Any]], xr.Dataset | None]


def blank(row: Row) -> Row:
    """In place of a row that could not be had."""
    return {k: False if isinstance(v, bool) else np.nan * np.array(v) for k, v in row.items()}


def filled(base: Source, results: Sequence[list[Row] | None], lengths: Sequence[int]) -> list[Row]:
    """The rows of several walks, in turn."""
    empty = blank(base.unweighted.row)
    pairs = zip(results, lengths, strict=True)
    return [row for rows, length in pairs for row in rows or [empty] * length]


def run_parts(
    parts: dict[str, Part],
    base: Source,
    draws: int,
    seed: int,
    executor: Executor | None,
    bar: bool,
) -> tuple[dict[str, xr.Dataset], Gathered[Any]]:
    """Each part has its own random numbers, so leaving one out changes no other."""
    tasks = [
        (task, seed_for(seed, f"{name} {i}"))
        for name, part in parts.items()
        for i, task in enumerate(part.tasks)
    ]

    def work(index: int) -> Any:
        task, own = tasks[index]
        return task.work(Pool(base, max(int(task.share * draws), LEAST_DRAWS), own, task.refits))

    with progress("Trying priors", len(tasks), bar) as advance:
        done = gather(work, range(len(tasks)), executor, advance)
    results = (done.results.get(i) for i in range(len(tasks)))
    groups = {name: each.group([next(results) for _ in each.tasks]) for name, each in parts.items()}
    return {name: group for name, group in groups.items() if group is not None}, done
