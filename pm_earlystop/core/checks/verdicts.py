"""Judging stops with posterior draws in the place of the truth."""

from dataclasses import dataclass

import numpy as np

from ..linalg.matrices import TINY, Array

BAND = 0.89
TOLERATED = 1.25
"""A stop is poor under a draw when its loss is above this multiple of that draw's least loss."""
CONVINCED = 0.8


@dataclass(frozen=True)
class Judgement:
    regret: float
    regret_mcse: float
    excess: float
    share_poor: float
    verdict: str


def error_curve(losses: Array) -> dict[str, Array]:
    """The mean and band of the losses, which have a row a draw and a column an iterate."""
    lower, upper = np.quantile(losses, [(1 - BAND) / 2, (1 + BAND) / 2], axis=0)
    return {"mean": losses.mean(axis=0), "lower": lower, "upper": upper}


def judge(losses: Array, column: int, effective_draws: float) -> Judgement:
    """Judge the iterate in ``column``."""
    mean = losses.mean(axis=0)
    best = int(np.argmin(mean))
    least = max(mean[best], TINY)
    regret = max(mean[column], TINY) / least
    error = np.std(losses[:, column] - regret * losses[:, best]) / least / np.sqrt(effective_draws)
    poor = losses[:, column] > TOLERATED * losses.min(axis=1) + 1e-12
    verdict = "ok"
    # With one or two parameters, each draw has an iterate of almost no loss: all stops look poor.
    if poor.mean() > CONVINCED and regret > 1.1:
        verdict = "early" if np.mean(losses[poor].argmin(axis=1) > column) > 0.5 else "late"
    return Judgement(regret, error, mean[column] - mean[best], poor.mean(), verdict)
