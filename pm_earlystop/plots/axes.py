"""Axis scales, applied to the data, since ArviZ has log axes on only one of its backends."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.linalg.matrices import Array


@dataclass(frozen=True)
class Scale:
    """Linear, logarithmic, or with a ``knee``: linear below that size and logarithmic above."""

    log: bool = False
    knee: float | None = None
    whole: bool = False

    def __call__(self, values: Any) -> Array:
        values = np.asarray(values, float)
        values = np.where(np.isfinite(values), values, np.nan)
        if self.knee:
            return np.asarray(np.arcsinh(values / self.knee) / np.log(10))
        return np.log10(np.where(values > 0, values, np.nan)) if self.log else values

    def ticks(self, low: float, high: float) -> tuple[Array, list[str]] | None:
        """Places and labels between two transformed values, or None to leave it to the backend."""
        if not (self.log or self.knee):
            if not self.whole or high - low > 12:
                return None
            values = np.arange(np.ceil(low), high + 1e-9, 1 + (high - low > 7))
            return values, [f"{value:z.0f}" for value in values]
        ends = np.array([low, high])
        ends = self.knee * np.sinh(ends * np.log(10)) if self.knee else 10.0**ends
        smallest = np.floor(np.log10(self.knee or ends[0]))
        powers = np.arange(smallest, np.log10(np.abs(ends).max() + 1e-300) + 1)
        if self.knee:
            decades = 10.0 ** powers[powers >= np.log10(self.knee) - 0.2]
            decades = decades[:: decades.size // (4 if ends[0] < 0 else 7) + 1]
            values = np.concatenate([-decades[::-1], [0.0], decades])
        elif high - low < 0.7:
            step = 10 ** np.floor(np.log10(max(np.ptp(ends), 1e-6 * ends[1]) / 2.5))
            step *= next(each for each in (1, 2, 5, 10) if np.ptp(ends) / (step * each) <= 6)
            values = step * np.arange(np.ceil(ends[0] / step), ends[1] / step + 1)
        else:
            multiples = [1, 2, 5] if high - low < 2 else [1, 3] if high - low < 3 else [1]
            values = np.outer(10.0 ** powers[:: powers.size // 7 + 1], multiples).ravel()
        places = self(values)
        inside = (places >= low - 1e-9) & (places <= high + 1e-9)
        return places[inside], [re.sub(r"e\+?(-?)0?", r"e\1", f"{v:.6g}") for v in values[inside]]


LINEAR, LOG = Scale(), Scale(log=True)


def iteration_scale(iterations: Any) -> Scale:
    return Scale(knee=1.0) if np.max(iterations) > 400 else Scale(whole=True)


def positive_scale(values: Any) -> Scale:
    """A logarithmic scale, unless nothing is positive."""
    return LOG if np.any(np.asarray(values) > 0) else LINEAR
