"""Each observed variable as a family, a predictor and the parameters that are held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import censored, continuous, distribution, mixture, truncated
from pymc.pytensorf import rewrite_pregrad
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.special import Softmax
from scipy import linalg

from ..core import families
from ..core.errors import ModelError
from ..core.families import Family
from ..core.families.links import CONVERSIONS
from ..core.likelihood import Block
from ..core.matrices import Array
from .distributions import is_hinge
from .graph import Expression, ModelGraph, stripped, substitute
from .tape import evaluate

LINKS: dict[str, Callable[[Expression], Expression]] = {
    "identity": lambda mean: mean,
    "log": pt.log,
    "logit": lambda mean: pt.log(mean) - pt.log1p(-mean),
    "probit": lambda mean: -np.sqrt(2) * pt.erfcinv(2 * mean),
    "cloglog": lambda mean: pt.log(-pt.log1p(-mean)),
    "inverse": pt.reciprocal,
    "softplus": lambda mean: mean + pt.log(-pt.expm1(-mean)),
    "softmax": lambda shares: pt.log(pt.maximum(shares, 1e-300)),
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
        return self.link == "softmax" or self.build is _mv_normal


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
    if isinstance(op, rvs.RandomVariable):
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
        case rvs.MvNormalRV(), (mu, covariance):
            return Form(mu, "identity", _mv_normal, [covariance])
        case rvs.BernoulliRV(), (p,):
            return Form(p, "logit", families.Binomial, [pt.ones(())], _within_trials, "0 or 1")
        case rvs.BinomialRV(), (n, p):
            return Form(p, "logit", families.Binomial, [n], _within_trials, "between 0 and n")
        case rvs.PoissonRV(), (mu,):
            return Form(mu, "log", families.Poisson, [], *counts)
        case rvs.NegBinomialRV(), (n, p):
            return Form(_negative_binomial_mean(n, p), "log", families.NegativeBinomial, [n], *counts)
        case rvs.GammaRV(), (alpha, scale):
            return Form(alpha * scale, "log", families.Gamma, [alpha], *positive)
        case rvs.ExponentialRV(), (scale,):
            return Form(scale, "log", families.Gamma, [pt.ones(())], _is_count, "at least 0")
        case rvs.BetaRV(), (a, b):
            inside = lambda y, kappa: (y > 0) & (y < 1)  # noqa: E731
            return Form(a / (a + b), "logit", families.Beta, [a + b], inside, "strictly between 0 and 1")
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
    ratio = _arguments(p, ps.TrueDiv)
    total = _arguments(ratio[1], ps.Add) if ratio else ()
    if len(total) == 2 and stripped(total[1]) is stripped(ratio[0]) is stripped(n):
        return total[0]
    return n * (1 - p) / p


def _hinge(squared: Array) -> Family:
    """Its signs come with the outcomes."""
    return families.Hinge(np.zeros(0), bool(np.all(squared)))


def _mv_normal(width: int, covariance: Array) -> Family:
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


def _arguments(expression: Expression, kind: type) -> Sequence[Expression]:
    """The arguments of the elementwise operation ``kind``, if that made ``expression``."""
    node = stripped(expression).owner
    return node.inputs if node and isinstance(getattr(node.op, "scalar_op", None), kind) else ()


def peeled(mean: Expression, link: str) -> Expression | None:
    """The argument of the inverse link, where the model applies that last."""
    # Bambi nudges probabilities of exactly 0 or 1, and PyMC checks that they sum to one.
    while (switch := _arguments(mean, ps.Switch)) and _arguments(switch[0], ps.EQ):
        mean = switch[2]
    if link == "softmax":
        node = stripped(mean).owner
        last = node and isinstance(node.op, Softmax) and node.op.axis in ((-1,), (node.inputs[0].ndim - 1,))
        return node.inputs[0] if last else None
    if link == "identity":
        return mean
    found = _arguments(mean, _INVERSE_OPS[link]) if link in _INVERSE_OPS else ()
    return found[0] if found else None


@dataclass
class Outcome:
    """An observed variable, or a Potential that belongs to the likelihood.

    Without a ``form`` it is known only by its log-density.
    """

    name: str
    rv: Expression | None
    data: Array
    form: Form | None
    locations: list[Expression]
    """The parameters whose variables are not merely noise."""
    link: str = ""
    term: Expression | None = None
    layout: tuple[int, ...] = field(default=())
    """The shape of the predictor."""

    @property
    def description(self) -> str:
        if self.rv is None:
            return f"{self.name} (a Potential)"
        kind = type(self.rv.owner.op).__name__.removesuffix("RV").removeprefix("Earlystop")
        if self.form is None:
            return f"{self.name} ({kind}, by its log-density)"
        return f"{self.name} ({kind.replace('Mixture', 'zero-inflated')}, {self.link} link)"

    @property
    def links(self) -> list[str]:
        """The links that the family can be seen through, its own first."""
        assert self.form is not None
        return [self.form.link, *(used for own, used in CONVERSIONS if own == self.form.link)]

    @property
    def width(self) -> int | None:
        """The number of predictors a row, for families that have a vector of them."""
        return self.layout[-1] if self.form is not None and self.form.vector else None

    def predictor(self, link: str | None = None) -> Expression:
        if self.form is None:
            if self.term is None:
                self.term = pm.logp(self.rv, self.data, warn_rvs=False)
            return rewrite_pregrad(substitute(self.term, {}))
        link = link or self.link
        found = peeled(self.form.mean, link)
        return LINKS[link](self.form.mean) if found is None else found

    def _by_row(self, shapes: Sequence[Array], layout: tuple[int, ...]) -> list[Any]:
        assert self.form is not None
        if self.form.build is _mv_normal:
            square = (layout[-1], layout[-1])
            if shapes[0].size == np.prod(square):
                return [shapes[0].reshape(square)]
            return [np.broadcast_to(shapes[0], (*layout, layout[-1])).reshape(-1, *square)]
        rows = layout[:-1] if self.width else layout
        return [
            np.float64(np.ravel(s)[0]) if np.size(s) == 1 and not self.width
            else np.broadcast_to(s, rows).ravel().astype(float)
            for s in shapes
        ]  # fmt: skip

    def family(self, shapes: Sequence[Array], layout: tuple[int, ...] | None = None) -> Family:
        if self.form is None:
            return families.LogDensity()
        layout = self.layout if layout is None else layout
        result = self.form.build(*([layout[-1]] if self.width else []), *self._by_row(shapes, layout))
        if self.link == self.form.link:
            return result
        if type(result) is families.Poisson and self.link == "identity":
            return families.Intensity()
        return families.Linked(result, CONVERSIONS[self.form.link, self.link])

    @property
    def _labels(self) -> bool:
        return self.data.shape != self.layout

    def block(self, shapes: Sequence[Array]) -> Block:
        if self.form is None:
            y = np.zeros(int(np.prod(self.layout, dtype=int)))
        elif self.width and self._labels:
            y = np.eye(self.width)[self.data.ravel()]
        else:
            y = self.data.reshape(-1, self.width) if self.width else self.data.ravel()
        family = self.family(shapes)
        if isinstance(family, families.Hinge):
            family = replace(family, signs=np.where(y > 0, 1.0, -1.0))
        return Block(self.name, family, np.asarray(y, float))

    def as_data(self, y: Array) -> Array:
        """Simulated outcomes of a block in the form of the user's data."""
        y = y.argmax(axis=-1) if self.width and self._labels else y
        return y.reshape(self.data.shape).astype(self.data.dtype)

    def check(self, shapes: Sequence[Array]) -> None:
        """Refuse outcomes that their distribution cannot produce."""
        if self.form is None:
            return
        if self.width and self._labels:
            fine, needs = (self.data >= 0) & (self.data < self.width), f"0 to {self.width - 1}"
        else:
            fine, needs = self.form.allowed(self.data, *shapes), self.form.needs
        if not np.all(fine):
            first = tuple(np.argwhere(~np.atleast_1d(fine))[0].tolist())
            raise ModelError(
                f"The outcomes of `{self.name}` must be {needs}, but the one at index "
                f"{list(first)} is {np.atleast_1d(self.data)[first]}. Correct the data, or "
                "use a distribution that allows it."
            )


