"""What a derivative rule is."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..derivatives import Blocks, Dual, Local, Order, summed
from ..steps import Step
from ..tape import Tape

type Carry = Callable[[Step, list[Any], dict[int, Blocks], int, Any], Blocks]
"""From the inputs' values and the active ones' blocks, to those of an output: index and value."""
type Derivative = Callable[[Step, list[Any], int, Any], Local | None]
"""From the same values, the derivative of a lone output in one input, or None for zero."""
type Linearize = Callable[[Tape, Mapping[Any, Dual]], list[Dual]]


class Rule(NamedTuple):
    carry: Carry
    order: Order
    nonlinear: tuple[int, ...] = ()
    """Inputs in which an otherwise affine operation is only smooth."""
    bilinear: bool = False
    """Whether it is affine only in one input at a time."""

    def order_in(self, active: Mapping[int, Blocks]) -> Order:
        if not active:
            return Order.AFFINE
        curved = (self.bilinear and len(active) > 1) or any(i in active for i in self.nonlinear)
        return Order.SMOOTH if curved else self.order


def by_input(derivative: Derivative) -> Carry:
    return lambda step, values, active, index, result: summed(
        (derivative(step, values, i, result), blocks) for i, blocks in active.items()
    )
