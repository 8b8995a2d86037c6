"""The posterior of chosen quantities under one centred prior, with the held values fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.checks.verdicts import BAND
from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.modes.newton import laplace
from ...core.modes.scales import elpd_loo
from ...core.posterior.hamiltonian import hamiltonian_draws
from ...core.posterior.laplace import Draws, conditional_draws
from ...model.posteriors.stand_ins import StandIns, stand_ins
from ...model.problem.reading import Reading
from ..shared.draws import LEAST_ESS, MOST_PARETO_K, smoothed
from .quantities import Quantities


def describe(samples: Array, weights: Array) -> dict[str, Array]:
    """The weighted mean, sd and central interval of each column."""
    mean = weights @ samples
    order = np.argsort(samples, axis=0)
    ranked, levels = (
        np.take_along_axis(samples, order, 0),
        np.cumsum(weights[order], 0) - weights[order] / 2,
    )
    lower, upper = np.array(
        [
            np.interp([(1 - BAND) / 2, (1 + BAND) / 2], *column)
            for column in zip(levels.T, ranked.T, strict=True)
        ]
    ).T
    return {
        "mean": mean,
        "sd": np.sqrt(weights @ (samples - mean) ** 2),
        "lower": lower,
        "upper": upper,
    }


@dataclass(frozen=True)
class Sweeper:
    """Every prior gets the same random numbers, so that differences between them are smooth."""

    reading: Reading
    target: StandIns
    quantities: Quantities
    count: int
    seed: np.random.SeedSequence

    @classmethod
    def of(
        cls, reading: Reading, quantities: Quantities, count: int, seed: np.random.SeedSequence
    ) -> "Sweeper":
        target = stand_ins(reading, reading.roles.shrunk, False)
        if target is None:
            raise ModelError(
                "Too many variables are fitted for a sensitivity study. Name more of them in "
                "shrink."
            )
        return cls(reading, target, quantities, count, seed)

    def __call__(self, scales: dict[str, float]) -> dict[str, Any]:
        """``scales`` is by shrunk variable; the fitted ones keep the user's priors."""
        target, held = self.target, self.reading.held
        widths = np.ones(target.scaled.size)
        for name, scale in scales.items():
            widths[target.coordinates.shrunk_slices[name]] = scale
        fit, rng = laplace(target.problem(held), widths), np.random.default_rng(self.seed)
        state, variance = fit.state, fit.precision.variance
        fitted, positions, log_ratios = conditional_draws(fit, self.count, rng, antithetic=True)
        draws = Draws(np.tile(held, (self.count, 1)), np.ones(self.count), fitted, positions)
        log_weights = log_ratios + target.log_corrections(draws)
        weights, pareto_k = smoothed(log_weights)
        evidence = fit.log_evidence
        reliable, refitted = _usable(weights, pareto_k), False
        if reliable:
            evidence += log_weights.max() + np.log(np.mean(np.exp(log_weights - log_weights.max())))
        elif fit.problem.affine:
            fitted, positions, settled = hamiltonian_draws(fit, self.count, rng)
            draws, refitted = replace(draws, fitted=fitted, positions=positions), True
            weights, left = smoothed(target.log_corrections(draws))
            reliable = settled and _usable(weights, left)
        return describe(self.quantities(target.natural(draws)), weights) | {
            "elpd_loo": elpd_loo(state, variance),
            "log_evidence": evidence,
            "pareto_k": pareto_k,
            "refitted": refitted,
            "reliable": reliable,
        }


def _usable(weights: Array, pareto_k: float) -> bool:
    return bool(
        pareto_k <= MOST_PARETO_K and 1 / np.sum(weights**2) >= max(LEAST_ESS, weights.size / 5)
    )
