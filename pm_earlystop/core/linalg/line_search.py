"""The one backtracking search."""

from collections.abc import Callable

import numpy as np

SUFFICIENT_GAIN = 0.1  # Armijo's share of the gain that the slope promises.
MOST_HALVINGS = 200  # A step 1e-60 of the first moves nothing, whatever the units.


def backtrack[T](
    attempt: Callable[[float], T | None],
    length: float = 1.0,
    halvings: int = MOST_HALVINGS,
    longest: float = np.inf,
) -> tuple[T, float] | None:
    """Halve ``length`` until ``attempt`` accepts it, and return its answer and that length.

    ``attempt`` refuses by returning None. Lengths beyond ``longest`` all give the same step.
    """
    for _ in range(halvings):
        if (accepted := attempt(length)) is not None:
            return accepted, length
        length = min(length, longest) / 2
    return None
