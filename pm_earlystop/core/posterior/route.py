"""The contracts of a posterior to draw from, and of a way to draw from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..linalg.matrices import Array
from ..memory import require_memory
from ..modes.marginal import GaussianMarginal, Hyperparameters, Marginal, ScalePrior
from ..modes.newton import Conditional
from ..problem.exempt import Exempt
from ..problem.problem import Problem, Progress
from .draws import CHAINS, DRAW_BUDGET, LEAST_DRAWS, Chains, Draws, Posterior

_COPIES = 3  # Of the draws, held at once while they are made and labelled.


class Correctable(Hyperparameters, Protocol):
    """Problems under normal or flat stand-ins for the priors that are wanted."""

    @property
    def corrected(self) -> Sequence[str]:
        """The variables whose stand-ins are not exact."""

    def log_corrections(self, draws: Draws) -> Array:
        """The log of the wanted prior over the one that made ``draws``."""

    def natural(self, draws: Draws) -> dict[str, Array]:
        """The free variables' values."""


class Conjugate(NamedTuple):
    """A Gaussian linear model, with at most its noise and a common scale unknown."""

    density: GaussianMarginal
    exempt: Exempt
    """The priors that are among its rows."""
    precisions: Array
    """Of the priors wanted for the fitted coordinates, which are centred as those are."""
    log_scale: float | None
    """The common scale's mode, or None if it is fixed at 1."""


class Reweighting(NamedTuple):
    """Draws under other priors for the coordinates that take a common scale."""

    source: Posterior
    scale_prior: ScalePrior
    squares: Array
    """Each draw's sum of squares over ``size`` whitened coordinates."""
    size: int
    log_ratios: Array
    """The log of the wanted priors, but for those coordinates', over the source's."""


class Target(Protocol):
    """A posterior to draw from, in each of the forms that some route can use."""

    @property
    def problem(self) -> Problem:
        """The problem that was fitted."""

    @property
    def size(self) -> int:
        """The numbers that a result shows for each draw."""

    @property
    def conjugate(self) -> Conjugate | None: ...

    @property
    def approximation(self) -> Marginal | None:
        """The marginal density of `Correctable` problems, if weights can correct them."""

    @property
    def reweighting(self) -> Reweighting | None: ...

    @property
    def has_centered_prior(self) -> bool:
        """Whether it is a judge, whose hyperparameters may be fixed for the sake of cost."""

    @property
    def affords_nuts(self) -> bool:
        """Whether NUTS may be run without being asked for."""

    @property
    def fit(self) -> Conditional:
        """Laplace's approximation at the best hyperparameters."""

    def natural(self, draws: Draws) -> dict[str, Array]:
        """The free variables' values, from draws in the coordinates of `problem`."""

    def sample(self, centered: bool, again: bool, seed: int, **settings: Any) -> Chains:
        """Run NUTS with the ``settings`` of ``pm.sample``, or ``again`` after a failure.

        It may raise a RuntimeError.
        """


class Request(NamedTuple):
    draws: int
    rng: np.random.Generator
    advance: Progress
    insisted: bool
    """Whether this route was asked for, so that it must try however poor its chances."""


class Route(ABC):
    """A way to draw from a posterior."""

    name: ClassVar[str]

    @abstractmethod
    def applies(self, target: Target) -> bool: ...

    def count(self, target: Target, asked: int | None) -> int:
        return -(-draw_count(target, asked) // CHAINS) * CHAINS

    @abstractmethod
    def draw(self, target: Target, request: Request) -> Posterior | None:
        """Draws with their diagnostics, or None if the route proves hopeless."""


def draw_count(target: Target, asked: int | None) -> int:
    """The number of draws ``asked`` for if they fit in memory, or as many as the size suits."""
    size, problem = target.size, target.problem
    suited = DRAW_BUDGET // max(size, problem.likelihood.size)
    count = asked or int(np.clip(suited, LEAST_DRAWS, problem.budget.draws))
    remedy = "Ask for fewer draws, or drop large Deterministics."
    require_memory(_COPIES * count * size, f"{count:,} draws of {size:,} numbers", remedy)
    return count
