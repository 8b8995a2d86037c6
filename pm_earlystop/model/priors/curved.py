"""Priors whose metric comes from the curvature of their log-density."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import linalg

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ..tape.derivatives import Dual
from ..tape.tape import Tape
from .prior import Context, Prior, Values

_DENSE_PRIOR_LIMIT = 5000  # Its precision is dense: 200 MB, and seconds to decompose.
_FLAT = 1e-14  # Of the largest curvature: a smaller one is rounding.
_LINEAR = 1e-8  # How nearly the gradient must be linear for the prior to count as Gaussian.


class Curved(Prior):
    """Any other prior, through the curvature of its log-density. Exact where that is quadratic."""

    elementwise = False

    def __init__(self, context: Context, mean: Any = None) -> None:
        super().__init__(context)
        self._origin = self.forward(self.support, context.values)
        self._null = np.zeros((self.size, 0))
        self._latest: tuple[bytes, tuple[Array, Array]] | None = None
        self._latest_root: tuple[Array, Array] | None = None
        if mean is not None:
            self._locate(mean, [each for each in self.free.rv.owner.inputs if each is not mean])

    def median(self, values: Values) -> Array:
        return self.support

    @cached_property
    def _gradient(self) -> Tape:
        log_density = pt.add(*self.log_density_terms)
        gradient = pt.grad(log_density, self.unconstrained, disconnected_inputs="ignore")
        return Tape([gradient], [self.unconstrained, *self.graph.inputs])

    def _expand(self, at: Array, values: Values) -> tuple[Array, Array]:
        """The gradient and the precision at ``at``."""
        parents = (np.asarray(values[name]).tobytes() for name in sorted(self.parents))
        key = b"".join([at.tobytes(), *parents])
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._differentiate(at, values)
        return latest[1]

    def _differentiate(self, at: Array, values: Values) -> tuple[Array, Array]:
        if self.size > _DENSE_PRIOR_LIMIT:
            raise ModelError(
                f"`{self.name}` has {self.size:,} correlated elements, and the limit is "
                f"{_DENSE_PRIOR_LIMIT:,}. Write it with a coarser basis, such as splines or HSGP."
            )
        duals = {name: Dual(value) for name, value in values.items()}
        seed = Dual(at, {0: matrices.diagonal(np.ones(self.size))})
        gradient = self.graph.linearize(self._gradient, self._with(seed, duals))[0]
        precision = -matrices.dense(gradient.blocks.get(0, np.zeros((self.size, self.size))))
        return np.ravel(gradient.value), (precision + precision.T) / 2

    def classified(self, values: Values) -> Prior:
        """A copy that knows whether it is Gaussian, and along which directions it is flat."""
        gradient, precision = self._expand(self._origin, values)
        curvatures, directions = np.linalg.eigh(precision)
        largest = np.abs(curvatures).max()
        step = np.random.default_rng(0).standard_normal(self.size) / np.sqrt(largest or 1.0)
        there = self._differentiate(self._origin + step.reshape(self.shape), values)[0]
        prior = copy(self)
        prior._latest_root = None
        expected = gradient - precision @ step
        linear, flat = (max(each, self.graph.least_tolerance) for each in (_LINEAR, _FLAT))
        prior.gaussian = np.allclose(there, expected, linear, linear * np.sqrt(largest))
        prior.flat = prior.elementwise = largest == 0
        if largest:
            prior._null = directions[:, np.abs(curvatures) <= flat * largest]
        return prior

    def flat_directions(self, values: Values) -> Array:
        return self._null

    def center(self, values: Values) -> Array:
        if self.location is not None:
            return super().center(values)
        if not self.gaussian or self.flat:
            return self._origin
        root, gradient = self.root(values), self._expand(self._origin, values)[0]
        return np.asarray(self._origin + (root @ (root.T @ gradient)).reshape(self.shape))

    def root(self, values: Values) -> Matrix:
        if self.flat:
            return super().root(values)
        precision, latest = self._expand(self._origin, values)[1], self._latest_root
        if latest is None or latest[0] is not precision:
            latest = self._latest_root = precision, self._root_of(precision)
        return latest[1]

    def _root_of(self, precision: Array) -> Array:
        null = self._null
        if not self.gaussian:
            curvatures, directions = np.linalg.eigh(precision)
            precision = directions * np.abs(curvatures) @ directions.T
        lower = np.linalg.cholesky(precision + np.mean(np.diag(precision)) * null @ null.T)
        root = linalg.solve_triangular(lower, np.eye(self.size), lower=True).T
        return np.asarray(root - null @ (null.T @ root))
