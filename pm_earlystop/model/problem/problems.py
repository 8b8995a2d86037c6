"""The model as a family of `Problem`s, indexed by its held values."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from ...core.families.continuous import Normal
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.problem.exempt import Exempt
from ...core.problem.likelihood import Likelihood
from ...core.problem.problem import Geometry, Problem
from ..priors.prior import Values
from .coordinates import Coordinates
from .design import Design, design_of, expanded

_NUDGE = 0.5  # Of a held value, to see whether it scales every row's noise alike,
_ALIKE = 1e-12  # which it does if the factors differ by no more than rounding.
_COLLINEAR = 1e-9  # The relative singular value below which fitted columns are the same column.
_OFF_CENTER = 1e-4  # In prior sds: far above that, and small even for a vague prior.
_FLAT_WIDTH = 1e6  # Times any other's: a flat prior takes all of an effect that it shares.


@dataclass(frozen=True, eq=False)
class Problems:
    """One problem for each vector of held values. It is the core's `Hyperparameters`."""

    coordinates: Coordinates
    design: Design | None
    geometry: Geometry
    seed: int
    rows: Array | None = field(default=None, kw_only=True)
    """If given, the likelihood is that of these rows alone."""
    exempt: Exempt = field(default_factory=Exempt, kw_only=True)

    @property
    def scaled(self) -> Array:
        """Idle columns count as they did, unless no others are left."""
        scaled = self.coordinates.scaled
        return np.asarray(scaled & self.exempt.remaining(scaled).any())

    @property
    def plain(self) -> Self:
        """These problems without exemptions."""
        return replace(self, exempt=Exempt())

    def log_prior(self, held: Array) -> float:
        return self.coordinates.held_log_prior(held)

    def likelihood(self, held: Array) -> Likelihood:
        return self.coordinates.tapes.likelihood(self.coordinates.held_values(held))

    def problem(self, held: Array) -> Problem:
        predictor = self.design(held) if self.design else expanded(self.coordinates, held)
        problem = self.geometry.problem(predictor, self.likelihood(held), self.seed)
        return self.exempt.problem(problem if self.rows is None else problem.take(self.rows))

    def _sigmas(self, held: Array) -> Array:
        pairs = self.coordinates.tapes.shapes(self.coordinates.held_values(held))
        return np.concatenate([np.ravel(shapes[0]) for _, shapes in pairs], dtype=float)

    def noise(self, held: Array) -> float:
        return float(self._sigmas(held)[0])

    @cached_property
    def noise_only(self) -> bool:
        initial = self.coordinates.initial
        if not (self.design and self.design.is_fixed) or initial.size > 1:
            return False
        likelihood = self.likelihood(initial)
        if initial.size == 0:
            return likelihood.quadratic
        if not all(isinstance(block.family, Normal) for block in likelihood.blocks):
            return False
        ratio = self._sigmas(initial + _NUDGE) / self._sigmas(initial)
        return bool(np.allclose(ratio, ratio[0], rtol=_ALIKE, atol=0))

    def changed(self, flat_widths: Values, basis: Array | None = None) -> Self:
        basis = self.coordinates.basis if basis is None else basis
        coordinates = self.coordinates.changed(flat_widths, basis)
        return replace(self, coordinates=coordinates, design=design_of(coordinates))

    def identified(self, held: Array) -> Self:
        """These problems, with fitted variables that the data confound split by their priors."""
        coordinates, count = self.coordinates, len(self.coordinates.basis)
        if count <= 1:
            return self
        problem = self.problem(held)
        point = np.random.default_rng(0).uniform(-1, 1, count + problem.predictor.n_shrunk)
        # At a symmetric start, columns of a curve can be alike that are so nowhere else.
        at = np.split(point * (0.0 if problem.affine else _OFF_CENTER), [count])
        if not np.isfinite(problem.likelihood.loglik(problem.predictor(*at))):
            at = np.split(0 * point, [count])
        jacobian = problem.predictor.jacobian(*at)
        root = problem.likelihood.root(problem.predictor(*at))
        columns = matrices.scale_rows(root, jacobian.fitted)
        if jacobian.information is not None:
            columns = np.vstack([columns, jacobian.fitted])
        norms = np.linalg.norm(columns, axis=0)
        norms[norms == 0] = 1.0
        triangle = np.linalg.qr(columns / norms, mode="r")
        null = linalg.null_space(triangle, _COLLINEAR) / norms[:, None]
        if null.size == 0:
            return self
        widths = np.ones(count)
        for name, part in coordinates.fitted_slices.items():
            if name in coordinates.null or coordinates.priors[name].flat:
                widths[part] = _FLAT_WIDTH * norms.max() / norms[part].min()
        involved = np.abs(null * norms[:, None]).max(axis=1) > _COLLINEAR
        shared = linalg.null_space((null / widths[:, None] ** 2)[involved].T, 0.0)
        basis = np.hstack([np.eye(count)[:, ~involved], np.eye(count)[:, involved] @ shared])
        return self.changed(coordinates.flat_widths, basis)

    def with_flat_metric(self, held: Array) -> Self:
        """These problems, with one row's worth, the variance ``n / H_jj``, for each flat prior."""
        coordinates = self.coordinates
        flat = {n: at for n, at in coordinates.shrunk_slices.items() if coordinates.priors[n].flat}
        if not flat:
            return self
        problem = (self.changed({}) if coordinates.flat_widths else self).plain.problem(held)
        widths = np.sqrt(problem.likelihood.rows / problem.start.information.diagonal)
        widths = np.where(np.isfinite(widths), widths, 1.0)
        changed, factors = {name: widths[part] for name, part in flat.items()}, np.ones(widths.size)
        for name, part in flat.items():
            factors[part] = coordinates.flat_widths.get(name, 1.0) / changed[name]
        return replace(self.changed(changed), exempt=self.exempt.rescaled(factors))
