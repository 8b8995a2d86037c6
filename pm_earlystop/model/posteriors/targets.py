"""The posteriors that the verbs need, each as a `Target` of the core's routes."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
from packaging.version import Version

from ...core.linalg.matrices import Array
from ...core.modes.marginal import GaussianMarginal, Marginal
from ...core.modes.newton import Conditional
from ...core.posterior.draws import Chains, Draws, Posterior
from ...core.posterior.route import Conjugate, Reweighting
from ...core.problem.linear_gaussian import LinearGaussian
from ...core.problem.problem import Problem
from ..geometries.entropy import is_image_model
from ..priors.frame import rows_of
from ..problem.reading import Reading
from ..rebuild import models
from .chains import read_chains
from .stand_ins import stand_ins, with_same_exemptions

_OLDEST_NUTPIE = Version("0.16.10")  # That pm.sample takes.
_NUDGE = 1e-7  # Too little to leave a simplex, by PyMC's test.
_MOST_PIXELS = 200  # Or cells. NUTS takes half a minute on so many, and minutes on a thousand.


@dataclass(frozen=True, eq=False)
class OwnTarget:
    """The posterior of the user's model, with its likelihood raised to a ``power``."""

    reading: Reading
    progressbar: bool
    power: float = 1.0

    @property
    def problem(self) -> Problem:
        return self.reading.problem

    @property
    def size(self) -> int:
        return sum(self.reading.shown.sizes.values())

    @property
    def fit(self) -> Conditional:
        return self.reading.marginal_fit

    @property
    def has_centered_prior(self) -> bool:
        return False

    @property
    def affords_nuts(self) -> bool:
        """Not for a large operator or design, unless nothing else could judge the stops."""
        problem, operator = self.problem, is_image_model(self.reading.variables)
        if problem.geometry.name == "entropy" or operator:
            return problem.predictor.n_shrunk <= _MOST_PIXELS
        return problem.budget.statistics or not self.reading.roles.scaled

    @property
    def reweighting(self) -> Reweighting | None:
        return None

    @cached_property
    def conjugate(self) -> Conjugate | None:
        reading = self.reading
        standard = all(reading.is_standard(name) for name in reading.roles.shrunk)
        if not (standard and self.power == 1 and not reading.coordinates.null):
            return None
        return _conjugate(reading, np.ones(reading.problems.exempt.moved.size), None)

    @cached_property
    def approximation(self) -> Marginal | None:
        reading = self.reading
        if (problems := stand_ins(reading, [], self.power)) is None:
            return None
        return Marginal(problems, reading.held, problems.problem(reading.held))

    def natural(self, draws: Draws) -> dict[str, Array]:
        point = self.reading.problems.exempt.folded(draws.fitted, draws.positions)
        return self.reading.coordinates.natural(draws.held, *point)

    def model(self, centered: bool) -> tuple[pm.Model, str | None]:
        """The PyMC model, and the name of its log scale if it has one."""
        return models.tempered(self.reading, self.power, centered), None

    def sample(self, centered: bool, again: bool, seed: int, **settings: Any) -> Chains:
        model, log_scale = self.model(centered)
        initial = models.initial_values(self.reading, model, log_scale)
        settings |= {"progressbar": self.progressbar, "compute_convergence_checks": False}
        if _has_nutpie():
            # A jitter of 1 strands a coefficient in raw units. Where a gradient is constant, as
            # in the tail of a vague prior on a rate, only the draws tell the scale.
            bounded = {rv for rv in model.free_RVs if model.rvs_to_transforms[rv] and not again}
            jittered = bounded | {rv for rv in model.free_RVs if rv.name not in initial}
            # It refuses a point at which any slope is exactly zero.
            initial = {name: v * (1 + _NUDGE) + _NUDGE**2 * (v == 0) for name, v in initial.items()}
            settings |= {"nuts_sampler": "nutpie", "compile_kwargs": {"jitter_rvs": jittered}}
            settings["nuts"] = {"adaptation": "draw_diag"} if again else {}
        with _hushed():
            sampled = pm.sample(model=model, random_seed=seed, initvals=initial, **settings)
        return read_chains(self.reading.variables, sampled, log_scale)


