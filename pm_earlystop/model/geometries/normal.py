"""The centred normal prior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...core.geometry.normal import NormalGeometry
from ...core.path.method import Method
from ...core.path.methods.flow import GradientFlow
from ..rebuild.builder import Builder
from ..roles.variables import Variables
from .prior import CenteredPrior


class NormalPrior(CenteredPrior):
    """``N(start, s² M)``, where the metric ``M`` is the covariance of the user's priors."""

    geometry = NormalGeometry()

    def default_method(self, variables: Variables) -> Method:
        return GradientFlow()

    def declare(self, builder: Builder, name: str, scale: float) -> None:
        size = builder.reading.variables.priors[name].size
        if scale == 0:
            builder.place_white(name, pt.zeros(size))
        elif np.isinf(scale):
            builder.place_white(name, builder.vector(f"{name}_whitened", pm.Flat, size))
        else:
            builder.shrink(name, scale)
