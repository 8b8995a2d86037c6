"""Recognising PyMC's distributions as families, and the link in front of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import censored, continuous, distribution, mixture, truncated
from pytensor import scalar as ps
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.special import Softmax
from scipy import linalg

from ...core import families
from ...core.families import Family
from ...core.linalg.matrices import TINY, Array
from ..graph.distributions import is_hinge
from ..graph.graph import Expression, stripped
from ..graph.tape import evaluate

LINKS: dict[str, Callable[[Expression], Expression]] = {
    "identity": lambda mean: mean,
    "log": lambda mean: pt.log(mean + TINY),
    "logit": lambda mean: pt.log(mean) - pt.log1p(-mean),
    "probit": lambda mean: -np.sqrt(2) * pt.erfcinv(2 * mean),
    "cloglog": lambda mean: pt.log(-pt.log1p(-mean)),
    "inverse": pt.reciprocal,
    "softplus": lambda mean: mean + pt.log(-pt.expm1(-mean)),
    "softmax": lambda shares: pt.log(pt.maximum(shares, TINY)),
}

_INVERSE_OPS = {"log": ps.Exp, "logit": ps.Sigmoid, "softplus": ps.Softplus}


@dataclass(frozen=True)
class Form:
    """A distribution that has a family: ``build`` makes it from the values of ``shapes``."""

    mean: Expression
    link: str
    build: Callable[..., Family]
    shapes: Sequence[Expression] = ()
    allowed: Callable[..., Any] = lambda y, *shapes: True
    needs: str = ""
    """What `allowed` asks of outcomes, in words."""

    @property
    def vector(self) -> bool:
        return self.link == "softmax" or self.build is mv_normal


def _is_count(y: Array, *shapes: Array) -> Array:
    return y >= 0


def _is_positive(y: Array, *shapes: Array) -> Array:
    return y > 0


def read_form(rv: Expression) -> Form | None:
    node = rv.owner
    op = node.op
    if isinstance(op, censored.CensoredRV):
        return _bounded(families.Censored, *node.inputs)
    if isinstance(op, truncated.TruncatedRV):
        base = op.base_rv_op.make_node(*node.inputs[:-2]).default_output()
        return _bounded(families.Truncated, base, *node.inputs[-2:])
    if isinstance(op, continuous.TruncatedNormalRV):
        mu, sigma, lower, upper = op.dist_params(node)
        return _bounded(families.Truncated, pm.Normal.dist(mu, sigma), lower, upper)
    if isinstance(op, mixture.MixtureRV):
        return _zero_inflated(*node.inputs[1:])
    if is_hinge(rv):
        margin, squared = op.dist_params(node)
        labels = lambda y, squared: np.isin(y, (-1, 0, 1))  # noqa: E731
        return Form(margin, "identity", _hinge, [squared], labels, "0 and 1, or -1 and 1")
    if isinstance(op, rvs.RandomVariable | continuous.AsymmetricLaplaceRV):
        return _plain_form(op, *op.dist_params(node))
    return None


def _plain_form(op: Any, *params: Expression) -> Form | None:
    counts, positive = (_is_count, "counts"), (_is_positive, "positive")
    match op, params:
        case rvs.NormalRV(), (mu, sigma):
            return Form(mu, "identity", families.Normal, [sigma])
        case rvs.LogNormalRV(), (mu, sigma):
            return Form(mu, "identity", families.LogNormal, [sigma], *positive)
        case rvs.StudentTRV(), (nu, mu, sigma):
            return Form(mu, "identity", families.StudentT, [nu, sigma])
        case rvs.LaplaceRV(), (mu, b):
            return Form(mu, "identity", families.AsymmetricLaplace, [1 / b, pt.ones(())])
        case continuous.AsymmetricLaplaceRV(), (b, kappa, mu):
            return Form(mu, "identity", families.AsymmetricLaplace, [b, kappa])
        case rvs.MvNormalRV(), (mu, covariance):
            return Form(mu, "identity", mv_normal, [covariance])
        case rvs.BernoulliRV(), (p,):
            return Form(p, "logit", families.Binomial, [pt.ones(())], _within_trials, "0 or 1")
        case rvs.BinomialRV(), (n, p):
            return Form(p, "logit", families.Binomial, [n], _within_trials, "between 0 and n")
        case rvs.PoissonRV(), (mu,):
            return Form(mu, "log", families.Poisson, [], *counts)
        case rvs.NegBinomialRV(), (n, p):
            mean = _negative_binomial_mean(n, p)
            return Form(mean, "log", families.NegativeBinomial, [n], *counts)
        case rvs.GammaRV(), (alpha, scale):
            # PyMC marks a negative mean by negating both, which their product would hide.
            mean = alpha * pt.sign(alpha) * scale
            return Form(mean, "log", families.Gamma, [alpha], *positive)
        case rvs.ExponentialRV(), (scale,):
            return Form(scale, "log", families.Gamma, [pt.ones(())], _is_count, "at least 0")
        case rvs.BetaRV(), (a, b):
            inside = lambda y, kappa: (y > 0) & (y < 1)  # noqa: E731
            return Form(
                a / (a + b), "logit", families.Beta, [a + b], inside, "strictly between 0 and 1"
            )
        case rvs.CategoricalRV(), (p,):
            return Form(p, "softmax", families.Multinomial, [pt.ones(())])
        case rvs.MultinomialRV(), (n, p):
            adds_up = lambda y, n: (y >= 0).all(axis=-1) & (y.sum(axis=-1) == n)  # noqa: E731
            return Form(p, "softmax", families.Multinomial, [n], adds_up, "counts that sum to n")
    return None


def _within_trials(y: Array, trials: Array) -> Array:
    return (y >= 0) & (y <= trials)


def _negative_binomial_mean(n: Expression, p: Expression) -> Expression:
    """PyMC stores ``p = alpha / (mu + alpha)``; taking ``mu`` from that loses no digits."""
    ratio = arguments(p, ps.TrueDiv)
    total = arguments(ratio[1], ps.Add) if ratio else ()
    if len(total) == 2 and stripped(total[1]) is stripped(ratio[0]) is stripped(n):
        return total[0]
    return n * (1 - p) / p


def _hinge(squared: Array) -> Family:
    """Its signs come with the outcomes."""
    return families.Hinge(np.zeros(0), bool(np.all(squared)))


def mv_normal(width: int, covariance: Array) -> Family:
    lower = np.linalg.cholesky(covariance)
    return families.MvNormal(width, np.asarray(linalg.inv(lower, assume_a="lower triangular")))


def _bounded(kind: Any, rv: Expression, lower: Expression, upper: Expression) -> Form | None:
    base = read_form(rv) if isinstance(rv.owner.op, rvs.RandomVariable) else None
    if base is None or rv.owner.op.ndim_supp or base.link == "softmax":
        return None
    return replace(
        base,
        build=lambda *values: kind(base.build(*values[:-2]), *values[-2:]),
        shapes=[*base.shapes, lower, upper],
        allowed=lambda y, *v: (y >= v[-2]) & (y <= v[-1]) & base.allowed(y, *v[:-2]),
        needs=" and ".join(filter(None, [base.needs, "within the bounds"])),
    )


def _zero_inflated(weights: Expression, *components: Expression) -> Form | None:
    if len(components) != 2 or not isinstance(components[0].owner.op, distribution.DiracDeltaRV):
        return None
    base, spike = read_form(components[1]), components[0].owner.inputs[-1]
    if base is None or not components[1].dtype.startswith("int") or np.any(evaluate(spike)):
        return None
    return replace(
        base,
        build=lambda *values: families.ZeroInflated(base.build(*values[:-1]), values[-1]),
        shapes=[*base.shapes, weights[..., 1]],
        allowed=lambda y, *values: base.allowed(y, *values[:-1]),
    )


def arguments(expression: Expression, kind: type) -> Sequence[Expression]:
    """The arguments of the elementwise operation ``kind``, if that made ``expression``."""
    node = stripped(expression).owner
    return node.inputs if node and isinstance(getattr(node.op, "scalar_op", None), kind) else ()


def peeled(mean: Expression, link: str) -> Expression | None:
    """The argument of the inverse link, where the model applies that last."""
    # Bambi nudges probabilities of exactly 0 or 1, and PyMC checks that they sum to one.
    while (switch := arguments(mean, ps.Switch)) and arguments(switch[0], ps.EQ):
        mean = switch[2]
    if link == "softmax":
        node = stripped(mean).owner
        if node is None or not isinstance(node.op, Softmax):
            return None
        return node.inputs[0] if node.op.axis in ((-1,), (node.inputs[0].ndim - 1,)) else None
    if link == "identity":
        return mean
    inner = arguments(mean, _INVERSE_OPS[link]) if link in _INVERSE_OPS else ()
    return inner[0] if inner else None
