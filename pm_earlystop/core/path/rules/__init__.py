"""Stopping rules."""

from .adjusted import AdjustedChiSquared
from .discrepancy import ChiSquared, ChiSquaredDF, Deviance
from .fixed import Convergence, Iteration
from .validation import Holdout, LeaveOneOut

RULES: dict[str, type] = {
    "chi2": ChiSquared,
    "chi2_df": ChiSquaredDF,
    "deviance": Deviance,
    "chi2_adjusted": AdjustedChiSquared,
    "loo": LeaveOneOut,
    "holdout": Holdout,
}

__all__ = [
    "RULES",
    "AdjustedChiSquared",
    "ChiSquared",
    "ChiSquaredDF",
    "Convergence",
    "Deviance",
    "Holdout",
    "Iteration",
    "LeaveOneOut",
]
