"""Problems of the core, made from bare arrays, with their likelihoods written out by hand."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from pm_earlystop.core.families.continuous import Normal
from pm_earlystop.core.families.counts import Binomial, Poisson
from pm_earlystop.core.families.links import Intensity
from pm_earlystop.core.geometry.entropy import Entropy
from pm_earlystop.core.geometry.normal import NormalGeometry
from pm_earlystop.core.problem.likelihood import Block, Likelihood
from pm_earlystop.core.problem.predictors import Affine, Jacobian

FAMILIES = {
    "normal": (Normal(1.0), stats.norm),
    "bernoulli": (Binomial(1.0), lambda eta: stats.bernoulli(special.expit(eta))),
    "poisson": (Poisson(), lambda eta: stats.poisson(np.exp(eta))),
}


@dataclass
class Regression:
    """An intercept, which is fitted, and slopes, which are shrunk."""

    family: str
    seed: int = 0
    rows: int = 80
    columns: int = 4

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.x = (rng.normal(size=(self.rows, self.columns)) + 1) / np.arange(1, self.columns + 1)
        self.design = np.c_[np.ones(self.rows), self.x]
        law = FAMILIES[self.family][1](self.x @ np.full(self.columns, 0.6) - 0.8)
        self.y = law.rvs(random_state=rng).astype(float)

    def problem(self):
        predictor = Affine(np.zeros(self.rows), Jacobian(self.design[:, :1], self.x))
        likelihood = Likelihood([Block("y", FAMILIES[self.family][0], self.y)])
        return NormalGeometry().problem(predictor, likelihood)

    def loglik(self, coefficients):
        law = FAMILIES[self.family][1](self.design @ coefficients)
        return (law.logpdf if self.family == "normal" else law.logpmf)(self.y).sum()


def coefficients(state):
    return np.r_[state.fitted, state.position]


def blurred(counts, blur, level):
    """Poisson ``counts`` with the mean ``blur @ x``, from a flat start at ``level``."""
    predictor = Affine(np.zeros(len(blur)), Jacobian(np.zeros((len(blur), 0)), blur))
    likelihood = Likelihood([Block("y", Intensity(), np.asarray(counts, float))])
    return Entropy(np.full(blur.shape[1], float(level))).problem(predictor, likelihood)
