"""Observation families: each states its log-density, score, Fisher weight and sampler once."""

from .base import Family, LogDensity
from .continuous import AsymmetricLaplace, Beta, Gamma, LogNormal, Normal, StudentT
from .counts import Binomial, NegativeBinomial, Poisson
from .hinge import Hinge
from .limited import Censored, Truncated, ZeroInflated
from .links import Intensity, Linked, Pearson, Tempered
from .vector import Multinomial, MvNormal

__all__ = [
    "AsymmetricLaplace",
    "Beta",
    "Binomial",
    "Censored",
    "Family",
    "Gamma",
    "Hinge",
    "Intensity",
    "Linked",
    "LogDensity",
    "LogNormal",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Pearson",
    "Poisson",
    "StudentT",
    "Tempered",
    "Truncated",
    "ZeroInflated",
]
