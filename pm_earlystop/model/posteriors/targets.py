"""The posteriors that the verbs need, each as a `Target` of the core's routes."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from ...core.linalg.matrices import Array
from ...core.modes.marginal import GaussianMarginal, Marginal
from ...core.modes.newton import Conditional
from ...core.posterior.draws import Chains, Draws, Posterior
from ...core.posterior.route import Conjugate
from ...core.problem.likelihood import Likelihood
from ...core.problem.linear_gaussian import LinearGaussian
from ...core.problem.problem import Problem
from ..priors.frame import rows_of
from ..problem.reading import Reading
from ..reader import prior_of
from ..rebuild import models
from .chains import read_chains
from .stand_ins import stand_ins


@dataclass(frozen=True, eq=False)
class OwnTarget:
    """The posterior of the user's model, with its prior and likelihood raised to ``powers``."""

    reading: Reading
    progressbar: bool
    powers: tuple[float, float] = (1.0, 1.0)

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
    def scaled(self) -> list[str]:
        """The variables that have the centred prior, under a free common scale."""
        return []

    @cached_property
    def conjugate(self) -> Conjugate | None:
        return None

    @cached_property
    def approximation(self) -> Marginal | None:
        reading = self.reading
        if (problems := stand_ins(reading, self.scaled, True, self.powers)) is None:
            return None
        scale_prior = reading.marginal.scale_prior if self.scaled else None
        return Marginal(problems, reading.held, problems.problem(reading.held), scale_prior)

    def natural(self, draws: Draws) -> dict[str, Array]:
        return self.reading.coordinates.natural(draws.held, draws.fitted, draws.positions)

    def model(self, centered: bool) -> tuple[pm.Model, str | None]:
        """The PyMC model, and the name of its log scale if it has one."""
        return models.tempered(self.reading, *self.powers, centered), None

    def sample(self, centered: bool, seed: int, **settings: Any) -> Chains:
        model, log_scale = self.model(centered)
        initial = models.initial_values(self.reading, model, log_scale)
        settings |= {"progressbar": self.progressbar, "compute_convergence_checks": False}
        with _hushed():
            sampled = pm.sample(model=model, random_seed=seed, initvals=initial, **settings)
        return read_chains(self.reading.variables, sampled, log_scale)


class ReferenceTarget(OwnTarget):
    """The posterior that judges stops: the centred model, its scale and held values free."""

    @property
    def scaled(self) -> list[str]:
        return self.reading.roles.scaled

    @cached_property
    def conjugate(self) -> Conjugate | None:
        reading, coordinates = self.reading, self.reading.coordinates
        linear = isinstance(reading.problem, LinearGaussian) and coordinates.identified
        if not (linear and isinstance(reading.marginal, GaussianMarginal)):
            return None
        proper = np.zeros(len(coordinates.basis), bool)
        for name in reading.roles.fitted:
            prior = coordinates.priors[name]
            standard = prior.gaussian and not prior.parents and name not in coordinates.shifts
            if not (prior.flat or standard):
                return None
            proper[coordinates.fitted_slices[name]] = not prior.flat
        return Conjugate(reading.marginal, reading.marginal_mode.point, proper)

    def model(self, centered: bool) -> tuple[pm.Model, str | None]:
        return models.reference(self.reading, centered)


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


def log_priors(reading: Reading, posterior: Posterior) -> dict[str, Array]:
    """Each variable's total log prior, under the model that the draws are from."""
    graph, priors, values = reading.graph, reading.variables.priors, posterior.values
    logs = {}
    if posterior.scales is not None:
        centered = prior_of(reading).log_density
        logs = {n: centered(reading, n, values, posterior.scales) for n in reading.roles.scaled}
    own = [name for name in priors if name not in logs]
    tape = graph.tape(priors[name].log_prior for name in own)
    columns = np.array([tape(graph.by_input(row)) for row in rows_of(values)], float).T
    totals: dict[str, Array] = {}
    for name, each in (*zip(own, columns, strict=True), *logs.items()):
        totals[graph.shown_name(name)] = totals.get(graph.shown_name(name), 0.0) + each
    return totals


def likelihoods(reading: Reading, posterior: Posterior) -> Iterator[tuple[Likelihood, Array]]:
    """The likelihood and the predictor under each draw."""
    tapes, fixed = reading.coordinates.tapes, reading.problem.likelihood
    for values in rows_of(posterior.values):
        yield tapes.likelihood(values) if reading.held.size else fixed, tapes.eta(values)
