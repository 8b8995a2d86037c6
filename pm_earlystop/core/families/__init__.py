"""Observation families: each states its log-density, score, Fisher weight and sampler once."""

from .base import Family, LogDensity
from .continuous import Beta, Gamma, LogNormal, Normal, StudentT
from .counts import Binomial, NegativeBinomial, Poisson
from .limited import Censored, Truncated, ZeroInflated
from .links import Linked, Tempered
from .vector import Multinomial, MvNormal

__all__ = [
    "Beta",
    "Binomial",
    "Censored",
    "Family",
    "Gamma",
    "Linked",
    "LogDensity",
    "LogNormal",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "Tempered",
    "Truncated",
    "ZeroInflated",
]
