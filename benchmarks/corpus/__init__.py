"""Bayesian models of real data, written as analysts write them, with the roles expected of each.

No model is adapted to suit `pm_earlystop`. The expected roles are model-labelled, and cover only
the variables whose role is beyond reasonable doubt.
"""

from . import (
    formulas,
    hierarchies,
    latent,
    mechanistic,
    regressions,
    smooths,
    survival,
    time_series,
)
from .registry import CORPUS, Entry

__all__ = [
    "CORPUS",
    "Entry",
    "formulas",
    "hierarchies",
    "latent",
    "mechanistic",
    "regressions",
    "smooths",
    "survival",
    "time_series",
]
