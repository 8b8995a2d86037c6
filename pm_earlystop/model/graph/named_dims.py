"""Variables and transforms written with ``pymc.dims``, as plain ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.rewriting import local_dimshuffle_rv_lift
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from ..private import Transform, default_transform
from ..tape.tape import evaluate
from .elements import with_parts
from .graph import Expression, ModelGraph, Part, inlined


def is_labelled(expression: Expression) -> bool:
    return isinstance(expression.type, XTensorType)


def lowered(expression: Expression) -> Expression:
    """``expression`` in plain tensor operations."""
    if not any(map(is_labelled, ancestors([expression]))):
        return expression
    plain = expression.values if is_labelled(expression) else expression
    lift = in2out(local_dimshuffle_rv_lift)
    return rewrite_graph(plain, include=("lower_xtensor",), custom_rewrite=lift, clone=True)


def unwrapped(rv: Expression) -> Expression:
    """``rv`` as the expression inside it, where PyMC derives its density from that."""
    return inlined(rv) if is_labelled(rv) and getattr(rv.owner.op, "inline_logprob", False) else rv


def log_density_of(rv: Expression, value: Any) -> Expression:
    term = pm.logp(rv, value, warn_rvs=False)
    # An operation that may have several outputs gives a term for each.
    return lowered(term[0] if isinstance(term, tuple | list) else term)


def labelled_like(original: Expression, plain: Expression) -> Expression:
    return xtensor_from_tensor(plain, dims=original.type.dims) if is_labelled(original) else plain


class _Unlabelled(Transform):  # type: ignore[misc]
    """A transform of ``pymc.dims``, on plain tensors whose axes are ``dims``."""

    def __init__(self, transform: Any, dims: tuple[str, ...]) -> None:
        self.transform, self.dims, self.name = transform, dims, transform.name

    def _applied(self, function: Any, value: Expression) -> Expression:
        result = function(xtensor_from_tensor(value, dims=self.dims))
        return lowered(result.transpose(*self.dims, missing_dims="ignore"))

    def forward(self, value: Expression, *inputs: Any) -> Expression:
        return self._applied(self.transform.forward, value)

    def backward(self, value: Expression, *inputs: Any) -> Expression:
        return self._applied(self.transform.backward, value)

    def log_jac_det(self, value: Expression, *inputs: Any) -> Expression:
        return self._applied(self.transform.log_jac_det, value)


def unlabelled(graph: ModelGraph, name: str, dims: tuple[str, ...]) -> ModelGraph:
    """``graph`` with ``name`` on its distribution's own axes, and with a plain transform."""
    free = graph.free[name]
    rv, order = free.rv, np.arange(len(dims))
    if isinstance(rv.owner.op, DimShuffle):
        rv, order = rv.owner.inputs[0], np.argsort(rv.owner.op.new_order)
    transform, given = default_transform(rv.owner.op, rv), free.transform
    same = transform is not None and given is not None and transform.name == given.name
    if given is not None and (not same or given.name == "interval"):
        transform = _Unlabelled(given, tuple(dims[axis] for axis in order))
    if rv is free.rv:
        return replace(graph, free={**graph.free, name: replace(free, transform=transform)})
    shape = tuple(int(evaluate(graph.dim_lengths[dim])) for dim in dims)
    places = np.arange(np.prod(shape)).reshape(shape).transpose(order)
    own = replace(free, name=f"{name}_transposed", value=rv.type(), rv=rv, transform=transform)
    parts = {replace(own, initval=None): Part(name, shape, places, name)}
    return with_parts(graph, name, parts, own.value.transpose(*np.argsort(order)))
