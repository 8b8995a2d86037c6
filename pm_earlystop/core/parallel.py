"""Independent tasks, run here or through any executor with the same results."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

_SHIPMENTS = 64
"""Most pieces that the tasks are sent in, since each carries a copy of the problem."""


@dataclass
class Harvest[T]:
    """Results and failures, by the index of their task."""

    results: dict[int, T] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    interrupted: bool = False


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded() -> AbstractContextManager[Any]:
    """One BLAS thread: workers do not oversubscribe, and sums keep one order everywhere."""
    return _controller().limit(limits=1, user_api="blas")


def one_thread_pool() -> AbstractContextManager[Any]:
    """NumPy's and SciPy's wheels each bring a BLAS, whose idle threads slow the other's."""
    return _scipys_blas().limit(limits=1)


@cache
def _scipys_blas() -> ThreadpoolController:
    libraries = [each.filepath for each in _controller().lib_controllers]
    return _controller().select(
        filepath=[path for path in libraries if Path(path).parent.name == "scipy.libs"]
    )


def _attempt(function: Callable[[Any], Any], task: Any) -> tuple[bool, Any]:
    try:
        return True, function(task)
    except Exception as error:
        return False, f"{type(error).__name__}: {error}"


def _work(packed_function: bytes, tasks: list[Any]) -> list[tuple[bool, Any]]:
    function = cloudpickle.loads(packed_function)
    with single_threaded(), np.errstate(all="ignore"):
        return [_attempt(function, task) for task in tasks]


def gather[T](
    function: Callable[[Any], T],
    tasks: Sequence[Any],
    executor: Executor | None = None,
    advance: Callable[[int], None] = lambda count: None,
) -> Harvest[T]:
    """Apply ``function`` to each task.

    A task that raises is recorded as a failure. Tasks lost with a worker are run here.
    Ctrl-C keeps what is finished.
    """
    harvest: Harvest[T] = Harvest()

    def keep(index: int, succeeded: bool, value: Any) -> None:
        (harvest.results if succeeded else harvest.failures)[index] = value
        advance(1)

    futures: dict[Future[Any], range] = {}
    with single_threaded():
        try:
            if executor is not None:
                packed, stride = cloudpickle.dumps(function), len(tasks) // _SHIPMENTS + 1
                for first in range(0, len(tasks), stride):
                    share = range(first, min(first + stride, len(tasks)))
                    try:
                        futures[executor.submit(_work, packed, [tasks[i] for i in share])] = share
                    except BrokenExecutor:
                        break
            for future in as_completed(futures):
                try:
                    outcomes = future.result()
                except (Exception, CancelledError):
                    continue
                for index, outcome in zip(futures[future], outcomes, strict=True):
                    keep(index, *outcome)
            for index, task in enumerate(tasks):
                if index not in harvest.results and index not in harvest.failures:
                    keep(index, *_attempt(function, task))
        except KeyboardInterrupt:
            harvest.interrupted = True
            for future in futures:
                future.cancel()
    return harvest
