"""Recognising PyMC's distributions as families, and the link in front of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.special import Softmax
from scipy import linalg

from ...core.families.base import Family
from ...core.families.continuous import (
    AsymmetricLaplace,
    Beta,
    Gamma,
    LogNormal,
    LogScale,
    Normal,
    StudentT,
)
from ...core.families.counts import Binomial, NegativeBinomial, Poisson
from ...core.families.hinge import Hinge
from ...core.families.limited import Censored, Truncated, ZeroInflated
from ...core.families.vector import Multinomial, MvNormal
from ...core.linalg.matrices import TINY, Array
from ..graph.distributions import is_hinge
from ..graph.graph import Expression, is_random, stripped
from ..private import censored, continuous, distribution, mixture, truncated
from ..tape.tape import evaluate

LINKS: dict[str, Callable[[Expression], Expression]] = {
    "identity": lambda mean: mean,
    "log": lambda mean: pt.log(mean + np.float64(TINY)),
    "logit": lambda mean: pt.log(mean) - pt.log1p(-mean),
    "probit": lambda mean: -np.sqrt(2) * pt.erfcinv(2 * mean),
    "cloglog": lambda mean: pt.log(-pt.log1p(-mean)),
    "inverse": pt.reciprocal,
    "softplus": lambda mean: mean + pt.log(-pt.expm1(-mean)),
    "softmax": lambda shares: pt.log(pt.maximum(shares, np.float64(TINY))),
}

_INVERSE_OPS = {"log": ps.Exp, "logit": ps.Sigmoid, "softplus": ps.Softplus}


class Support(NamedTuple):
    """The outcomes that are possible: in words, and as a test of them and the shape parameters."""

    words: str
    allows: Callable[..., Any]


_ANY = Support("", lambda y, *_: True)
_COUNTS = Support("counts", lambda y, *_: y >= 0)
_NON_NEGATIVE = _COUNTS._replace(words="at least 0")
_POSITIVE = Support("positive", lambda y, *_: y > 0)
_SHARES = Support("strictly between 0 and 1", lambda y, _: (y > 0) & (y < 1))
_TRIALS = Support("between 0 and n", lambda y, n: (y >= 0) & (y <= n))
_BINARY = _TRIALS._replace(words="0 or 1")
_LABELS = Support("0 and 1, or -1 and 1", lambda y, _: np.isin(y, (-1, 0, 1)))
_SPLIT = Support("counts that sum to n", lambda y, n: (y >= 0).all(-1) & (y.sum(-1) == n))
_ONE = pt.ones(())


@dataclass(frozen=True)
class Form:
    """A distribution that has a family: ``build`` makes it from the values of ``shapes``."""

    mean: Expression
    link: str
    build: Callable[..., Family]
    shapes: Sequence[Expression] = ()
    support: Support = _ANY

    @property
    def vector(self) -> bool:
        return self.link == "softmax" or self.build is mv_normal


FORMS: Mapping[type, Callable[..., Form]] = {
    rvs.NormalRV: lambda mu, sigma: Form(mu, "identity", Normal, [sigma]),
    rvs.LogNormalRV: lambda mu, sigma: Form(mu, "identity", LogNormal, [sigma], _POSITIVE),
    rvs.StudentTRV: lambda nu, mu, sigma: Form(mu, "identity", StudentT, [nu, sigma]),
    rvs.LaplaceRV: lambda mu, b: Form(mu, "identity", AsymmetricLaplace, [1 / b, _ONE]),
    continuous.AsymmetricLaplaceRV: lambda b, k, mu: Form(
        mu, "identity", AsymmetricLaplace, [b, k]
    ),
    rvs.MvNormalRV: lambda mu, covariance: Form(mu, "identity", mv_normal, [covariance]),
    rvs.BernoulliRV: lambda p: Form(p, "logit", Binomial, [_ONE], _BINARY),
    rvs.BinomialRV: lambda n, p: Form(p, "logit", Binomial, [n], _TRIALS),
    rvs.PoissonRV: lambda mu: Form(mu, "log", Poisson, [], _COUNTS),
    rvs.NegBinomialRV: lambda n, p: Form(_count_mean(n, p), "log", NegativeBinomial, [n], _COUNTS),
    # PyMC marks a negative mean by negating both parameters, which their product would hide.
    rvs.GammaRV: lambda a, scale: Form(a * pt.sign(a) * scale, "log", Gamma, [a], _POSITIVE),
    rvs.ExponentialRV: lambda scale: Form(scale, "log", Gamma, [_ONE], _NON_NEGATIVE),
    rvs.BetaRV: lambda a, b: Form(a / (a + b), "logit", Beta, [a + b], _SHARES),
    rvs.CategoricalRV: lambda p: Form(p, "softmax", Multinomial, [_ONE]),
    rvs.MultinomialRV: lambda n, p: Form(p, "softmax", Multinomial, [n], _SPLIT),
}
"""For each distribution that has a family, its form from PyTensor's parameters."""


