"""Rerunning the stopping rules on simulated data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..families import Normal
from ..linalg.matrices import Array
from ..modes.marginal import GaussianMarginal
from ..path.driver import run
from ..path.method import Method
from ..problem.likelihood import Likelihood
from ..problem.linear_gaussian import LinearGaussian, Quadratic
from ..problem.problem import Problem
from .comparison import matched_scale

type Reruns = dict[str, dict[str, Array]]
"""For each rule or estimator, quantities with one entry a replicate."""


@dataclass(frozen=True)
class NoiseEstimator:
    """The marginal mode of a Gaussian linear model's noise, on a grid, for many data sets."""

    density: GaussianMarginal
    ratios: Array
    log_priors: Array

    @classmethod
    def around(cls, density: GaussianMarginal) -> "NoiseEstimator":
        finest = 0.02 / np.sqrt(density.freedom)
        reach = np.arcsinh(6 / finest)
        helds = density.anchor + finest * np.sinh(np.linspace(-reach, reach, 301))[:, None]
        ratios = np.array([density.ratio(held) for held in helds])
        return cls(density, ratios, np.array([density.hyper.log_prior(held) for held in helds]))

    def __call__(self, problem: Problem) -> Array:
        """Each replicate's noise over the held noise."""
        density, log_ratios = self.density, np.log(self.ratios)[:, None]
        low, high = density.scale_prior.range
        log_relative = np.linspace(low - 3, high + 6, 120)
        squares, log_det = cast(Quadratic, problem).misfit(np.exp(log_relative))
        knots = np.linspace(low - 10, high + 13, 400)
        fixed = np.interp(log_relative + log_ratios, knots, density.scale_prior(knots))
        fixed += self.log_priors[:, None] - density.freedom * log_ratios - log_det / 2
        fixed, half_precisions = np.nan_to_num(fixed, nan=-np.inf), 0.5 / self.ratios[:, None] ** 2
        best = [np.argmax(fixed - half_precisions * each) // log_relative.size for each in squares]
        return np.asarray(self.ratios[best])


@dataclass(frozen=True)
class Experiment:
    """What is done to each simulated data set."""

    problem: Problem
    method: Method
    rules: Mapping[str, Any]
    max_iter: int | None = None
    noise: NoiseEstimator | None = None
    fixed_scale: float | None = None
    """If given, losses are measured too, and the MAP is found at this scale and by evidence."""

    @property
    def batches(self) -> bool:
        """Whether many replicates can go through the driver as one state."""
        willing = self.method.batches and all(rule.batches for rule in self.rules.values())
        return willing and isinstance(self.problem, LinearGaussian)

    def pieces(self, count: int) -> list[slice]:
        """Which replicates run together. It never depends on where they run."""
        size = self.problem.likelihood.size
        stride = int(np.clip(2_000_000 // size, 1, 250)) if self.batches else 1
        return [slice(first, first + stride) for first in range(0, count, stride)]

    def __call__(self, truths: Array, noises: Array, seeds: list[np.random.SeedSequence]) -> Reruns:
        """Simulate from each predictor in ``truths``, with ``noises`` times the held noise."""
        likelihood, units = self.problem.likelihood, np.ones(len(truths))
        pairs = zip(truths, map(np.random.default_rng, seeds), strict=True)
        sets = [likelihood.simulate(truth, rng).blocks for truth, rng in pairs]
        outcomes = [np.stack([block.y for block in same]) for same in zip(*sets, strict=True)]
        if self.noise is not None:
            # Dividing a data set by its estimated noise is the same as holding that noise.
            response = truths + noises[:, None] * (np.hstack(outcomes) - truths)
            units = self.noise(self._with([part for _, part in likelihood.split(response)]))
            origin = self.problem.start.eta
            truths, response = (origin + (x - origin) / units[:, None] for x in (truths, response))
            outcomes = [part for _, part in likelihood.split(response)]
        if not self.batches:
            outcomes, truths = [y[0] for y in outcomes], truths[0]
        outcome = self._rerun(self._with(outcomes), truths, units)
        factors = {"prior_scale": units, "time": units**2, "loss": (units / noises) ** 2}
        return {
            name: {
                key: np.reshape(value, -1) * factors.get(key, np.ones(units.size))
                for key, value in found.items()
            }
            if name != "curve"
            else {
                "iteration": found["iteration"],
                "loss": found["loss"].reshape(-1, units.size).T * factors["loss"][:, None],
            }
            for name, found in outcome.items()
        }

    def _with(self, outcomes: list[Array]) -> Problem:
        pairs = zip(self.problem.likelihood.blocks, outcomes, strict=True)
        return self.problem.with_outcomes(Likelihood(replace(b, y=y) for b, y in pairs))

    def _rerun(self, problem: Problem, truths: Array, units: Array) -> Reruns:
        measured = self.fixed_scale is not None
        loss = problem.loss_from(truths)
        curve: dict[int, Any] = {}
        path = run(
            problem,
            self.method,
            self.rules,
            until=list(self.rules)[:1],
            beyond="well past" if measured else "other stops",
            max_iter=self.max_iter,
            record=False,
            observe=(lambda state: curve.update({state.iteration: loss(state)}))
            if measured
            else None,
        )
        outcome: Reruns = {}
        for name, stop in path.stops.items():
            state = problem.restore(stop)
            outcome[name] = {
                "iteration": stop.iteration,
                "time": stop.time,
                "reached": path.reached[name],
                "prior_scale": matched_scale(problem, stop),
            }
            if measured:
                outcome[name]["loss"] = loss(state)
        if self.fixed_scale is not None:
            fixed = (self.fixed_scale / units).reshape(truths.shape[:-1])
            for name, scale in (("fixed_prior", fixed), ("evidence", problem.evidence_scale())):
                if scale is not None:
                    outcome[name] = {"prior_scale": scale, "loss": loss(problem.mode(scale))}
            best = problem.maximum if problem.budget.refits else None
            outcome["mle"] = {
                "loss": loss(best) if best and best.ending == "converged" else np.nan * units
            }
            outcome["curve"] = {
                "iteration": np.array(list(curve)),
                "loss": np.array(list(curve.values())),
            }
        return outcome


def reestimable(problem: Problem) -> bool:
    """Whether replicates can have their noise estimated afresh, by rescaling their outcomes."""
    normal = all(type(block.family) is Normal for block in problem.likelihood.blocks)
    return normal and isinstance(problem, LinearGaussian)