@dataclass(frozen=True, eq=False)
class ReferenceTarget(OwnTarget):
    """The posterior that judges stops: the centred model, its scale and held values free."""

    source: Posterior | None = None
    """Sound draws of the model as written."""

    @property
    def has_centered_prior(self) -> bool:
        return True

    @property
    def affords_nuts(self) -> bool:
        return True

    @cached_property
    def conjugate(self) -> Conjugate | None:
        reading, exempt = self.reading, self.reading.problems.exempt
        if not (isinstance(reading.problem, LinearGaussian) and reading.marginal.has_scale):
            return None
        precisions = exempt.widths[exempt.places >= 0] ** -2
        return _conjugate(reading, precisions, lambda: reading.marginal_mode.point[-1])

    @cached_property
    def approximation(self) -> Marginal | None:
        reading = self.reading
        if (problems := stand_ins(reading, reading.roles.scaled)) is None:
            return None
        problems = with_same_exemptions(problems, reading)
        scale_prior = reading.marginal.scale_prior if reading.marginal.has_scale else None
        return Marginal(problems, reading.held, problems.problem(reading.held), scale_prior)

    @cached_property
    def reweighting(self) -> Reweighting | None:
        reading, source = self.reading, self.source
        if source is None or reading.problem.geometry.name != "normal":
            return None
        exempt, whites = (
            reading.problems.exempt,
            np.zeros((source.count, reading.problems.scaled.size)),
        )
        log_ratios = np.zeros(source.count)
        for prior in (reading.variables.priors[name] for name in reading.roles.scaled):
            white = reading.frame.whiten(prior.name, source.values)[:, : prior.size]
            whites[:, reading.coordinates.shrunk_slices[prior.name]] = white
            if reading.is_standard(prior.name):
                log_ratios += np.vecdot(white, white) / 2
            else:
                rows = rows_of(source.values)
                log_ratios -= [prior.log_density(prior.forward(r[prior.name], r), r) for r in rows]
        own = exempt[exempt.places >= 0]
        log_ratios -= np.sum(((whites[:, own.places] - own.centers) / own.widths) ** 2, axis=1) / 2
        whites = whites[:, exempt.remaining(reading.problems.scaled)]
        squares, size = np.vecdot(whites, whites), whites.shape[1]
        return Reweighting(source, reading.marginal.scale_prior, squares, size, log_ratios)

    def model(self, centered: bool) -> tuple[pm.Model, str | None]:
        return models.reference(self.reading, centered)


def _conjugate(
    reading: Reading, moved: Array, log_scale: Callable[[], float] | None
) -> Conjugate | None:
    """The closed form, if there is one, with the precisions ``moved`` for the exempt elements."""
    coordinates = reading.coordinates
    linear = isinstance(reading.problem, LinearGaussian) and coordinates.identified
    if not (linear and isinstance(reading.marginal, GaussianMarginal)):
        return None
    precisions = np.zeros(len(coordinates.basis))
    for prior in (coordinates.priors[name] for name in reading.roles.fitted):
        if not (prior.flat or (reading.is_standard(prior.name) and not prior.parents)):
            return None
        precisions[coordinates.fitted_slices[prior.name]] = not prior.flat
    exempt, precisions = reading.problems.exempt, np.append(precisions, moved)
    return Conjugate(reading.marginal, exempt, precisions, log_scale() if log_scale else None)


def _has_nutpie() -> bool:
    return bool(find_spec("nutpie")) and Version(version("nutpie")) >= _OLDEST_NUTPIE


@contextmanager
def _hushed() -> Iterator[None]:
    """Silence the sampler, whose remarks concern a model that the user never sees."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
