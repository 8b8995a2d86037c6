"""Refusing starts from which no iteration can work, by the name of the cause."""

from itertools import islice

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor.random.type import RandomType

from ...core.errors import ModelError, blaming
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.memory import require_memory
from ...core.path.methods.flow import GradientFlow
from ...core.problem.predictors import Jacobian
from ...core.problem.problem import Problem
from ..graph.duals import block_of, linearize
from ..graph.given import listed
from ..graph.graph import flowing_into
from ..graph.tape import Tape
from ..outcomes.outcome import Outcome
from ..roles.variables import Variables
from .coordinates import Coordinates, Tapes

_VECTORS = 15  # A fit holds about this many vectors as long as the rows or the coordinates.
_FIRST_ITERATES = 4  # Some starts free themselves, and do so within these.
_NUDGE, _FITTED_NUDGE = 1e-3, 1e-6  # In standard errors and prior sds: too small to leave a basin.
_PARALLEL = 1e-12  # The angle within which two columns are multiples of each other.
_INTERCEPT_STEPS = np.outer(np.geomspace(0.01, 1e4, 13), [1, -1]).ravel()  # Two a decade, each way.


def check_data(variables: Variables) -> None:
    """Refuse parameters that are random, NaN or cannot be computed, and data too large to fit."""
    graph, point = variables.graph, variables.point
    for outcome in variables.outcomes:
        parameters = [*outcome.shapes, *outcome.locations]
        if any(isinstance(each.type, RandomType) for each in flowing_into(parameters)):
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
            _refuse_missing_predictors(variables, outcome)
    rows = sum(outcome.data.size for outcome in variables.observed)
    size = sum(value.size for value in point.values())
    inputs = flowing_into(variables.locations)
    sources = [each for each in inputs if isinstance(each, Constant | SharedVariable)]
    design = sum(each.size for each in Tape(sources)({}) if isinstance(each, np.ndarray))
    what = f"A fit of {size:,} numbers to {rows:,} outcomes"
    remedy = "Use a sample of the rows, a sparse design or pes.Stream."
    require_memory(_VECTORS * (rows + size) + design, what, remedy)


def _refuse_missing_predictors(variables: Variables, outcome: Outcome) -> None:
    for culprit in filter(None, map(variables.graph.non_finite_data, outcome.data_users)):
        raise ModelError(
            f"The predictors of `{outcome.name}` hold NaN or infinity: {culprit}. Drop those rows "
            "or fill them in."
        )


def check_outcomes(tapes: Tapes) -> None:
    for outcome, shapes in tapes.shapes(tapes.variables.point):
        outcome.check(shapes)


def check_start(coordinates: Coordinates, problem: Problem) -> None:
    """Refuse a start whose likelihood or gradient is not finite."""
    variables = coordinates.roles.variables
    check_outcomes(coordinates.tapes)
    zeros = np.zeros(problem.predictor.n_fitted), np.zeros(problem.predictor.n_shrunk)
    eta, jacobian = problem.predictor(*zeros), problem.predictor.jacobian(*zeros)
    parts = problem.likelihood.split(eta)
    for outcome, (block, part) in zip(variables.outcomes, parts, strict=True):
        if not np.isfinite(block.family.log_density(block.y, part)).all():
            _refuse_missing_predictors(variables, outcome)
            raise ModelError(
                f"The log-likelihood of `{outcome.name}` is not finite at the start. Check that "
                "its scale is positive and its mean is in range there, or give another start "
                f"for {listed(coordinates.roles.moving)} with start={{...}}."
            )
    if matrices.is_finite(jacobian.shrunk) and np.isfinite(jacobian.fitted).all():
        return
    for outcome in variables.outcomes:
        _refuse_missing_predictors(variables, outcome)
    frame = coordinates.frame(coordinates.initial)
    duals = variables.graph.by_input(frame.duals(frame.zeros()))
    outputs = linearize(coordinates.tapes.predictors, duals)
    blocks = {name: block_of(outputs, name, root.shape[1]) for name, root in frame.roots.items()}
    names = [name for name, block in blocks.items() if not matrices.is_finite(block)]
    raise ModelError(
        f"The gradient of the log-likelihood in {listed(names)} is not finite at the start. "
        f"Give another start with start={{{names[0]!r}: ...}}."
    )


def check_not_stuck(coordinates: Coordinates, problem: Problem) -> None:
    """Refuse a saddle or a symmetry that the iteration would never leave.

    There, some parameters have no effect, or the same effect as others, and would differ
    after the least nudge. A few steps are taken first, since some starts free themselves.
    """
    if problem.start.jacobian.straight:
        names = [outcome.name for outcome in coordinates.roles.variables.densities]
        raise ModelError(
            f"The log-density of {listed(names)} is piecewise linear at the start, so it has no "
            "curvature to step by. Use pm.Laplace, pm.AsymmetricLaplace or pes.Hinge, round its "
            "corners, or give a start nearer to the data."
        )
    *_, state = islice(GradientFlow().iterate(problem), _FIRST_ITERATES)
    rng = np.random.default_rng(0)
    reach = _NUDGE / np.sqrt(np.maximum(state.information.diagonal, 1.0))
    nudged = problem.predictor.jacobian(
        state.fitted + _FITTED_NUDGE * rng.standard_normal(state.fitted.size),
        state.position + reach * rng.standard_normal(reach.size),
    )
    stuck = np.any(_redundant(state.jacobian) & ~_redundant(nudged), axis=0)
    if stuck.any():
        names = [name for name, part in coordinates.shrunk_slices.items() if stuck[part].any()]
        raise ModelError(
            f"The start is a saddle point for {listed(names)}: the gradient is zero there, or the "
            "same for parameters that should differ, so no iteration can leave it. Give a start "
            f"that breaks the symmetry, as in start={{{names[0]!r}: ...}}."
        )


def _redundant(jacobian: Jacobian) -> Array:
    """Which shrunk coordinates have a column of zeros, and which a multiple of another's."""
    probes = np.random.default_rng(1).standard_normal((2, jacobian.shrunk.shape[0]))
    first, second = matrices.times(jacobian.shrunk.T, probes)
    if len(jacobian.fitted) == 1:
        return np.asarray(first == 0)[None]
    angle = np.arctan(first / second)
    order = np.argsort(angle)
    tied = np.abs(np.diff(angle[order])) < _PARALLEL
    twin = np.zeros(angle.size, bool)
    twin[order[1:][tied]] = twin[order[:-1][tied]] = True
    return np.stack([np.isnan(angle), twin])


def intercept_in_range(variables: Variables) -> dict[str, Array]:
    """A start for the one scalar that best mends a start outside the likelihood's range, if any.

    A zero-centred intercept under an inverse or identity link is the usual case.
    """
    scores = (outcome.range_score for outcome in variables.outcomes)
    graph, point = variables.graph, variables.point
    tape = graph.tape(score for score in scores if score is not None)

    def score(changed: dict[str, Array]) -> float:
        total = float(sum(tape(graph.by_input(point | changed))))
        return -np.inf if np.isnan(total) else total

    if score({}) > -np.inf:
        return {}
    scalars = [n for n, p in variables.priors.items() if p.size == 1 and p.free.transform is None]
    movable = [name for name in scalars if name not in variables.start]
    trials = [{name: point[name] + step} for name in movable for step in _INTERCEPT_STEPS]
    best = max(trials, key=score, default={})
    return best if score(best) > -np.inf else {}
