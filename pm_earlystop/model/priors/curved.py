"""Priors whose metric comes from the curvature of their log-density."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import linalg

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ..graph.graph import Expression, Free, ModelGraph
from ..graph.tape import Dual, Tape
from .prior import Prior, Values

_DENSE_PRIOR_LIMIT = 5000


class Curved(Prior):
    """Any other prior, through the curvature of its log-density. Exact where that is quadratic."""

    elementwise = False

    def __init__(
        self, graph: ModelGraph, free: Free, potentials: Sequence[Expression] = (), mean: Any = None
    ) -> None:
        super().__init__(graph, free, potentials)
        self._null: Array | None = None
        self._latest: tuple[bytes, tuple[Array, Array]] | None = None
        if mean is not None:
            self._locate(mean, [each for each in free.rv.owner.inputs if each is not mean])

    @cached_property
    def _gradient(self) -> Tape:
        gradient = pt.grad(
            pt.add(*self._log_density_terms()), self.unconstrained, disconnected_inputs="ignore"
        )
        return Tape([gradient], [self.unconstrained, *self.graph.inputs])

    def _expand(self, at: Array, values: Values) -> tuple[Array, Array]:
        """The gradient and the precision at ``at``."""
        key = b"".join(
            np.asarray(each).tobytes() for each in (at, *map(values.get, sorted(self.parents)))
        )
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
        gradient = self._gradient.linearize(self._with(seed, duals))[0]
        precision = -matrices.dense(gradient.blocks.get(0, np.zeros((self.size, self.size))))
        return np.ravel(gradient.value), (precision + precision.T) / 2

    def support_point(self, values: Values) -> Array:
        natural = super().support_point(values)
        self._origin = self.forward(natural, values)
        return natural

    def classify(self, values: Values) -> None:
        """Find out whether the prior is Gaussian, and along which directions it is flat."""
        if self._null is not None:
            return
        gradient, precision = self._expand(self._origin, values)
        bend, directions = np.linalg.eigh(precision)
        scale = np.abs(bend).max()
        self._null = directions[:, np.abs(bend) <= 1e-14 * scale]
        step = np.random.default_rng(0).standard_normal(self.size) / np.sqrt(scale or 1.0)
        there = self._expand(self._origin + step.reshape(self.shape), values)[0]
        self.gaussian = np.allclose(there, gradient - precision @ step, 1e-8, 1e-8 * np.sqrt(scale))
        self.flat = self.elementwise = scale == 0
        if self.flat:
            self._null = self._null[:, :0]

    def flat_directions(self, values: Values) -> Array:
        self.classify(values)
        assert self._null is not None
        return self._null

    def widths(self, values: Values) -> Array:
        return np.ones(self.shape)

    def center(self, values: Values) -> Array:
        if self.location is not None:
            return super().center(values)
        if not self.gaussian or self.flat:
            return self._origin
        root, gradient = self.root(values), self._expand(self._origin, values)[0]
        return np.asarray(self._origin + (root @ (root.T @ gradient)).reshape(self.shape))

    def root(self, values: Values) -> Matrix:
        null = self.flat_directions(values)
        if self.flat:
            return super().root(values)
        precision = self._expand(self._origin, values)[1]
        if not self.gaussian:
            bend, directions = np.linalg.eigh(precision)
            precision = directions * np.abs(bend) @ directions.T
        lower = np.linalg.cholesky(precision + np.mean(np.diag(precision)) * null @ null.T)
        root = linalg.solve_triangular(lower, np.eye(self.size), lower=True).T
        return root - null @ (null.T @ root)
