"""The bounds of priors whose transform, if they have one, lets them leave their support."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms

from ...core.linalg.matrices import Array
from ..graph.named_dims import log_density_of
from ..private import custom, mixture, truncated
from .prior import Context

_COMPOSED = (
    custom.CustomDistRV,
    custom.CustomSymbolicDistRV,
    mixture.MixtureRV,
    truncated.TruncatedRV,
)
"""PyMC gives every other distribution a transform that suits it."""
_FAR = 1e12  # Beyond the raw units of any parameter.
_INSIDE = (0.0, 0.5, 1.0, -1.0, 5.0, -5.0)  # Tried in turn, where the support point has no density.
_HALVINGS = 90  # From that far, they place a bound to rounding.
_UNDERFLOW = -1e4  # A log-density that ends below this ran out of floating point, not of support.
_WHOLE = 1e-9  # Under a prior with parents, only a bound this near to 0 or 1 is taken to be fixed.


def bounding_transform(context: Context) -> Any:
    """The variable's transform, or an interval that also ends where its prior's density does."""
    graph, free, values, _ = context
    op, transform, inputs = free.rv.owner.op, free.transform, free.rv.owner.inputs
    plain = transform is None or isinstance(transform, transforms.Interval)
    if not (isinstance(op, _COMPOSED) and plain and not op.ndim_supp):
        return transform
    tape = graph.tape([log_density_of(free.rv, free.value)])

    def log_density(value: Array) -> Array:
        return np.asarray(tape(graph.by_input({**values, free.name: value}))[0])

    inside = graph.support_point(free.name, values).astype(float)
    if log_density(inside).shape != inside.shape:
        return transform
    given = transform.args_fn(*inputs) if transform else (None, None)
    edges = [
        far if each is None else np.clip(graph.evaluate(pt.as_tensor(each), values), -_FAR, _FAR)
        for each, far in zip(given, (-_FAR, _FAR), strict=True)
    ]
    for trial in (*_INSIDE, edges[1] / 2):
        inside = np.where(np.isfinite(log_density(inside)), inside, trial)
    found = [_bound(log_density, inside, edge) for edge in edges]
    if graph.reaching([free.rv]):
        found = [each if each is not None and _is_fixed(each) else None for each in found]
    if all(each is None for each in found):
        return transform

    def bounds(*inputs: Any) -> list[Any]:
        own = transform.args_fn(*inputs) if transform else (None, None)
        return [
            old if new is None else pt.as_tensor(new) for old, new in zip(own, found, strict=True)
        ]

    return transforms.Interval(bounds_fn=bounds)


def _is_fixed(bound: Array) -> bool:
    return bool(np.all(np.minimum(np.abs(bound), np.abs(bound - 1)) < _WHOLE))


def _bound(log_density: Callable[[Array], Array], inside: Array, edge: Any) -> Array | None:
    """Where the density ends, if for some element that is short of ``edge``."""
    outside = edge + _WHOLE * (inside - edge)
    if np.isfinite(log_density(outside)).all():
        return None
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        finite = np.isfinite(log_density(middle))
        inside, outside = np.where(finite, middle, inside), np.where(finite, outside, middle)
    return np.asarray(inside) if np.all(log_density(inside) > _UNDERFLOW) else None
