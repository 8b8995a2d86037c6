"""Iterations that lead from the start towards the maximum-likelihood estimate."""

from collections.abc import Mapping

from ..method import Method
from . import conjugate_gradient, em, flow, gradient_ascent, lbfgs, sgd, sparse_flow

METHODS: Mapping[str, type[Method]] = {
    "flow": flow.GradientFlow,
    "gd": gradient_ascent.GradientAscent,
    "cg": conjugate_gradient.ConjugateGradient,
    "lbfgs": lbfgs.LBFGS,
    "em": em.ExpectationMaximization,
    "sparse_flow": sparse_flow.SparseFlow,
    "sgd": sgd.SGD,
}
