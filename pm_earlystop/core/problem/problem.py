"""A likelihood, a predictor and a start: what every method, rule and check works on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import TINY, Array, Matrix, is_operator
from ..linalg.spectrum import inverse_root
from .curvature import Curvature, Eigen, Lanczos
from .information import Information
from .likelihood import Likelihood
from .linear_gaussian import ClosedForm
from .predictors import Affine, Predictor
from .state import State

FACTORIZATION_LIMIT = 2500
"""The information is factorised while the rows or the coordinates number at most this."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A maximum-likelihood problem in coordinates whose metric is the identity.

    The start is position zero, so scale ``s`` means the prior ``N(0, s² I)``.
    """

    predictor: Predictor
    likelihood: Likelihood
    seed: int = 0
    """Fixes holdout splits and the probes of stochastic traces."""
    matrix_free: bool | None = None
    """Whether to avoid factorising; by default, size decides."""
    shared: Curvature | None = None
    """The curvature at the start, from a problem that differs only in outcomes and noise level."""

    entropic = False

    @property
    def affine(self) -> bool:
        return isinstance(self.predictor, Affine)

    @cached_property
    def quadratic(self) -> bool:
        """Whether this is a Gaussian linear model."""
        return self.affine and self.likelihood.quadratic

    @cached_property
    def start(self) -> State:
        state = self.state(np.zeros(self.predictor.n_shrunk))
        if not np.isfinite(state.loglik).all():
            raise ModelError(
                "The log-likelihood is not finite at the start. Check that every outcome is "
                "possible under its distribution, or give another start with start={...}."
            )
        return state

    def restore(self, stop: Any, nearby: Curvature | None = None) -> State:
        """The state of a kept iterate."""
        eta = self.predictor(stop.fitted, stop.position)
        return State(self, stop.position, stop.fitted, eta, stop.iteration, stop.time, nearby)

    def penalty(self, position: Array) -> Any:
        """Minus the log of the centred prior at scale 1, up to a constant."""
        return np.vecdot(position, position) / 2

    def initial_state(self) -> State:
        """Iterate 0."""
        return self.start

    def advance(self, state: State, step: Array, time: float | None = None) -> State:
        """The next iterate, ``step`` further on and ``time`` later.

        ``time`` is the multiple of the score that the step amounts to, and by default its
        projection on the score.
        """
        if time is None:
            time = max(float(step @ state.score / max(state.score @ state.score, TINY)), 0.0)
        return self.state(state.position + step, state, state.iteration + 1, state.time + time)

    def stable_step(self) -> float:
        """A step of gradient ascent that is safe at the start: half the inverse top eigenvalue."""
        return 0.5 / (self.start.curvature.largest or 1.0)

    def state(
        self, position: Array, near: State | None = None, iteration: int = 0, time: float = 0.0
    ) -> State:
        """The state at ``position``, its fitted coordinates maximised starting from ``near``."""
        fitted, nearby = np.zeros(self.predictor.n_fitted), None
        if near is not None:
            fitted, nearby = near.fitted, near.nearby
            information = vars(near).get("information") or (nearby and nearby.information)
            if information:
                fitted = fitted - (position - near.position) @ information.coupling.T
        fitted, eta = self._profile(fitted, position)
        return State(self, position, fitted, eta, iteration, time, nearby)

    @cached_property
    def constant_root(self) -> Matrix:
        return self.likelihood.root(np.zeros(self.likelihood.size))

    def _profile(self, fitted: Array, position: Array) -> tuple[Array, Array]:
        """Fisher scoring on the fitted coordinates alone."""
        likelihood, eta = self.likelihood, self.predictor(fitted, position)
        for _ in range(200 if fitted.size else 0):
            jacobian = self.predictor.fitted_jacobian(fitted, position)
            root = self.constant_root if self.quadratic else likelihood.root(eta)
            inverse = inverse_root(Information(jacobian, root).fitted)
            whitened = likelihood.score(eta) @ jacobian.fitted @ inverse
            step, decrement = whitened @ inverse.T, np.sum(whitened**2)
            if not np.isfinite(decrement):
                break
            trusted, expected = self.quadratic or decrement < 1e-6, decrement
            loglik = 0.0 if trusted else likelihood.loglik(eta)
            for _ in range(200):
                if self.affine:
                    moved = eta + np.dot(step, jacobian.fitted.T)
                else:
                    moved = self.predictor(fitted + step, position)
                if trusted or likelihood.loglik(moved) >= loglik + 0.1 * expected:
                    break
                step, expected = step / 2, expected / 2
                trusted = expected < 1e-9
            fitted, eta = fitted + step, moved
            # A step cut to almost nothing has met a corner or a boundary.
            if self.quadratic or decrement < 1e-12 or expected < min(1e-9, 1e-4 * decrement):
                break
        return fitted, eta

    def curvature(self, state: State) -> Curvature:
        """The curvature at ``state``, or a nearby one while the weights have hardly moved."""
        if self.quadratic and state is not self.start:
            return self.start.curvature
        if self.quadratic and self.shared is not None:
            return self.shared.reweighted(state.information)
        if self.affine and state.nearby is not None and _still_holds(state.nearby, state.root):
            return state.nearby
        return (Eigen if self.factorized else Lanczos)(state.information, self.seed)

    @cached_property
    def affordable(self) -> bool:
        """Whether the curvature costs little enough to compute for a report's sake."""
        shrunk = self.start.jacobian.shrunk
        return bool(getattr(shrunk, "nnz", 0) <= 20_000_000)

    @cached_property
    def factorized(self) -> bool:
        if self.matrix_free is not None:
            return not self.matrix_free
        shrunk = self.start.jacobian.shrunk
        return min(shrunk.shape) <= FACTORIZATION_LIMIT and not is_operator(shrunk)

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        return ClosedForm(self) if self.quadratic and self.factorized else None

    @cached_property
    def maximum(self) -> State:
        """Where damped Newton steps lead. Its ``ending`` says whether that is a maximum."""
        return self.maximum_from(self.start)

    def maximum_from(self, state: State) -> State:
        if self.closed_form is not None:
            return self.closed_form.state(np.zeros_like, 0, np.inf)
        horizon = np.inf
        for _ in range(500):
            found = None if state.ending else self.flow_step(state, horizon, advance=False)
            if found is None:
                break
            state, horizon = found[0], found[1] * 10
        return state

    def flow_step(
        self, state: State, time: float, advance: bool = True
    ) -> tuple[State, float] | None:
        """Follow the flow of the local quadratic for ``time``, or for as long as it is trusted."""
        modes = state.components
        for _ in range(120):
            gain = -np.expm1(-time * modes.values) / modes.values
            expected = modes.coefficients**2 @ (gain - modes.values * gain**2 / 2)
            step = modes.expand(gain * modes.coefficients)
            moved = self.advance(state, step, time if advance else 0.0)
            if moved.improves_on(state, expected):
                return moved, time
            time = min(time, 2 / modes.values.min()) / 2
        return None

    @cached_property
    def dispersion(self) -> float:
        """How many times more variable the counts are than their family allows, at least 1."""
        likelihood = self.likelihood
        if not any(block.family.may_be_overdispersed for block in likelihood.blocks):
            return 1.0
        spare = likelihood.expected_chi2 - self.start.curvature.rank - self.predictor.n_fitted
        if spare < likelihood.expected_chi2 / 4 or not likelihood.has_chi2:
            return 1.0
        return max(1.0, float(self.maximum.chi2) / spare)

    def take(self, rows: Array) -> "Problem":
        """The problem on some of the rows."""
        likelihood, places = self.likelihood.take(rows)
        return replace(
            self, predictor=self.predictor.take(places), likelihood=likelihood, shared=None
        )

    def rescaled(self, factors: Array) -> "Problem":
        """The problem whose metric has standard deviations ``factors`` times this one's."""
        return replace(self, predictor=self.predictor.rescaled(factors), shared=None)

    def only(self, kept: Array) -> "Problem":
        """The problem in some of the shrunk coordinates, with the others at the start."""
        return self.rescaled(kept.astype(float))

    def with_outcomes(self, likelihood: Likelihood) -> "Problem":
        """The problem on other outcomes from the same families."""
        shared = self.start.curvature if self.quadratic else None
        return replace(self, likelihood=likelihood, shared=shared)


def _still_holds(curvature: Curvature, root: Matrix) -> bool:
    """Small problems refactorise at almost any change; large ones tolerate a few percent."""
    information = curvature.information
    old, new = information.root, root
    if new.ndim == 2:
        old, new = old.diagonal(), new.diagonal()
    change = 2 * np.abs(np.log((new + 1e-150) / (old + 1e-150)))
    work = information.rows * information.size * min(information.rows, information.size)
    tolerance = 0.15 if work > 2e7 else 0.02
    return bool(change.mean() <= tolerance and change.max() <= 8 * tolerance)
