"""Copying a PyMC model into a `ModelGraph`."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from ...core.errors import ModelError
from ..private import MinibatchRandomVariable, default_transform
from ..tape.tape import evaluate
from .graph import Expression, Free, ModelGraph, Observed, substitute
from .joint import separated
from .named_dims import is_labelled, labelled_like, lowered, unlabelled, unwrapped


def copy_model(model: pm.Model) -> ModelGraph:
    model = model.root
    memo: dict[Any, Any] = {}
    nodes: dict[Any, Any] = {}
    roots = [*model.named_vars.values(), *model.rvs_to_values.values(), *model.dim_lengths.values()]
    shared = (each for each in ancestors(roots) if isinstance(each, SharedVariable))
    sources = {each: _snapshot(each, memo) for each in shared}

    def copy(expression: Expression) -> Expression:
        return lowered(substitute(expression, memo))

    def distribution(rv: Expression) -> Expression:
        inner = rv.owner.inputs[0] if isinstance(rv.owner.op, MinibatchRandomVariable) else rv
        if inner.owner not in nodes:
            inputs = [substitute(each, memo) for each in inner.owner.inputs]
            nodes[inner.owner] = inner.owner.clone_with_new_inputs(inputs, strict=False)
        moved = nodes[inner.owner].outputs[inner.index]
        return lowered(unwrapped(moved) if rv in data else moved)

    values = {rv: pt.tensor(dtype=rv.dtype, shape=rv.type.shape) for rv in model.free_RVs}
    memo |= {rv: labelled_like(rv, value) for rv, value in values.items()}
    # An outcome that feeds another distribution does so through its observed values.
    data = {rv: copy(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    memo |= {rv: labelled_like(rv, outcome) for rv, outcome in data.items()}
    free = []
    for rv in model.free_RVs:
        plain, transform = distribution(rv), model.rvs_to_transforms[rv]
        if transform is None and not is_labelled(rv):
            with warnings.catch_warnings(action="ignore"):
                transform = default_transform(plain.owner.op, plain)
        initval = model.rvs_to_initial_values.get(rv)
        free.append(Free(rv.name, values[rv], plain, transform, initval))
    observed = {rv.name: Observed(rv.name, distribution(rv), data[rv]) for rv in data}
    for rv in data:
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            _check_total_size(rv, observed[rv.name])
    graph = ModelGraph(
        free=_parents_first(free),
        observed=observed,
        potentials={each.name: copy(each) for each in model.potentials},
        deterministics={each.name: copy(each) for each in model.deterministics},
        data={name: sources[each] for name, each in model.named_vars.items() if each in sources},
        coords=dict(model.coords),
        dims={name: tuple(dims) for name, dims in model.named_vars_to_dims.items() if dims},
        dim_lengths={name: copy(length) for name, length in model.dim_lengths.items()},
    )
    for rv in filter(is_labelled, model.free_RVs):
        graph = unlabelled(graph, rv.name, rv.type.dims)
    return separated(graph)


def _parents_first(variables: list[Free]) -> dict[str, Free]:
    """Each variable after its parents, and otherwise in the user's order."""
    waiting = {free.value: free for free in variables}
    ordered: dict[str, Free] = {}
    stack = variables[::-1]
    while stack:
        parents = (waiting[each] for each in ancestors([stack[-1].rv]) if each in waiting)
        if parent := next(parents, None):
            stack.append(parent)
        else:
            free = stack.pop()
            ordered[free.name] = free
            waiting.pop(free.value, None)
    return ordered


def _check_total_size(rv: Expression, observed: Observed) -> None:
    sizes = [evaluate(each) for each in rv.owner.inputs[1:]]
    for size, length in zip(sizes, evaluate(observed.data).shape, strict=False):
        if size.item() not in (None, length):
            raise ModelError(
                f"`{observed.name}` has total_size={size}, but its data have {length} rows. "
                "Pass all the rows, in pm.Minibatch or without total_size."
            )


def _snapshot(source: Any, memo: dict[Any, Any]) -> Any:
    value = source.get_value(borrow=True)
    if isinstance(source.type, RandomType):
        memo[source] = type(source)(source.type, deepcopy(value), strict=False)
        return memo[source]
    if is_labelled(source):
        copy = pytensor.shared(np.asarray(value), borrow=True, shape=source.type.shape)
    else:
        copy = type(source)(source.type, value, strict=False, name=source.name)
    memo[source] = labelled_like(source, copy)
    return copy
