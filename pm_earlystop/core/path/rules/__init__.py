"""Stopping rules."""

from collections.abc import Mapping

from ..rule import Rule
from . import adjusted, discrepancy, validation

RULES: Mapping[str, type[Rule]] = {
    "chi2": discrepancy.ChiSquared,
    "chi2_df": discrepancy.ChiSquaredDF,
    "deviance": discrepancy.Deviance,
    "chi2_adjusted": adjusted.AdjustedChiSquared,
    "loo": validation.LeaveOneOut,
    "holdout": validation.Holdout,
}
