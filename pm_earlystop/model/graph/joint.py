"""Variables that come out of one operation: partly missing outcomes, and marginalised ones."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ..private import PartialObservedRV, conditional_logp
from ..tape.tape import evaluate
from .elements import elements
from .graph import Free, ModelGraph, Observed, support_expression


def separated(graph: ModelGraph) -> ModelGraph:
    """``graph`` with each such variable on its own, or else with PyMC's joint log-density."""
    by_node: dict[Any, list[Any]] = defaultdict(list)
    variables: list[Any] = [*graph.observed.values(), *graph.free.values()]
    for each in variables:
        by_node[each.rv.owner].append(each)
    changed: dict[str, Any] = {}
    for node, siblings in by_node.items():
        if len(siblings) > 1 and isinstance(siblings[0], Observed):
            if isinstance(node.op, PartialObservedRV):
                siblings[0] = replace(siblings[0], complete=node.inputs[0])
            changed |= {each.name: each for each in _apart(node, siblings) or _together(siblings)}
    return replace(
        graph,
        free={name: changed.get(name, each) for name, each in graph.free.items()},
        observed={name: changed.get(name, each) for name, each in graph.observed.items()},
    )


def is_elementwise_partial(op: Any) -> bool:
    return isinstance(op, PartialObservedRV) and op.ndim_supp == 0


def _apart(node: Any, siblings: list[Any]) -> list[Any]:
    """The seen and the missing elements of an outcome, if each has a distribution of its own."""
    if not is_elementwise_partial(node.op):
        return []
    mask = evaluate(node.inputs[1])
    rvs = [elements(node.inputs[0], mask.shape, np.flatnonzero(each)) for each in (~mask, mask)]
    pairs = zip(siblings, rvs, strict=True)
    return [replace(each, rv=rv) for each, rv in pairs if rv is not None]


def _together(siblings: list[Any]) -> list[Any]:
    """The outcomes with the whole of the joint log-density, and so the others with flat priors."""
    values = [each.value if isinstance(each, Free) else each.data.copy() for each in siblings]
    with warnings.catch_warnings(action="ignore"):
        pairs = zip(siblings, values, strict=True)
        terms = conditional_logp({each.rv: value for each, value in pairs})
    first, *others = (
        replace(each, joint=terms[value]) if isinstance(each, Observed) else each
        for each, value in zip(siblings, values, strict=True)
    )
    if is_elementwise_partial(first.rv.owner.op):
        return [first]
    total = terms[values[0]]
    for i, each in enumerate(others):
        if isinstance(each, Free):
            total += terms[each.value].sum() / total.size
            others[i] = replace(each, rv=pm.Flat.dist(size=support_expression(each.rv).shape))
    return [replace(first, joint=total), *others]
