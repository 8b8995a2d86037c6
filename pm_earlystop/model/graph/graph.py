"""A private copy of the user's model, in which each free variable is an input."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from scipy import sparse

from ...core.errors import ModelError
from ...core.linalg.matrices import Array, is_finite
from ..private import MinibatchOp, MinibatchRandomVariable, SymbolicRandomVariable, support_point
from ..tape.differences import by_differences
from ..tape.duals import linearize
from ..tape.operators import LinearOp
from ..tape.tape import Tape, evaluate

type Expression = Any
"""A PyTensor variable."""


@dataclass(frozen=True, eq=False)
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
    joint: Expression | None = None
    """Its log-density, where PyMC derives that together with other variables'."""
    complete: Expression | None = None
    """The distribution that it is the seen part of, where that is not a plain one."""


@dataclass(frozen=True)
class Hidden:
    """A free variable that results show as another variable, from which it can be recovered."""

    shown_as: str
    recover: Callable[[Mapping[str, Array]], Array]

    @property
    def label(self) -> str:
        return self.shown_as


@dataclass(frozen=True)
class Part:
    """A free variable that holds the elements ``places`` of a user's, which has that ``shape``."""

    shown_as: str
    shape: tuple[int, ...]
    places: Array
    label: str
    kind: int | None = None
    """What sets these elements apart from the others."""

    def recover(self, shown: Mapping[str, Array]) -> Array:
        return np.asarray(np.broadcast_to(shown[self.shown_as], self.shape).ravel()[self.places])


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
        padding = isinstance(op, DimShuffle) and op.is_left_expand_dims
        if not (padding or isinstance(op, ViewOp | SpecifyShape)):
            break
        expression = expression.owner.inputs[0]
    return expression


def is_distribution(op: Any) -> bool:
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def is_random(expression: Expression) -> bool:
    return any(isinstance(each.type, RandomType) for each in flowing_into([expression]))


def inlined(output: Expression) -> Expression:
    """An output of an `OpFromGraph`, as the graph inside it."""
    return output.owner.op.fgraph.bind(list(output.owner.inputs))[output.index]


def support_expression(rv: Expression) -> Expression:
    """The support point, with shapes inferred where finding them would mean drawing ``rv``."""
    point = support_point(rv)
    if any(isinstance(each.type, RandomType) for each in ancestors([point])):
        return rewrite_graph(substitute(point, {}), include=("ShapeOpt", "canonicalize"))
    return point


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """The model's variables as plain tensor graphs, free of minibatches and of named dimensions.

    Data are shared with the user's model but never written to.
    """

    free: Mapping[str, Free]
    """Parents come first."""
    observed: Mapping[str, Observed]
    potentials: Mapping[str, Expression]
    deterministics: Mapping[str, Expression]
    data: Mapping[str, Any]
    coords: Mapping[str, Any]
    dims: Mapping[str, tuple[Any, ...]]
    dim_lengths: Mapping[str, Expression]
    hidden: Mapping[str, Hidden | Part] = field(default_factory=dict)

    linearize = staticmethod(linearize)
    least_tolerance = 0.0
    """The relative error that must be allowed in the Jacobians of `linearize`."""

    @cached_property
    def _names(self) -> dict[Expression, str]:
        return {free.value: name for name, free in self.free.items()}

    @property
    def inputs(self) -> list[Expression]:
        return list(self._names)

    def tape(self, outputs: Iterable[Expression]) -> Tape:
        """``outputs`` as a function of the free variables."""
        return Tape(list(outputs), self.inputs)

    def shown_name(self, name: str) -> str:
        return self.hidden[name].shown_as if name in self.hidden else name

    def label(self, name: str) -> str:
        """Its shown name, which also says which elements it is if it is only some."""
        return self.hidden[name].label if name in self.hidden else name

    @property
    def parts(self) -> dict[str, Part]:
        return {name: each for name, each in self.hidden.items() if isinstance(each, Part)}

    def whole_names(self, names: Iterable[str]) -> list[str]:
        """The user's free variables of which ``names`` are the whole or a part."""
        return list(dict.fromkeys(self.shown_name(n) if n in self.parts else n for n in names))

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

    def non_finite_data(self, expression: Expression) -> str | None:
        """A description of the data behind ``expression`` that are not finite, if any are."""
        names = {source: f"`{name}`" for name, source in self.data.items()}
        for each in ancestors([expression]):
            op = each.owner and each.owner.op
            if isinstance(op, LinearOp) and op.layout and not is_finite(op.operator(())):
                return "the operator of linear_map"
            stored = isinstance(each, SharedVariable | Constant)
            value: Any = Tape([each])({})[0] if stored else None
            if sparse.issparse(value) and not np.isfinite(value.data).all():
                return "a sparse matrix"
            if isinstance(value, np.ndarray) and value.size > 1 and not np.isfinite(value).all():
                label = names.get(each, f"an array of shape {value.shape}")
                return f"{label}, first at index {np.argwhere(~np.isfinite(value))[0].tolist()}"
        return None


class OpaqueGraph(ModelGraph):
    """A graph on which none of the tape's derivative rules is used."""

    linearize = staticmethod(by_differences)
    least_tolerance = 1e-6

    @classmethod
    def of(cls, graph: ModelGraph) -> Self:
        return cls(**{each.name: getattr(graph, each.name) for each in fields(graph)})
