"""The compiled loops over rows. Importing this module loads numba.

A design is ``(data, indices, pointers, width)``: the arrays of a CSR matrix or, with no
pointers, the flattened rows of a dense one. An observation with several predictors takes that
many consecutive rows of the design.
"""

from typing import Any

import numpy as np
from numba import njit

from ..linalg.matrices import TINY, Array
from .rows import BINOMIAL, GAMMA, HINGE, MULTINOMIAL, NEGATIVE_BINOMIAL, NORMAL, POISSON

_MATH = {"reassoc", "contract", "arcp", "nsz"}
_inline = njit(inline="always", fastmath=_MATH, error_model="numpy")
_compiled = njit(cache=True, nogil=True, fastmath=_MATH, error_model="numpy")


@_inline
def _terms(code: int, y: float, eta: float, shape: float) -> tuple[float, float, float]:
    """The mean, the score, and a curvature that keeps a step from overshooting."""
    if code == NORMAL:
        return eta, (y - eta) * shape, shape
    if code == BINOMIAL:
        mean = shape / (1.0 + np.exp(-eta))
        return mean, y - mean, 0.25 * shape
    if code in (POISSON, NEGATIVE_BINOMIAL, GAMMA):
        mean = np.exp(min(max(eta, -50.0), 50.0))
        damping = (
            1.0
            if code == POISSON
            else shape / (shape + mean)
            if code == NEGATIVE_BINOMIAL
            else shape / mean
        )
        return mean, (y - mean) * damping, max(mean, y) * damping
    shortfall = max(1.0 - y * eta, 0.0)
    if code == HINGE:
        return eta, y * (shortfall > 0), 1.0 / max(shortfall, 1.0)
    return eta, 2.0 * y * shortfall, 2.0


@_inline
def _softmax_terms(y: Array, trials: float, etas: Array, means: Array, scores: Array) -> None:
    top, total = etas.max(), 0.0
    for k in range(etas.size):
        means[k] = np.exp(etas[k] - top)
        total += means[k]
    for k in range(etas.size):
        means[k] *= trials / total
        scores[k] = y[k] - means[k]


@_compiled
def sweep(
    design: Any,
    columns: Array,
    outcomes: Any,
    blocks: Array,
    block: int,
    schedule: Array,
    weights: Any,
    relief: Array,
    clock: Array,
) -> None:
    """One pass of regularised SGD, in time proportional to the non-zeros.

    The weights are ``clock[1] * scaled``, so the prior's pull on all of them is one product.
    ``clock`` is (updates, that factor, the sum of factors, updates averaged), and the sum of the
    averaged weights is ``clock[2] * scaled - lag``. ``columns`` are the fitted coordinates'.
    ``schedule`` is (first rate, decay, power, penalty, the update from which to average).
    """
    data, indices, pointers, width = design
    code, y, shapes, offset = outcomes
    scaled, lag, fitted, fitted_sum = weights
    first_rate, decay, power, penalty, average_from = schedule
    updates, factor, factors, averaged = clock
    count, classes = y.shape
    dense = pointers.size == 0
    etas, means, scores = np.empty(classes), np.empty(classes), np.empty(classes)
    for first in blocks:
        for i in range(first, min(first + block, count)):
            rate = (
                first_rate / (1.0 + decay * updates)
                if power == 1.0
                else first_rate * (1.0 + decay * updates) ** -power
            )
            squares = 0.0
            for k in range(classes):
                row, total, own = i * classes + k, 0.0, 0.0
                if dense:
                    entries = data[row * width : (row + 1) * width]
                    for j in range(width):
                        total += entries[j] * scaled[j]
                        own += entries[j] * entries[j]
                else:
                    for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                        total += data[at] * scaled[np.uint32(indices[at])]
                        own += data[at] * data[at]
                etas[k] = offset[row] + factor * total
                for j in range(fitted.size):
                    etas[k] += columns[row, j] * fitted[j]
                    own += columns[row, j] ** 2
                squares = max(squares, own)
            if code == MULTINOMIAL:
                _softmax_terms(y[i], shapes[i], etas, means, scores)
                bend = 0.5 * shapes[i]
            else:
                _, scores[0], bend = _terms(code, y[i, 0], etas[0], shapes[i])
            step = rate / max(1.0, rate * bend * squares)
            factor /= 1.0 + rate * penalty
            for k in range(classes):
                row, push = i * classes + k, step * scores[k]
                for j in range(fitted.size):
                    fitted[j] += push * columns[row, j]
                push, back = push / factor, rate * relief.size
                if dense:
                    entries = data[row * width : (row + 1) * width]
                    for j in range(width):
                        change = push * entries[j]
                        if back:
                            change += rate * relief[j] * scaled[j] / classes
                        scaled[j] += change
                        lag[j] += change * factors
                elif push or back:
                    for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                        column = np.uint32(indices[at])
                        change = push * data[at]
                        if back:
                            change += rate * relief[column] * scaled[column]
                        scaled[column] += change
                        if factors:
                            lag[column] += change * factors
            updates += 1
            if updates > average_from:
                factors += factor
                averaged += 1
                for j in range(fitted.size):
                    fitted_sum[j] += fitted[j]
            if factor < 1e-4:
                for j in range(scaled.size):
                    lag[j] -= factors * scaled[j]
                    scaled[j] *= factor
                factor, factors = 1.0, 0.0
    clock[0], clock[1], clock[2], clock[3] = updates, factor, factors, averaged


