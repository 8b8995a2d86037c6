"""Draws from the reference posterior that need no Markov chain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from ..errors import ModelError
from ..linalg.matrices import Array
from ..linalg.spectrum import inverse_root
from ..modes.marginal import GaussianMarginal, Walk
from ..modes.newton import ROUGH_MODE, Conditional
from ..problem.linear_gaussian import LinearGaussian, Quadratic

_GRID = 160
_TAIL_DF = 2
"""A noise or group sd that may be near zero has a long tail in its log, which this must cover."""


@dataclass(frozen=True)
class Draws:
    """One row a draw. ``log_weights`` is None for exact draws."""

    held: Array
    scales: Array
    fitted: Array
    positions: Array
    log_weights: Array | None = None

    def take(self, rows: Array) -> "Draws":
        return Draws(self.held[rows], self.scales[rows], self.fitted[rows], self.positions[rows])


def exact_draws(
    density: GaussianMarginal, mode: Array, proper: Array, count: int, rng: np.random.Generator
) -> Draws:
    """Independent draws for a Gaussian linear model, with the hyperparameters from a fine grid.

    The fitted coordinates marked ``proper`` have standard normal priors, and the others flat.
    """
    form, start = density.base, density.base.start
    assert isinstance(form, LinearGaussian)
    curvature, info = form.spectrum, start.information
    along = curvature.project(info.coupling)
    fitted_covariance = info.fitted_root @ info.fitted_root.T

    def shares(relative: Array) -> Array:
        return np.asarray(1 / (1 + 1 / (relative[:, None] ** 2 * curvature.values)))

    def fitted_moments(relative: Array) -> tuple[Array, Array]:
        """Their mean and, over the noise variance, covariance under a flat prior."""
        share = shares(relative)
        outside = info.coupling @ info.coupling.T - along @ along.T
        outside *= curvature.values.size < info.size
        inside = np.einsum("ar,gr,br->gab", along, share / curvature.values, along)
        covariance = fitted_covariance + inside + relative[:, None, None] ** 2 * outside
        return start.fitted - (share * form.limit) @ along.T, covariance

    def log_density(helds: Array, log_relative: Array) -> Array:
        points = helds[:, None][:, : density.anchor.size]
        ratio = np.array([density.ratio(h) for h in points])[:, None]
        squares, log_det = form.misfit(np.exp(log_relative))
        result = -density.freedom * np.log(ratio) - (log_det + squares / ratio**2) / 2
        result += np.array([density.hyper.log_prior(h) for h in points])[:, None]
        log_scales = log_relative + np.log(ratio)
        knots = np.linspace(np.nanmin(log_scales), np.nanmax(log_scales), 4 * _GRID)
        result += np.interp(log_scales, knots, density.scale_prior(knots))
        mean, covariance = fitted_moments(np.exp(log_relative))
        mean, covariance = mean[:, proper], covariance[:, proper][:, :, proper]
        total = ratio[..., None, None] ** 2 * covariance + np.eye(proper.sum())
        whitened = np.linalg.solve(total, mean[..., None])[..., 0]
        result -= (np.linalg.slogdet(total)[1] + np.vecdot(mean, whitened)) / 2
        return np.nan_to_num(result, nan=-np.inf, neginf=-np.inf)

    low, high = density.scale_prior.range
    best = mode[-1] - np.log(density.ratio(mode[:-1]))
    box = [(mode[0] - 15, mode[0] + 15), (min(low, best) - 8, max(high, best) + 15)]
    helds, log_relative = _sample_grid(log_density, box, bool(density.anchor.size), count, rng)
    held = helds[:, None][:, : density.anchor.size]
    ratio, relative = np.array([density.ratio(h) for h in held]), np.exp(log_relative)
    share, scales = shares(relative), ratio * relative

    def times_root(vectors: Array, power: int) -> Array:
        """Each draw's posterior covariance of the position, to ``power / 2``, times its vector."""
        coefficients = curvature.project(vectors)
        spread = ratio[:, None] * np.sqrt(share / curvature.values)
        result = curvature.expand(spread**power * coefficients)
        if curvature.values.size < info.size:
            result += scales[:, None] ** power * (vectors - curvature.expand(coefficients))
        return result

    positions = curvature.expand(share * form.limit)
    positions += times_root(rng.standard_normal(positions.shape), 1)
    fitted = start.fitted - positions @ info.coupling.T
    fitted += ratio[:, None] * rng.standard_normal(fitted.shape) @ info.fitted_root.T
    # Matheron's rule turns draws under the flat prior into draws under the normal one.
    covariance = ratio[:, None, None] ** 2 * fitted_moments(relative)[1][:, :, proper]
    gap = rng.standard_normal((count, proper.sum())) - fitted[:, proper]
    pull = np.linalg.solve(covariance[:, proper] + np.eye(proper.sum()), gap[..., None])[..., 0]
    fitted += np.matvec(covariance, pull)
    positions -= times_root(pull @ info.coupling[proper], 2)
    return Draws(held, scales, fitted, positions)


