"""The geometries, as a model meets them."""

from collections.abc import Mapping

from . import entropy, normal, sparse
from .prior import CenteredPrior

GEOMETRIES: Mapping[str, CenteredPrior] = {
    "normal": normal.NormalPrior(),
    "entropy": entropy.EntropyPrior(),
    "sparse": sparse.SparsePrior(),
}
