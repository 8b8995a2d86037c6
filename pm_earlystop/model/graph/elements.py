"""Some elements of a variable, as a variable of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.op import RandomVariable

from ...core.linalg.matrices import Array
from ..private import default_transform
from ..tape.tape import evaluate
from .graph import Expression, Free, ModelGraph, Part, is_distribution, substitute

_NAMED = 4  # Positions that a label spells out, on each axis.


def elements(rv: Expression, shape: tuple[int, ...], places: Array) -> Expression | None:
    """The distribution of some elements of the flattened ``rv``, if its elements are separable."""
    node, op = rv.owner, rv.owner.op
    built_in = type(op).__module__.startswith(("pymc.", "pytensor.")) and is_distribution(op)
    if not built_in or op.ndim_supp != 0 or op.ndims_params is None or any(op.ndims_params):
        return None

    def picked(parameter: Expression) -> Expression | None:
        if parameter.owner and is_distribution(parameter.owner.op):
            return elements(parameter, shape, places)
        if all(parameter.type.broadcastable):
            return parameter.squeeze()
        return pt.broadcast_to(parameter, shape).ravel()[places]

    parameters = [picked(each) for each in op.dist_params(node)]
    if any(each is None for each in parameters):
        return None
    if isinstance(op, RandomVariable):
        return op.make_node(node.inputs[0], places.shape, *parameters).default_output()
    return op.rv_op(*parameters, size=places.shape)


def split(graph: ModelGraph, name: str, kinds: Array) -> ModelGraph:
    """``graph`` with a free variable for each of the ``kinds`` of element, if its prior allows.

    ``name`` becomes a Deterministic, and stays the label of the elements of the first kind.
    """
    free, groups = graph.free[name], [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    own = default_transform(free.rv.owner.op, free.rv)
    if name in graph.hidden or type(free.transform) is not type(own):
        return graph
    values = [pt.tensor(dtype=free.value.dtype, shape=places.shape) for places in groups]
    rvs = [elements(free.rv, kinds.shape, places) for places in groups]
    if isinstance(free.rv.owner.op, MvNormalRV) and kinds.ndim == 1 and len(groups) == 2:
        rvs = _conditioned(graph, free.rv, groups, values[0])
    if any(rv is None for rv in rvs):
        return graph
    labels = [_label(graph, name, kinds.shape, places) for places in groups[1:]]
    parts = {}
    for i, label in enumerate([name, *labels]):
        part = Free(label if i else f"{name}[rest]", values[i], rvs[i], free.transform, None)
        parts[part] = Part(name, kinds.shape, groups[i], label, kinds.flat[groups[i][0]])
    joined = pt.concatenate(values)[np.argsort(np.concatenate(groups))].reshape(kinds.shape)
    return with_parts(graph, name, parts, joined)


def _conditioned(
    graph: ModelGraph, rv: Expression, groups: Sequence[Array], first_value: Expression
) -> list[Expression | None]:
    """A fixed multivariate normal as its first part's margin, and the second given the first."""
    if graph.reaching([rv]):
        return [None]
    (mean, covariance), (first, second) = map(evaluate, rv.owner.op.dist_params(rv.owner)), groups
    own, across = covariance[np.ix_(first, first)], covariance[np.ix_(first, second)]
    slopes = np.linalg.solve(own, across)
    center = mean[second] + (first_value - mean[first]) @ slopes if slopes.any() else mean[second]
    left = covariance[np.ix_(second, second)] - across.T @ slopes
    return [pm.MvNormal.dist(mean[first], own), pm.MvNormal.dist(center, left)]


def _label(graph: ModelGraph, name: str, shape: tuple[int, ...], places: Array) -> str:
    axes, dims = [], graph.dims.get(name) or [""] * len(shape)
    for dim, length, used in zip(dims, shape, np.unravel_index(places, shape), strict=True):
        labels, used = graph.coords.get(dim) or range(length), np.unique(used)
        text = " ".join(str(labels[i]) for i in used[:_NAMED]) + " ..." * (used.size > _NAMED)
        axes.append(":" if used.size == length else text)
    return f"{name}[{', '.join(axes)}]".replace("/", "_")


def with_parts(
    graph: ModelGraph, name: str, parts: Mapping[Free, Part], joined: Expression
) -> ModelGraph:
    """``graph`` with the free variable ``name`` replaced by ``parts``, ``joined`` together."""
    memo: dict[Any, Any] = {graph.free[name].value: joined}

    def moved(expression: Expression | None) -> Expression:
        return None if expression is None else substitute(expression, memo)

    free: list[Free] = []
    for each in graph.free.values():
        free += parts if each.name == name else [replace(each, rv=moved(each.rv))]
    observed = [
        replace(each, rv=moved(each.rv), joint=moved(each.joint), complete=moved(each.complete))
        for each in graph.observed.values()
    ]
    return replace(
        graph,
        free={each.name: each for each in free},
        observed={each.name: each for each in observed},
        potentials={key: moved(each) for key, each in graph.potentials.items()},
        deterministics={name: joined} | {k: moved(v) for k, v in graph.deterministics.items()},
        hidden={**graph.hidden, **{each.name: part for each, part in parts.items()}},
    )
