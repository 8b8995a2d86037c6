"""The geometries, as a model meets them."""

from collections.abc import Mapping

from . import entropy, normal
from .prior import CenteredPrior

GEOMETRIES: Mapping[str, CenteredPrior] = {
    "normal": normal.NormalPrior(),
    "entropy": entropy.EntropyPrior(),
}
