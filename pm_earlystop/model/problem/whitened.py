"""The stages from the variables to a reading, with positions whitened by the priors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.linalg.matrices import Array
from ...core.problem.problem import Geometry
from ..graph.compiled import is_dear
from ..graph.given import listed
from ..graph.graph import OpaqueGraph
from ..priors.prior import Values
from ..roles.roles import Roles, assign_roles
from ..roles.variables import Variables
from .basins import better_start
from .coordinates import Coordinates
from .data_checks import check_gradient, check_noise, check_outcomes
from .problems import Problems, fixed_design
from .reading import Reading, hold
from .self_check import SelfCheck
from .start_checks import is_sound, refuse_saddle, refuse_start, stuck_variables
from .starts import finite_start, intercept_in_range, level_of_the_data

_FEW_COORDINATES = 8  # Each costs two gradients, and the tape's Hessian some twenty.
_NOT_FINITE = "the likelihood or its gradient is not finite at the prior's centre"
_VAGUE = "the prior is too vague to have a useful centre"


def read_whitened(
    variables: Variables,
    geometry: Geometry,
    shrink: Any,
    seed: int,
    known: Mapping[str, Any] | None,
) -> Reading:
    in_range = intercept_in_range(variables)
    roles = assign_roles(variables.started(in_range), shrink)
    check_gradient(roles)
    roles = roles.generalized() if _takes_the_general_route(roles) else roles
    known, coordinates = roles.variables.checked(known, "truth"), Coordinates(roles)
    check_outcomes(coordinates.tapes)
    problems = Problems(coordinates, fixed_design(coordinates), geometry, seed)
    initial = coordinates.initial
    with SelfCheck(coordinates, coordinates.frame(initial), problems.problem(initial)).guarding():
        problems, notes, guess = _with_sane_start(problems)
        known = {name: known[name] for name in roles.estimated if name in known}
        if not known:
            check_noise(roles)
        reading = hold(problems, known, guess)
    if moved := [name for name in in_range if name not in roles.fitted]:
        notes.append(_note(roles, moved, _NOT_FINITE))
    return replace(reading, notes=notes)


def _takes_the_general_route(roles: Roles) -> bool:
    """Whether it must, or whether differences of a gradient are quicker than the tape's Hessian."""
    variables = roles.variables
    if isinstance(variables.graph, OpaqueGraph):
        return True
    few = sum(variables.priors[name].size for name in roles.moving) <= _FEW_COORDINATES
    only_densities = len(variables.densities) == len(variables.outcomes)
    return (few and only_densities) or is_dear(each.log_density for each in variables.densities)


def _note(roles: Roles, moved: Iterable[str], reason: str) -> str:
    names = listed(map(roles.variables.graph.label, moved))
    return f"The start of {names} was moved, because {reason}. The implied prior is centred there."


def _started(problems: Problems, moved: Values) -> Problems:
    own = problems.coordinates
    roles = replace(own.roles, variables=own.roles.variables.started(moved))
    coordinates = Coordinates(roles, own.tapes)
    return replace(problems, coordinates=coordinates, design=fixed_design(coordinates))


def _with_sane_start(problems: Problems) -> tuple[Problems, list[str], Array | None]:
    """The problems at a start that a fit can leave, a note of each move, and any likely noise."""
    roles, notes = problems.coordinates.roles, []
    if moved := level_of_the_data(problems):
        problems = _started(problems, moved)
        notes.append(_note(roles, moved, _VAGUE))
    problem = problems.problem(problems.coordinates.initial)
    if not is_sound(
        problem, np.zeros(problem.predictor.n_fitted), np.zeros(problem.predictor.n_shrunk)
    ):
        moved = finite_start(problems) or refuse_start(problems.coordinates, problem)
        problems = _started(problems, moved)
        notes.append(_note(roles, moved, _NOT_FINITE))
    initial = problems.coordinates.initial
    problems = problems.identified(initial)
    if roles.affine:
        return problems, notes, None
    held = None
    stuck = stuck_variables(problems.coordinates, problems.problem(initial))
    if roles.variables.start_is_open(roles.moving) and (stuck or (roles.curved and roles.scaled)):
        moved, gain, held = better_start(problems, stuck)
        if moved:
            problems = _started(problems, moved).identified(initial)
            reason = f"the prior's centre leads to a mode that is worse by {gain:,.0f} nats"
            notes.append(_note(roles, moved, "the prior's centre is a saddle" if stuck else reason))
            stuck = stuck_variables(problems.coordinates, problems.problem(initial))
    if stuck:
        refuse_saddle(roles.variables.graph.whole_names(stuck))
    return problems, notes, held
