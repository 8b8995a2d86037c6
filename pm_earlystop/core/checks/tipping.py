"""One coefficient's posterior under any normal prior, from its marginal likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy import special

from ..levels import BAND_LEVELS
from ..linalg.matrices import Array

_PROBE = 0.7  # A probing prior's sd over the posterior's: narrow, yet in reach of weights.
_NEAR, _BETWEEN = (-3.0, -1.5, 0.0, 1.5, 3.0), 3  # Probes about the mean, in sds, and on to zero.
_SPAN, _POINTS = 7.0, 401  # Of the quadrature, in sds of a normal approximation.
_MOST_OUTSIDE = 0.1  # The share of a posterior that may lie where the likelihood is extrapolated,
_MARGIN = 1.5  # which begins this many probes' sds past the last.
_WIDTHS = (1e-3, 1e2)  # The sceptical priors searched: in 1 / slope at zero, and in posterior sds.


def probes(mean: float, sd: float) -> tuple[Array, float]:
    """The centres and sd of priors that reach from a posterior to the far side of zero."""
    near = mean + sd * np.array(_NEAR)
    far = -np.sign(mean) * max(abs(mean) / 2, -_NEAR[0] * sd)
    edge = near[0] if mean > 0 else near[-1]
    count = int(np.clip(abs(far - edge) / (2 * sd), 0, _BETWEEN))
    centers = np.append(near, np.linspace(far, edge, count, endpoint=False))
    return centers[np.argsort(np.abs(centers - mean))], _PROBE * sd


@dataclass(frozen=True)
class MarginalLikelihood:
    """Known by the posterior ``means`` under normal priors at ``centers``, all of sd ``width``.

    Each mean gives the slope of the log-likelihood there: it is what balances the prior's.
    """

    centers: Array
    width: float
    means: Array

    @cached_property
    def _slope(self) -> scipy.interpolate.PPoly:
        """A cubic between the probes, and straight beyond them."""
        means, first = np.unique(self.means, return_index=True)
        slopes = (means - self.centers[first]) / self.width**2
        reach = _WIDTHS[1] * np.ptp(means) * np.array([-1, 1])
        rates = np.minimum(np.diff(slopes) / np.diff(means), 0.0)[[0, -1]]
        knots = np.sort(np.append(means, means[[0, -1]] + reach))
        values = np.r_[slopes[0] + rates[0] * reach[0], slopes, slopes[-1] + rates[1] * reach[1]]
        inner = scipy.interpolate.PchipInterpolator(means, slopes).derivative()(means[1:-1])
        rates = np.r_[rates[0], rates[0], inner, rates[1], rates[1]]
        return scipy.interpolate.CubicHermiteSpline(knots, values, rates)

    @cached_property
    def information(self) -> float:
        """The data's, over the stretch that was probed."""
        low, high = self.means.min(), self.means.max()
        return float(max((self._slope(low) - self._slope(high)) / (high - low), 0.0))

    def posterior(self, centers: Array, widths: Array) -> dict[str, Array]:
        """Its summary under each of those priors, which broadcast."""
        centers, widths = (each[..., None] for each in np.broadcast_arrays(centers, widths))
        precision, middle = self.information + widths**-2.0, self.means.mean()
        guess = middle + (self._slope(middle) + (centers - middle) / widths**2) / precision
        log_likelihood, sd = self._slope.antiderivative(), precision**-0.5
        for _ in range(2):
            grid = guess + sd * np.linspace(-_SPAN, _SPAN, _POINTS)
            mass = special.softmax(log_likelihood(grid) - ((grid - centers) / widths) ** 2 / 2, -1)
            guess = np.sum(mass * grid, -1, keepdims=True)
            sd = np.sqrt(np.sum(mass * (grid - guess) ** 2, -1, keepdims=True))
        below = np.cumsum(mass, -1) - mass / 2
        rows = zip(below.reshape(-1, _POINTS), grid.reshape(-1, _POINTS), strict=True)
        found = [[*np.interp(BAND_LEVELS, b, g), 1 - np.interp(0, g, b, 0, 1)] for b, g in rows]
        columns = np.moveaxis(np.reshape(found, (*grid.shape[:-1], 3)), -1, 0)
        ends = self.means.min() - _MARGIN * self.width, self.means.max() + _MARGIN * self.width
        outside = np.sum(mass * ((grid < ends[0]) | (grid > ends[1])), -1)
        summary = {"mean": guess[..., 0], "sd": sd[..., 0], "reliable": outside < _MOST_OUTSIDE}
        return summary | dict(zip(("lower", "upper", "p_positive"), columns, strict=True))

    def sceptical_width(self) -> float:
        """The sd of the prior at zero whose interval just reaches zero, or NaN if all do."""

        def margin(log_width: float) -> float:
            found = self.posterior(np.zeros(()), np.exp(log_width))
            return float(max(found["lower"], -found["upper"]))

        sd = self.width / _PROBE
        low, high = np.log(np.multiply(_WIDTHS, [1 / (abs(self._slope(0.0)) + 1 / sd), sd]))
        if margin(high) <= 0:
            return np.nan
        return float(np.exp(scipy.optimize.brentq(margin, low, high, xtol=1e-4)))
