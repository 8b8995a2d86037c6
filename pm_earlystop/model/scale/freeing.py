"""Which of a model's elements may be freed from the common scale, and the reading once they are."""

from functools import cache

from ...core.path.freeing import Freeing
from ...core.path.method import Method
from ...core.problem.exempt import Exempt
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate
from ..problem.reading import Reading

_LEAST_IF_DEAR = 8  # Fewer cannot erase one of their number, and freeing slows a curve severalfold.


def freeing_of(reading: Reading, method: Method) -> Freeing:
    """Candidates take the common scale, and have independent priors on their own elements."""
    coordinates, point, exempt = (
        reading.coordinates,
        reading.variables.point,
        reading.problems.exempt,
    )
    priors = (coordinates.priors[name] for name in reading.roles.scaled)
    names = [
        each.name for each in priors if each.elementwise and each.shape == point[each.name].shape
    ]
    plain = reading.roles.affine and reading.problem.likelihood.has_chi2
    if not plain and coordinates.scaled.sum() < _LEAST_IF_DEAR:
        names = []
    unknown = reading.held.size > 0 and not reading.known and reading.problems.noise_only
    return Freeing(coordinates.scaled, coordinates.mask(names), exempt.focus, unknown, method)


def freed(reading: Reading, method: Method, stop: Iterate | None = None) -> Reading:
    """The reading with contradicted elements freed. ``stop`` is its default one, if known."""
    freeing, latest = freeing_of(reading, method), reading

    @cache
    def reading_with(exempt: Exempt) -> Reading:
        nonlocal latest
        latest = reading if exempt is freeing.focus else latest.exempting(exempt)
        return latest

    def refit(exempt: Exempt) -> tuple[Problem, Exempt]:
        return reading_with(exempt).problem, reading_with(exempt).problems.exempt

    return reading_with(freeing(refit, stop)) if freeing.candidates.any() else reading