_LOCATION_FIRST = (rvs.LaplaceRV, rvs.CauchyRV, rvs.LogisticRV, rvs.GumbelRV, continuous.SkewNormalRV)


def _locations(graph: ModelGraph, rv: Expression) -> list[Expression]:
    """The parameters of a distribution that say where its outcomes lie."""
    node, form = rv.owner, read_form(rv)
    if form is not None:
        return [form.mean]
    if isinstance(node.op, _LOCATION_FIRST):
        return [node.op.dist_params(node)[0]]
    inner = [each for each in node.inputs if each.owner and _is_distribution(each.owner.op)]
    found = [location for each in inner for location in _locations(graph, each)]
    if isinstance(node.op, mixture.MixtureRV):
        return [*found, node.inputs[1]]
    own = [each for each in node.inputs if each not in inner and graph.reaching([each])]
    varying = [each for each in own if not all(each.type.broadcastable)]
    return found or varying or own


def _is_distribution(op: Any) -> bool:
    return isinstance(op, rvs.RandomVariable | distribution.SymbolicRandomVariable)


def read_outcomes(graph: ModelGraph, potentials: Sequence[str]) -> list[Outcome]:
    outcomes = []
    for name, observed in graph.observed.items():
        data, rv = evaluate(observed.data), observed.rv
        if not _is_distribution(rv.owner.op) or isinstance(rv.owner.op, distribution.PartialObservedRV):
            raise ModelError(
                f"`{name}` is not a plain distribution over complete rows. If some rows of a "
                "multivariate outcome are partly missing, drop those rows."
            )
        if not np.isfinite(data).all():
            raise ModelError(
                f"`{name}` has outcomes that are infinite or NaN. Drop those rows, or pass the "
                "array straight to observed= so that PyMC treats NaN as missing."
            )
        if data.size:
            outcomes.append(Outcome(name, rv, data, read_form(rv), _locations(graph, rv)))
    for name in potentials:
        term = graph.potentials[name]
        outcomes.append(Outcome(name, None, np.zeros(0), None, _potential_locations(graph, term), term=term))
    if not outcomes:
        raise ModelError("The model has no observed variable, so there is no likelihood to fit. Pass data with observed=.")
    return outcomes


def _potential_locations(graph: ModelGraph, term: Expression) -> list[Expression]:
    """A Potential has no parameters to read, so look for sums that add a scalar to a vector.

    Beside those, every variable counts as a location but the positive scalars, which are
    taken for noise unless there is nothing else.
    """
    reached = [graph.free[name] for name in sorted(graph.reaching([term]))]
    values = [f.value for f in reached if f.value.ndim or f.transform is None]
    scalars = {value for value in values if value.ndim == 0}
    sums = [
        each
        for each in ancestors([term])
        if getattr(each, "ndim", 0) and any(stripped(part) in scalars for part in _arguments(each, ps.Add))
    ] if scalars else []  # fmt: skip
    return [*sums, *(values or [f.value for f in reached])]
