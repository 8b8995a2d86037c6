"""Iterations that lead from the start towards the maximum-likelihood estimate."""

from .base import Method
from .conjugate_gradient import ConjugateGradient
from .flow import GradientFlow
from .gradient_ascent import GradientAscent
from .lbfgs import LBFGS

METHODS: dict[str, type] = {
    "flow": GradientFlow,
    "gd": GradientAscent,
    "cg": ConjugateGradient,
    "lbfgs": LBFGS,
}

__all__ = ["LBFGS", "METHODS", "ConjugateGradient", "GradientAscent", "GradientFlow", "Method"]
