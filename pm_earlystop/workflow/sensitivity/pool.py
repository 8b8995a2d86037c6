"""Posteriors under other priors: by weights on draws that are at hand, or else by a refit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.checks.prediction import LeftOut, can_leave_out, smoothed_rows
from ...core.linalg.matrices import Array
from ...core.posterior.draws import Posterior
from ...core.posterior.sample import Sample, Weights, weights_for
from ...model.alternatives.edits import Edit, edited
from ...model.alternatives.targets import Priors
from ...model.posteriors.pointwise import likelihoods
from ...model.posteriors.targets import OwnTarget
from ...model.problem.reading import Reading
from ...model.reader import read
from ..drawn.posteriors import draws_from
from .quantities import Quantities

type Change = Sequence[Edit]

_BATCHES = 40  # Of chains' draws, each long enough to be nearly independent of the next.


@dataclass(frozen=True, eq=False)
class Source:
    """Draws from the posterior under a ``change`` of priors."""

    reading: Reading
    posterior: Posterior
    priors: Priors
    wanted: Quantities
    change: Change = ()

    @cached_property
    def values(self) -> dict[str, Array]:
        """Of the free variables of the model as written, which a reading may have split."""
        values, names = self.posterior.values, self.priors.variables.graph.free
        return values | self.reading.shown.many(values, names.keys() - values.keys())

    @cached_property
    def sample(self) -> Sample:
        """Chains are taken in batches, and other draws by any hyperparameters that they share."""
        count, roles = self.posterior.count, self.reading.roles
        clusters = np.arange(count) * _BATCHES // count
        if self.posterior.route in ("exact", "laplace"):
            # Quasi-random points of a single one add no error that shows.
            clusters = self._repeats(
                roles.estimated if self.reading.held.size > 1 else roles.moving
            )
        return Sample(self.wanted(self.posterior.values, self.reading), clusters)

    def _repeats(self, names: Sequence[str]) -> Array:
        """Labels that are alike for draws in which those variables are."""
        rng, rows = np.random.default_rng(0), (self.values[name] for name in names)
        sums = sum(each.reshape(len(each), -1) @ rng.random(each[0].size) for each in rows)
        return np.asarray(np.unique(sums, return_inverse=True)[1])

    @cached_property
    def log_priors(self) -> dict[str, Array]:
        """The log density of each top-level prior as written."""
        priors, count = self.priors, self.posterior.count
        logs = {name: priors.variants[name].log_density(self.values) for name in priors.top_level}
        return {name: np.broadcast_to(each, count) for name, each in logs.items()}

    @cached_property
    def unweighted(self) -> Found:
        return Found(self, weights := self.weights(self.change), weights.pareto_k, False)

    def _log_ratios(self, change: Change) -> Any:
        return sum(edit.log_ratios(self.values) for edit in change)

    @cached_property
    def _own(self) -> Any:
        return self._log_ratios(self.change)

    def weights(self, change: Change) -> Weights:
        names = [edit.name for edit in (*change, *self.change)] or self.reading.roles.moving
        return weights_for(self._log_ratios(change) - self._own, self._repeats(names))

    def likelihood_weights(self, power: float) -> Weights:
        return weights_for(
            (power - 1) * self.pointwise[0], self._repeats(self.reading.roles.moving)
        )

    @cached_property
    def pointwise(self) -> tuple[Array, Array]:
        """Each draw's log-likelihood, and its terms for some of the rows."""
        rows, totals, terms = smoothed_rows(self.reading.problem.likelihood), [], []
        for likelihood, eta in likelihoods(self.reading, self.posterior):
            each = likelihood.pointwise(eta)
            totals.append(each.sum())
            terms.append(each[rows])
        return np.array(totals), np.array(terms)

    @cached_property
    def left_out(self) -> LeftOut | None:
        possible = can_leave_out(self.reading.problem.likelihood)
        return LeftOut(self.pointwise[1]) if possible else None


@dataclass(frozen=True, eq=False)
class Found:
    """A posterior, as weights on a source's draws."""

    source: Source
    weights: Weights
    pareto_k: float
    """Of the best weights that were at hand before any refit."""
    refitted: bool

    @cached_property
    def elpd(self) -> Array:
        """By leave-one-out, for some of the rows."""
        left_out = self.source.left_out
        return left_out.elpd(self.weights.values) if left_out else np.array([np.nan])

    @cached_property
    def row(self) -> dict[str, Any]:
        reliable = self.weights.usable and not self.source.posterior.failure
        how = {"pareto_k": self.pareto_k, "refitted": self.refitted, "reliable": reliable}
        return self.source.sample.summary(self.weights.values) | how


class Pool:
    """The model as written, and the refits that one sweep has needed so far."""

    def __init__(self, base: Source, draws: int, seed: Any, refits: bool = True) -> None:
        self.sources, self.draws, self.refits = [base], draws, refits
        self.rng = np.random.default_rng(seed)

    def under(self, change: Change) -> Found:
        """Weights are tried on the model as written, and on the latest refit."""
        pareto_k = np.nan
        if not any(edit.grows for edit in change):
            sources = dict.fromkeys([self.sources[0], self.sources[-1]])
            tried = ((each, each.weights(change)) for each in sources)
            source, weights = max(tried, key=lambda pair: pair[1].efficiency)
            if weights.usable or not self.refits:
                return Found(source, weights, weights.pareto_k, source is not self.sources[0])
            pareto_k = weights.pareto_k
        found = self.refitted(change, pareto_k)
        if not (found.source.posterior.failure or any(edit.grows for edit in change)):
            self.sources[1:] = [found.source]
        return found

    def refitted(self, change: Change, pareto_k: float, power: float = 1.0) -> Found:
        """Under the ``change``, with the likelihood raised to ``power``."""
        base = self.sources[0]
        reading = base.reading
        if change:
            graph, sides = edited(base.priors.variables, change)
            given: Any = {"held": base.priors.variables.fixed, "potentials": sides}
            reading = read(graph, reading.problem.geometry.name, seed=reading.problem.seed, **given)
        posterior = draws_from(OwnTarget(reading, False, power), None, self.draws, self.rng)
        source = Source(reading, posterior, base.priors, base.wanted, change)
        return Found(source, weights_for(np.zeros(()), np.arange(posterior.count)), pareto_k, True)
