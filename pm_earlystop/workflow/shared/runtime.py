"""What surrounds every public call: seeds, warnings, progress bars and floating-point state."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from numbers import Integral
from pathlib import Path
from threading import Timer
from time import monotonic
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ...core.errors import ModelError, StoppingWarning
from ...core.linalg.matrices import Array
from ...core.parallel import one_thread_pool

type Seed = int | np.random.Generator | None

MOST_SCALES = 10_000  # Hundreds of times what a smooth curve needs.
_PATIENCE = 1.0  # Seconds of work before a progress bar appears.
_LONG = 3.0  # The same for a stage that has nothing to count.
_FRESH_SEEDS, _GREATEST = 2**31, 2**63 - 1  # Short enough to type, and the most that netCDF stores.


def public[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a public function. NumPy is silenced, since trial steps overflow and are rejected."""

    @wraps(function)
    def quiet(*args: P.args, **kwargs: P.kwargs) -> T:
        with np.errstate(all="ignore"), one_thread_pool():
            try:
                return function(*args, **kwargs)
            except MemoryError as error:
                raise ModelError(
                    f"Out of memory: {error}. Use fewer rows, scales or draws, or a sparse design."
                ) from None

    return quiet


def warn(message: Any) -> None:
    if message:
        package = str(Path(__file__).parents[2])
        warnings.warn(message, StoppingWarning, skip_file_prefixes=(package,))


def seed_from(random_seed: Seed) -> int:
    """One integer that reproduces the call, and that a result can store."""
    if isinstance(random_seed, Integral):
        return whole_number(int(random_seed), "random_seed", 0)
    return int(np.random.default_rng(random_seed).integers(_FRESH_SEEDS))


def seed_for(seed: int, purpose: str) -> np.random.SeedSequence:
    """Random numbers for one purpose, independent of those for any other."""
    return np.random.SeedSequence([seed, *purpose.encode()])


def whole_number(value: Any, name: str, least: int, most: int = _GREATEST) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):
        span = f"at least {least}" if most == _GREATEST else f"from {least} to {most:,}"
        raise ModelError(f"{name} must be a whole number, {span}; got {value!r}.")
    return int(value)


@contextmanager
def progress(label: str, total: int | None, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work, and shows a bar on stderr if it takes long."""
    began, done, bar = monotonic(), 0, None

    def advance(count: int) -> None:
        nonlocal done, bar
        done += count
        if bar is None and enabled and monotonic() - began > _PATIENCE:
            count_text = "{task.completed}" * bool(done) + "/{task.total}" * bool(total)
            columns = TextColumn(label), BarColumn(), TextColumn(count_text), TimeElapsedColumn()
            left = () if total is None else (TimeRemainingColumn(), TextColumn("left"))
            bar = Progress(*columns, *left, console=Console(stderr=True), redirect_stdout=False)
            bar.add_task(label, total=total)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


@contextmanager
def stage(label: str, enabled: bool) -> Iterator[None]:
    """Name work that cannot be counted, if it takes long."""
    with progress(label, None, enabled) as advance:
        timer = Timer(_LONG, advance, [0])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def as_scales(scales: Any) -> Array:
    try:
        values = np.atleast_1d(np.asarray(scales, float))
    except TypeError, ValueError:
        values = np.array([np.nan])
    if values.ndim != 1 or not 0 < values.size <= MOST_SCALES or not np.all(values >= 0):
        raise ModelError(f"scales must be 1 to {MOST_SCALES:,} numbers from 0 up; got {scales!r}.")
    return values[np.sort(np.unique(values, return_index=True)[1])]
