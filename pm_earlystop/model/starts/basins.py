"""Moving a default start to a clearly better basin, in a model that may have several."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import numpy as np

from ...core.linalg.matrices import Array
from ...core.modes.maximum import arrival
from ...core.problem.state import Iterate
from ..problem.problems import Problems
from .candidates import NUDGE, candidates, off_plateau, unseen
from .climbs import COARSE, FINE, Climb, Climber
from .magnitudes import like_the_data
from .tied import Tied, tied, too_large

MARGIN = 5.0  # Nats by which the default start must lose before it is moved.
_TIE = 2.0  # Climbs that end within this of each other have found basins as good.
_PLATEAUS = 4  # Leaving one may lead to another.
_SHARES = (0.5, 0.9, 0.99)  # Of the way to the best mode, where a fit cannot follow all of it.


class Better(NamedTuple):
    """What a search found."""

    moved: dict[str, Array]
    """A start for the variables that must move, if any must."""
    gain: float = 0.0
    held: Array | None = None
    """Held values that suit the mode which a fit will reach."""
    lost: Sequence[str] = ()
    """Variables that the data do not see at that mode, which may be a plateau."""


def better_start(problems: Problems, stuck: Collection[str]) -> Better:
    """A start for the variables that must move, if the default one is stuck or clearly worse."""
    coordinates, initial = problems.coordinates, problems.coordinates.initial
    frame, rng = coordinates.frame(initial), np.random.default_rng(0)
    zeros = frame.zeros()
    if not (large := too_large(coordinates, problems.likelihood(initial).size)):
        climber = Climber(problems)
        better = _searched(climber, stuck)
        values = climber.frame.values(zeros | better.moved)
        return better._replace(moved={name: values[name] for name in better.moved})
    # Large vectors stay where the default start takes them, so a gain is one that a fit can have.
    nudged = {name: NUDGE * rng.standard_normal(zeros[name].size) for name in stuck}
    problem = problems.problem(initial)
    begin = problem.profiled(Iterate(0, 0.0, *coordinates.gathered(zeros | nudged)))
    end = arrival(problem, begin, COARSE)
    reached = coordinates.whites(end.fitted, end.position)
    climber = Climber(tied(problems, {name: reached[name] for name in large}))
    better = _searched(climber, [name for name in stuck if name not in large])
    smaller = cast(Tied, climber.coordinates)
    found = smaller.untied(climber.frame.zeros() | better.moved)
    whites = {name: found[name] + nudged.get(name, 0.0) for name in (*better.moved, *stuck)}
    values = smaller.free.frame(initial).values(zeros | whites)
    return better._replace(moved={name: values[name] for name in whites})


def _searched(climber: Climber, stuck: Collection[str]) -> Better:
    """The same, with the start in whitened coordinates."""
    default = climber.climb(climber.point(climber.frame.zeros()), FINE)
    climbs = [climber.climb(begin, COARSE) for begin in candidates(climber, default)]
    rng = np.random.default_rng(0)
    for _ in range(_PLATEAUS):
        best = max(default, *climbs, key=lambda each: each.log_density)
        sharper = climber.at_noise_of(best)
        climbs += [sharper.climb(begin, COARSE) for begin in off_plateau(climber, best, rng)]
        if max(each.log_density for each in climbs) < best.log_density + _TIE:
            break
        climber = sharper
    best = max(default, *climbs, key=lambda each: each.log_density)
    sharper = climber.at_noise_of(best)
    climbs += [sharper.climb(begin, COARSE) for begin in like_the_data(climber, best, rng)]
    if max(each.log_density for each in climbs) > best.log_density + _TIE:
        climber = sharper
    winner = _winner(climber, climbs, -np.inf if stuck else default.log_density + MARGIN)
    best, begin, names = winner or default, default.begin, list[str]()
    if winner is not None:
        # The flow may leave a plateau so slowly that a rule would stop on it.
        found = unseen(climber, default) & ~unseen(climber, winner) & (winner.begin != 0)
        kept = [name for name in climber.frame.priors if found[climber.mask([name])].any()]
        begin, names = _fewest_moved(climber, winner, default, [*stuck, *kept])
    if not np.isfinite(best.log_density):
        return Better({})
    gain = best.log_density - default.log_density
    if nearer := _past_plateau(climber, best._replace(begin=begin)):
        begin, names, gain = nearer[0], list(climber.frame.priors), max(gain, nearer[1])
    whites = climber.coordinates.whites(*climber.split(begin))
    level = unseen(climber, best)
    lost = [name for name in climber.frame.priors if level[climber.mask([name])].all()]
    return Better({name: whites[name] for name in names}, gain, best.held, lost)


def _past_plateau(climber: Climber, climb: Climb) -> tuple[Array, float] | None:
    """A start further on, and its gain, where only the flow can cross a plateau on the way.

    Held values and the default rule rest on modes that Newton's method finds from the start.
    """
    if (loss := climb.log_density - climber.direct(climb).log_density) < MARGIN:
        return None
    for trial in (_advanced(climb, share) for share in _SHARES):
        ends = (climber.direct(trial), climber.climb(trial.begin, FINE))
        if min(each.log_density for each in ends) > climb.log_density - _TIE:
            return trial.begin, loss
    return None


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
) -> tuple[Array, list[str]]:
    """Where the ``winner`` began, in the variables without which it would not have won."""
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
    return begin, names