@_inline
def _loss(code: int, y: float, eta: float, mean: float, shape: float) -> float:
    """Minus the log-density, less the terms that do not depend on the predictor."""
    if code == NORMAL:
        return 0.5 * shape * (y - eta) ** 2
    if code == BINOMIAL:
        if abs(eta) < 15:
            return shape * (eta - np.log(mean / shape)) - y * eta
        return shape * (max(eta, 0.0) + np.log1p(np.exp(-abs(eta)))) - y * eta
    if code == POISSON:
        return mean - y * eta
    if code == NEGATIVE_BINOMIAL:
        return (y + shape) * np.log1p(mean / shape) - y * (eta - np.log(shape))
    if code == GAMMA:
        return shape * (eta + y / mean)
    shortfall = max(1.0 - y * eta, 0.0)
    return shortfall if code == HINGE else shortfall * shortfall


@_compiled
def follow(
    design: Any,
    outcomes: Any,
    given_rates: Array,
    floors: Array,
    relative: bool,
    weights: Array,
    information: Array,
    losses: Array,
    clock: Array,
    history: Array,
    predictions: Array,
) -> None:
    """Predict each row, then learn from it, with one learner for each of the ``floors``.

    ``weights`` has a column a learner, and the learner of least recent loss predicts. A
    coordinate's rate is ``given_rates``, or else the inverse of its ``information`` so far.
    ``relative`` floors are multiples of the rate that would fit a typical row at once.
    ``clock`` is (rows, the leader, the sum of row curvatures, rows a bin of ``history``).
    """
    data, indices, pointers, width = design
    code, y, shapes, offset = outcomes
    (count, classes), learners = y.shape, floors.size
    dense, leader = pointers.size == 0, int(clock[1])
    etas, scores, reach = (
        np.empty((learners, classes)),
        np.empty((learners, classes)),
        np.empty(learners),
    )
    means, lowest, sums = np.empty(classes), np.empty(learners), np.empty(learners)
    for i in range(count):
        squares, active = 0.0, 0
        for k in range(classes):
            row = i * classes + k
            low, high = (
                (row * width, (row + 1) * width) if dense else (pointers[row], pointers[row + 1])
            )
            sums[:] = offset[row]
            for at in range(low, high):
                j = at - low if dense else indices[at]
                squares += data[at] * data[at]
                for m in range(learners):
                    sums[m] += data[at] * weights[j, m]
            etas[:, k] = sums
        loss = bend = 0.0
        for m in range(learners):
            if code == MULTINOMIAL:
                _softmax_terms(y[i], shapes[i], etas[m], means, scores[m])
                own, reach[m] = 0.0, 0.5 * shapes[i]
                for k in range(classes):
                    own -= y[i, k] * np.log(means[k] / shapes[i] + TINY)
            else:
                means[0], scores[m, 0], reach[m] = _terms(code, y[i, 0], etas[m, 0], shapes[i])
                own = _loss(code, y[i, 0], etas[m, 0], means[0], shapes[i])
            losses[m] += (own - losses[m]) * 0.002
            if m == leader:
                loss, bend = own, reach[m]
                for k in range(classes):
                    predictions[i, k] = means[k]
        # Confident predictions of a class carry less information than the bound allows for.
        weight = bend
        if code in (BINOMIAL, MULTINOMIAL):
            share = predictions[i].max() / shapes[i]
            weight = shapes[i] * max(share * (1.0 - share), 0.02)
        clock[0] += 1
        clock[2] += bend * squares
        unit = clock[0] / (clock[2] + TINY) if relative else 1.0
        for m in range(learners):
            lowest[m], sums[m] = floors[m] * unit, 0.0
        rates = moved = size = 0.0
        for turn in range(2):
            for k in range(classes):
                row = i * classes + k
                low, high = (
                    (row * width, (row + 1) * width)
                    if dense
                    else (pointers[row], pointers[row + 1])
                )
                for at in range(low, high):
                    j, entry = at - low if dense else indices[at], data[at]
                    if entry == 0:
                        continue
                    if turn == 0:
                        information[j] += weight * entry * entry
                    rate = given_rates[i] if given_rates.size else 1.0 / information[j]
                    if turn == 0:
                        active += 1
                        rates += max(rate, lowest[leader])
                        for m in range(learners):
                            sums[m] += max(rate, lowest[m]) * entry * entry
                    else:
                        for m in range(learners):
                            weights[j, m] += max(rate, lowest[m]) * entry * scores[m, k] * reach[m]
                        moved += (
                            max(rate, lowest[leader]) * entry * scores[leader, k] * reach[leader]
                        ) ** 2
                        size += weights[j, leader] ** 2
            if turn == 0:
                for m in range(learners):
                    reach[m] = 1.0 / max(1.0, reach[m] * sums[m])
        if clock[0] > clock[3] * len(history):
            half = len(history) // 2
            for b in range(half):
                for c in range(history.shape[1]):
                    history[b, c] = history[2 * b + 1, c] + (history[2 * b, c] if c < 6 else 0.0)
            history[half:] = 0.0
            clock[3] *= 2
        entries = history[int((clock[0] - 1) // clock[3])]
        entries[0] += 1
        entries[1] += loss
        entries[2] += rates / max(active, 1)
        entries[3] += lowest[leader]
        entries[4] += np.sqrt(moved / (size + TINY))
        entries[5] += weight * sums[leader] * reach[leader] / len(weights)
        leader = int(np.argmin(losses))
        for j in range(entries.size - 6):
            entries[6 + j] = weights[j, leader]
    clock[1] = leader
