"""Moving a default start to a clearly better basin, in a model that may have several."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...core.linalg.matrices import Array
from ..problem.problems import Problems
from .candidates import NUDGE, candidates
from .climbs import COARSE, FINE, Climb, Climber

MARGIN = 5.0  # Nats by which the default start must lose before it is moved.
_TIE = 2.0  # Climbs that end within this of each other have found basins as good.
_SHARES = (0.5, 0.9, 0.99)  # Of the way to the best mode, where a fit cannot follow all of it.
_DEAREST_STEP = 5e8  # Multiplications. A search takes some 300 steps, which then last 10 s.


class Better(NamedTuple):
    """What a search found."""

    moved: dict[str, Array]
    """A start for the variables that must move, if any must."""
    gain: float = 0.0
    held: Array | None = None
    """Held values that suit the mode which a fit will reach."""


def better_start(problems: Problems, stuck: Collection[str]) -> Better:
    """The outcome of a search or, for a model too large for one, a nudge off its saddle."""
    coordinates = problems.coordinates
    frame = coordinates.frame(coordinates.initial)
    rows, size, zeros = (
        problems.likelihood(coordinates.initial).size,
        coordinates.scaled.size,
        frame.zeros(),
    )
    if rows * size * min(rows, size) > _DEAREST_STEP:
        rng = np.random.default_rng(0)
        values = frame.values(
            zeros | {n: NUDGE * rng.standard_normal(zeros[n].size) for n in stuck}
        )
        return Better({name: values[name] for name in stuck})
    climber = Climber(problems)
    default = climber.climb(climber.point(climber.frame.zeros()), FINE)
    climbs = [climber.climb(begin, COARSE) for begin in candidates(climber, default)]
    winner = _winner(climber, climbs, -np.inf if stuck else default.log_density + MARGIN)
    if winner is None:
        return Better({}, held=default.held if np.isfinite(default.log_density) else None)
    moved = _fewest_moved(climber, winner, default, stuck)
    return Better(moved, winner.log_density - default.log_density, winner.held)


def _winner(climber: Climber, climbs: list[Climb], needed: float) -> Climb | None:
    """The best and shortest of the ``climbs`` that a fit can repeat, if any passes ``needed``."""
    least = max(each.log_density for each in climbs) - _TIE

    def rank(climb: Climb) -> tuple[float, float]:
        way = climber.split(climb.end - climb.begin)[1]
        return -min(climb.log_density, least), float(way @ way)

    hopeful = sorted((each for each in climbs if each.log_density > needed), key=rank)
    tied = sum(each.log_density >= least for each in hopeful)
    nearer = [_advanced(each, share) for each in hopeful[:1] for share in _SHARES]
    # Coarse steps can leap to a basin that a fit's would not reach.
    for coarse in (*hopeful[:tied], *nearer, *hopeful[tied:]):
        fine = climber.climb(coarse.begin, FINE)
        if fine.log_density > max(coarse.log_density - _TIE, needed):
            return fine
    return None


def _advanced(climb: Climb, share: float) -> Climb:
    return climb._replace(begin=climb.begin + share * (climb.end - climb.begin))


def _fewest_moved(
    climber: Climber, winner: Climb, default: Climb, stuck: Collection[str]
) -> dict[str, Array]:
    """Where the ``winner`` began, for the variables without which it would not have won."""
    begin, names, gaps = winner.begin, list(climber.frame.priors), np.abs(winner.end - default.end)

    def still_wins(trial: Array) -> bool:
        return (
            bool(trial.any()) and climber.climb(trial, FINE).log_density > winner.log_density - _TIE
        )

    # Those in which the two modes differ most are the last to be given up.
    for name in sorted(names, key=lambda name: gaps[climber.mask([name])].max(initial=0.0)):
        trial = np.where(climber.mask([name]), 0.0, begin)
        if name not in stuck and (np.array_equal(trial, begin) or still_wins(trial)):
            begin = trial
            names.remove(name)
    values = climber.values(begin)
    return {name: values[name] for name in names}
