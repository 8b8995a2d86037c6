"""A prior in words, as its author wrote it."""

from typing import Any

import numpy as np

from .prior import LocationScale, Prior, Quantiles, Values

_SAME_ARGUMENTS = ("Normal", "StudentT", "Laplace", "Cauchy", "Logistic", "LogNormal")
"""PyTensor orders and defines these families' parameters as PyMC does."""


def number(values: Any) -> str:
    """One number, or the range of several."""
    low, high = (f"{each + 0.0:.3g}" for each in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"


def written(prior: Prior, point: Values) -> str:
    """Its family, with its arguments or its median."""
    graph, node = prior.graph, prior.free.rv.owner
    family = type(node.op).__name__.removesuffix("RV").removeprefix("Earlystop").lstrip("_")

    def argument(each: Any) -> str:
        parents = map(graph.label, sorted(graph.reaching([each])))
        return " and ".join(parents) or number(graph.evaluate(each, point))

    if isinstance(prior, LocationScale) and family in _SAME_ARGUMENTS:
        return f"{family}({', '.join(map(argument, node.op.dist_params(node)))})"
    if prior.parents:
        return f"{family}, given {' and '.join(map(graph.label, sorted(prior.parents)))}"
    if isinstance(prior, Quantiles) and not prior.vague:
        return f"{family}, median {number(point[prior.name])}"
    return family + " with a Potential" * bool(prior.potentials)
