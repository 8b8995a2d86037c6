"""Estimating a Gaussian linear model's noise afresh, for many data sets at once."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from ..families.continuous import Normal
from ..linalg.matrices import Array
from ..modes.marginal import GaussianMarginal, Marginal
from ..problem.linear_gaussian import LinearGaussian, Quadratic
from ..problem.problem import Problem

_FINEST, _REACH, _NOISES = 0.02, 6, 301  # A grid of held values: in standard errors near, logs far.
_SCALE_GRID = (3, 6, 120)  # One of log scales: past its hyperprior's range, and fine.
_KNOTS = (10, 13, 400)  # That hyperprior is tabulated as far as both grids reach.


@dataclass(frozen=True)
class NoiseEstimator:
    """The marginal mode of the noise, on a grid."""

    density: GaussianMarginal
    ratios: Array
    log_priors: Array

    @classmethod
    def around(cls, density: Marginal) -> Self | None:
        """An estimator, if a data set's noise can be changed by rescaling its outcomes."""
        normal = all(type(block.family) is Normal for block in density.base.likelihood.blocks)
        closed = isinstance(density.base, LinearGaussian) and density.anchor.size
        if not (normal and closed and isinstance(density, GaussianMarginal)):
            return None
        finest = _FINEST / np.sqrt(density.freedom)
        reach = np.arcsinh(_REACH / finest)
        helds = density.anchor + finest * np.sinh(np.linspace(-reach, reach, _NOISES))[:, None]
        ratios = np.array([density.ratio(held) for held in helds])
        return cls(density, ratios, np.array([density.hyper.log_prior(held) for held in helds]))

    def __call__(self, problem: Problem) -> Array:
        """Each replicate's noise over the held noise."""
        density, log_ratios = self.density, np.log(self.ratios)[:, None]
        log_relative = density.scale_prior.grid(*_SCALE_GRID)
        squares, log_det = cast(Quadratic, problem).misfit(np.exp(log_relative))
        knots = density.scale_prior.grid(*_KNOTS)
        fixed = np.interp(log_relative + log_ratios, knots, density.scale_prior(knots))
        fixed += self.log_priors[:, None] - density.freedom * log_ratios - log_det / 2
        fixed, half_precisions = np.nan_to_num(fixed, nan=-np.inf), 0.5 / self.ratios[:, None] ** 2
        best = [np.argmax(fixed - half_precisions * each) // log_relative.size for each in squares]
        return np.asarray(self.ratios[best])
