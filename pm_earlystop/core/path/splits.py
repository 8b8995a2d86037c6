"""Stratified, grouped and time-ordered subsets of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ModelError
from ..linalg.matrices import Array
from ..problem.likelihood import Likelihood

_STRATA = 10  # At most, and with at least as many rows in each, so that a tenth can be drawn.


def strata(likelihood: Likelihood) -> Array:
    """A stratum for each row: its class or, for other outcomes, its tenth of the sorted rows."""
    labels, first = [], 0
    for block in likelihood.blocks:
        y = block.y.argmax(axis=-1) if block.family.shape else block.y
        distinct, label = np.unique(y, return_inverse=True)
        bins = int(np.clip(block.rows // _STRATA, 1, _STRATA))
        if not block.family.single_trial and distinct.size > bins:
            label = np.searchsorted(np.sort(y), y) * bins // block.rows
        labels.append(first + label)
        first += int(label.max()) + 1
    return np.concatenate(labels)


def stratified_order(labels: Array, rng: np.random.Generator) -> Array:
    """A random order in which every leading part has about each stratum's share.

    One row of each stratum comes first, so that even the shortest parts hold every class.
    """
    place = np.empty(labels.size)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        place[rows] = (np.arange(rows.size) + rng.random()) / rows.size
        place[rows[0]] = -rng.random()
    return np.argsort(place)


def group_codes(groups: Sequence[Any] | Array, rows: int) -> Array:
    labels = np.ravel(groups).astype(str)
    if labels.size != rows:
        raise ModelError(
            f"groups has {labels.size} labels, but there are {rows} observed rows. Give one "
            "label for each row whose outcome is not missing."
        )
    distinct, codes = np.unique(labels, return_inverse=True)
    if distinct.size < 2:
        raise ModelError("groups has a single label, so no group can be held out.")
    return codes


def split(
    likelihood: Likelihood,
    fraction: float,
    rng: np.random.Generator,
    groups: Sequence[Any] | Array | None = None,
) -> tuple[Array, Array]:
    """Training and test rows, with about ``fraction`` in the second."""
    rows = likelihood.rows
    if groups is None:
        order = stratified_order(strata(likelihood), rng)
        cut = int(np.clip(round((1 - fraction) * rows), 1, rows - 1))
        return np.sort(order[:cut]), np.sort(order[cut:])
    codes = group_codes(groups, rows)
    order = rng.permutation(codes.max() + 1)
    totals = np.cumsum(np.bincount(codes)[order])[:-1]
    held_out = np.isin(codes, order[: np.argmin(np.abs(totals - fraction * rows)) + 1])
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
