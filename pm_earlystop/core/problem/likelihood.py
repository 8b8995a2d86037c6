"""The observed variables as one function of a flat predictor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..families.base import Family, LogDensity
from ..linalg.matrices import Array, Matrix

_LEAST_TERMS = 10


@dataclass(frozen=True)
class Block:
    """One observed variable. ``y`` may carry a leading axis of replicated data sets."""

    name: str
    family: Family
    y: Array

    @cached_property
    def rows(self) -> int:
        return int(self.y.shape[-1 - len(self.family.shape)])

    @cached_property
    def width(self) -> int:
        return self.family.shape[0] if self.family.shape else 1

    def residuals(self, eta: Array) -> Array:
        """Pearson's."""
        return np.asarray((self.y - self.family.mean(eta)) / np.sqrt(self.family.variance(eta)))


class Likelihood:
    """Blocks laid end to end. Predictors ``eta`` may carry leading axes.

    After the blocks come ``priors`` entries with standard normal priors. They count in the
    log-likelihood, its score and its weights, but in nothing that describes the data.
    """

    def __init__(self, blocks: Iterable[Block], priors: int = 0) -> None:
        self.blocks, self.priors = tuple(blocks), priors
        families = [block.family for block in self.blocks]
        self._edges = np.cumsum([0, *(block.rows * block.width for block in self.blocks)])
        self.data_size = int(self._edges[-1])
        self.size = self.data_size + priors
        self.rows = sum(block.rows for block in self.blocks)
        self.quadratic = all(family.quadratic for family in families)
        self.scalar = not any(family.shape for family in families)
        self.has_chi2 = all(family.has_chi2 for family in families)
        self.has_deviance = all(family.has_deviance for family in families)
        self.has_sampler = all(family.has_sampler for family in families)
        self.single_trial = any(family.single_trial for family in families)
        densities = (block for block in self.blocks if isinstance(block.family, LogDensity))
        self.is_joint = any(block.rows < _LEAST_TERMS for block in densities)
        """Whether some log-density comes whole, or in too few terms to tell their variance."""
        self.expected_chi2 = sum(block.rows * block.family.freedom for block in self.blocks)

    def split(self, eta: Array) -> list[tuple[Block, Array]]:
        """Each block with its part of the predictor, shaped by row."""
        if self.scalar and len(self.blocks) == 1:
            return [(self.blocks[0], eta[..., : self.data_size])]
        batch, parts = eta.shape[:-1], zip(self.blocks, pairwise(self._edges), strict=True)
        return [(b, eta[..., i:j].reshape(*batch, b.rows, *b.family.shape)) for b, (i, j) in parts]

    def _total(self, eta: Array, by_row: Callable[[Block, Array], Array]) -> Any:
        return sum(by_row(block, part).sum(axis=-1) for block, part in self.split(eta))

    def pointwise(self, eta: Array) -> Array:
        return _chain([b.family.log_density(b.y, part) for b, part in self.split(eta)])

    def loglik(self, eta: Array) -> Any:
        kernel = self._total(eta, lambda b, part: b.family.kernel(b.y, part))
        return kernel + self._constant - self.penalty(eta)

    def penalty(self, eta: Array) -> Any:
        """What the priors take from the log-likelihood."""
        return np.sum(eta[..., self.data_size :] ** 2, axis=-1) / 2 if self.priors else 0.0

    @cached_property
    def _constant(self) -> Any:
        constants = (block.family.constant(block.y) for block in self.blocks)
        return sum(each.sum(axis=-1) for each in constants if np.ndim(each))

    def score(self, eta: Array) -> Array:
        scores = [(b, b.family.score(b.y, part)) for b, part in self.split(eta)]
        parts = [s.reshape(*s.shape[:-2], -1) if b.family.shape else s for b, s in scores]
        if self.priors:
            shape = (*parts[0].shape[:-1], self.priors)
            parts.append(np.broadcast_to(-eta[..., self.data_size :], shape))
        return _chain(parts)

    def root(self, eta: Array) -> Matrix:
        """The square root of the Fisher weights: a vector, or block-diagonal for vector rows."""
        roots = [block.family.root(part) for block, part in self.split(eta)]
        roots += [np.ones((*eta.shape[:-1], self.priors))] if self.priors else []
        if self.scalar:
            return _chain(roots)
        squares = [root if root.ndim == 3 else root[:, None, None] for root in roots]
        parts = [
            sparse.bsr_array((np.array(s), np.arange(len(s)), np.arange(len(s) + 1))).tocsr()
            for s in squares
        ]
        return parts[0] if len(parts) == 1 else sparse.block_diag(parts, format="csr")

    def chi2(self, eta: Array) -> Any:
        return self._total(eta, lambda b, e: b.family.chi2(b.y, e)) if self.has_chi2 else np.nan

    @cached_property
    def saturated(self) -> Any:
        if not self.has_deviance:
            return np.nan
        return sum(block.family.saturated(block.y).sum(axis=-1) for block in self.blocks)

    def expected_deviance(self, eta: Array) -> Any:
        return self._total(eta, lambda block, part: block.family.expected_deviance(part))

    def divergence(self, truths: Array, fits: Array) -> Array:
        """The Kullback-Leibler divergence of each fit (columns) from each truth (rows)."""
        pairs = zip(self.split(truths), self.split(fits), strict=True)
        total = sum(block.family.divergence(truth, fit) for (block, truth), (_, fit) in pairs)
        return np.maximum(total, 0.0)

    def with_blocks(self, blocks: Iterable[Block]) -> Likelihood:
        return Likelihood(blocks, self.priors)

    def unrounded(self) -> Likelihood:
        return self.with_blocks(replace(b, family=b.family.unrounded()) for b in self.blocks)

    def simulate(self, eta: Array, rng: np.random.Generator) -> Likelihood:
        """The same families with outcomes drawn at ``eta``."""
        return self.with_blocks(
            replace(b, y=b.family.sample(part, rng)) for b, part in self.split(eta)
        )

    def take(self, rows: Array) -> tuple[Likelihood, Array]:
        """The likelihood of some rows, in increasing order, and their places in the predictor."""
        rows, blocks, places, first = np.sort(rows), [], [], 0
        for block, edge in zip(self.blocks, self._edges, strict=False):
            own = rows[(rows >= first) & (rows < first + block.rows)] - first
            first += block.rows
            if own.size:
                blocks.append(Block(block.name, block.family.take(own), block.y[own]))
                places.append((edge + own[:, None] * block.width + np.arange(block.width)).ravel())
        return self.with_blocks(blocks), np.concatenate(
            [*places, np.r_[self.data_size : self.size]]
        )


def _chain(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
