"""Independent draws for a Gaussian linear model, with the hyperparameters from a fine grid."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ..linalg.matrices import Array
from ..problem.linear_gaussian import LinearGaussian
from .draws import Draws, Posterior
from .route import Conjugate, Request, Route, Target

_GRID = 160  # Points a side: once the grid has closed in, a cell is under a tenth of an sd.
_KNOTS = 4 * _GRID  # For the scale's hyperprior, which is smooth and costs a pass over λ.
_BELOW, _REACH = 8, 15  # How far the first grid goes, in logs, below the scales and on other sides.
_SHORT_REACH = 7  # With priors among the rows. Further out, taking a prior back loses all digits.
_NEGLIGIBLE = 14  # Nats under the peak: a cell there has a millionth of its mass.
_ZOOMS = 6  # Each narrows the grid up to fiftyfold.
_MOST_FITTED = 20  # Every cell of the grid solves a system of this size.


class Exact(Route):
    name = "exact"

    def applies(self, target: Target) -> bool:
        return target.conjugate is not None and target.conjugate.precisions.size <= _MOST_FITTED

    def draw(self, target: Target, request: Request) -> Posterior:
        assert target.conjugate is not None
        draws = _exact_draws(target.conjugate, request.draws, request.rng)
        diagnostics: dict[str, float] = {"ess": request.draws}
        scales = None if target.conjugate.log_scale is None else draws.scales
        return Posterior(self.name, target.natural(draws), diagnostics, scales, least_ess=0)


def _exact_draws(model: Conjugate, count: int, rng: np.random.Generator) -> Draws:
    density, exempt, wanted, log_scale = model
    problem, start = density.base, density.base.start
    assert isinstance(problem, LinearGaussian)
    curvature, info = problem.spectrum, start.information
    along = curvature.project(info.coupling)
    beyond = (info.coupling - curvature.expand(along)) * (curvature.values.size < info.size)
    outside = beyond @ beyond.T
    fitted_covariance = info.fitted_root @ info.fitted_root.T

    given, centers = np.zeros((2, wanted.size))
    places = exempt.among_fitted(wanted.size)
    given[places], centers[places] = exempt.widths**-2, exempt.centers
    proper = (wanted > 0) | (given > 0)

    def shares(relative: Array) -> Array:
        return np.asarray(1 / (1 + 1 / (relative[:, None] ** 2 * curvature.values)))

    def fitted_moments(relative: Array) -> tuple[Array, Array]:
        """Their mean and, over the noise variance, covariance under the rows alone."""
        share = shares(relative)
        inside = np.einsum("ar,gr,br->gab", along, share / curvature.values, along)
        covariance = fitted_covariance + inside + relative[:, None, None] ** 2 * outside
        return start.fitted - (share * problem.limit) @ along.T, covariance

    def with_priors(mean: Array, covariance: Array, ratio: Array) -> tuple[Array, Array, Array]:
        """The ``proper`` ones' gap from their centres, covariance, and the precision to add.

        Priors that are rows follow the noise, so part of what they gave may have to be taken back.
        """
        covariance = ratio[..., None, None] ** 2 * covariance[..., proper, :][..., proper]
        added = wanted[proper] - given[proper] / ratio[..., None] ** 2
        return (mean - centers)[..., proper], covariance, added

    def log_density(helds: Array, log_relative: Array) -> Array:
        points = helds[:, None][:, : density.anchor.size]
        ratio = np.array([density.ratio(h) for h in points])[:, None]
        relative = 1 / ratio if log_scale is None else np.exp(log_relative)[None]
        parts = *problem.misfit(relative.ravel()), *fitted_moments(relative.ravel())
        squares, log_det, *moments = (v.reshape(*relative.shape, *v.shape[1:]) for v in parts)
        result = (len(exempt) - density.freedom) * np.log(ratio) - (
            log_det + squares / ratio**2
        ) / 2
        result += np.array([density.hyper.log_prior(h) for h in points])[:, None]
        if log_scale is not None:
            log_scales = log_relative + np.log(ratio)
            knots = np.linspace(np.nanmin(log_scales), np.nanmax(log_scales), _KNOTS)
            result += np.interp(log_scales, knots, density.scale_prior(knots))
        gap, covariance, added = with_priors(moments[0], moments[1], ratio)
        total = covariance * added[..., None, :] + np.eye(proper.sum())
        left = np.linalg.solve(total, gap[..., None])[..., 0]
        result -= (np.linalg.slogdet(total)[1] + np.vecdot(gap * added, left)) / 2
        return np.nan_to_num(result, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    reach = _SHORT_REACH if exempt else _REACH
    (low, high), anchor = density.scale_prior.range, density.anchor.sum()
    range_ = min(low, log_scale or 0.0) - _BELOW, max(high, log_scale or 0.0) + reach
    box, varied = (
        [(anchor - reach, anchor + reach), range_],
        (density.anchor.size, log_scale is not None),
    )
    helds, log_relative = _sample_grid(log_density, box, varied, count, rng)
    held = helds[:, None][:, : density.anchor.size]
    ratio = np.array([density.ratio(h) for h in held])
    relative = 1 / ratio if log_scale is None else np.exp(log_relative)
    share, scales = shares(relative), ratio * relative

    # A position is these coefficients on the eigenvectors, plus the prior's noise if some
    # directions have no information.
    spread, noise = (
        ratio[:, None] * np.sqrt(share / curvature.values),
        rng.standard_normal((count, info.size)),
    )
    unseen = scales[:, None] * (curvature.values.size < info.size)
    coefficients = share * problem.limit + (spread - unseen) * curvature.project(noise)
    noise *= unseen
    fitted = start.fitted - coefficients @ along.T - noise @ info.coupling.T
    fitted += ratio[:, None] * rng.standard_normal(fitted.shape) @ info.fitted_root.T
    # The proper ones are drawn again under the priors wanted, and the rest follow by regression.
    mean, whole = fitted_moments(relative)
    gap, covariance, added = with_priors(mean, whole, ratio)
    inverse = np.linalg.inv(covariance * added[:, None, :] + np.eye(proper.sum()))
    root = np.linalg.cholesky(inverse @ covariance)
    again = np.matvec(inverse, gap) + np.matvec(root, rng.standard_normal(gap.shape))
    pull = np.linalg.solve(covariance, (again - (fitted - centers)[:, proper])[..., None])[..., 0]
    fitted += ratio[:, None] ** 2 * np.matvec(whole[:, :, proper], pull)
    positions = curvature.expand(coefficients - spread**2 * (pull @ along[proper])) + noise
    positions -= (scales[:, None] ** 2 * pull) @ beyond[proper]
    return Draws(held, scales, fitted, positions)


def _sample_grid(
    log_density: Callable[[Array, Array], Array],
    box: list[tuple[float, float]],
    varied: tuple[int, int],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Draw from a density of two variables, on a grid that closes in on where its mass is."""
    for _ in range(_ZOOMS):
        axes = [
            np.linspace(*side, _GRID if on else 1) for side, on in zip(box, varied, strict=True)
        ]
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