def read_form(rv: Expression) -> Form | None:
    node = rv.owner
    op = node.op
    if isinstance(op, censored.CensoredRV):
        return _bounded(Censored, *node.inputs)
    if (clipped := arguments(rv, ps.Clip)) and stripped(rv) is rv:
        base, *bounds = clipped
        ends = zip(bounds, (-np.inf, np.inf), strict=True)
        lower, upper = (pt.as_tensor(end) if each is base else each for each, end in ends)
        return (
            None if is_random(lower) or is_random(upper) else _bounded(Censored, base, lower, upper)
        )
    if isinstance(op, truncated.TruncatedRV):
        base = op.base_rv_op.make_node(*node.inputs[:-2]).default_output()
        return _bounded(Truncated, base, *node.inputs[-2:])
    if isinstance(op, continuous.TruncatedNormalRV):
        mu, sigma, lower, upper = op.dist_params(node)
        return _bounded(Truncated, pm.Normal.dist(mu, sigma), lower, upper)
    if isinstance(op, mixture.MixtureRV):
        return _zero_inflated(*node.inputs[1:])
    if is_hinge(rv):
        margin, squared = op.dist_params(node)
        return Form(margin, "identity", hinge, [squared], _LABELS)
    known = (form for kind, form in FORMS.items() if isinstance(op, kind))
    return next((form(*op.dist_params(node)) for form in known), None)


def scale_form(rv: Expression) -> Form | None:
    """The form whose predictor is the log of a normal's or Student-t's scale, not its mean."""
    op = rv.owner.op
    if not isinstance(op, rvs.NormalRV | rvs.StudentTRV):
        return None
    *nu, center, scale = op.dist_params(rv.owner)
    # PyMC gives the scale of a precision that precision's sign, which would read as a kink.
    for precision in (x for each in arguments(scale, ps.Mul) for x in arguments(each, ps.Sign)):
        size = arguments(scale, ps.Mul)[0]
        if any(precision in arguments(each, ps.Abs) for each in arguments(size, ps.Pow)):
            scale = precision ** arguments(size, ps.Pow)[1]
    return Form(scale, "log", LogScale, [center, *nu])


def _count_mean(n: Expression, p: Expression) -> Expression:
    """A negative binomial's mean, read if possible from PyMC's ``p = alpha / (mu + alpha)``."""
    ratio = arguments(p, ps.TrueDiv)
    total = arguments(ratio[1], ps.Add) if ratio else ()
    if len(total) == 2 and stripped(total[1]) is stripped(ratio[0]) is stripped(n):
        return total[0]
    return n * (1 - p) / p


def hinge(squared: Array) -> Family:
    """A hinge family, whose signs come later, with the outcomes."""
    return Hinge(np.zeros(0), bool(np.all(squared)))


def mv_normal(width: int, covariance: Array) -> Family:
    lower = np.linalg.cholesky(covariance)
    return MvNormal(width, np.asarray(linalg.inv(lower, assume_a="lower triangular")))


def _bounded(kind: Any, rv: Expression, lower: Expression, upper: Expression) -> Form | None:
    base = read_form(rv) if isinstance(rv.owner.op, rvs.RandomVariable) else None
    twice = kind is Truncated and isinstance(rv.owner.op, continuous.TruncatedNormalRV)
    if base is None or twice or base.vector:
        return None
    return replace(
        base,
        build=lambda *values: kind(base.build(*values[:-2]), *values[-2:]),
        shapes=[*base.shapes, lower, upper],
        support=Support(
            " and ".join(filter(None, [base.support.words, "within the bounds"])),
            lambda y, *v: (y >= v[-2]) & (y <= v[-1]) & base.support.allows(y, *v[:-2]),
        ),
    )


def _is_zero(expression: Expression) -> bool:
    roots = (each for each in ancestors([expression]) if each.owner is None)
    return all(isinstance(each, Constant) for each in roots) and not np.any(evaluate(expression))


def _zero_inflated(weights: Expression, *components: Expression) -> Form | None:
    if len(components) != 2 or not isinstance(components[0].owner.op, distribution.DiracDeltaRV):
        return None
    base, spike = read_form(components[1]), components[0].owner.inputs[-1]
    if (
        base is None
        or base.vector
        or not components[1].dtype.startswith("int")
        or not _is_zero(spike)
    ):
        return None
    return replace(
        base,
        build=lambda *values: ZeroInflated(base.build(*values[:-1]), values[-1]),
        shapes=[*base.shapes, weights[..., 1]],
        support=base.support._replace(allows=lambda y, *v: base.support.allows(y, *v[:-1])),
    )


def arguments(expression: Expression, kind: type) -> Sequence[Expression]:
    """The arguments of the elementwise operation ``kind``, if that made ``expression``."""
    node = stripped(expression).owner
    return node.inputs if node and isinstance(getattr(node.op, "scalar_op", None), kind) else ()


def _is_nudge(switch: Sequence[Expression]) -> bool:
    """Whether a switch only replaces one exact value, as Bambi does with a probability of 0."""
    return bool(switch) and stripped(switch[2]) in map(stripped, arguments(switch[0], ps.EQ))


def peeled(mean: Expression, link: str) -> Expression | None:
    """The argument of the inverse link, where the model applies that last."""
    if link == "identity":
        return mean
    while _is_nudge(switch := arguments(mean, ps.Switch)):
        mean = switch[2]
    if link == "softmax":
        node = stripped(mean).owner
        if node is None or not isinstance(node.op, Softmax):
            return None
        return node.inputs[0] if node.op.axis in ((-1,), (node.inputs[0].ndim - 1,)) else None
    inner = arguments(mean, _INVERSE_OPS[link]) if link in _INVERSE_OPS else ()
    return inner[0] if inner else None
