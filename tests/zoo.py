"""Small models of many kinds, written as analysts write them, with the roles they should get."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy import sparse, special

N, GROUPS = 120, 8


@dataclass(frozen=True)
class Entry:
    fill: object
    fitted: frozenset
    held: frozenset
    affine: bool
    options: dict

    def build(self):
        with pm.Model(coords={"row": range(N), "term": list("abc"), "group": range(GROUPS)}) as m:
            self.fill(Data())
        return m


class Data:
    def __init__(self):
        self.rng = rng = np.random.default_rng(7)
        self.X = rng.normal(size=(N, 3))
        self.x, self.t = self.X[:, 0], np.linspace(0, 5, N)
        self.g, self.h = np.arange(N) % GROUPS, rng.integers(5, size=N)
        self.eta = 0.4 + self.X @ [0.8, -0.5, 0.0]
        self.y = self.eta + 0.7 * rng.normal(size=N)
        self.grouped = self.y + rng.normal(size=GROUPS)[self.g]
        self.sloped = self.grouped + 0.6 * rng.normal(size=GROUPS)[self.g] * self.x
        self.wavy = np.sin(1.5 * self.t) + 0.3 * rng.normal(size=N)
        self.labels = rng.binomial(1, special.expit(self.eta))
        self.counts = rng.poisson(np.exp(self.eta))
        self.positive = rng.gamma(4, np.exp(self.eta) / 4)
        self.classes = np.digitize(self.eta + rng.logistic(size=N), [-0.5, 1.0])

    def linear(self):
        return pm.Normal("a", 0, 5) + self.X @ pm.Normal("b", 0, 2, dims="term")

    def normal(self, mean, y=None):
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=self.y if y is None else y)


ZOO = {}


def entry(fitted="a", held="", affine=True, **options):
    def register(fill):
        roles = frozenset(fitted.split()), frozenset(held.split())
        ZOO[fill.__name__] = Entry(fill, *roles, affine, options)
        return fill

    return register


@entry(held="sigma")
def linear(d):
    x = pm.Data("X", d.X, dims=("row", "term"))
    b = pm.Normal("b", [1, 0, 0], [1, 2, 3], dims="term")
    mu = pm.Deterministic("mu", pm.Normal("a", 0, 5) + pm.math.dot(x, b), dims="row")
    pm.Normal(
        "y", mu, pm.HalfNormal("sigma"), observed=pm.Data("seen", d.y, dims="row"), dims="row"
    )


@entry(held="tau")
def scalar_terms(d):
    mean = pm.Flat("a") + sum(pm.Normal(f"b{j}") * d.X[:, j] for j in range(3)) + 0.1 * d.t
    pm.Normal("y", mean, tau=pm.Gamma("tau", 2, 1), observed=d.y)


@entry()
def logistic(d):
    pm.Bernoulli("y", logit_p=d.linear(), observed=d.labels)


@entry()
def probit(d):
    pm.Bernoulli("y", pm.math.invprobit(d.linear()), observed=d.labels)


@entry()
def cloglog(d):
    pm.Bernoulli("y", 1 - pt.exp(-pt.exp(d.linear())), observed=d.labels)


@entry()
def binomial(d):
    trials = 3 + d.h * 40
    y = d.rng.binomial(trials, special.expit(d.eta))
    pm.Binomial("y", trials, 1 / (1 + pt.exp(-d.linear())), observed=y)


@entry()
def poisson_exposure(d):
    exposure = 1 + d.t
    pm.Poisson("y", exposure * pt.exp(d.linear()), observed=d.rng.poisson(exposure * np.exp(d.eta)))


@entry()
def poisson_identity(d):
    mean = pm.Normal("a", 10, 5) + d.X @ pm.Normal("b", dims="term")
    pm.Poisson("y", mean, observed=d.rng.poisson(12 + 2 * d.eta))


@entry()
def poisson_zero_exposure(d):
    exposure = np.floor(d.t)
    pm.Poisson("y", exposure * pt.exp(d.linear()), observed=d.rng.poisson(exposure * np.exp(d.eta)))


@entry(held="shape")
def gamma_inverse_link(d):
    shape = pm.HalfNormal("shape", 10)
    pm.Gamma("y", shape, shape * d.linear(), observed=d.rng.gamma(4, 1 / (4 * (4 + d.eta))))


@entry(held="k", affine=False)
def censored_weibull(d):
    k, times = pm.HalfNormal("k", 3), 50 * np.exp(d.eta) * d.rng.weibull(2, N)
    latent = pm.Weibull.dist(k, pt.exp(d.linear()) / pt.gamma(1 + 1 / k))
    pm.Censored("y", latent, lower=None, upper=150, observed=np.minimum(times, 150))


@entry(held="sigma", affine=False)
def observed_autoregression(d):
    rho, sigma = pt.stack([pm.Normal("a"), pm.Normal("rho")]), pm.HalfNormal("sigma")
    pm.AR("y", rho, sigma, init_dist=pm.Normal.dist(), constant=True, observed=d.wavy)


@entry(held="sigma level")
def noise_prior_set_by_the_mean(d):
    level = pm.HalfNormal("level", 2)
    pm.Normal("y", d.linear() + level * d.t, pm.Exponential("sigma", 1 / level), observed=d.y + d.t)


@entry(held="alpha")
def negative_binomial(d):
    y = d.rng.negative_binomial(2, 2 / (2 + np.exp(d.eta + 1)))
    pm.NegativeBinomial("y", mu=pt.exp(d.linear()), alpha=pm.Exponential("alpha", 0.5), observed=y)


@entry(held="shape")
def gamma(d):
    shape = pm.HalfNormal("shape", 10)
    pm.Gamma("y", shape, shape / pt.exp(d.linear()), observed=d.positive)


@entry(held="sigma", affine=False)
def gamma_by_sd(d):
    pm.Gamma("y", mu=pt.exp(d.linear()), sigma=pm.HalfNormal("sigma", 2), observed=d.positive)


@entry(held="sigma")
def lognormal(d):
    pm.LogNormal("y", d.linear(), pm.HalfNormal("sigma"), observed=np.exp(d.y))


@entry()
def exponential(d):
    pm.Exponential("y", pt.exp(-d.linear()), observed=d.rng.exponential(np.exp(d.eta)))


@entry(held="kappa")
def beta(d):
    mean, kappa = pm.math.invlogit(d.linear()), pm.HalfNormal("kappa", 30)
    y = d.rng.beta(20 * special.expit(d.eta), 20 * special.expit(-d.eta))
    pm.Beta("y", mean * kappa, (1 - mean) * kappa, observed=y)


@entry(held="sigma nu")
def student_t(d):
    y = d.eta + 0.5 * d.rng.standard_t(3, N)
    pm.StudentT(
        "y", pm.Gamma("nu", 2, 0.1), mu=d.linear(), sigma=pm.HalfCauchy("sigma", 1), observed=y
    )


@entry()
def categorical(d):
    scores = pm.Normal("a", 0, 2, shape=3) + d.X @ pm.Normal("b", shape=(3, 3))
    pm.Categorical("y", pm.math.softmax(scores, axis=-1), observed=d.classes)


@entry()
def multinomial(d):
    scores = pm.Normal("a", 0, 2, shape=2) + d.X @ pm.Normal("b", shape=(3, 2))
    shares = pm.math.softmax(pt.concatenate([pt.zeros((N, 1)), scores], axis=1), axis=1)
    y = d.rng.multinomial(6, special.softmax(np.outer(d.eta, [0, 1, -1]), axis=1))
    pm.Multinomial("y", 6, shares, observed=y)


@entry(fitted="cuts", affine=False)
def ordinal(d):
    cuts = pm.Normal("cuts", [-1, 1], 3, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", d.X @ pm.Normal("b", dims="term"), cuts, observed=d.classes)


@entry(held="chol")
def mv_normal(d):
    lower, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    mean = pm.Normal("a", 0, 5, shape=2) + d.X @ pm.Normal("b", shape=(3, 2))
    pm.MvNormal("y", mean, chol=lower, observed=np.c_[d.y, d.y + d.rng.normal(size=N)])


@entry(held="psi")
def zero_inflated(d):
    y = d.rng.poisson(np.exp(d.eta + 1)) * (d.rng.random(N) < 0.7)
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pt.exp(d.linear()), observed=y)


@entry(held="sigma")
def censored(d):
    latent = pm.Normal.dist(d.linear(), pm.HalfNormal("sigma"))
    pm.Censored("y", latent, lower=-0.5, upper=None, observed=np.maximum(d.y, -0.5))


@entry(held="sigma")
def truncated_normal(d):
    y = pm.draw(pm.TruncatedNormal.dist(d.eta, 0.7, lower=-0.5), random_seed=1, mode="FAST_COMPILE")
    pm.TruncatedNormal("y", d.linear(), pm.HalfNormal("sigma"), lower=-0.5, observed=y)


@entry()
def truncated_poisson(d):
    pm.Truncated("y", pm.Poisson.dist(pt.exp(d.linear())), lower=1, observed=d.counts + 1)


@entry(held="scale", affine=False)
def custom(d):
    def logp(value, mu, scale):
        return pm.logp(pm.Logistic.dist(mu, scale), value)

    pm.CustomDist("y", d.linear(), pm.HalfNormal("scale"), logp=logp, observed=d.y)


@entry(held="sigma", affine=False, potentials="likelihood")
def potential_likelihood(d):
    pm.Potential("y", pm.logp(pm.Normal.dist(d.linear(), pm.HalfNormal("sigma")), d.y))


@entry(held="k", affine=False)
def weibull(d):
    y = np.exp(d.eta) * d.rng.weibull(2, N)
    pm.Weibull("y", pm.HalfNormal("k", 3), pt.exp(d.linear()), observed=y)


@entry(fitted="", held="sigma", affine=False, start={"means": [-1, 1]})
def normal_mixture(d):
    y = np.where(d.labels, 2.0, -2.0) + d.rng.normal(size=N)
    weights, means = pm.Dirichlet("w", [2, 2]), pm.Normal("means", 0, 5, shape=2)
    pm.NormalMixture("y", weights, means, pm.HalfNormal("sigma", 2), observed=y)


@entry(fitted="a c", held="sigma")
def two_outcomes(d):
    signal = d.X @ pm.Normal("b", dims="term")
    d.normal(pm.Normal("a") + signal)
    pm.Poisson("counts", pt.exp(pm.Normal("c") + signal), observed=d.counts)


@entry(held="sigma")
def missing_outcomes(d):
    d.normal(d.linear(), np.where(np.arange(N) % 10, d.y, np.nan))


@entry(held="c0 c1")
def heteroscedastic(d):
    sigma = pt.exp(pm.Normal("c0") + pm.Normal("c1") * d.t)
    pm.Normal("y", d.linear(), sigma, observed=d.eta + d.rng.normal(size=N) * np.exp(d.t / 4 - 1))


@entry(held="sigma")
def minibatch(d):
    x, y = pm.Minibatch(d.X, d.y, batch_size=10)
    mean = pm.Normal("a") + x @ pm.Normal("b", dims="term")
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, total_size=N)


@entry(held="sigma tau")
def named_dims(d):
    x, g = pmd.Data("X", d.X, dims=("row", "term")), pmd.Data("g", d.g, dims=("row",))
    effects = pmd.ZeroSumNormal("u", sigma=pmd.HalfNormal("tau"), core_dims=("group",))
    mean = pmd.Normal("a") + x.dot(pmd.Normal("b", dims=("term",))) + effects.isel(group=g)
    y = pmd.as_xtensor(d.grouped, dims=("row",))
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=y, dims=("row",))


@entry(fitted="inner::a", held="sigma")
def nested(d):
    with pm.Model("inner"):
        mean = d.linear()
    d.normal(mean)


@entry(held="sigma")
def sparse_design(d):
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(d.X * (np.abs(d.X) > 0.3)))
    d.normal(pm.Normal("a") + pytensor.sparse.dot(design, pm.Normal("b", dims="term")))


@entry(held="sigma tau")
def centered_groups(d):
    effects = pm.Normal("u", pm.Normal("a", 0, 5), pm.HalfNormal("tau"), dims="group")
    d.normal(effects[d.g] + d.X @ pm.Normal("b", dims="term"), d.grouped)


@entry(held="sigma tau")
def noncentered_groups(d):
    offsets = pm.HalfNormal("tau") * pm.Normal("z", dims="group")
    effects = pm.Deterministic("u", pm.Normal("a", 0, 5) + offsets, dims="group")
    d.normal(effects[d.g] + d.X @ pm.Normal("b", dims="term"), d.grouped)


@entry(held="log_tau omega")
def crossed_logistic(d):
    first = pt.exp(pm.Normal("log_tau")) * pm.Normal("z", dims="group")
    second = pm.Normal("v", 0, pm.Exponential("omega", 1), shape=5)
    pm.Bernoulli("y", logit_p=d.linear() + first[d.g] + second[d.h], observed=d.grouped > 0.4)


@entry(held="sigma tau omega")
def nested_groups(d):
    regions = pm.Normal("regions", pm.Normal("a", 0, 5), pm.HalfNormal("omega"), shape=4)
    effects = pm.Normal("u", regions[np.arange(GROUPS) // 2], pm.HalfNormal("tau"), dims="group")
    d.normal(effects[d.g], d.grouped)


@entry(held="sigma chol")
def centered_slopes(d):
    lower, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    effects = pm.MvNormal("u", pm.Normal("a", 0, 5, shape=2), chol=lower, shape=(GROUPS, 2))
    d.normal(effects[d.g, 0] + effects[d.g, 1] * d.x, d.sloped)


@entry(held="sigma chol")
def noncentered_slopes(d):
    lower, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    offsets = pt.dot(lower, pm.Normal("z", shape=(2, GROUPS))).T
    effects = pm.Deterministic("u", pm.Normal("a", 0, 5, shape=2) + offsets)
    d.normal(effects[d.g, 0] + effects[d.g, 1] * d.x, d.sloped)


@entry(fitted="", held="sigma tau")
def random_walk(d):
    walk = pm.GaussianRandomWalk(
        "f", sigma=pm.HalfNormal("tau"), init_dist=pm.Normal.dist(0, 3), steps=29
    )
    d.normal(walk[np.arange(N) // 4], d.wavy)


@entry(fitted="first", held="sigma tau")
def cumulative_sum(d):
    steps = pm.HalfNormal("tau") * pm.Normal("z", shape=29)
    walk = pm.Deterministic(
        "f", pt.concatenate([pm.Normal("first", 0, 3, shape=1), steps]).cumsum()
    )
    d.normal(walk[np.arange(N) // 4], d.wavy)


@entry(held="sigma")
def flat_random_walk(d):
    walk = pm.GaussianRandomWalk("f", sigma=0.3, init_dist=pm.Flat.dist(), steps=29)
    d.normal(pm.Normal("a") + walk[np.arange(N) // 4], d.wavy)


@entry(held="sigma tau rho")
def autoregressive(d):
    rho, tau = pm.Uniform("rho", -1, 1, shape=1), pm.HalfNormal("tau")
    series = pm.AR("f", rho, tau, init_dist=pm.Normal.dist(), steps=29)
    d.normal(pm.Normal("a") + series[np.arange(N) // 4], d.wavy)


@entry(held="tau alpha")
def conditional_autoregressive(d):
    ring = np.roll(np.eye(GROUPS), 1, 0) + np.roll(np.eye(GROUPS), -1, 0)
    field = pm.CAR("f", np.zeros(GROUPS), ring, pm.Beta("alpha", 2, 2), pm.Gamma("tau", 2, 1))
    pm.Poisson("y", pt.exp(pm.Normal("a") + field[d.g]), observed=d.rng.poisson(1 + d.g))


@entry(held="sigma", potentials="prior")
def smoothness_potential(d):
    knots = np.linspace(0, 5, 12)
    weights = pm.Normal("w", 0, 5, shape=12)
    pm.Potential("smooth", -2 * pt.sum(pt.diff(weights, n=2) ** 2))
    basis = np.maximum(1 - np.abs(d.t[:, None] - knots) / knots[1], 0)
    d.normal(pm.Normal("a") + basis @ weights, d.wavy)


@entry(held="sigma length height")
def hilbert_space_gp(d):
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("length", 4, 4))
    d.normal(
        pm.Normal("a") + pm.gp.HSGP([15], c=1.5, cov_func=kernel).prior("f", d.t[:, None]), d.wavy
    )


@entry(fitted="", held="length height")
def latent_gp(d):
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 4, 4))
    latent = pm.gp.Latent(cov_func=kernel).prior("f", d.t[::4, None])
    pm.Poisson("y", pt.exp(latent), observed=d.rng.poisson(np.exp(1.5 * np.sin(d.t[::4]) + 1)))


@entry(held="sigma")
def heavy_tailed_and_flat_priors(d):
    slopes = pt.stack([pm.StudentT("b0", 3, mu=0, sigma=2), pm.Laplace("b1", 0, 1), pm.Flat("b2")])
    d.normal(pm.StudentT("a", 3, mu=0, sigma=5) + d.X @ slopes)


@entry(held="sigma tau local")
def horseshoe(d):
    scale = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, dims="term")
    d.normal(pm.Normal("a") + d.X @ (scale * pm.Normal("z", dims="term")))


@entry(held="sigma", affine=False)
def constrained(d):
    slopes = pm.HalfNormal("size", 2) * pm.Dirichlet("shares", [2, 2, 2], dims="term")
    mean = pm.Normal("a") + d.X @ slopes + pm.Uniform("trend", -1, 1) * d.t
    d.normal(mean, d.X @ [0.8, 0.5, 0.3] + 0.3 * d.t + d.rng.normal(size=N))


@entry(held="sigma", affine=False)
def decay_curve(d):
    mean = pm.Normal("a") + pm.LogNormal("height") * pt.exp(-pm.Gamma("rate", 2, 2) * d.t)
    d.normal(mean, 0.5 + 3 * np.exp(-0.8 * d.t) + 0.2 * d.rng.normal(size=N))


_WEIGHTS = np.random.default_rng(0).normal(size=(2, 3))


@entry(held="sigma", affine=False, start={"inner": _WEIGHTS[:1], "outer": _WEIGHTS[1]})
def neural_network(d):
    hidden = pt.tanh(
        (d.t[:, None] - 2.5) @ pm.Normal("inner", shape=(1, 3)) + pm.Normal("bias", shape=3)
    )
    d.normal(pm.Normal("a") + hidden @ pm.Normal("outer", shape=3), d.wavy)
