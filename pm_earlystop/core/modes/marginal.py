"""The marginal posterior of the held values and of a common scale for the other priors."""

import gc
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy

from ..errors import ModelError
from ..linalg.matrices import TINY, Array
from ..problem.information import Information
from ..problem.precision import Precision, factorize
from ..problem.problem import Problem
from ..problem.state import State
from .scales import fitted_volume, log_posterior, newton


class Hyperparameters(Protocol):
    """A family of problems indexed by the held values, on their unconstrained scale."""

    @property
    def scaled(self) -> Array:
        """Which shrunk coordinates take the common scale. The others stay at scale 1."""

    @property
    def noise_only(self) -> bool:
        """Whether the held values do no more than multiply a Gaussian linear model's noise."""

    def problem(self, held: Array) -> Problem: ...

    def log_prior(self, held: Array) -> float: ...

    def noise(self, held: Array) -> float:
        """That multiple, where `noise_only`."""


@dataclass(frozen=True)
class Conditional:
    """The Laplace approximation given the hyperparameters.

    ``state`` belongs to a problem whose positions times ``factors`` are the original's.
    """

    state: State
    precision: Precision
    factors: Array
    log_evidence: float


def laplace(
    problem: Problem, scales: Array, warm: Array | None = None, rough: bool = False
) -> Conditional:
    """The approximation under independent priors of sd ``scales``, searching from ``warm``.

    A ``rough`` mode is enough for a proposal, which importance weights correct anyway.
    """
    factors, variance = np.ones(scales.size), float(scales[0]) ** 2 if scales.size else 1.0
    if np.any(scales != scales[:1]) or variance == 0:
        factors, variance, problem = scales, 1.0, problem.rescaled(scales)
    state = problem.start
    if warm is not None and not problem.quadratic:
        nearer = problem.state(warm / np.where(factors > 0, factors, np.inf), state)
        if log_posterior(nearer, variance) > log_posterior(state, variance):
            state = nearer
    state, precision, _ = newton(state, variance, 1e-2 if rough else 1e-14)
    if precision.state is not state and not problem.quadratic:
        state = State(problem, state.position, state.fitted, state.eta)
        precision = factorize(state, variance)
    evidence = log_posterior(state, variance) - precision.log_det() / 2
    return Conditional(
        state, precision, factors, evidence + fitted_volume(state.information.fitted)
    )


class Marginal:
    """A density over ``(held values, log scale)``; the last is absent if nothing takes it.

    The scale's hyperprior is uniform in the effective degrees of freedom at ``anchor``.
    """

    def __init__(self, hyper: Hyperparameters, anchor: Array) -> None:
        self.hyper, self.anchor = hyper, anchor
        self.base = hyper.problem(anchor)
        self.has_scale = bool(hyper.scaled.any())
        self._warm: Array | None = None
        self._lingering = 0

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """Eigenvalues, with their multiplicities, of the coordinates that take the scale."""
        problem, scaled = self.base, self.hyper.scaled
        curvature = (problem if scaled.all() else problem.only(scaled)).start.curvature
        if curvature.values.size == 0:
            return np.ones(1), np.ones(1)
        return curvature.values, curvature.counts

    def log_scale_prior(self, log_scale: Any) -> Any:
        values, counts = self.spectrum
        signal = np.exp(2 * np.asarray(log_scale))[..., None] * values
        return np.log(2 / (signal + 2 + 1 / signal) @ counts / counts.sum())

    def scale_range(self) -> tuple[float, float]:
        values = self.spectrum[0]
        return -0.5 * np.log(values.max()), -0.5 * np.log(values.min())

    def split(self, point: Array) -> tuple[Array, float]:
        return (point[:-1], float(np.exp(point[-1]))) if self.has_scale else (point, 1.0)

    def conditional(self, held: Array, scale: float, rough: bool = False) -> Conditional:
        # A problem and its start refer to each other, so earlier ones' arrays linger.
        self._lingering += self.base.likelihood.size
        if self._lingering > 300_000:
            self._lingering = 0
            gc.collect()
        problem = self.base if np.array_equal(held, self.anchor) else self.hyper.problem(held)
        fit = laplace(problem, np.where(self.hyper.scaled, scale, 1.0), self._warm, rough)
        self._warm = fit.state.position * fit.factors
        return fit

    def log_evidence(self, held: Array, scale: float) -> float:
        if scale == 0 and self.hyper.scaled.all():
            state = self.hyper.problem(held).start
            return float(
                state.loglik + fitted_volume(Information(state.jacobian, state.root).fitted)
            )
        return self.conditional(held, scale).log_evidence

    def log_prior(self, point: Array) -> float:
        held = self.split(point)[0]
        own = self.hyper.log_prior(held)
        return own + float(self.log_scale_prior(point[-1])) if self.has_scale else own

    def roughly(self, point: Array) -> float:
        return _finite(
            lambda: self.conditional(*self.split(point), True).log_evidence + self.log_prior(point)
        )

    def __call__(self, point: Array) -> float:
        return _finite(lambda: self.log_evidence(*self.split(point)) + self.log_prior(point))


