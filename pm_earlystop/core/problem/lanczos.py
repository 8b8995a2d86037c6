"""The matrix-free route: functions of the information from products with it alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..linalg.matrices import Array
from .curvature import PROBES, RANK_TOLERANCE, Curvature, Filter, Modes

BASIS_BUDGET = 40_000_000
"""Most entries of the Lanczos bases held at one time."""
MAX_STEPS = 120
PROBE_STEPS = 50
_LEAST_STEPS = 15


def lanczos(
    multiply: Callable[[Array], Array], vectors: Array, steps: int, horizon: float
) -> list[Modes]:
    """Ritz decompositions of several vectors at once, with full reorthogonalisation.

    It ends early once ``(H + 1/horizon) x = v`` is solved for every vector.
    """
    count, size = vectors.shape
    norms = np.linalg.norm(vectors, axis=1)
    basis = np.empty((count, steps, size))
    alphas, betas = np.zeros((2, count, steps))
    current = vectors / np.maximum(norms, 1e-300)[:, None]
    pivot, residual, beta = np.ones(count), np.ones(count), np.zeros(count)
    for step in range(steps):
        basis[:, step] = current
        moved = multiply(current)
        alphas[:, step] = np.vecdot(moved, current)
        used = basis[:, : step + 1]
        for _ in range(2):
            moved = moved - np.vecmat(np.matvec(used, moved), used)
        pivot = alphas[:, step] + 1 / horizon - beta**2 / pivot
        beta = np.linalg.norm(moved, axis=1)
        beta[beta <= RANK_TOLERANCE * alphas.max(axis=1)] = 0.0
        betas[:, step] = beta
        residual = np.where(beta > 0, residual * beta / np.abs(pivot), 0.0)
        if residual.max() < 1e-7 and (step >= _LEAST_STEPS or residual.max() < 1e-14):
            break
        current = moved * np.where(beta > 0, 1 / np.maximum(beta, 1e-300), 0.0)[:, None]
    done = step + 1
    return [
        _ritz(alphas[i, :done], betas[i, : done - 1], norms[i], basis[i, :done])
        for i in range(count)
    ]


def _ritz(alphas: Array, betas: Array, norm: float, basis: Array) -> Modes:
    values, rotation = np.linalg.eigh(np.diag(alphas) + np.diag(betas, -1))
    values = np.where(values > RANK_TOLERANCE * values[-1], values, 0.0)
    return Modes(values, norm * rotation[0], _Expansion(rotation.T, basis))


class _Expansion:
    def __init__(self, rotation: Array, basis: Array) -> None:
        self.rotation, self.basis = rotation, basis

    def __call__(self, coefficients: Array) -> Array:
        return np.asarray(coefficients @ self.rotation @ self.basis)


def _positive(modes: Modes) -> Modes:
    kept, expansion = modes.values > 0, modes.expand
    assert isinstance(expansion, _Expansion)
    expand = _Expansion(expansion.rotation[kept], expansion.basis)
    return Modes(modes.values[kept], modes.coefficients[kept], expand)


class Lanczos(Curvature):
    """Ritz values for quadratic forms, and stochastic Lanczos quadrature for traces."""

    def _run(self, vectors: Array, steps: int, horizon: float) -> list[Modes]:
        size = self.information.size
        steps = min(steps, size, max(BASIS_BUDGET // size, 12))
        stride = max(BASIS_BUDGET // (steps * size), 1)
        chunks = (vectors[i : i + stride] for i in range(0, len(vectors), stride))
        return [m for chunk in chunks for m in lanczos(self.information, chunk, steps, horizon)]

    @cached_property
    def _probes(self) -> list[Modes]:
        size = self.information.size
        count = int(np.clip(200_000 // size, 1, PROBES))
        signs = np.random.default_rng(self.seed).choice([-1.0, 1.0], (count, size))
        return [_positive(modes) for modes in self._run(signs, PROBE_STEPS, np.inf)]

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        return np.concatenate([probe.values for probe in self._probes])

    @cached_property
    def counts(self) -> Array:  # type: ignore[override]
        return np.concatenate([p.coefficients**2 for p in self._probes]) / len(self._probes)

    @property
    def rank(self) -> float:
        return min(super().rank, self.information.rows - self.information.n_fitted)

    def modes(self, vector: Array, horizon: float = np.inf) -> Modes:
        return _positive(self._run(vector[None], MAX_STEPS, horizon)[0])

    def apply(self, function: Filter, vectors: Array, horizon: float = np.inf) -> Array:
        def finite(values: Array) -> Array:
            return np.nan_to_num(function(values), posinf=0.0)

        each = [
            self._run(v[None], MAX_STEPS, horizon)[0].apply(finite) for v in np.atleast_2d(vectors)
        ]
        return np.reshape(each, vectors.shape)

    def _filtered_probes(self, function: Filter) -> Array:
        return np.stack([probe.apply(function) for probe in self._probes])
