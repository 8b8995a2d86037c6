"""The L-BFGS correction of a step by the steps before it."""

from collections.abc import Callable, Sequence

from .matrices import Array


def corrected(
    gradient: Array, history: Sequence[tuple[Array, Array]], solve: Callable[[Array], Array]
) -> Array:
    """The two-loop recursion over pairs of a step and the fall in the gradient along it.

    ``solve`` gives the uncorrected step. Steps may have extra last entries, which ride along.
    """
    size, weights = gradient.size, []
    for step, change in reversed(history):
        weights.append(step[:size] @ gradient / (step[:size] @ change))
        gradient = gradient - weights[-1] * change
    direction = solve(gradient)
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        direction = direction + (weight - change @ direction[:size] / (step[:size] @ change)) * step
    return direction
