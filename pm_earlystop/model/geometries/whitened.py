"""The stages from the variables to a reading, with positions whitened by the priors."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...core.geometry.normal import NormalGeometry
from ...core.problem.exempt import Exempt
from ...core.problem.problem import Geometry
from ..graph.compiled import is_dear
from ..graph.graph import OpaqueGraph
from ..problem.coordinates import Coordinates
from ..problem.data_checks import check_gradient, check_noise, check_outcomes
from ..problem.design import design_of
from ..problem.problems import Problems
from ..problem.reading import Reading, hold
from ..problem.self_check import SelfCheck
from ..roles.roles import Roles, assign_roles
from ..roles.variables import Variables
from ..starts.mending import intercept_in_range
from ..starts.sane import NOT_FINITE, note_of_move, with_sane_start

_FEW_COORDINATES = 8  # Each costs two gradients, and the tape's Hessian some twenty.


class Started(NamedTuple):
    """Roles at a start where the likelihood is finite, and the variables ``moved`` for that."""

    roles: Roles
    moved: Collection[str]


def started_roles(variables: Variables, shrink: Any) -> Started:
    in_range = intercept_in_range(variables)
    roles = assign_roles(variables.started(in_range), shrink)
    check_gradient(roles)
    return Started(roles.generalized() if _takes_the_general_route(roles) else roles, in_range)


def read_whitened(
    started: Started, geometry: Geometry, seed: int, known: Mapping[str, Any] | None
) -> Reading:
    roles, in_range = started
    known, coordinates = roles.variables.checked(known, "truth"), Coordinates(roles)
    check_outcomes(coordinates.tapes)
    problems = Problems(coordinates, design_of(coordinates), NormalGeometry(), seed)
    initial = coordinates.initial
    with SelfCheck(coordinates, coordinates.frame(initial), problems.problem(initial)).guarding():
        problems, notes, guess = with_sane_start(problems)
        known = {name: known[name] for name in roles.estimated if name in known}
        if not known:
            check_noise(roles)
        beside = Exempt.standard(problems.coordinates.mask(roles.beside))
        reading = hold(replace(problems, geometry=geometry, exempt=beside), known, guess)
    if moved := [name for name in in_range if name not in roles.fitted]:
        notes.append(note_of_move(roles, moved, NOT_FINITE))
    return replace(reading, notes=notes)


def _takes_the_general_route(roles: Roles) -> bool:
    """Whether it must, or whether differences of a gradient are quicker than the tape's Hessian."""
    variables = roles.variables
    if isinstance(variables.graph, OpaqueGraph):
        return True
    few = sum(variables.priors[name].size for name in roles.moving) <= _FEW_COORDINATES
    only_densities = len(variables.densities) == len(variables.outcomes)
    return (few and only_densities) or is_dear(each.log_density for each in variables.densities)
