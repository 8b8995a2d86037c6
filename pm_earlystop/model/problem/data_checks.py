"""Refusing data and models that no start could mend, by the name of the cause."""

from collections.abc import Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Shape, Shape_i

from ...core.errors import ModelError, blaming
from ...core.linalg.matrices import Array
from ...core.memory import require_memory
from ..graph.graph import Expression, flowing_into, is_random
from ..outcomes.family import FamilyOutcome
from ..outcomes.outcome import ObservedOutcome, Outcome
from ..roles.roles import Roles
from ..roles.variables import Variables
from ..tape.tape import Tape
from .tapes import Tapes

_VECTORS = 15  # A fit holds about this many vectors as long as the rows or the coordinates.
_STEPS = (ps.Sign, ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero)


def check_data(variables: Variables) -> None:
    """Refuse parameters that are random, NaN or cannot be computed, and data too large to fit."""
    graph, point = variables.graph, variables.point
    for outcome in variables.outcomes:
        parameters = [*outcome.shapes, *outcome.locations]
        if any(map(is_random, parameters)):
            raise ModelError(
                f"A parameter of `{outcome.name}` is random but not a variable of the model. Give "
                "it a name, as in pm.Normal('name'), in place of .dist()."
            )
        with blaming(
            f"The parameters of `{outcome.name}` cannot be computed: {{}}. Check that all its "
            "inputs have the same number of rows, and that every index is in range."
        ):
            values = [graph.evaluate(each, point) for each in parameters]
        if any(np.isnan(value).any() for value in values):
            refuse_missing_predictors(variables, outcome)
        if isinstance(outcome, ObservedOutcome):
            _refuse_a_column_beside_a_vector(outcome, values)
    rows = sum(outcome.data.size for outcome in variables.observed)
    size = sum(value.size for value in point.values())
    inputs = flowing_into(variables.locations)
    sources = [each for each in inputs if isinstance(each, Constant | SharedVariable)]
    design = sum(each.size for each in Tape(sources)({}) if isinstance(each, np.ndarray))
    what = f"A fit of {size:,} numbers to {rows:,} outcomes"
    remedy = "Use a sample of the rows, a sparse design or pes.Stream."
    require_memory(_VECTORS * (rows + size) + design, what, remedy)


def refuse_missing_predictors(variables: Variables, outcome: Outcome) -> None:
    for culprit in filter(None, map(variables.graph.non_finite_data, outcome.data_users)):
        raise ModelError(
            f"The predictors of `{outcome.name}` hold NaN or infinity: {culprit}. Drop those rows "
            "or fill them in."
        )


def check_outcomes(tapes: Tapes) -> None:
    for outcome, shapes in tapes.shapes(tapes.variables.point):
        outcome.check(shapes)


def _refuse_a_column_beside_a_vector(outcome: ObservedOutcome, values: Sequence[Array]) -> None:
    rows, shapes = outcome.data.shape[:1], {value.shape for value in values}
    if outcome.data.shape[1:] == (1,) != rows and shapes & {rows, (1, *rows)}:
        raise ModelError(
            f"The outcomes of `{outcome.name}` are a column, of shape {outcome.data.shape}, but "
            f'its parameters are a vector, of shape {rows}. Pass frame["y"], not frame[["y"]].'
        )


def check_gradient(roles: Roles) -> None:
    """Refuse a moving variable that the likelihood depends on only in jumps."""

    def smoothly_from(variable: Expression) -> list[Expression]:
        node = variable.owner
        if node is None or isinstance(getattr(node.op, "scalar_op", None), _STEPS):
            return []
        whole = getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))
        jumps = isinstance(node.op, Shape | Shape_i) or (whole and not is_random(variable))
        return [] if jumps else node.inputs

    variables, graph = roles.variables, roles.variables.graph
    sources = [outcome.source for outcome in variables.outcomes]
    smooth = set(walk(sources, smoothly_from))
    reached = variables.with_parents(n for n, free in graph.free.items() if free.value in smooth)
    for name in (each for each in roles.moving if each not in reached):
        raise ModelError(
            f"`{name}` enters the likelihood only through a comparison or a rounding, as a hard "
            "change-point does, so it has no gradient to follow. Write the jump as a steep "
            f"pm.math.sigmoid, or fix it with held={{{name!r}: ...}}."
        )


def check_noise(roles: Roles) -> None:
    """Refuse to estimate the noise of outcomes that have none."""
    variables = roles.variables
    for outcome in variables.of_kind(FamilyOutcome):
        noise = variables.in_order(variables.graph.reaching(outcome.shapes) & set(roles.noise))
        data = outcome.data
        constant = data.dtype.kind == "f" and data.size > 1 and not np.ptp(data)
        level = roles.fitted or all(outcome.form.mean.type.broadcastable) or not data.any()
        if noise and constant and level:
            raise ModelError(
                f"Every outcome of `{outcome.name}` is {data.flat[0]:g}, so there is no noise to "
                f"estimate. Check the data, or fix it with held={{{noise[0]!r}: ...}}."
            )


def check_intercepts(roles: Roles) -> None:
    """Refuse to fit an intercept to counts or labels that all lie at one end of their range."""
    variables, graph = roles.variables, roles.variables.graph
    for outcome in variables.observed:
        reached = variables.with_parents(graph.reaching(outcome.locations))
        others = (each for each in variables.outcomes if each is not outcome)
        reached -= variables.with_parents(graph.reaching(each.source for each in others))
        fitted = graph.whole_names(name for name in roles.fitted if name in reached)
        if fitted and not all(map(np.any, outcome.pulls(graph, variables.point))):
            every = graph.whole_names(variables.in_order(roles.moving))
            raise ModelError(
                f"Every outcome of `{outcome.name}` is {outcome.data.flat[0]:g} or as far to that "
                f"side as it can be, so the intercept `{fitted[0]}` has no finite estimate. Check "
                f"the data, or shrink it too with shrink={every}."
            )
