"""A prior in words, as its author wrote it."""

from typing import Any

import numpy as np

from ..graph.graph import Expression, ModelGraph
from .prior import LocationScale, Prior, Quantiles, Values

_SAME_ARGUMENTS = (
    "Normal",
    "StudentT",
    "Laplace",
    "Cauchy",
    "Logistic",
    "LogNormal",
    "Uniform",
    "Beta",
    "TruncatedNormal",
)
"""PyTensor orders and defines these families' parameters as PyMC does."""
_SCALED = ("HalfNormal", "HalfCauchy", "HalfStudentT", "Exponential")


def number(values: Any) -> str:
    """One number, or the range of several."""
    low, high = (f"{each + 0.0:.3g}" for each in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"


def _family(rv: Expression) -> str:
    return type(rv.owner.op).__name__.removesuffix("RV").removeprefix("Earlystop").lstrip("_")


def described(graph: ModelGraph, rv: Expression, point: Values) -> str:
    """A distribution's family, with its arguments where those mean what PyMC's do."""

    def argument(each: Any) -> str:
        parents = map(graph.label, sorted(graph.reaching([each])))
        return " and ".join(parents) or number(graph.evaluate(each, point))

    family, arguments = _family(rv), rv.owner.op.dist_params(rv.owner)
    if family in _SCALED:
        return f"{family}(scale {argument(arguments[-1])})"
    return (
        f"{family}({', '.join(map(argument, arguments))})" if family in _SAME_ARGUMENTS else family
    )


def written(prior: Prior, point: Values) -> str:
    """Its family, with its arguments or its median."""
    graph, family = prior.graph, _family(prior.free.rv)
    if isinstance(prior, LocationScale) and family in _SAME_ARGUMENTS:
        return described(graph, prior.free.rv, point)
    if prior.parents:
        return f"{family}, given {' and '.join(map(graph.label, sorted(prior.parents)))}"
    if isinstance(prior, Quantiles) and not prior.vague:
        return f"{family}, median {number(point[prior.name])}"
    return family + " with a Potential" * bool(prior.potentials)
