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

from .errors import ModelError

_SHIPMENTS = 64  # Most pieces that the tasks are sent in, since each carries a copy of the problem.


@dataclass
class Gathered[T]:
    """The results and failures of ``count`` tasks, by their index."""

    count: int
    results: dict[int, T] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def status(self) -> dict[str, Any]:
        """The attributes of a result made from these."""
        partial = self.interrupted or len(self.results) < self.count
        status = "interrupted" if self.interrupted else "finished"
        return {"status": status, "partial": int(partial)}

    def trouble(self, tasks: str) -> str | None:
        """What went wrong, if anything did, with ``tasks`` as the word for them."""
        parts = []
        if self.interrupted:
            parts.append(f"Interrupted with {len(self.results)} of {self.count} {tasks} finished.")
        if self.failures:
            first = self.failures[min(self.failures)]
            parts += [f"{len(self.failures)} of {self.count} {tasks} failed, the first with", first]
        return " ".join(parts) or None

    def require_any(self, tasks: str) -> None:
        if not self.results:
            raise KeyboardInterrupt if self.interrupted else ModelError(self.trouble(tasks))


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded() -> AbstractContextManager[Any]:
    """One BLAS thread: workers do not oversubscribe, and sums keep one order everywhere."""
    return _controller().limit(limits=1, user_api="blas")


def one_thread_pool() -> AbstractContextManager[Any]:
    """One thread for SciPy's own BLAS, whose idle threads would slow NumPy's."""
    return _scipys_blas().limit(limits=1)


@cache
def _scipys_blas() -> ThreadpoolController:
    libraries = [each.filepath for each in _controller().lib_controllers]
    own = [path for path in libraries if Path(path).parent.name == "scipy.libs"]
    return _controller().select(filepath=own)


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
) -> Gathered[T]:
    """Apply ``function`` to each task.

    A task that raises is recorded as a failure. Tasks lost with a worker are run here.
    Ctrl-C keeps what is finished.
    """
    gathered = Gathered[T](len(tasks))

    def keep(index: int, succeeded: bool, value: Any) -> None:
        (gathered.results if succeeded else gathered.failures)[index] = value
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
                except Exception, CancelledError:
                    continue
                for index, outcome in zip(futures[future], outcomes, strict=True):
                    keep(index, *outcome)
            for index, task in enumerate(tasks):
                if index not in gathered.results and index not in gathered.failures:
                    keep(index, *_attempt(function, task))
        except KeyboardInterrupt:
            gathered.interrupted = True
            for future in futures:
                future.cancel()
    return gathered
