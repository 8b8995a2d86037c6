"""Which parameters say where an outcome lies, for distributions that have no family."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.subtensor import Subtensor

from ...core.linalg.matrices import Array
from ..graph.graph import Expression, ModelGraph, inlined, is_distribution, is_random, stripped
from ..private import continuous, mixture, multivariate, timeseries
from .forms import arguments, read_form

_LOCATIONS: Mapping[Any, Callable[..., Expression]] = {
    (rvs.CauchyRV, rvs.LogisticRV, rvs.GumbelRV, rvs.VonMisesRV): lambda mu, *_: mu,
    (continuous.SkewNormalRV, continuous.WaldRV, continuous.MoyalRV): lambda mu, *_: mu,
    (multivariate.KroneckerNormalRV, multivariate.MatrixNormalRV): lambda mu, *_: mu,
    multivariate.MvStudentTRV: lambda nu, mu, scale: mu,
    rvs.BetaBinomialRV: lambda n, a, b: a / (a + b),
    multivariate.DirichletMultinomialRV: lambda n, a: a / a.sum(-1, keepdims=True),
    rvs.DirichletRV: lambda a: a / a.sum(-1, keepdims=True),
}


def locations_of(graph: ModelGraph, rv: Expression, data: Array) -> list[Expression]:
    if isinstance(rv.owner.op, timeseries.AutoRegressiveRV):
        return _fixed_parts(graph, _expected_step(rv, data))
    return _fixed_parts(graph, rv)


def _fixed_parts(graph: ModelGraph, expression: Expression) -> list[Expression]:
    """The largest parts of a location that are not random, and that free variables move."""
    if not graph.reaching([expression]):
        return []
    if not is_random(expression):
        return [expression]

    def within(parameters: Sequence[Expression]) -> list[Expression]:
        return [part for each in parameters for part in _fixed_parts(graph, each)]

    node, op = expression.owner, expression.owner.op
    if (form := read_form(expression)) is not None:
        return within([form.mean])
    for kind, location in _LOCATIONS.items():
        if isinstance(op, kind):
            return within([location(*op.dist_params(node))])
    if isinstance(op, OpFromGraph) and not is_distribution(op):
        return within([inlined(expression)])
    inner = within([each for each in node.inputs if is_random(each)])
    own = within([each for each in node.inputs if not is_random(each)])
    varying = [each for each in own if not all(each.type.broadcastable)]
    if isinstance(op, mixture.MixtureRV):
        return [*inner, *within([node.inputs[1]])]
    if is_distribution(op):
        return inner or varying or own
    # What multiplies a random value is a scale.
    return [*inner, *(varying if arguments(expression, ps.Mul) else own)]


def _expected_step(rv: Expression, data: Array) -> Expression:
    """The mean of each value of an autoregression, given those before it."""
    op, rho, length = rv.owner.op, rv.owner.inputs[0], data.shape[-1]
    lags = [data[..., op.ar_order - lag : length - lag] for lag in range(1, op.ar_order + 1)]
    columns = [1.0, *lags] if op.constant_term else lags
    return pt.add(*(rho[..., i, None] * column for i, column in enumerate(columns)))


def parameters_of(rv: Expression) -> list[Expression]:
    """The parameters of ``rv`` and of the distributions inside it."""
    parameters = []
    for each in rv.owner.inputs:
        if isinstance(each, pt.TensorVariable):
            parameters += parameters_of(each) if is_random(each) else [each]
    return parameters


def potential_locations(graph: ModelGraph, term: Expression) -> list[Expression]:
    """Stand-ins for the parameters that a Potential lacks: whatever looks like a predictor.

    Beside those, every variable counts as a location but the positive scalars, which are
    taken for noise unless there is nothing else.
    """
    reached = [graph.free[name] for name in sorted(graph.reaching([term]))]
    values = [f.value for f in reached if f.value.ndim or f.transform is None]

    def is_coefficient(part: Expression) -> bool:
        part = stripped(part)
        picked = part.owner is not None and isinstance(part.owner.op, Subtensor)
        return part.ndim == 0 and (part.owner.inputs[0] if picked else part) in values

    def is_predictor(each: Expression) -> bool:
        if isinstance(getattr(each.owner.op, "core_op", each.owner.op), Dot):
            return any(_transposed(factor) in values for factor in each.owner.inputs)
        return any(map(is_coefficient, arguments(each, ps.Add)))

    vectors = (each for each in ancestors([term]) if each.owner and getattr(each, "ndim", 0))
    return [*filter(is_predictor, vectors), *(values or [f.value for f in reached])]


def _transposed(expression: Expression) -> Expression:
    """``expression`` before its axes were added to or reordered."""
    while expression.owner is not None and isinstance(expression.owner.op, DimShuffle):
        expression = expression.owner.inputs[0]
    return expression
