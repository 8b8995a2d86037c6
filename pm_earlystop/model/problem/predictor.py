"""The model's own predictor, evaluated and differentiated on its graph."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.problem.predictors import Jacobian, Predictor
from ..priors.frame import Frame
from ..tape.derivatives import Dual, check_dense_size
from ..tape.duals import block_of, linearize
from .coordinates import Coordinates

_SMALL_OPERATOR = 600  # With up to this many columns it is quicker as a matrix, to factorise,
_SHORT_OPERATOR = 4800  # as long as it has no more rows than this.
_ROUNDING = 1e-13  # Of its diagonal: a Hessian that is no more indefinite than this is not.


class GraphPredictor(Predictor):
    """The model's own predictor at given held values, evaluated on its graph."""

    def __init__(self, coordinates: Coordinates, frame: Frame) -> None:
        self.coordinates, self.frame = coordinates, frame
        self.n_fitted, self.n_shrunk = coordinates.basis.shape[1], coordinates.scaled.size

    @cached_property
    def _seeds(self) -> dict[str, Matrix]:
        """The roots, but the identity for a large dense one, which is cheaper to apply last."""
        return {
            name: matrices.diagonal(np.ones(root.shape[0])) if _is_large_and_dense(root) else root
            for name, root in self.frame.roots.items()
        }

    def __call__(self, fitted: Array, position: Array) -> Array:
        if position.ndim == 2:
            return np.stack([self(*pair) for pair in zip(fitted, position, strict=True)])
        values = self.frame.values(self.coordinates.whites(fitted, position))
        return self.coordinates.tapes.eta(values)

    def jacobian(self, fitted: Array, position: Array) -> Jacobian:
        return self.expand(fitted, position)[1]

    def fitted_jacobian(self, fitted: Array, position: Array) -> Jacobian:
        return self.expand(fitted, position, shrunk=False)[1]

    def expand(self, fitted: Array, position: Array, shrunk: bool = True) -> tuple[Array, Jacobian]:
        """The predictor and its Jacobian, with or without the ``shrunk`` columns."""
        tapes, whites = self.coordinates.tapes, self.coordinates.whites(fitted, position)
        names = self._seeds if shrunk else self.coordinates.fitted_slices
        duals = self.frame.duals(whites, {name: self._seeds[name] for name in names})
        inputs = tapes.variables.graph.by_input(duals)
        outputs = linearize(tapes.predictors, inputs)
        eta = tapes.flattened(each.value for each in outputs)
        jacobian = self._arranged(outputs, shrunk)
        if not (densities := tapes.variables.densities):
            return eta, jacobian
        moving = self._whole([duals[name] for name in tapes.moving], shrunk)
        check_dense_size(moving.shape[1], moving.shape[1])
        hessian = matrices.product(
            moving.T, self._whole(linearize(tapes.gradients, inputs), shrunk)
        )
        pairs = zip(tapes.variables.outcomes, outputs, strict=True)
        scores = self._whole([output for outcome, output in pairs if outcome in densities], shrunk)
        return eta, replace(
            jacobian, information=positive_information(matrices.dense(hessian), scores)
        )

    def _arranged(self, outputs: list[Dual], with_shrunk: bool) -> Jacobian:
        coordinates, roots = self.coordinates, self.frame.roots
        names = roots if with_shrunk else coordinates.fitted_slices
        blocks = {name: block_of(outputs, name, self._seeds[name].shape[1]) for name in names}
        for name in (each for each in names if self._seeds[each] is not roots[each]):
            blocks[name] = matrices.product(blocks[name], roots[name])
        shrunk = [
            _columns(blocks[name], slice(part.stop - part.start))
            for name, part in coordinates.shrunk_slices.items()
            if with_shrunk
        ]
        rows = sum(np.size(each.value) for each in outputs)
        check_dense_size(rows, len(coordinates.basis))
        fitted = [
            matrices.dense(_columns(blocks[name], slice(part.start - part.stop, None)))
            for name, part in coordinates.fitted_slices.items()
        ]
        whole = np.dot(np.hstack([np.zeros((rows, 0)), *fitted]), coordinates.basis)
        joined = matrices.join(shrunk or [np.zeros((rows, 0))], 1)
        small = joined.shape[1] <= _SMALL_OPERATOR and rows <= _SHORT_OPERATOR
        if small and matrices.is_operator(joined):
            joined = matrices.dense(joined)
        return Jacobian(whole, joined)

    def _whole(self, outputs: list[Dual], with_shrunk: bool) -> Matrix:
        jacobian = self._arranged(outputs, with_shrunk)
        return matrices.join([jacobian.fitted, jacobian.shrunk], 1)


def positive_information(hessian: Array, scores: Matrix) -> Array:
    """The observed information with its eigenvalues made positive.

    Where the log-density is piecewise linear and has none, the scores' outer product stands in.
    """
    straight = np.diag(hessian) == 0
    if not np.isfinite(hessian).all() or (
        straight.any() and matrices.column_squares(scores)[straight].any()
    ):
        return matrices.dense(matrices.product(scores.T, scores))
    scale = np.where(straight, 1.0, np.sqrt(np.abs(np.diag(hessian))))
    information = -(hessian + hessian.T) / 2
    unit = information / np.outer(scale, scale)
    # Cholesky's test costs a tenth of the eigenvalues, and usually passes.
    if linalg.lapack.dpotrf(unit + _ROUNDING * np.eye(len(unit)))[1] == 0:
        return np.asarray(information)
    values, vectors = np.linalg.eigh(unit)
    return np.asarray(vectors * np.abs(values) @ vectors.T * np.outer(scale, scale))


def _is_large_and_dense(root: Matrix) -> bool:
    return not sparse.issparse(root) and root.shape[0] > matrices.SMALL_SIDE


def _columns(block: Matrix, part: slice) -> Matrix:
    return matrices.take_columns(block, np.arange(block.shape[1])[part])
