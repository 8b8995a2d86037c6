"""Setting a path beside the modes of its centred prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..linalg.matrices import Array
from ..modes.scales import default_scales
from ..path.driver import Path
from ..problem.problem import MapPath, Problem, Progress
from ..problem.state import Iterate, State

_BELOW = 1.5  # A searched grid begins this many times below the theory's least scale.
_SPARE_SCALES, _MOST_SCALES = 10, 80  # It has this many more scales than iterates, up to a cap.
_DISTINCT = 1.1  # A further scale is at least this many times the last matched one.


def matched_scale(problem: Problem, state: State) -> Any:
    """The scale whose mode is nearest to ``state``, or the first-order theory's, ``√time``."""
    nearest = problem.geometry.nearest_scale(problem, state)
    return np.sqrt(np.asarray(state.time, float))[()] if nearest is None else nearest


def distance(problem: Problem, mode: State, position: Array) -> float:
    """The root mean square distance of ``position`` from a mode, in its posterior's sds.

    The mode's time is its prior's variance, and the mean is over the informed directions.
    """
    if mode.time == 0:
        return 0.0
    squares = problem.geometry.squared_distance(problem, mode, position)
    return float(np.sqrt(max(squares, 0.0) / max(problem.start.curvature.informed, 1.0)))


@dataclass(frozen=True)
class Comparison:
    """Some iterates of a path, each with the nearest of the ``modes``."""

    iterates: list[Iterate]
    modes: MapPath
    rows: dict[int, int]
    """By iteration, the row of its mode."""
    distances: Array
    prediction_gaps: Array
    maximum: Iterate | State | None

    def scale_of(self, iterate: Iterate) -> float:
        return float(self.modes.scales[self.rows[int(iterate.iteration)]])


def compare_path(problem: Problem, path: Path, room: int, advance: Progress) -> Comparison:
    """Match the iterates to modes, of each of which there may be about ``room``."""
    budget = problem.budget
    most = min(budget.compared_iterates, room)
    iterates = path.thinned(most)
    matched = _nearest_scales(problem, path, iterates)
    maximum: Iterate | State | None = path.iterates[-1] if path.ending == "converged" else None
    if matched is None:
        modes, rows = _searched(problem, iterates, min(most + _SPARE_SCALES, _MOST_SCALES), advance)
    else:
        further = default_scales(problem, min(budget.further_scales, room))
        further = further[further > _DISTINCT * max(matched)]
        modes = problem.modes(np.unique([*matched, *further]), advance)
        rows = np.searchsorted(modes.scales, matched)
        if budget.refits and path.ending not in ("converged", "diverged"):
            best = problem.maximum
            maximum = best if best and best.ending == "converged" else None
    distances, gaps = np.full((2, len(iterates)), np.nan)
    for i in np.flatnonzero(modes.converged[rows]):
        mode, eta = problem.restore_mode(modes, rows[i]), problem.restore(iterates[i]).eta
        distances[i] = distance(problem, mode, iterates[i].position)
        divergence = problem.likelihood.divergence(mode.eta[None], eta[None])[0, 0]
        gaps[i] = np.sqrt(2 * divergence / problem.likelihood.rows)
    by_number = {int(each.iteration): int(row) for each, row in zip(iterates, rows, strict=True)}
    return Comparison(iterates, modes, by_number, distances, gaps, maximum)


def _nearest_scales(problem: Problem, path: Path, iterates: list[Iterate]) -> list[float] | None:
    """Each iterate's scale, if the geometry can tell it without finding modes."""
    stops = {int(stop.iteration) for stop in path.stops.values()}
    scales, state = [], None
    for iterate in iterates:
        # A stop gets its own curvature, so that its scale is the one that `matched_scale` gives.
        state = problem.restore(iterate, None if iterate.iteration in stops else state)
        if (scale := problem.geometry.nearest_scale(problem, state)) is None:
            return None
        scales.append(scale)
    return scales


def _searched(
    problem: Problem, iterates: list[Iterate], count: int, advance: Progress
) -> tuple[MapPath, Array]:
    """The modes on a grid of scales, and the row of the nearest to each iterate."""
    theory = np.sqrt([each.time for each in iterates if each.time > 0] or [1.0])
    grid = np.geomspace(theory.min() / _BELOW, theory.max() * problem.geometry.reach, count)
    modes = problem.modes(np.append(0.0, grid), advance)
    states = (problem.restore_mode(modes, row + 1) for row in range(count))
    distances = [[distance(problem, mode, each.position) for each in iterates] for mode in states]
    return modes, (1 + np.argmin(distances, axis=0)) * [each.time > 0 for each in iterates]
