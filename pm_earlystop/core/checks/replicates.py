"""Rerunning the stopping rules on simulated data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ..families import Normal
from ..geometry.matching import matched_scale
from ..linalg.matrices import Array
from ..modes.marginal import GaussianMarginal, laplace
from ..modes.scales import mode_state, solve_scales
from ..path.driver import run
from ..path.methods import Method
from ..problem.likelihood import Likelihood
from ..problem.problem import Problem
from ..problem.state import State

type Outcome = dict[str, dict[str, Array]]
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
        low, high = density.scale_range()
        log_relative = np.linspace(low - 3, high + 6, 120)
        squares, log_det = density.misfit(np.exp(log_relative), problem)
        knots = np.linspace(low - 10, high + 13, 400)
        fixed = np.interp(log_relative + log_ratios, knots, density.log_scale_prior(knots))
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
        parts = [self.method, *self.rules.values()]
        own = all(type(part).__module__.startswith("pm_earlystop.") for part in parts)
        willing = getattr(self.method, "follows_flow", False)
        willing = willing and all(getattr(rule, "batches", True) for rule in self.rules.values())
        return own and willing and self.problem.closed_form is not None

    def pieces(self, count: int) -> list[slice]:
        """Which replicates run together. It never depends on where they run."""
        size = self.problem.likelihood.size
        stride = int(np.clip(2_000_000 // size, 1, 250)) if self.batches else 1
        return [slice(first, first + stride) for first in range(0, count, stride)]

    def __call__(
        self, truths: Array, noises: Array, seeds: list[np.random.SeedSequence]
    ) -> Outcome:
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

    def _rerun(self, problem: Problem, truths: Array, units: Array) -> Outcome:
        measured = self.fixed_scale is not None
        loss = _loss_against(problem, truths)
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
        outcome: Outcome = {}
        for name, stop in path.stops.items():
            state = problem.restore(stop)
            outcome[name] = {
                "iteration": stop.iteration,
                "time": stop.time,
                "reached": path.reached[name],
                "prior_scale": matched_scale(state),
            }
            if measured:
                outcome[name]["loss"] = loss(state)
        if self.fixed_scale is not None:
            fixed = (self.fixed_scale / units).reshape(truths.shape[:-1])
            scales = {"fixed_prior": fixed} | (
                {} if problem.entropic else {"evidence": evidence_scale(problem)}
            )
            for name, scale in scales.items():
                outcome[name] = {"prior_scale": scale, "loss": loss(_mode(problem, scale))}
            best = None if problem.entropic or not problem.factorized else problem.maximum
            found = best is not None and (
                problem.closed_form is not None or best.ending == "converged"
            )
            outcome["mle"] = {"loss": loss(best) if found else np.full(units.size, np.nan)}
            outcome["curve"] = {
                "iteration": np.array(list(curve)),
                "loss": np.array(list(curve.values())),
            }
        return outcome


def reestimable(problem: Problem) -> bool:
    """Whether replicates can have their noise estimated afresh, by rescaling their outcomes."""
    normal = all(type(block.family) is Normal for block in problem.likelihood.blocks)
    return normal and problem.closed_form is not None


def _loss_against(problem: Problem, truths: Array) -> Any:
    """The divergence of a state from its own replicate's truth."""
    form = problem.closed_form
    if form is None:
        return lambda state: problem.likelihood.divergence(truths[None], state.eta[None])[0, 0]
    info = form.curvature.information

    def whiten(eta: Array) -> Array:
        return np.asarray(eta * info.root if info.root.ndim == 1 else (info.root @ eta.T).T)

    # The part of the truth that the shrunk coordinates can reach, and what is left over.
    gap = whiten(truths - problem.start.eta)
    weighted = gap * info.root if info.root.ndim == 1 else (info.root.T @ gap.T).T
    target = form.curvature.project(info.pull(weighted)) / form.values
    floor = np.maximum(np.vecdot(gap, gap) - target**2 @ form.values, 0.0)

    def loss(state: State) -> Any:
        found = getattr(state, "coefficients", None)
        found = form.curvature.project(state.position) if found is None else found
        return 0.5 * (floor + (found - target) ** 2 @ form.values)

    return loss


def _mode(problem: Problem, scale: Any) -> State:
    if problem.closed_form is None:
        found = solve_scales(problem, np.array([scale], float))
        return mode_state(problem, float(scale), found.fitted[0], found.positions[0])
    variance = np.asarray(scale)[..., None] ** 2
    return problem.closed_form.state(lambda values: 1 / (1 + variance * values), 0, 0.0)


def evidence_scale(problem: Problem) -> Any:
    """The scale of greatest marginal likelihood, exact or by Laplace's method."""
    values, form = problem.start.curvature.values, problem.closed_form
    if values.size == 0:
        return np.ones(np.shape(problem.start.loglik))
    low, high = np.log(0.03 / np.sqrt(values.max())), np.log(100 / np.sqrt(values.min()))
    if form is not None:
        scales = np.exp(np.arange(low, high + 8, 0.02))
        signal = scales[:, None] ** 2 * values
        cost = (values * form.limit**2) @ (1 / (1 + signal)).T + np.log1p(signal).sum(axis=1)
        return scales[np.argmin(cost, axis=-1)]
    warm = problem.start.position

    def negative_evidence(log_scale: float) -> float:
        nonlocal warm
        fit = laplace(problem, np.full(warm.size, np.exp(log_scale)), warm)
        warm = fit.state.position
        return -fit.log_evidence

    found = scipy.optimize.minimize_scalar(
        negative_evidence, bounds=(low, high), options={"xatol": 0.03}
    )
    return np.exp(found.x)