def _sample_grid(
    log_density: Callable[[Array, Array], Array],
    box: list[tuple[float, float]],
    first_varies: bool,
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Draw from a density of two variables, on a grid that closes in on where its mass is."""
    for _ in range(6):
        axes = [np.linspace(*box[0], _GRID if first_varies else 1), np.linspace(*box[1], _GRID)]
        table = log_density(*axes)
        cells = [(high - low) / (_GRID - 1) for low, high in box]
        used = np.nonzero(table > table.max() - 14)
        box = [
            (axis[at.min()] - cell, axis[at.max()] + cell)
            for axis, at, cell in zip(axes, used, cells, strict=True)
        ]
        if all(np.ptp(at) > axis.size / 2 - 1 for at, axis in zip(used, axes, strict=True)):
            break
    chosen = rng.choice(table.size, count, p=special.softmax(table).ravel())
    first, second = (
        axis[at] + cell * rng.uniform(-0.5, 0.5, count)
        for axis, at, cell in zip(axes, np.unravel_index(chosen, table.shape), cells, strict=True)
    )
    return first, second


def conditional_draws(
    fit: Conditional, count: int, rng: np.random.Generator, antithetic: bool = False
) -> tuple[Array, ...]:
    """Fitted coordinates, positions and log importance ratios under one Laplace approximation.

    ``antithetic`` draws come in mirrored pairs, so that a normal posterior's mean is exact.
    """
    state, info, variance = fit.state, fit.precision.information, fit.precision.variance
    gaps = fit.precision.sample(count // 2 if antithetic else count, rng)
    noise = rng.standard_normal((len(gaps), info.n_fitted))
    if antithetic:
        gaps, noise = np.vstack([gaps, -gaps]), np.vstack([noise, -noise])
    positions = state.position + gaps
    fitted = state.fitted - gaps @ info.coupling.T + noise @ info.fitted_root.T
    log_ratios = np.zeros(count)
    if not isinstance(fit.problem, Quadratic):
        squares = fit.precision.squares(gaps) + np.vecdot(noise, noise)
        problem, heights = fit.problem, np.empty(count)
        stride = max(500_000 // problem.likelihood.size, 8)
        for rows in (slice(first, first + stride) for first in range(0, count, stride)):
            heights[rows] = problem.log_posterior(fit.displaced(noise[rows], gaps[rows]), variance)
        log_ratios = heights - problem.log_posterior(state, variance) + squares / 2
    return fitted, positions * fit.factors, np.nan_to_num(log_ratios, nan=-np.inf, neginf=-np.inf)


def laplace_misfit(walk: Walk, mode: Array, rng: np.random.Generator) -> float:
    """The spread of the log importance ratios at the mode: a quick sign of hopeless cases."""
    density = walk.density
    count = int(np.clip(4_000_000 // density.base.likelihood.size, 10, 100))
    log_ratios = conditional_draws(walk.conditional(*density.split(mode)), count, rng)[2]
    low, high = np.quantile(np.maximum(log_ratios, -1e6), [0.16, 0.84])
    return float(high - low) / 2


def laplace_draws(
    walk: Walk,
    mode: Array,
    spread: Array,
    points: int,
    each: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Draws:
    """Nested Laplace draws with importance weights: ``each`` at ``points`` hyperparameter values.

    The hyperparameters come from a Student-t proposal by quasi-random sampling, refitted once
    to a pilot run of half the size. A ``spread`` of zero keeps them at the mode.
    """
    density = walk.density
    size = mode.size if spread.any() else 0
    center, root = (
        mode,
        inverse_root(_bend(walk, mode, spread)) * 1.2 if size else np.zeros((mode.size, 0)),
    )

    def propose(count: int) -> tuple[Array, Array]:
        levels = scipy.stats.qmc.Sobol(size + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)
        white = special.ndtri(levels[:, 1:]) / np.sqrt(
            scipy.stats.chi2.ppf(levels[:, :1], _TAIL_DF) / _TAIL_DF
        )
        log_proposal = -(_TAIL_DF + size) / 2 * np.log1p(np.sum(white**2, axis=1) / _TAIL_DF)
        return center + white @ root.T, log_proposal

    if size:
        pilot, log_proposal = propose(points // 2)
        weights = special.softmax([walk(point, ROUGH_MODE) for point in pilot] - log_proposal)
        trust = 1 / (1 + 3 * size * np.sum(weights**2))
        mean = weights @ pilot
        covariance = (weights * (pilot - mean).T) @ (pilot - mean)
        center = trust * mean + (1 - trust) * center
        root = np.linalg.cholesky(trust * 1.1 * covariance + (1 - trust) * root @ root.T)
    advance(points // 2)
    parts = []
    for point, log_proposal in zip(*propose(points), strict=True):
        advance(1)
        held, scale = density.split(point)
        try:
            fit = walk.conditional(held, scale, ROUGH_MODE)
            fitted, positions, log_ratios = conditional_draws(fit, each, rng)
        except (ModelError, np.linalg.LinAlgError, RuntimeError):
            continue
        log_weight = fit.log_evidence + density.log_prior(point) - log_proposal
        if np.isfinite(log_weight):
            repeated = np.tile(held, (each, 1)), np.full(each, scale)
            parts.append((*repeated, fitted, positions, log_ratios + log_weight))
    return Draws(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _bend(density: Walk, mode: Array, spread: Array) -> Array:
    """The negative Hessian of the log density by central differences, made positive definite."""
    steps, height = np.diag(spread / 2), density(mode)

    def drop(step: Array) -> float:
        return min(2 * height - density(mode + step) - density(mode - step), 1e3)

    bend = np.diag([drop(step) for step in steps])
    for i, j in zip(*np.tril_indices(mode.size, -1), strict=True):
        bend[i, j] = bend[j, i] = (drop(steps[i] + steps[j]) - bend[i, i] - bend[j, j]) / 2
    values, vectors = np.linalg.eigh(bend)
    return np.asarray(vectors * np.maximum(values, 0.01) @ vectors.T / np.outer(spread, spread) * 4)
