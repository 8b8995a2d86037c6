"""Nested Laplace approximations, made exact by importance weights."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import scipy
from scipy import special

from ..errors import ModelError
from ..geometry.normal import NormalGeometry
from ..linalg.matrices import TINY, Array
from ..linalg.spectrum import inverse_root
from ..modes.marginal import BREAKDOWNS, Marginal, Walk
from ..modes.marginal_mode import marginal_mode
from ..modes.newton import ROUGH_MODE
from ..problem.linear_gaussian import Quadratic
from .conditional import conditional_draws
from .draws import CHAINS, DRAW_BUDGET, LEAST_ESS, Draws, Posterior
from .route import Correctable, Request, Route, Target
from .weights import effective_size, most_pareto_k, resample, smoothed

_TAIL_DF = 2  # A noise or group sd that may be near zero has a long tail in its log to cover.
_FIRST_WIDTH, _WIDTH = 1.2, 1.1  # A proposal's sd over Laplace's, and variance over the pilot's.
_PILOT_DOUBT = 3  # Effective pilot points, a hyperparameter, that earn it half the trust.
_EDGE = 1e-9  # Keeps quasi-random levels off 0 and 1, whose quantiles are infinite.
_LEAST_DROP, _MOST_DROP = 0.01, 1e3  # Nats over half an sd: bounds on a level or broken direction.
_POOL = 4  # Weighted draws for each that is kept, so that few are kept twice.
_POINTS = ((0, 1), (1, 64), (4, 256), (np.inf, 512))  # By hyperparameters: Sobol's powers of two.
_QUADRATIC_POINTS = ((0, 1), (3, 128), (4, 256), (np.inf, 512))  # Pareto k then has only these.
_CURVED_POINTS = ((0, 1), (1, 64), (4, 128), (np.inf, 256))  # Each costs several Jacobians.
_FEWEST = 64  # Points, where each is dear.
_USUAL_DRAWS = 1000  # More draws than this get more points too, or their error would not fall.
_LEAST_POINTS = 25  # Effective ones. Quasi-random points err no more than 100 random ones.
_OFF_CENTER = 0.5  # Corrections that keep less of the draws' worth move the proposal,
_SHIFTS, _FEW = 6, 20  # so many times in so few coordinates. Among more, one move shows all it can.
_HOPELESS = 2.0  # Log ratios with this sd leave an effective share of 2% of the draws.
_TRIAL_ENTRIES, _TRIAL_DRAWS = 4_000_000, (10, 100)  # What is spent on finding that out,
_ONE_SD = (0.16, 0.84)  # from these quantiles, which an infinite ratio does not upset.


class Laplace(Route):
    """Hyperparameters from a Student-t proposal, and a Laplace approximation at each."""

    name = "laplace"

    def applies(self, target: Target) -> bool:
        normal = isinstance(target.problem.geometry, NormalGeometry)
        return normal and target.approximation is not None

    def draw(self, target: Target, request: Request) -> Posterior | None:
        density, (count, rng, _, insisted) = cast(Marginal, target.approximation), request
        problems, problem = cast(Correctable, density.hyper), density.base
        mode, spread, warm = np.zeros(0), np.zeros(0), None
        if density.has_scale or density.anchor.size:
            try:
                mode, spread, warm = marginal_mode(density)
            except ModelError:
                return None
        walk, quadratic = Walk(density, warm), isinstance(problem, Quadratic)
        if not insisted and _misfit(walk, mode, rng) > _HOPELESS:
            return None
        # Without refits, so many directions pin the hyperparameters down that a judge needs only
        # their mode, and any posterior few points.
        refits = target.problem.budget.refits
        varied = mode.size if refits or not target.has_centered_prior else 0
        table = _QUADRATIC_POINTS if quadratic else _POINTS if problem.affine else _CURVED_POINTS
        points = next(points for most, points in table if varied <= most)
        points = points if refits else min(points, max(points // 4, _FEWEST))
        points *= 2 ** max(int(np.log2(count / _USUAL_DRAWS)), 0) if varied else 1
        pool = int(np.clip(DRAW_BUDGET // max(problem.predictor.n_shrunk, 1), count, _POOL * count))
        pool = count if quadratic and not varied else pool
        proposed = _proposed(walk, mode, spread, points, request) if varied else [(mode, 0.0)]
        draws, log_weights = _corrected_draws(walk, list(proposed), -(-pool // points), request)
        hyper = np.column_stack([draws.held, draws.scales])
        _, first, which = np.unique(hyper, axis=0, return_index=True, return_inverse=True)
        if quadratic and varied and not problems.corrected:
            # Draws that share hyperparameters share a weight, and ties would mislead the tail fit.
            weights, pareto_k = smoothed(log_weights[first])
            weights = weights[which] / weights[which].sum()
        else:
            weights, pareto_k = smoothed(log_weights)
        ess, least = min(effective_size(weights), count), LEAST_ESS
        if varied and ess >= least:
            ess, least = min(ess, effective_size(np.bincount(which, weights))), _LEAST_POINTS
        kept = draws.take(resample(weights, count, rng))
        seen, scales = (
            {"pareto_k": pareto_k, "ess": ess},
            kept.scales if density.has_scale else None,
        )
        limits = {"least_ess": least, "most_pareto_k": most_pareto_k(weights)}
        return Posterior(self.name, problems.natural(kept), seen, scales, CHAINS, {}, **limits)


def _misfit(walk: Walk, mode: Array, rng: np.random.Generator) -> float:
    """The spread of the log importance ratios at the mode: a quick sign of hopeless cases."""
    count = int(np.clip(_TRIAL_ENTRIES // walk.density.base.likelihood.size, *_TRIAL_DRAWS))
    log_ratios = conditional_draws(walk.conditional(*walk.density.split(mode)), count, rng)[2]
    return float(np.ptp(np.quantile(np.maximum(log_ratios, -1 / TINY), _ONE_SD))) / 2


def _proposed(
    walk: Walk, mode: Array, spread: Array, count: int, request: Request
) -> Iterable[tuple[Array, float]]:
    """Quasi-random points and their log proposal density, after a pilot run of half as many."""
    size, center = mode.size, mode
    root = _FIRST_WIDTH * inverse_root(_precision(walk, mode, spread))

    def propose(count: int) -> tuple[Array, Array]:
        sobol = scipy.stats.qmc.Sobol(size + 1, rng=request.rng)
        levels = sobol.random(count).clip(_EDGE, 1 - _EDGE)
        radius = np.sqrt(scipy.stats.chi2.ppf(levels[:, :1], _TAIL_DF) / _TAIL_DF)
        white = special.ndtri(levels[:, 1:]) / radius
        log_proposal = -(_TAIL_DF + size) / 2 * np.log1p(np.sum(white**2, axis=1) / _TAIL_DF)
        return center + white @ root.T, log_proposal

    pilot, log_proposal = propose(count // 2)
    weights = special.softmax([walk(point, ROUGH_MODE) for point in pilot] - log_proposal)
    trust, mean = 1 / (1 + _PILOT_DOUBT * size / effective_size(weights)), weights @ pilot
    covariance = (weights * (pilot - mean).T) @ (pilot - mean)
    center = trust * mean + (1 - trust) * center
    root = np.linalg.cholesky(trust * _WIDTH * covariance + (1 - trust) * root @ root.T)
    return zip(*propose(count), strict=True)


def _corrected_draws(
    walk: Walk, proposed: list[tuple[Array, float]], each: int, request: Request
) -> tuple[Draws, Array]:
    """Draws with their whole log weights, moved to where the priors as written put the mass.

    A stand-in far from its prior misses mass that Pareto k is slow to see.
    """
    problems, shift, worth = cast(Correctable, walk.density.hyper), None, 0.0
    few = walk.density.base.predictor.n_shrunk <= _FEW
    for _ in range(1 + (_SHIFTS if few else 1)):
        draws, plain = _weighted_draws(walk, proposed, each, request, shift)
        whole = plain + problems.log_corrections(draws)
        weights, points = special.softmax(whole), np.hstack([draws.fitted, draws.positions])
        if shift is None:
            worth, center = effective_size(special.softmax(plain)), special.softmax(plain) @ points
        if not effective_size(weights) < _OFF_CENTER * worth:
            break
        shift = weights @ points - center
    return draws, whole


def _weighted_draws(
    walk: Walk,
    proposed: Iterable[tuple[Array, float]],
    each: int,
    request: Request,
    shift: Array | None,
) -> tuple[Draws, Array]:
    """``each`` draws at every proposed point that has a density, and their log weights."""
    parts = []
    for point, log_proposal in proposed:
        request.advance(1)
        held, scale = walk.density.split(point)
        try:
            fit = walk.conditional(held, scale, ROUGH_MODE)
            fitted, positions, log_ratios = conditional_draws(fit, each, request.rng, shift)
        except BREAKDOWNS:
            continue
        log_weight = fit.log_evidence + walk.density.log_prior(point) - log_proposal
        if np.isfinite(log_weight):
            repeated = np.tile(held, (each, 1)), np.full(each, scale)
            parts.append((*repeated, fitted, positions, log_ratios + log_weight))
    *columns, log_weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Draws(*columns), log_weights


def _precision(walk: Walk, mode: Array, spread: Array) -> Array:
    """The negative Hessian of the log density by central differences, made positive definite."""
    steps, peak = np.diag(spread / 2), walk(mode)

    def drop(step: Array) -> float:
        return min(2 * peak - walk(mode + step) - walk(mode - step), _MOST_DROP)

    drops = np.diag([drop(step) for step in steps])
    for i, j in zip(*np.tril_indices(mode.size, -1), strict=True):
        drops[i, j] = drops[j, i] = (drop(steps[i] + steps[j]) - drops[i, i] - drops[j, j]) / 2
    values, vectors = np.linalg.eigh(drops)
    return vectors * np.maximum(values, _LEAST_DROP) @ vectors.T / np.outer(spread / 2, spread / 2)
