"""A private copy of the user's model, in which each free variable is an input."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType
from scipy import sparse

from ...core.errors import ModelError
from ...core.linalg.matrices import Array, is_finite
from .tape import Tape, evaluate

type Expression = Any
"""A PyTensor variable."""


@dataclass(frozen=True)
class Free:
    """A free variable. Its ``value`` stands for it everywhere else in the graph."""

    name: str
    value: Expression
    rv: Expression
    transform: Any
    initval: Any


@dataclass(frozen=True)
class Observed:
    name: str
    rv: Expression
    data: Expression


@dataclass(frozen=True)
class Hidden:
    """A free variable that results show as another variable, from which it can be recovered."""

    shown_as: str
    recover: Callable[[Mapping[str, Array]], Array]


def substitute(output: Expression, memo: dict[Any, Any]) -> Expression:
    """Clone the graph of ``output`` with the replacements in ``memo``, which it extends."""
    for node in toposort([output], blockers=memo):
        inputs = [memo.get(each, each) for each in node.inputs]
        if isinstance(node.op, MinibatchOp | MinibatchRandomVariable):
            outputs = inputs
        else:
            outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, new in zip(node.outputs, outputs, strict=False):
            memo.setdefault(old, new)
    return memo.get(output, output)


def flowing_into(outputs: Iterable[Expression]) -> Iterator[Expression]:
    """The ancestors whose values matter, which leaves out those used only for their shape."""

    def expand(variable: Expression) -> list[Expression]:
        node = variable.owner
        return [] if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs

    return walk(list(outputs), expand)


def stripped(expression: Expression) -> Expression:
    """``expression`` without the outer operations that only name it or add leading axes."""
    while expression.owner is not None:
        op = expression.owner.op
        if not (
            isinstance(op, ViewOp | SpecifyShape)
            or (isinstance(op, DimShuffle) and op.is_left_expand_dims)
        ):
            break
        expression = expression.owner.inputs[0]
    return expression


def support_expression(rv: Expression) -> Expression:
    """The support point, with shapes inferred where finding them would mean drawing ``rv``."""
    point = support_point(rv)
    if any(isinstance(each.type, RandomType) for each in ancestors([point])):
        return rewrite_graph(substitute(point, {}), include=("ShapeOpt", "canonicalize"))
    return point


def _lowered(expression: Expression) -> Expression:
    """``expression`` in plain tensor operations, if it was written with ``pymc.dims``."""
    if not any(isinstance(each.type, XTensorType) for each in ancestors([expression])):
        return expression
    plain = expression.values if isinstance(expression.type, XTensorType) else expression
    return rewrite_graph(plain, include=("lower_xtensor",), clone=True)


class ModelGraph:
    """The model's variables as plain tensor graphs, free of minibatches and of named dimensions.

    Data are shared with the user's model but never written to.
    """

    def __init__(self, model: pm.Model) -> None:
        model = model.root
        self.coords = dict(model.coords)
        self.dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items() if dims}
        memo: dict[Any, Any] = {}
        roots = [
            *model.named_vars.values(),
            *model.rvs_to_values.values(),
            *model.dim_lengths.values(),
        ]
        sources = {
            each: self._snapshot(each, memo)
            for each in ancestors(roots)
            if isinstance(each, SharedVariable)
        }
        self.data = {
            name: sources[each] for name, each in model.named_vars.items() if each in sources
        }
        values = {rv: pt.tensor(dtype=rv.dtype, shape=rv.type.shape) for rv in model.free_RVs}
        for rv, value in values.items():
            memo[rv] = _labelled_like(rv, value)

        def copy(expression: Expression) -> Expression:
            return _lowered(substitute(expression, memo))

        def distribution(rv: Expression) -> Expression:
            inner = rv.owner.inputs[0] if isinstance(rv.owner.op, MinibatchRandomVariable) else rv
            inputs = [substitute(each, memo) for each in inner.owner.inputs]
            return _lowered(
                inner.owner.clone_with_new_inputs(inputs, strict=False).outputs[inner.index]
            )

        # An outcome that feeds another distribution does so through its observed values.
        data = {rv: copy(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        for rv, outcome in data.items():
            memo[rv] = _labelled_like(rv, outcome)
        self.free: dict[str, Free] = {}
        for rv in model.free_RVs:
            plain, transform = distribution(rv), model.rvs_to_transforms[rv]
            if transform is None or isinstance(rv.type, XTensorType):
                with warnings.catch_warnings(action="ignore"):
                    transform = _default_transform(plain.owner.op, plain)
            initval = model.rvs_to_initial_values.get(rv)
            self.free[rv.name] = Free(rv.name, values[rv], plain, transform, initval)
        self.observed = {
            rv.name: Observed(rv.name, distribution(rv), data[rv]) for rv in model.observed_RVs
        }
        self.potentials = {each.name: copy(each) for each in model.potentials}
        self.deterministics = {each.name: copy(each) for each in model.deterministics}
        self.dim_lengths = {name: copy(length) for name, length in model.dim_lengths.items()}
        self.inputs = [free.value for free in self.free.values()]
        self._names = {free.value: name for name, free in self.free.items()}
        self._sort_free()
        self.hidden: dict[str, Hidden] = {}
        for rv in model.observed_RVs:
            if isinstance(rv.owner.op, MinibatchRandomVariable):
                _check_total_size(rv, self.observed[rv.name])

    def rename(self, old: str, new: str) -> None:
        self.free = {
            new if name == old else name: replace(free, name=new) if name == old else free
            for name, free in self.free.items()
        }
        self._names[self.free[new].value] = new
        if old in self.dims:
            self.dims[new] = self.dims[old]

    @staticmethod
    def _snapshot(source: Any, memo: dict[Any, Any]) -> Any:
        value = source.get_value(borrow=True)
        if isinstance(source.type, RandomType):
            memo[source] = type(source)(source.type, deepcopy(value), strict=False)
            return memo[source]
        if isinstance(source.type, XTensorType):
            copy = pytensor.shared(np.asarray(value), borrow=True, shape=source.type.shape)
        else:
            copy = type(source)(source.type, value, strict=False, name=source.name)
        memo[source] = _labelled_like(source, copy)
        return copy

    def _sort_free(self) -> None:
        """Put each variable after its parents, and otherwise keep the user's order."""
        ordered: dict[str, Free] = {}

        def visit(free: Free) -> None:
            for each in ancestors([free.rv]):
                if each in self._names and self._names[each] not in ordered:
                    visit(self.free[self._names[each]])
            ordered.setdefault(free.name, free)

        for free in self.free.values():
            visit(free)
        self.free = ordered

    def reaching(self, outputs: Iterable[Expression]) -> set[str]:
        """The free variables on which ``outputs`` depend directly."""
        return {self._names[each] for each in flowing_into(outputs) if each in self._names}

    def free_values(self, shown: Mapping[str, Any]) -> dict[str, Any]:
        """The free variables' values among, or recovered from, values under their shown names."""
        values = {name: shown[name] for name in self.free if name in shown}
        for name, hidden in self.hidden.items():
            if name not in values and hidden.shown_as in shown:
                values[name] = hidden.recover({key: np.asarray(v) for key, v in shown.items()})
        return values

    def by_input(self, values: Mapping[str, Any]) -> dict[Expression, Any]:
        return {self.free[name].value: value for name, value in values.items()}

    def evaluate(self, expression: Expression, values: Mapping[str, Array]) -> Array:
        return evaluate(expression, self.by_input(values))

    def support_point(self, name: str, values: Mapping[str, Array]) -> Array:
        try:
            return self.evaluate(support_expression(self.free[name].rv), values)
        except NotImplementedError as error:
            raise ModelError(
                f"`{name}` has a prior with no support point, so it has no default start. "
                "Give its distribution one, or use a standard prior."
            ) from error

    def describe(self, bad: Expression) -> str:
        """Name the data behind ``bad`` that are not finite, for an error message."""
        names = {source: name for name, source in self.data.items()}
        for each in ancestors([bad]):
            operator = getattr(
                each.owner and each.owner.op, "layout", None
            ) and each.owner.op.operator(())
            if operator is not None and not is_finite(operator):
                return "the operator of linear_map"
            if isinstance(each, SharedVariable | Constant) and hasattr(each.type, "dtype"):
                value = Tape([each])({})[0]
                if sparse.issparse(value) and not np.isfinite(value.data).all():
                    return "a sparse matrix"
                if not isinstance(value, np.ndarray):
                    continue
                if value.size > 1 and not np.isfinite(value).all():
                    label = (
                        f"`{names[each]}`" if each in names else f"an array of shape {value.shape}"
                    )
                    first = tuple(int(i) for i in np.argwhere(~np.isfinite(value))[0])
                    return f"{label}, first at index {list(first)}"
        return ""


def _labelled_like(original: Expression, plain: Expression) -> Expression:
    if isinstance(original.type, XTensorType):
        return xtensor_from_tensor(plain, dims=original.type.dims)
    return plain


def _check_total_size(rv: Expression, observed: Observed) -> None:
    sizes = [evaluate(each) for each in rv.owner.inputs[1:]]
    for size, length in zip(sizes, evaluate(observed.data).shape, strict=False):
        if size.item() not in (None, length):
            raise ModelError(
                f"`{observed.name}` has total_size={size}, but its data have {length} rows. "
                "Pass all the rows, in pm.Minibatch or without total_size."
            )