class GaussianMarginal(Marginal):
    """The same density in closed form, when at most the noise of a linear model is held."""

    def ratio(self, held: Array) -> float:
        """The noise at ``held`` over the noise at the anchor."""
        return self.hyper.noise(held) / self._anchor_noise if held.size else 1.0

    @cached_property
    def _anchor_noise(self) -> float:
        return self.hyper.noise(self.anchor)

    @cached_property
    def freedom(self) -> int:
        return self.base.likelihood.size - self.base.predictor.n_fitted

    def misfit(self, relative: Array, problem: Problem | None = None) -> tuple[Array, Array]:
        """Penalised chi-squared and log-determinant at each scale ``relative`` to the noise."""
        problem = problem or self.base
        form, variances = problem.closed_form, relative[:, None] ** 2
        if form is None:
            start = problem.start
            explained = start.components.quadratic_form(
                lambda values: (1 / (values + 1 / variances)).T
            )
            return start.chi2 - explained, start.curvature.trace(lambda v: np.log1p(variances * v))
        signal = variances * form.values
        squares = (form.values * form.limit**2) @ (1 / (1 + signal)).T
        return np.asarray(form.end.chi2)[..., None] + squares, np.log1p(signal).sum(axis=1)

    def log_evidence(self, held: Array, scale: float) -> float:
        ratio = np.float64(self.ratio(held))
        squares, log_det = np.array([self.base.start.chi2]), np.zeros(1)
        if scale > 0:
            squares, log_det = self.misfit(np.array([scale / ratio]))
        return float(-self.freedom * np.log(ratio) - (log_det[0] + squares[0] / ratio**2) / 2)


def marginal(hyper: Hyperparameters, anchor: Array) -> Marginal:
    closed = hyper.noise_only and hyper.scaled.all() and hyper.scaled.any()
    return (GaussianMarginal if closed else Marginal)(hyper, anchor)


def _finite(evaluate: Any) -> float:
    """Hyperparameters at which the model breaks down have no density."""
    try:
        value = float(evaluate())
    except (ModelError, np.linalg.LinAlgError, RuntimeError):
        return -np.inf
    return value if np.isfinite(value) else -np.inf


def rough_held(hyper: Hyperparameters, initial: Array) -> Array:
    """Held values of the right magnitude: those that suit the start, with the scale at zero."""
    density = marginal(hyper, initial)

    def at_start(held: Array) -> float:
        return _finite(lambda: density.log_evidence(held, 0.0) + hyper.log_prior(held))

    return climb(at_start, initial)


def marginal_mode(density: Marginal) -> tuple[Array, Array]:
    """The mode, and a rough standard deviation along each axis."""
    point = density.anchor
    if density.has_scale:
        low, high = density.scale_range()
        count = 40 if isinstance(density, GaussianMarginal) else 12
        grid = np.linspace(low - 1, high + 2, int(min(high - low + 3, count)))
        point = max((np.append(point, log_scale) for log_scale in grid), key=density)
        point = climb(density, point)
    # A log-density with kinks makes the evidence too rough for its slope ever to vanish.
    rough = not density.base.likelihood.has_sampler
    for _ in range(4):
        height = density(point)
        point, spread, slope = _polish(density, point)
        if slope < 0.02 or (rough and density(point) < height + 0.1):
            return point, spread
    if slope < 0.5:
        return point, spread
    raise ModelError("their marginal posterior has no clear mode")


def climb(density: Any, point: Array) -> Array:
    """A pattern search along each axis in turn, to within about 0.3."""
    height = density(point)
    for axis in np.eye(point.size):
        step, failures = 0.6, 0
        for _ in range(60):
            value = density(point + step * axis)
            if value > height + 1e-3:
                point, height, step, failures = point + step * axis, value, 2 * step, 0
            elif abs(step) > 0.6:
                step = np.sign(step) * max(abs(step) / 4, 0.6)
            elif (failures := failures + 1) == 2:
                break
            else:
                step = -step
    return point


def _spread(density: Any, point: Array, height: float) -> Array:
    """The standard deviation along each axis that the curvature at ``point`` implies."""
    spread = np.empty(point.size)
    for i, axis in enumerate(np.eye(point.size)):
        step = 0.05
        for _ in range(12):
            drop = 2 * height - density(point + step * axis) - density(point - step * axis)
            if np.isfinite(drop) and abs(drop) < 1e4:
                break
            step /= 10
        spread[i] = min(step / np.sqrt(abs(drop) + TINY), 2.0)
    return spread


def _polish(density: Any, point: Array) -> tuple[Array, Array, float]:
    height = density(point)
    if not np.isfinite(height):
        raise ModelError("the model's density is not finite at their prior medians")
    spread = _spread(density, point, height)
    probes = 0.01 * np.eye(point.size)

    def depth(scaled: Array) -> float:
        return float(min(height - density(point + spread * scaled), 1e100))

    def slope(scaled: Array) -> Array:
        return np.array([depth(scaled + e) - depth(scaled - e) for e in probes]) / 0.02

    found = scipy.optimize.minimize(
        depth, np.zeros(point.size), jac=slope, method="BFGS", options={"gtol": 1e-3, "maxiter": 60}
    )
    return point + spread * found.x, spread, float(np.abs(found.jac).max())
