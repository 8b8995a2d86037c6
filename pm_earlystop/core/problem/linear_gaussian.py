"""Gaussian linear models, whose paths and modes are filters on one eigendecomposition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..linalg.lanczos import Ritz
from ..linalg.matrices import ROOT_TINY, Array
from ..linalg.spectrum import Components, Filter
from .curvature import Curvature, Eigen
from .information import Information
from .likelihood import Likelihood
from .predictors import Jacobian, Predictor
from .problem import MapPath, Problem, Progress
from .state import State

_WELL_CONDITIONED = 1e-6  # Above this ratio of extreme eigenvalues, one solve gives ten digits.
_REFINEMENTS = 3  # Below it, each restores about as many digits as the first solve found.
_INTERPOLATED = 1e-9  # A row whose leverage is this near to 1 has only rounding for a residual.
_CANCELLED = 1e3  # Chi-squared a row at the start, up to which its fall costs only three digits.
_EVIDENCE_STEP = 0.02  # In the log scale: far finer than the data determine it.
EVIDENCE_REACH = 8  # Further, in the log scale, since a closed form makes that free.
EVIDENCE_RANGE = (0.03, 100.0)  # In errors of the best and worst known direction: all of the peak.

# Talbot's contour for the inverse Laplace transform, as tuned by Trefethen and others (2006).
_ANGLES = np.pi * (np.arange(8) + 0.5) / 8
_TURNS = 0.6407 * _ANGLES
_CONTOUR = 16 * (0.5017 * _ANGLES / np.tan(_TURNS) - 0.6122 + 0.2645j * _ANGLES)
_TANGENT = 16 * (0.5017 / np.tan(_TURNS) - 0.5017 * _TURNS / np.sin(_TURNS) ** 2 + 0.2645j)
_CONTOUR_WEIGHTS = np.exp(_CONTOUR) * _TANGENT / (8j * _CONTOUR)
"""Talbot quadrature (Trefethen, Weideman and Schmelzer 2006): ``exp(-x)`` is the real part of
the weighted sum of ``z / (z + x)`` over the contour, to nine digits."""


def evidence_bounds(values: Array) -> tuple[float, float]:
    low, high = np.log(EVIDENCE_RANGE / np.sqrt([values.max(), values.min()]))
    return low, high


class QuadraticState(State):
    """A state whose information is the start's, so that one Newton step is exact."""

    def profile(self, fitted: Array, position: Array, eta: Array) -> tuple[Array, Array]:
        if not fitted.size:
            return fitted, eta
        step, _ = self.information.fitted_step(self.likelihood.score(eta))
        return fitted + step, self.predictor.shifted(eta, fitted, position, step)

    @cached_property
    def information(self) -> Information:
        if self.start is not None:
            return self.start.information
        return Information(self.jacobian, self.likelihood.root(np.zeros(self.likelihood.size)))

    @cached_property
    def curvature(self) -> Curvature:
        if self.start is not None:
            return self.start.curvature
        return self.inherited.reweighted(self.information) if self.inherited else super().curvature

    @cached_property
    def components(self) -> Components:
        """A flow stays in the Krylov space of the start's score, so one Lanczos run serves it."""
        first = self.start.components if self.start is not None else None
        within = first.of_another(self.score) if isinstance(first, Ritz) else None
        return within or super().components

    @cached_property
    def _tolerance(self) -> float:
        return super()._tolerance if self.start is None else self.start._tolerance

    def _flattened(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Quadratic(Problem):
    """A Gaussian linear model of any size."""

    shared: Curvature | None = None
    """The curvature of a problem that differs only in its outcomes and its noise level."""

    def _origin(self) -> State:
        origin = np.zeros(self.predictor.n_shrunk)
        return self.unprofiled(QuadraticState, origin, inherited=self.shared)

    def with_outcomes(self, likelihood: Likelihood) -> Problem:
        return replace(
            cast(Quadratic, super().with_outcomes(likelihood)), shared=self.start.curvature
        )

    def state(
        self, position: Array, near: State | None = None, iteration: int = 0, time: float = 0.0
    ) -> State:
        if self._has_gram_states and position.ndim == 1:
            return GramState(self, position, iteration, time)
        return super().state(position, near, iteration, time)

    @cached_property
    def _has_gram_states(self) -> bool:
        start = self.start
        if isinstance(start.curvature, Eigen) or start.information.sparse_gram is None:
            return False
        return bool(
            np.ndim(start.squares) == 0 and start.squares < _CANCELLED * self.likelihood.rows
        )

    @cached_property
    def prior_rows(self) -> Predictor:
        return self.predictor.take(np.arange(self.likelihood.data_size, self.likelihood.size))

    def misfit(self, scales: Array) -> tuple[Array, Array]:
        """At each scale, the mode's penalised chi-squared and ``log det(I + s² H)``."""
        start, variances = self.start, scales[:, None] ** 2
        explained = start.components.quadratic_form(lambda v: (1 / (v + 1 / variances)).T)
        return start.squares - explained, start.curvature.trace(lambda v: np.log1p(variances * v))


class LinearGaussian(Quadratic):
    """A Gaussian linear model with its whole spectrum. Outcomes may have an axis of replicates."""

    @cached_property
    def spectrum(self) -> Eigen:
        assert isinstance(self.start.curvature, Eigen)
        return self.start.curvature

    @cached_property
    def limit(self) -> Array:
        """The maximum, in the eigenbasis."""
        spectrum, values = self.spectrum, self.spectrum.values
        limit = spectrum.project(self.start.score) / values
        well_conditioned = values.min(initial=np.inf) > _WELL_CONDITIONED * spectrum.largest
        # Refining on fresh residuals restores the digits that squaring the design lost.
        for _ in range(0 if well_conditioned else _REFINEMENTS):
            score = self.state(spectrum.expand(limit), self.start).score
            limit = limit + spectrum.project(score) / values
        return np.asarray(limit)

    @cached_property
    def end(self) -> State:
        """The maximum, with residuals of its own."""
        return self.state(self.spectrum.expand(self.limit), self.start)

    def filtered(self, remaining: Filter, iteration: int = 0, time: Any = 0.0) -> FilteredState:
        """The state that leaves the share ``remaining(λ)`` of each direction unfitted."""
        return FilteredState(self, remaining(self.spectrum.values), iteration, time)

    def mode(self, scale: Any) -> FilteredState:
        """The posterior mode at one scale, or at one for each replicate."""
        variance = np.asarray(scale) ** 2
        return self.filtered(lambda v: 1 / (1 + variance[..., None] * v), 0, variance[()])

    def modes(self, scales: Array, advance: Progress = lambda count: None) -> MapPath:
        every = self.mode(scales)
        advance(scales.size)
        return MapPath(scales, every.fitted, every.position, np.ones(scales.size, bool))

    def restore_mode(self, modes: MapPath, row: int) -> State:
        return self.mode(modes.scales[row])

    def maximum_from(self, near: State) -> State:
        return self.filtered(np.zeros_like, 0, np.inf)

    @property
    def maximum(self) -> State:
        """Never kept, since a `FilteredState` holds its problem."""
        return self.maximum_from(self.start)

    def misfit(self, scales: Array) -> tuple[Array, Array]:
        signal = scales[:, None] ** 2 * self.spectrum.values
        squares = (self.spectrum.values * self.limit**2) @ (1 / (1 + signal)).T
        return np.asarray(self.end.squares)[..., None] + squares, np.log1p(signal).sum(axis=1)

    def evidence_scale(self) -> Any:
        if self.spectrum.values.size == 0:
            return np.ones(np.shape(self.start.loglik))
        low, high = evidence_bounds(self.spectrum.values)
        scales = np.exp(np.arange(low, high + EVIDENCE_REACH, _EVIDENCE_STEP))
        return scales[np.argmin(np.add(*self.misfit(scales)), axis=-1)]

    def loss_from(self, truth: Array) -> Callable[[State], Any]:
        spectrum, info = self.spectrum, self.start.information
        if self.likelihood.priors:
            root = info.root[: truth.shape[-1]]
            return lambda s: np.sum((root * (s.eta[..., : root.size] - truth)) ** 2, axis=-1) / 2
        gap = truth - self.start.eta
        weighted = info.weigh(gap)
        # The part of the truth that the shrunk coordinates can reach, and what is left over.
        target = spectrum.project(info.pull(weighted)) / spectrum.values
        floor = np.maximum(np.vecdot(gap, weighted) - target**2 @ spectrum.values, 0.0)

        def loss(state: State) -> Any:
            if isinstance(state, FilteredState):
                reached = state.coefficients
            else:
                reached = spectrum.project(state.position)
            return 0.5 * (floor + (reached - target) ** 2 @ spectrum.values)

        return loss

    @property
    def has_exact_loo(self) -> bool:
        return self.likelihood.scalar and self.spectrum.has_rows

    @cached_property
    def _whitened(self) -> tuple[Array, Array, Array, Array]:
        """Left singular vectors, their squares, and each row's residual and slack at the limit."""
        spectrum, root = self.spectrum, self.start.information.root
        vectors = root[:, None] * spectrum.rows / np.sqrt(spectrum.values)
        slack = 1 - root**2 * spectrum.row_variances(np.reciprocal)
        residual = self.likelihood.score(self.end.eta) / root
        interpolated = slack < _INTERPOLATED
        return vectors, vectors**2, np.where(interpolated, 0, residual), slack * ~interpolated

    def loo_loss(self, time: float) -> Any:
        """The flow's exact leave-one-out loss.

        The flow is a contour integral of ridge fits, and each of those has an exact
        leave-one-out residual. The usual shortcut for the flow fails when p is near n.
        """
        vectors, squares, residual, slack = self._whitened
        shares = _CONTOUR[:, None] / (_CONTOUR[:, None] + time * self.spectrum.values)
        both = np.vstack([shares.real, shares.imag])
        real, imaginary = np.split(squares @ both.T, 2, axis=1)
        weights = _CONTOUR_WEIGHTS / (slack[:, None] + real + 1j * imaginary + ROOT_TINY)
        paired, signal = (
            np.hstack([weights.real, -weights.imag]),
            self.limit * np.sqrt(self.spectrum.values),
        )
        if signal.ndim == 1:
            left_out = np.vecdot(paired, vectors @ (both * signal).T)
        else:
            left_out = signal @ (paired @ both * vectors).T
        left_out += residual * weights.real.sum(axis=1)
        left_out = left_out[..., : self.likelihood.data_size]
        return 0.5 * np.vecdot(left_out, left_out) - self.likelihood.saturated


class _RowlessState(QuadraticState):
    """A state that does not touch the rows until its predictor is asked for."""

    problem: Quadratic

    def __init__(self, problem: Quadratic, iteration: int, time: Any) -> None:
        vars(self).update(problem=problem, iteration=iteration, time=time)
        vars(self).update(predictor=problem.predictor, likelihood=problem.likelihood)
        vars(self).update(seed=problem.seed, start=problem.start)

    @cached_property
    def fitted(self) -> Array:
        return np.asarray(self.problem.start.fitted - self.position @ self.information.coupling.T)

    @cached_property
    def eta(self) -> Array:
        return self.predictor(self.fitted, self.position)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.information.jacobian

    @cached_property
    def chi2(self) -> Any:
        return self.squares - 2 * self.penalty

    @cached_property
    def penalty(self) -> Any:
        if not self.likelihood.priors:
            return 0.0
        return np.sum(self.problem.prior_rows(self.fitted, self.position) ** 2, axis=-1) / 2

    @cached_property
    def loglik(self) -> Any:
        return self.likelihood.saturated - self.squares / 2

    @cached_property
    def expected_deviance(self) -> Any:
        return self.likelihood.expected_chi2


class GramState(_RowlessState):
    """A state that costs one product with a sparse information."""

    def __init__(self, problem: Quadratic, position: Array, iteration: int, time: Any) -> None:
        super().__init__(problem, iteration, time)
        vars(self).update(position=position)

    @cached_property
    def score(self) -> Array:
        return np.asarray(self.problem.start.score - self.information(self.position))

    @cached_property
    def squares(self) -> Any:
        start = self.problem.start
        return start.squares - self.position @ (start.score + self.score)


class FilteredState(_RowlessState):
    """A state that costs time in proportion to the rank until its position is asked for."""

    problem: LinearGaussian
    unfitted: Array
    """The share of each eigendirection that is not yet fitted."""

    def __init__(self, problem: LinearGaussian, unfitted: Array, iteration: int, time: Any) -> None:
        super().__init__(problem, iteration, time)
        vars(self).update(unfitted=unfitted)

    def remaining(self, values: Array) -> Array:
        return self.unfitted

    @cached_property
    def coefficients(self) -> Array:
        return np.asarray((1 - self.unfitted) * self.problem.limit)

    @cached_property
    def position(self) -> Array:
        return self.problem.spectrum.expand(self.coefficients)

    @cached_property
    def components(self) -> Components:
        spectrum = self.problem.spectrum
        score = spectrum.values * self.unfitted * self.problem.limit
        return Components(spectrum.values, score, spectrum.expand)

    @cached_property
    def score(self) -> Array:
        return self.components.expand(self.components.coefficients)

    @cached_property
    def squares(self) -> Any:
        return self.problem.end.squares + self.decrement

    @cached_property
    def loo_loss(self) -> Any:
        return self.problem.loo_loss(self.time) if self.problem.has_exact_loo else super().loo_loss
