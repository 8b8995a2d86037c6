"""Estimating the held values at the sparse flow's stop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol, cast

import numpy as np

from ...linalg.matrices import TINY, Array, column_squares, product, selection, times
from ...modes.marginal import Hyperparameters, Marginal
from ...modes.marginal_mode import MarginalMode, marginal_mode, rough_held
from ...problem.exempt import Exempt
from ...problem.predictors import Affine, Jacobian, Predictor
from ...problem.problem import Problem
from ...problem.state import Iterate
from ..normal import NormalGeometry
from .geometry import SparseProblem

_ROUNDS = 6  # Of the flow and the held values in turn. Three usually do.
_SETTLED = 0.3  # A change of the held values, in their posterior sds.


class Exempting(Hyperparameters, Protocol):
    """Sparse problems, in which every other term is exempt."""

    @property
    def exempt(self) -> Exempt: ...

    @property
    def plain(self) -> Hyperparameters: ...


def held_at_stop(hyper: Exempting, held: Array) -> tuple[Array, Problem]:
    """Held values at their mode given the stop that they lead to, and their problem."""

    def problem_at(held: Array) -> SparseProblem:
        return cast(SparseProblem, hyper.problem(held))

    def mode_given(stop: Iterate | None, df: float) -> MarginalMode:
        given = _Given(hyper, held, stop, df)
        rough = rough_held(given, held)
        return marginal_mode(Marginal(given, rough, given.problem(rough)))

    if not held.size:
        return held, hyper.problem(held)
    if not (only_noise := hyper.noise_only and not hyper.exempt):
        held = mode_given(None, 0.0).point
    for _ in range(_ROUNDS):
        problem, before = problem_at(held), held
        best, first = problem.pilot.best, problem.pilot.flow.steps[0]
        held, spread, _ = mode_given(best.iterate, best.df - first.df)
        if only_noise:
            ratio = hyper.noise(held) / hyper.noise(before)
            return held, problem.at_noise(hyper.problem(held).likelihood, ratio)
        if np.all(np.abs(held - before) < _SETTLED * spread):
            break
    return before, problem


@dataclass(frozen=True, eq=False)
class _Given:
    """The other terms' problems, with the sparse ones fixed and their ``df`` paid for."""

    hyper: Exempting
    anchor: Array
    stop: Iterate | None
    df: float

    noise_only = False

    @property
    def scaled(self) -> Array:
        return np.zeros(self.hyper.exempt.moved.size, bool)

    @cached_property
    def _base(self) -> Problem:
        return self.hyper.plain.problem(self.anchor)

    @cached_property
    def _point(self) -> tuple[Array, Array]:
        """The stop in the plain problem."""
        if self.stop is None:
            return np.zeros(self._base.predictor.n_fitted), np.zeros(self._base.predictor.n_shrunk)
        return self.hyper.exempt.folded(self.stop.fitted, self.stop.position)

    @cached_property
    def _fixed(self) -> Array:
        position = self._point[1]
        return np.asarray(position * self.hyper.exempt.remaining(np.ones(position.size, bool)))

    @cached_property
    def _at_anchor(self) -> tuple[Array, Array]:
        """The predictor, and the sparse terms' part of it, which no held value may rescale."""
        slopes = self._base.predictor.jacobian(*self._point).shrunk
        return self._base.predictor(*self._point), times(slopes, self._fixed)

    @cached_property
    def _whole(self) -> Callable[..., Problem]:
        """The plain problem, which each point needs twice."""
        plain = self.hyper.plain
        return lru_cache(1)(lambda *held: plain.problem(np.array(held)))

    def problem(self, held: Array) -> Problem:
        whole, exempt = self._whole(*held), self.hyper.exempt
        own = exempt[exempt.places >= 0]
        predictor: Predictor = _Others(whole.predictor, self._fixed, own)
        if isinstance(whole.predictor, Affine):
            origin = np.zeros(predictor.n_fitted), np.zeros(len(own))
            centers = whole.predictor(origin[0], _Others.placed(own, self._fixed.size))
            predictor = Affine(centers + self._at_anchor[1], predictor.jacobian(*origin))
        return NormalGeometry().problem(predictor, whole.likelihood)

    def log_prior(self, held: Array) -> float:
        """With what integrating ``df`` coordinates leaves, as in restricted likelihood."""
        if not self.df:
            return self.hyper.log_prior(held)
        if self._base.affine:
            root = self._whole(*held).likelihood.root(self._at_anchor[0])
            weight = np.sum(root**2 if root.ndim == 1 else column_squares(root))
        else:
            state = self._whole(*held).restore(Iterate(0, 0.0, *self._point))
            weight = state.information.diagonal[self._fixed != 0].sum()
        return self.hyper.log_prior(held) - self.df / 2 * float(np.log(weight + TINY))

    def noise(self, held: Array) -> float:
        return self.hyper.noise(held)


class _Others(Predictor):
    """A predictor of the exempt coordinates, whitened by their priors, with the rest ``fixed``."""

    def __init__(self, base: Predictor, fixed: Array, exempt: Exempt) -> None:
        self.base, self.n_fitted, self.n_shrunk = base, base.n_fitted, len(exempt)
        self._origin = fixed + self.placed(exempt, fixed.size)
        self._columns = (selection(exempt.places, fixed.size) * exempt.widths[:, None]).T.tocsr()
        self._places, self._widths = exempt.places, exempt.widths

    @staticmethod
    def placed(exempt: Exempt, size: int) -> Array:
        return np.bincount(exempt.places, exempt.centers, size)

    def __call__(self, fitted: Array, position: Array) -> Array:
        return self.base(fitted, self._origin + times(self._columns, position))

    def jacobian(self, fitted: Array, position: Array) -> Jacobian:
        whole = self.base.jacobian(fitted, self._origin + times(self._columns, position))
        information = whole.information
        if information is not None:
            kept = np.r_[: self.n_fitted, self.n_fitted + self._places]
            information = information[np.ix_(kept, kept)]
        design = whole.shrunk
        if isinstance(design, np.ndarray):
            design = design[:, self._places]
        else:
            design = product(design, selection(self._places, self._origin.size).T)
        return Jacobian(whole.fitted, design, information).rescaled(self._widths)
