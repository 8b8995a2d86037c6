"""The last stage of reading: the held values, their problem, and the way back to the variables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from ...core.errors import ModelError
from ...core.geometry.sparse.geometry import SparseGeometry
from ...core.geometry.sparse.held import held_at_stop
from ...core.linalg.matrices import Array
from ...core.modes.marginal import GaussianMarginal, Marginal, marginal
from ...core.modes.marginal_mode import MarginalMode, marginal_mode, rough_held
from ...core.modes.newton import Conditional
from ...core.problem.exempt import Exempt
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ..graph.given import listed
from ..graph.graph import ModelGraph
from ..priors.frame import Frame
from ..priors.prior import Values
from ..roles.roles import Roles
from ..roles.sparse import effects_of
from ..roles.variables import Variables
from .coordinates import Coordinates
from .problems import Problems
from .self_check import SelfCheck
from .shown import Shown

MOST_HELD = 300  # Numbers to estimate: each costs two fits at every step of the search.
_ANCHORS = 4  # Tries at an anchor,
_NEAR_ANCHOR = 0.1  # whose noise must be within this share of the mode's.


@dataclass(frozen=True, eq=False)
class Reading:
    """A model as the core sees it: the problem at the ``held`` values."""

    problems: Problems
    held: Array
    problem: Problem
    notes: Sequence[str] = ()
    """What the user should know of how it was read."""
    known: Values = field(default_factory=dict)
    """The held values that were not estimated."""

    @property
    def coordinates(self) -> Coordinates:
        return self.problems.coordinates

    @property
    def roles(self) -> Roles:
        return self.coordinates.roles

    @property
    def variables(self) -> Variables:
        return self.roles.variables

    @property
    def graph(self) -> ModelGraph:
        return self.variables.graph

    @cached_property
    def frame(self) -> Frame:
        return self.coordinates.frame(self.held)

    @cached_property
    def shown(self) -> Shown:
        return Shown(self.variables)

    @cached_property
    def marginal(self) -> Marginal:
        """The marginal posterior of the held values and the common scale, fitted variables flat."""
        return marginal(self.problems, self.held, self.problem)

    @cached_property
    def marginal_mode(self) -> MarginalMode:
        """The held values, then the log of the common scale if there is one, at their best."""
        if self.marginal.has_scale:
            return marginal_mode(self.marginal)
        return MarginalMode(self.held, 0 * self.held, None)

    @cached_property
    def marginal_fit(self) -> Conditional:
        """The fit at the held values and the best common scale."""
        point, _, warm = self.marginal_mode
        return self.marginal.conditional(self.held, self.marginal.split(point)[1], warm)

    @property
    def plain_problem(self) -> Problem:
        """The problem without exemptions."""
        return self.problem.plain or self.problem

    @cached_property
    def effects(self) -> dict[str, str]:
        """For each non-centred sparse block, the Deterministic that holds its coefficients."""
        return effects_of(self.roles)

    def effect_name(self, name: str) -> str:
        """The shown variable that says most about the coefficients in ``name``."""
        return self.effects.get(name, self.graph.shown_name(name))

    def is_standard(self, name: str) -> bool:
        """Whether its prior as written is standard normal in its whitened coordinates."""
        prior = self.variables.priors[name]
        return prior.gaussian and not prior.flat and name not in self.coordinates.shifts

    def exempting(self, exempt: Exempt, rescaled: bool = True) -> Reading:
        """The reading with these exemptions instead, and its held values estimated again.

        A flat prior's unit follows those. ``exempt`` is in the present one if it is to be
        ``rescaled``, and otherwise in the final one.
        """
        reading = hold(replace(self.problems, exempt=exempt), self.known, self.held)
        if not rescaled and reading.coordinates.flat_widths:
            problems = replace(reading.problems, exempt=exempt)
            reading = replace(reading, problems=problems, problem=problems.problem(reading.held))
        return replace(reading, notes=self.notes)

    def confirm(self, point: Iterate | State) -> None:
        """Compare with PyMC at ``point``, as `SelfCheck.at_estimate` does."""
        check = SelfCheck(self.coordinates, self.frame, self.plain_problem)
        check.at_estimate(*self.problems.exempt.folded(point.fitted, point.position))

    def whites(self, fitted: Array, position: Array) -> dict[str, Array]:
        return self.coordinates.whites(*self.problems.exempt.folded(fitted, position))

    def values(self, fitted: Array, position: Array) -> dict[str, Array]:
        """The free variables at a point of the problem."""
        return self.frame.values(self.whites(fitted, position))

    def many(self, fitted: Array, positions: Array) -> dict[str, Array]:
        """`values` for several points, in rows."""
        return self.frame.many(self.whites(fitted, positions), len(positions))

    def at(self, iterates: Iterable[Iterate]) -> dict[str, Array]:
        """`values` at some iterates, in rows."""
        rows = Iterate.stacked(iterates)
        return self.many(rows.fitted, rows.position)

    def located(self, values: Values) -> Iterate:
        """The inverse of `many`, at the held values."""
        whites = {name: self.frame.whiten(name, values) for name in self.roles.moving}
        return Iterate(0, 0.0, *self.problems.exempt.unfolded(*self.coordinates.gathered(whites)))

    @cached_property
    def true_predictor(self) -> Callable[[Values], Array]:
        """The predictor as a function of values, with the noise held: only location is judged."""
        eta, noise = self.coordinates.tapes.eta, {n: self.frame.known[n] for n in self.roles.noise}
        return lambda values: eta({**values, **noise})

    def true_values(self, truth: Any) -> dict[str, Array]:
        """Every free variable at the truth. Held ones that it leaves out keep their held values."""
        given = self.variables.checked(truth, "truth")
        if missing := [name for name in self.roles.moving if name not in given]:
            raise ModelError(f"truth has no `{missing[0]}`. Give every fitted and shrunk variable.")
        return {**self.frame.known, **given}


def hold(problems: Problems, known: Values, guess: Array | None = None) -> Reading:
    """The reading whose held values are as ``known``, or else at their marginal mode."""
    coordinates = problems.coordinates
    held, density, names = coordinates.initial, None, coordinates.roles.estimated
    if not known.keys() >= set(names):
        if held.size > MOST_HELD:
            raise ModelError(
                f"{listed(names)} hold {held.size:,} numbers to estimate, and the limit is "
                f"{MOST_HELD}. Fix the largest with held={{...}}, or name it in shrink=[...]."
            )
        try:
            if isinstance(problems.geometry, SparseGeometry):
                problems = problems.with_flat_metric(held)
                held, problem = held_at_stop(problems, held)
                if not (known or problems.coordinates.flat_widths):
                    return Reading(problems, held, problem)
            else:
                held = rough_held(problems, held) if guess is None else guess
                held, density = _estimated(problems, held)
        except ModelError as error:
            raise ModelError(
                f"Cannot estimate {listed(names)}: {error}. Fix them with held={{...}}, or give "
                "them more informative priors."
            ) from error
    if known:
        held = coordinates.held_vector({**coordinates.held_values(held), **known})
    problems = problems.with_flat_metric(held)
    problem = problems.problem(held)
    if isinstance(density, GaussianMarginal) and density.hyper is problems and not problems.exempt:
        problem = density.base.with_outcomes(problem.likelihood)
    return Reading(problems, held, problem, known=known)


def _estimated(problems: Problems, held: Array) -> tuple[Array, Marginal]:
    """The marginal mode, and its density. With exemptions a closed form holds near its anchor."""
    for _ in range(_ANCHORS):
        density = marginal(problems.with_flat_metric(held), held)
        held = density.split(marginal_mode(density).point)[0]
        closed = isinstance(density, GaussianMarginal) and problems.exempt
        if not closed or abs(cast(GaussianMarginal, density).ratio(held) - 1) < _NEAR_ANCHOR:
            break
    return held, density
