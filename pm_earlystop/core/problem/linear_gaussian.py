"""Gaussian linear models, whose paths and MAPs are filters on one eigendecomposition."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..linalg.matrices import Array
from ..linalg.spectrum import Components, Filter
from .curvature import Curvature, Eigen
from .state import State

if TYPE_CHECKING:
    from .problem import Problem

_ANGLES = np.pi * (np.arange(8) + 0.5) / 8
_CONTOUR = 16 * (0.5017 * _ANGLES / np.tan(0.6407 * _ANGLES) - 0.6122 + 0.2645j * _ANGLES)
_TANGENT = 16 * (
    0.5017 / np.tan(0.6407 * _ANGLES)
    - 0.5017 * 0.6407 * _ANGLES / np.sin(0.6407 * _ANGLES) ** 2
    + 0.2645j
)
_CONTOUR_WEIGHTS = np.exp(_CONTOUR) * _TANGENT / (8j * _CONTOUR)
"""Talbot quadrature (Trefethen, Weideman and Schmelzer 2006): ``exp(-x)`` is the real part of
the weighted sum of ``z / (z + x)`` over the contour, to nine digits."""


class ClosedForm:
    """The maximum in the eigenbasis. Outcomes may carry a leading axis of replicates."""

    def __init__(self, problem: "Problem") -> None:
        self.problem = problem
        curvature = problem.start.curvature
        assert isinstance(curvature, Eigen)
        self.curvature, self.values = curvature, curvature.values
        state = problem.start
        self.limit = curvature.project(state.score) / self.values
        well_conditioned = self.values.min(initial=np.inf) > 1e-6 * curvature.largest
        # Refining on fresh residuals restores the digits that squaring the design lost.
        for _ in range(0 if well_conditioned else 3):
            state = problem.state(curvature.expand(self.limit), problem.start)
            self.limit = self.limit + curvature.project(state.score) / self.values
        self.end = problem.state(curvature.expand(self.limit), problem.start)

    def state(self, remaining: Filter, iteration: int, time: float) -> "FilteredState":
        """The state that leaves the share ``remaining(λ)`` of each direction unfitted."""
        return FilteredState(self, remaining, iteration, time)

    @property
    def has_exact_loo(self) -> bool:
        return self.problem.likelihood.scalar and self.curvature.has_rows

    @cached_property
    def _whitened(self) -> tuple[Array, Array, Array, Array]:
        """Left singular vectors, their squares, and each row's residual and slack at the limit."""
        information = self.curvature.information
        vectors = information.root[:, None] * self.curvature.rows / np.sqrt(self.values)
        slack = 1 - information.root**2 * self.curvature.row_variances(np.reciprocal)
        residual = self.problem.likelihood.score(self.end.eta) / information.root
        interpolated = slack < 1e-9
        return vectors, vectors**2, np.where(interpolated, 0, residual), slack * ~interpolated

    def loo_loss(self, time: float) -> Any:
        """The flow's exact leave-one-out loss.

        The flow is a contour integral of ridge fits, and each of those has an exact
        leave-one-out residual. The usual shortcut for the flow fails when p is near n.
        """
        vectors, squares, residual, slack = self._whitened
        shares = _CONTOUR[:, None] / (_CONTOUR[:, None] + time * self.values)
        kept = slack[:, None] + squares @ shares.real.T + 1j * (squares @ shares.imag.T)
        weights = _CONTOUR_WEIGHTS / (kept + 1e-150)
        parts = np.hstack([weights.real, -weights.imag]) @ np.vstack([shares.real, shares.imag])
        parts *= vectors
        left_out = (self.limit * np.sqrt(self.values)) @ parts.T
        left_out += residual * weights.real.sum(axis=1)
        return 0.5 * np.vecdot(left_out, left_out) - self.problem.likelihood.saturated


class FilteredState(State):
    """A state that costs time in proportion to the rank until its position is asked for."""

    def __init__(self, form: ClosedForm, remaining: Filter, iteration: int, time: float) -> None:
        self.problem, self.iteration, self.time = form.problem, iteration, time
        self.form, self.nearby = form, form.curvature
        self._remaining = remaining(form.values)

    def remaining(self, values: Array) -> Array:
        return self._remaining

    @cached_property
    def curvature(self) -> Curvature:
        return self.form.curvature

    @cached_property
    def coefficients(self) -> Array:
        return np.asarray((1 - self._remaining) * self.form.limit)

    @cached_property
    def position(self) -> Array:  # type: ignore[override]
        return self.form.curvature.expand(self.coefficients)

    @cached_property
    def fitted(self) -> Array:  # type: ignore[override]
        coupling = self.curvature.information.coupling
        return np.asarray(self.problem.start.fitted - self.position @ coupling.T)

    @cached_property
    def eta(self) -> Array:  # type: ignore[override]
        return self.problem.predictor(self.fitted, self.position)

    @cached_property
    def jacobian(self) -> Any:
        return self.curvature.information.jacobian

    @cached_property
    def components(self) -> Components:
        form = self.form
        return Components(
            form.values, form.values * self._remaining * form.limit, form.curvature.expand
        )

    @cached_property
    def score(self) -> Array:
        return self.components.expand(self.components.coefficients)

    @cached_property
    def chi2(self) -> Any:
        return self.form.end.chi2 + self.decrement

    @cached_property
    def loglik(self) -> Any:
        return self.problem.likelihood.saturated - self.chi2 / 2

    @cached_property
    def expected_deviance(self) -> Any:
        return self.problem.likelihood.expected_chi2

    @cached_property
    def loo_loss(self) -> Any:
        return self.form.loo_loss(self.time) if self.form.has_exact_loo else super().loo_loss
