"""Recognising PyMC's distributions as priors."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.tensor.random import basic as rvs
from scipy import special

from ...core.levels import ONE_SD
from ..graph.distributions import is_entropy_prior
from ..private import continuous, default_transform, multivariate, timeseries
from ..tape.tape import evaluate
from .curved import ConditionalAutoregression, Curved
from .prior import Context, Covariance, FlatPrior, LocationScale, Prior, Quantiles, t_unit
from .support import bounding_transform


class _RelativeToDiagonal(transforms.Transform):  # type: ignore[misc]
    """A packed Cholesky factor as log diagonals, and other entries over their row's diagonal.

    PyMC leaves those entries as they are. The density then stays level as a row shrinks to
    zero, so that its mode can be a group sd of zero.
    """

    name = "relative"

    def __init__(self, size: int) -> None:
        rows, columns = np.tril_indices(size)
        self.on_diagonal = rows == columns
        self.row_diagonal = np.flatnonzero(self.on_diagonal)[rows]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(value[self.row_diagonal]) * pt.switch(self.on_diagonal, 1.0, value)

    def forward(self, value: Any, *inputs: Any) -> Any:
        diagonal = value[self.row_diagonal]
        return pt.switch(self.on_diagonal, pt.log(diagonal), value / diagonal)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value[self.row_diagonal].sum()


_SYMMETRIC = {
    rvs.LaplaceRV: -np.log(2 * (1 - ONE_SD)),
    rvs.CauchyRV: np.tan(np.pi * (ONE_SD - 0.5)),
    rvs.LogisticRV: special.logit(ONE_SD),
}


def read_prior(context: Context) -> Prior:
    node, own = context.free.rv.owner, context.free.transform
    op = node.op
    logit_normal = type(op).__name__ == "LogitNormal" and own is None
    transform = transforms.logodds if logit_normal else bounding_transform(context)
    free = replace(context.free, transform=transform)
    context = context._replace(free=free)
    if context.potentials:
        return Curved(context)
    if isinstance(transform, transforms.CholeskyCovPacked):
        size = int(evaluate(op.dist_params(node)[0]))
        return Curved(context._replace(free=replace(free, transform=_RelativeToDiagonal(size))))
    if is_entropy_prior(free.rv):
        center, weights = op.dist_params(node)
        return LocationScale(context, pt.log(center), (weights * center) ** -0.5, unit=lambda: 1.0)
    if isinstance(op, continuous.FlatRV | continuous.HalfFlatRV):
        return FlatPrior(context)
    if isinstance(op, rvs.LogNormalRV) and isinstance(transform, transforms.LogTransform):
        return LocationScale(context, *op.dist_params(node))
    if type(op).__name__ == "LogitNormal" and isinstance(transform, transforms.LogOddsTransform):
        return LocationScale(context, *op.dist_params(node))
    if isinstance(op, multivariate.ZeroSumNormalRV):
        return LocationScale(context, pt.zeros(()), op.dist_params(node)[0])
    if transform is None:
        if isinstance(op, rvs.NormalRV):
            return LocationScale(context, *op.dist_params(node))
        if isinstance(op, rvs.StudentTRV):
            nu, location, scale = op.dist_params(node)
            return LocationScale(context, location, scale, nu, unit=t_unit)
        if type(op) in _SYMMETRIC:
            unit = _SYMMETRIC[type(op)]
            return LocationScale(context, *op.dist_params(node), unit=lambda: unit)
        if isinstance(op, rvs.MvNormalRV):
            return Covariance(context, *op.dist_params(node))
        if isinstance(op, multivariate.MvStudentTRV):
            nu, mean, scale = op.dist_params(node)
            return Covariance(context, mean, scale, nu)
        if isinstance(op, multivariate.CARRV) and free.rv.ndim == 1:
            return ConditionalAutoregression(context, mean=op.dist_params(node)[0])
        with_mean = multivariate.CARRV, multivariate.MatrixNormalRV, multivariate.KroneckerNormalRV
        if isinstance(op, with_mean):
            return Curved(context, mean=op.dist_params(node)[0])
    series = isinstance(op, timeseries.RandomWalkRV | timeseries.AutoRegressiveRV)
    reshaped = own is not None and own.name != getattr(default_transform(op, free.rv), "name", None)
    sampled = not type(op).__name__.startswith("CustomDist") or hasattr(op, "inner_outputs")
    joint = bool(getattr(op, "ndim_supp", None))
    if series or joint or reshaped or not sampled:
        return Curved(context)
    return Quantiles(context)
