"""The operations that have a rule of their own."""

from pytensor.compile.builders import OpFromGraph, SymbolicOp

from ..steps import Step, is_real
from ..tape import Nested, Tape
from . import elementwise, moves, products, rowwise
from .rule import Rule


def rule_for(step: Step) -> Rule | None:
    if "rule" not in step.cache:
        step.cache["rule"] = (
            elementwise.rule_for(step.op)
            or moves.rule_for(step)
            or products.rule_for(step)
            or rowwise.rule_for(step.op)
        )
    return step.cache["rule"]


def inlined(step: Step) -> Tape | None:
    """The graph inside ``step``, unless it comes with a derivative that takes precedence."""
    op = step.op
    if not (isinstance(step, Nested) and isinstance(op, OpFromGraph)) or rule_for(step):
        return None
    plain = isinstance(op, SymbolicOp) or type(op).pullback is OpFromGraph.pullback
    return step.inner if plain and op.pullback_overrides is None else None


def is_tabled(tape: Tape) -> bool:
    """Whether every real value on ``tape`` comes from an operation with a rule."""
    return all(
        rule_for(step) or ((inner := inlined(step)) and is_tabled(inner))
        for node, step in tape.steps
        if any(is_real(each) for each in node.outputs)
    )
