"""Iterations that lead from the start towards the maximum-likelihood estimate."""

from ..method import Method
from .conjugate_gradient import ConjugateGradient
from .em import ExpectationMaximization
from .flow import GradientFlow
from .gradient_ascent import GradientAscent
from .lbfgs import LBFGS
from .sgd import SGD

METHODS: dict[str, type] = {
    "flow": GradientFlow,
    "gd": GradientAscent,
    "cg": ConjugateGradient,
    "lbfgs": LBFGS,
    "em": ExpectationMaximization,
    "sgd": SGD,
}

__all__ = [
    "LBFGS",
    "METHODS",
    "SGD",
    "ConjugateGradient",
    "ExpectationMaximization",
    "GradientAscent",
    "GradientFlow",
    "Method",
]
