"""The distributions that the package adds to PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...core.errors import ModelError
from ...core.linalg.matrices import Array

_ENTROPY, _HINGE, _SPARSE = "EarlystopEntropy", "EarlystopHinge", "EarlystopSparse"


def _entropy_logp(value: Any, center: Any, weights: Any) -> Any:
    divergence = value * pt.log(value / center) - value + center
    return pt.switch(value > 0, -weights * divergence, -np.inf)


def entropy_prior(name: str, center: Array, weights: Array, **keywords: Any) -> Any:
    """A positive variable with ``log p = -weights * (x log(x / center) - x + center)``."""
    keywords |= {"default_transform": None, "transform": pm.distributions.transforms.log}
    keywords |= {"support_point": lambda rv, size, center, weights: center, "shape": center.shape}
    return pm.CustomDist(name, center, weights, logp=_entropy_logp, class_name=_ENTROPY, **keywords)


def is_entropy_prior(rv: Any) -> bool:
    return getattr(rv.owner.op, "name", None) == _ENTROPY


def _hyperbolic_logp(value: Any, knee: Any, scale: Any) -> Any:
    rise = value**2 / (pt.sqrt(value**2 + knee**2) + knee)
    return (rise - value * pt.arcsinh(value / knee)) / scale**2


def hyperbolic_prior(name: str, knee: float, scale: float, shape: int) -> Any:
    """A vector with ``log p = -(x asinh(x / knee) - √(x² + knee²)) / scale²``, plus a constant."""
    return pm.CustomDist(name, knee, scale, logp=_hyperbolic_logp, class_name=_SPARSE, shape=shape)


def _hinge_logp(value: Any, margin: Any, squared: Any) -> Any:
    shortfall = pt.maximum(1 - pt.switch(value > 0, margin, -margin), 0)
    return -pt.switch(squared, shortfall**2, shortfall)


def Hinge(name: str, margin: Any, *, observed: Any, squared: bool = False, dims: Any = None) -> Any:
    """Observe class labels through the hinge loss, as a pseudo-likelihood (Zhang and Oles 2001).

    The log-density is ``-max(0, 1 - y f)``, or its square. With a normal prior, the MAP is
    a linear support vector machine. There is no distribution behind it, so the default rule is
    ``"holdout"`` and nothing is simulated.

    Parameters
    ----------
    name : str
    margin : tensor
        The predictor ``f``.
    observed : array or pm.Data
        Labels: 0 and 1, or -1 and 1.
    squared : bool
    dims : str or tuple, optional

    Examples
    --------
    >>> with pm.Model():
    ...     y = Hinge("y", pm.Normal("slope") * np.array([-1.0, 2.0]), observed=[0, 1])
    """
    if not isinstance(observed, pt.Variable):
        observed = np.asarray(observed, float)
        if not np.isin(observed, (-1, 0, 1)).all():
            raise ModelError(
                f"The labels of `{name}` must be 0 and 1, or -1 and 1. Recode or drop the others."
            )
    keywords = {"logp": _hinge_logp, "class_name": _HINGE, "observed": observed, "dims": dims}
    return pm.CustomDist(name, margin, np.int8(squared), **keywords)


def is_hinge(rv: Any) -> bool:
    return getattr(rv.owner.op, "name", None) == _HINGE
