"""Each way of mending a start in turn, with a note of what moved."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...core.linalg.matrices import Array
from ..graph.given import listed
from ..priors.prior import Values
from ..problem.coordinates import Coordinates
from ..problem.design import design_of
from ..problem.problems import Problems
from ..roles.roles import Roles
from .basins import better_start
from .checks import is_sound, refuse_saddle, refuse_start, stuck_variables
from .mending import finite_start, level_of_the_data

NOT_FINITE = "the likelihood or its gradient is not finite at the prior's centre"
_SADDLE = "the prior's centre is a saddle"
_VAGUE = "the prior is too vague to have a useful centre"


def note_of_move(roles: Roles, moved: Iterable[str], reason: str) -> str:
    names = listed(map(roles.variables.graph.label, moved))
    return f"The start of {names} was moved, because {reason}. The implied prior is centred there."


def _started(problems: Problems, moved: Values) -> Problems:
    own = problems.coordinates
    roles = replace(own.roles, variables=own.roles.variables.started(moved))
    coordinates = Coordinates(roles, own.tapes)
    return replace(problems, coordinates=coordinates, design=design_of(coordinates))


def with_sane_start(problems: Problems) -> tuple[Problems, list[str], Array | None]:
    """The problems at a start that a fit can leave, a note of each move, and any likely noise."""
    roles, notes = problems.coordinates.roles, []
    if moved := level_of_the_data(problems):
        problems = _started(problems, moved)
        notes.append(note_of_move(roles, moved, _VAGUE))
    problem = problems.problem(problems.coordinates.initial)
    origin = np.zeros(problem.predictor.n_fitted), np.zeros(problem.predictor.n_shrunk)
    if not is_sound(problem, *origin):
        moved = finite_start(problems) or refuse_start(problems.coordinates, problem)
        problems = _started(problems, moved)
        notes.append(note_of_move(roles, moved, NOT_FINITE))
    initial = problems.coordinates.initial
    problems = problems.identified(initial)
    if roles.affine:
        return problems, notes, None
    held = None
    stuck = stuck_variables(problems.coordinates, problems.problem(initial))
    if roles.variables.start_is_open(roles.moving) and (stuck or (roles.curved and roles.scaled)):
        moved, gain, held, lost = better_start(problems, stuck)
        if lost:
            notes.append(
                f"At the best mode that was found, the data say little about {listed(lost)}. If "
                "the curve is saturated there, give a start or narrower priors."
            )
        if moved:
            problems = _started(problems, moved).identified(initial)
            reason = f"the prior's centre leads to a mode that is worse by {gain:,.0f} nats"
            notes.append(note_of_move(roles, moved, _SADDLE if stuck else reason))
            stuck = stuck_variables(problems.coordinates, problems.problem(initial))
    if stuck:
        refuse_saddle(roles.variables.graph.whole_names(stuck))
    return problems, notes, held
