"""Refusing starts from which no iteration can work, by the name of the cause."""

from itertools import islice

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.random.type import RandomType

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.path.methods.flow import GradientFlow
from ...core.problem.predictors import Jacobian
from ...core.problem.problem import Problem
from ..graph.graph import flowing_into
from ..graph.tape import Tape
from ..outcomes.forms import LINKS, peeled
from ..outcomes.reader import Outcome
from ..priors.frame import stacked
from ..roles.variables import Variables
from .coordinates import Coordinates


def check_data(variables: Variables) -> None:
    """Refuse parameters that cannot be computed at the start, or are random, or are NaN."""
    graph, point = variables.graph, variables.point
    for outcome in variables.outcomes:
        shapes = outcome.form.shapes if outcome.form else []
        parameters = [*shapes, *outcome.locations]
        if any(isinstance(each.type, RandomType) for each in flowing_into(parameters)):
            raise ModelError(
                f"A parameter of `{outcome.name}` is random but not a variable of the model. Give "
                "it a name, as in pm.Normal('name'), in place of .dist()."
            )
        try:
            values = [graph.evaluate(each, point) for each in parameters]
        except (ValueError, IndexError) as error:
            if isinstance(error, ModelError):
                raise
            raise ModelError(
                f"The parameters of `{outcome.name}` cannot be computed: {error}. Check that all "
                "its inputs have the same number of rows, and that every index is in range."
            ) from error
        if any(np.isnan(value).any() for value in values):
            _refuse_missing_predictors(variables, outcome)


def _refuse_missing_predictors(variables: Variables, outcome: Outcome) -> None:
    sources = (
        [outcome.term]
        if outcome.rv is None
        else [*outcome.locations, *(outcome.form.shapes if outcome.form else ())]
    )
    for source in sources:
        if culprit := variables.graph.describe(source):
            raise ModelError(
                f"The predictors of `{outcome.name}` hold NaN or infinity: {culprit}. "
                "Drop those rows or fill them in."
            )


def check_outcomes(coordinates: Coordinates) -> None:
    variables = coordinates.variables
    for outcome, shapes in zip(variables.outcomes, coordinates.shapes, strict=True):
        outcome.check(shapes(coordinates.graph.by_input(variables.point)))


def check_start(coordinates: Coordinates, problem: Problem) -> None:
    """Refuse a start whose likelihood or gradient is not finite."""
    variables, graph = coordinates.variables, coordinates.graph
    check_outcomes(coordinates)
    zeros = np.zeros(problem.predictor.n_fitted), np.zeros(problem.predictor.n_shrunk)
    eta, jacobian = problem.predictor(*zeros), problem.predictor.jacobian(*zeros)
    for outcome, (block, part) in zip(
        variables.outcomes, problem.likelihood.split(eta), strict=True
    ):
        if not np.isfinite(block.family.log_density(block.y, part)).all():
            _refuse_missing_predictors(variables, outcome)
            raise ModelError(
                f"The log-likelihood of `{outcome.name}` is not finite at the start. Check that "
                "its scale is positive and its mean is in range there, or give another start "
                f"for {_listed([*coordinates.roles.fitted, *coordinates.roles.shrunk])} with "
                f"start={{...}}."
            )
    if matrices.is_finite(jacobian.shrunk) and np.isfinite(jacobian.fitted).all():
        return
    for outcome in variables.outcomes:
        _refuse_missing_predictors(variables, outcome)
    frame = coordinates.frame(coordinates.initial)
    outputs = coordinates.predictors.linearize(graph.by_input(frame.duals(frame.zeros())))
    names = [
        n
        for n, root in frame.roots.items()
        if not matrices.is_finite(stacked(outputs, n, root.shape[1]))
    ]
    raise ModelError(
        f"The gradient of the log-likelihood in {_listed(names)} is not finite at the start. "
        f"Give another start with start={{{names[0]!r}: ...}}."
    )


def check_not_stuck(coordinates: Coordinates, problem: Problem) -> None:
    """Refuse a saddle or a symmetry that the iteration would never leave.

    There, some parameters have no effect, or the same effect as others, and would differ
    after the least nudge. A few steps are taken first, since some starts free themselves.
    """
    if problem.affine:
        return
    if problem.start.jacobian.straight:
        names = [outcome.name for outcome in coordinates.variables.outcomes if outcome.form is None]
        raise ModelError(
            f"The log-density of {_listed(names)} is piecewise linear at the start, so it has no "
            "curvature to step by. Use pm.Laplace, pm.AsymmetricLaplace or pes.Hinge, round its "
            "corners, or give a start nearer to the data."
        )
    *_, state = islice(GradientFlow().iterate(problem), 4)
    rng = np.random.default_rng(0)
    reach = 1e-3 / np.sqrt(np.maximum(state.information.diagonal, 1.0))
    nudged = problem.predictor.jacobian(
        state.fitted + 1e-6 * rng.standard_normal(state.fitted.size),
        state.position + reach * rng.standard_normal(reach.size),
    )
    stuck = np.any(_redundant(state.jacobian) & ~_redundant(nudged), axis=0)
    if stuck.any():
        names = [name for name, part in coordinates.shrunk_slices.items() if stuck[part].any()]
        raise ModelError(
            f"The start is a saddle point for {_listed(names)}: the gradient is zero there, or the "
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
    tied = np.abs(np.diff(angle[order])) < 1e-12
    twin = np.zeros(angle.size, bool)
    twin[order[1:][tied]] = twin[order[:-1][tied]] = True
    return np.stack([np.isnan(angle), twin])


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def move_intercept_into_range(variables: Variables) -> str | None:
    """Where the start is outside the likelihood's range, move the one scalar that best mends it.

    A zero-centred intercept under an inverse or identity link is the usual case. Returns its name.
    """
    graph, terms = variables.graph, []
    for outcome in variables.outcomes:
        form = outcome.form
        if form is None and outcome.rv is not None:
            terms.append(outcome.predictor().sum())
        elif (
            form is not None
            and form.link in ("log", "logit")
            and peeled(form.mean, form.link) is None
        ):
            natural = LINKS[form.link](form.mean)
            possible = (form.mean > 0) | (form.link == "log") & np.asarray(outcome.data == 0)
            terms.append(pt.switch(possible, -pt.abs(natural), -np.inf).sum())
    tape = Tape(terms, graph.inputs)

    def height(changed: dict[str, Array]) -> float:
        return float(
            np.nan_to_num(
                sum(tape(graph.by_input(variables.point | changed))), nan=-np.inf, neginf=-np.inf
            )
        )

    if np.isfinite(height({})):
        return None
    scalars = [
        n
        for n, p in variables.priors.items()
        if p.size == 1 and p.free.transform is None and n not in variables.start
    ]
    steps = np.outer(np.geomspace(0.01, 1e4, 13), [1, -1]).ravel()
    trials = [{name: variables.point[name] + step} for name in scalars for step in steps]
    best = max(trials, key=height, default={})
    if not np.isfinite(height(best)):
        return None
    variables.start |= best
    variables.point |= best
    return next(iter(best))
