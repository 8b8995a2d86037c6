"""Independent draws for a Gaussian linear model, with the hyperparameters from a fine grid."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ..linalg.matrices import Array
from ..modes.marginal import GaussianMarginal
from ..problem.linear_gaussian import LinearGaussian
from .draws import Draws, Posterior
from .route import Request, Route, Target

_GRID = 160  # Points a side: once the grid has closed in, a cell is under a tenth of an sd.
_KNOTS = 4 * _GRID  # For the scale's hyperprior, which is smooth and costs a pass over λ.
_BELOW, _REACH = 8, 15  # How far the first grid goes, in logs, below the scales and on other sides.
_NEGLIGIBLE = 14  # Nats under the peak: a cell there has a millionth of its mass.
_ZOOMS = 6  # Each narrows the grid up to fiftyfold.
_MOST_FITTED = 10  # Every cell of the grid solves a system of this size.


class Exact(Route):
    name = "exact"

    def applies(self, target: Target) -> bool:
        return target.conjugate is not None and target.conjugate.proper.size <= _MOST_FITTED

    def draw(self, target: Target, request: Request) -> Posterior:
        assert target.conjugate is not None
        draws = _exact_draws(*target.conjugate, request.draws, request.rng)
        diagnostics: dict[str, float] = {"ess": request.draws}
        return Posterior(self.name, target.natural(draws), diagnostics, draws.scales, least_ess=0)


def _exact_draws(
    density: GaussianMarginal, mode: Array, proper: Array, count: int, rng: np.random.Generator
) -> Draws:
    problem, start = density.base, density.base.start
    assert isinstance(problem, LinearGaussian)
    curvature, info = problem.spectrum, start.information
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
        return start.fitted - (share * problem.limit) @ along.T, covariance

    def log_density(helds: Array, log_relative: Array) -> Array:
        points = helds[:, None][:, : density.anchor.size]
        ratio = np.array([density.ratio(h) for h in points])[:, None]
        squares, log_det = problem.misfit(np.exp(log_relative))
        result = -density.freedom * np.log(ratio) - (log_det + squares / ratio**2) / 2
        result += np.array([density.hyper.log_prior(h) for h in points])[:, None]
        log_scales = log_relative + np.log(ratio)
        knots = np.linspace(np.nanmin(log_scales), np.nanmax(log_scales), _KNOTS)
        result += np.interp(log_scales, knots, density.scale_prior(knots))
        mean, covariance = fitted_moments(np.exp(log_relative))
        mean, covariance = mean[:, proper], covariance[:, proper][:, :, proper]
        total = ratio[..., None, None] ** 2 * covariance + np.eye(proper.sum())
        whitened = np.linalg.solve(total, mean[..., None])[..., 0]
        result -= (np.linalg.slogdet(total)[1] + np.vecdot(mean, whitened)) / 2
        return np.nan_to_num(result, nan=-np.inf, neginf=-np.inf)

    low, high = density.scale_prior.range
    best = mode[-1] - np.log(density.ratio(mode[:-1]))
    scales = min(low, best) - _BELOW, max(high, best) + _REACH
    box = [(mode[0] - _REACH, mode[0] + _REACH), scales]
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

    positions = curvature.expand(share * problem.limit)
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
    for _ in range(_ZOOMS):
        axes = [np.linspace(*box[0], _GRID if first_varies else 1), np.linspace(*box[1], _GRID)]
        table = log_density(*axes)
        cells = [(high - low) / (_GRID - 1) for low, high in box]
        used = np.nonzero(table > table.max() - _NEGLIGIBLE)
        sides = zip(axes, used, cells, strict=True)
        box = [(axis[at.min()] - cell, axis[at.max()] + cell) for axis, at, cell in sides]
        if all(np.ptp(at) > axis.size / 2 - 1 for at, axis in zip(used, axes, strict=True)):
            break
    chosen = rng.choice(table.size, count, p=special.softmax(table).ravel())
    sides = zip(axes, np.unravel_index(chosen, table.shape), cells, strict=True)
    first, second = (axis[at] + cell * rng.uniform(-0.5, 0.5, count) for axis, at, cell in sides)
    return first, second
