"""Priors whose metric comes from the curvature of their log-density."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.sparse.basic import DenseFromSparse
from scipy import linalg, sparse

from ...core.errors import ModelError
from ...core.linalg import matrices
from ...core.linalg.markov import Whitened
from ...core.linalg.matrices import Array, Matrix
from ..tape.derivatives import Dual
from ..tape.tape import Tape
from .prior import Context, Prior, Values

_DENSE_PRIOR_LIMIT = 5000  # Its precision is dense: 200 MB, and seconds to decompose.
_SPARSE_FROM = 700  # Up to this size a dense root, which gives the whole spectrum, takes a second.
_FLAT = 1e-14  # Of the largest curvature: a smaller one is rounding.
_LINEAR = 1e-8  # How nearly the gradient must be linear for the prior to count as Gaussian.


class Curved(Prior):
    """Any other prior, through the curvature of its log-density. Exact where that is quadratic."""

    elementwise = False

    def __init__(self, context: Context, mean: Any = None) -> None:
        super().__init__(context)
        self._origin = self.forward(self.support, context.values)
        self._null, self._may_be_sparse = np.zeros((self.size, 0)), self.size > _SPARSE_FROM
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

    def _differentiate(self, at: Array, values: Values) -> tuple[Array, Matrix]:
        duals = {name: Dual(value) for name, value in values.items()}
        seed = Dual(at, {0: matrices.diagonal(np.ones(self.size))})
        gradient = self.graph.linearize(self._gradient, self._with(seed, duals))[0]
        hessian = gradient.blocks.get(0, sparse.csr_array((self.size, self.size)))
        return np.ravel(gradient.value), self._stored(-hessian)

    def _stored(self, precision: Matrix) -> Matrix:
        """Symmetric, and sparse only if it is large and has not been found unfit for that."""
        if not (self._may_be_sparse and sparse.issparse(precision)):
            if self.size > _DENSE_PRIOR_LIMIT:
                raise ModelError(
                    f"`{self.name}` has {self.size:,} correlated elements. Above "
                    f"{_DENSE_PRIOR_LIMIT:,}, a prior must be proper and link each element to a "
                    "few others, as a random walk, AR or CAR does. Give any flat start a normal "
                    "prior, or use a coarser basis, such as splines or HSGP."
                )
            precision = matrices.dense(precision)
        return (precision + precision.T) / 2

    def classified(self, values: Values) -> Prior:
        """A copy that knows whether it is Gaussian, and along which directions it is flat."""
        prior = copy(self)
        prior._latest_root = None
        gradient, precision = prior._expand(self._origin, values)
        linear, flat = (max(each, self.graph.least_tolerance) for each in (_LINEAR, _FLAT))
        if not sparse.issparse(precision):
            curvatures, directions = np.linalg.eigh(precision)
            if largest := np.abs(curvatures).max():
                prior._null = directions[:, np.abs(curvatures) <= flat * largest]
        elif largest := abs(precision).max():
            try:
                prior.root(values)
            except np.linalg.LinAlgError:
                prior._may_be_sparse, prior._latest = False, None
                return prior.classified(values)
        step = np.random.default_rng(0).standard_normal(self.size) / np.sqrt(largest or 1.0)
        there = prior._differentiate(self._origin + step.reshape(self.shape), values)[0]
        expected = gradient - precision @ step
        prior.gaussian = np.allclose(there, expected, linear, linear * np.sqrt(largest))
        prior.flat = prior.elementwise = largest == 0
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

    def _root_of(self, precision: Matrix) -> Matrix:
        if sparse.issparse(precision):
            return Whitened.root(sparse.csr_array(precision))
        null = self._null
        if not self.gaussian:
            curvatures, directions = np.linalg.eigh(precision)
            precision = directions * np.abs(curvatures) @ directions.T
        lower = np.linalg.cholesky(precision + np.mean(np.diag(precision)) * null @ null.T)
        root = linalg.solve_triangular(lower, np.eye(self.size), lower=True).T
        return np.asarray(root - null @ (null.T @ root))


class ConditionalAutoregression(Curved):
    """``pm.CAR``, from its parameters, since its log-density decomposes a dense matrix."""

    @cached_property
    def _parameters(self) -> Tape:
        _, neighbors, alpha, tau, _ = self.free.rv.owner.op.dist_params(self.free.rv.owner)
        if neighbors.owner and isinstance(neighbors.owner.op, DenseFromSparse):
            (neighbors,) = neighbors.owner.inputs
        return self.graph.tape([neighbors, alpha, tau])

    def _differentiate(self, at: Array, values: Values) -> tuple[Array, Matrix]:
        neighbors, alpha, tau = self._parameters(self.graph.by_input(values))
        neighbors = sparse.csr_array(neighbors, dtype=float)
        precision = float(tau) * (
            sparse.diags_array(neighbors.sum(axis=0)) - float(alpha) * neighbors
        )
        return precision @ (self.center(values) - at), self._stored(precision)
