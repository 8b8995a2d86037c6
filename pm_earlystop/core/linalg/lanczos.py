"""Functions of a matrix from products with it alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .matrices import TINY, Array
from .spectrum import RANK_TOLERANCE, Components

BASIS_BUDGET = 40_000_000  # Most entries of the Krylov bases held at one time: 320 MB.
_SOLVED = 1e-7  # The relative residual at which a filter's error is far below the noise.
_INSIDE = 1e-6  # The share of a vector that may lie outside a space, as the last residual does.
_EXHAUSTED = 1e-14  # The one at which the Krylov space has nothing left to add.
_LEAST_STEPS = 15  # Filters look beyond the horizon too, so a quick solve is not enough.


@dataclass(frozen=True)
class Ritz(Components):
    """Components in Ritz vectors: the rows of ``rotation`` times a Krylov ``basis``."""

    rotation: Array
    basis: Array

    @classmethod
    def of(cls, values: Array, coefficients: Array, rotation: Array, basis: Array) -> Self:
        return cls(values, coefficients, lambda each: each @ rotation @ basis, rotation, basis)

    def of_another(self, vector: Array) -> Ritz | None:
        """The components of ``vector``, if it lies in the same space."""
        coefficients = self.rotation @ (self.basis @ vector)
        inside = np.linalg.norm(vector - self.expand(coefficients)) <= _INSIDE * np.linalg.norm(
            vector
        )
        return Ritz.of(self.values, coefficients, self.rotation, self.basis) if inside else None

    def positive(self) -> Ritz:
        """The components outside the null space."""
        kept = self.values > 0
        return Ritz.of(self.values[kept], self.coefficients[kept], self.rotation[kept], self.basis)


def lanczos(
    multiply: Callable[[Array], Array], vectors: Array, steps: int, horizon: float
) -> list[Ritz]:
    """Ritz decompositions of several vectors at once, with full reorthogonalisation.

    It ends early once ``(H + 1/horizon) x = v`` is solved for every vector.
    """
    count, size = vectors.shape
    norms = np.linalg.norm(vectors, axis=1)
    basis = np.empty((count, steps, size))
    alphas, betas = np.zeros((2, count, steps))
    current = vectors / np.maximum(norms, TINY)[:, None]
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
        if residual.max() < _SOLVED and (step >= _LEAST_STEPS or residual.max() < _EXHAUSTED):
            break
        current = moved * np.where(beta > 0, 1 / np.maximum(beta, TINY), 0.0)[:, None]
    return list(
        map(_ritz, alphas[:, : step + 1], betas[:, :step], norms, basis[:, : step + 1], strict=True)
    )


def rational_lanczos(
    multiply: Callable[[Array], Array], solves: Sequence[Callable[[Array], Array]], vector: Array
) -> Ritz:
    """The same for one vector, in the space that it reaches by ``solves`` with shifted matrices."""
    norm, basis, size = np.linalg.norm(vector), np.empty((len(solves) + 1, vector.size)), 1
    basis[0] = vector / max(norm, TINY)
    for solve in solves:
        moved, used = solve(basis[size - 1]), basis[:size]
        before = np.linalg.norm(moved)
        for _ in range(2):
            moved = moved - used @ moved @ used
        if (left := np.linalg.norm(moved)) > RANK_TOLERANCE * before:
            basis[size], size = moved / left, size + 1
    return _of_projection(basis[:size] @ multiply(basis[:size]).T, float(norm), basis[:size])


def _ritz(alphas: Array, betas: Array, norm: float, basis: Array) -> Ritz:
    return _of_projection(np.diag(alphas) + np.diag(betas, -1), norm, basis)


def _of_projection(matrix: Array, norm: float, basis: Array) -> Ritz:
    values, rotation = np.linalg.eigh(matrix)
    values = np.where(values > RANK_TOLERANCE * values[-1], values, 0.0)
    return Ritz.of(values, norm * rotation[0], rotation.T, basis)
