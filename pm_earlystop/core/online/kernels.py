"""The compiled loops over rows. Importing this module loads numba.

A design is ``(data, indices, pointers, width)``: the arrays of a CSR matrix or, with no
pointers, the flattened rows of a dense one. An observation with several predictors takes that
many consecutive rows of the design.
"""

from typing import Any

import numpy as np
from numba import njit

from ..linalg.matrices import TINY, Array
from . import rows

_ETA_LIMIT = 50.0  # On a log link. It keeps a wild row's mean finite, so that its step is damped.
_LEAST_FACTOR = 1e-4  # The lazy factor is folded into the weights before it costs them four digits.
_SATURATED = 15  # Beyond this logit, the loss cannot be had from the mean without losing digits.
_FORGETTING = 0.002  # Learners are ranked by about their last 500 rows.
_LEAST_VARIANCE = 0.02  # Of a confident prediction, so that rates still fall on easy streams.
_MATH = {"reassoc", "contract", "arcp", "nsz"}
_inline = njit(inline="always", fastmath=_MATH, error_model="numpy")
_compiled = njit(cache=True, nogil=True, fastmath=_MATH, error_model="numpy")


@_inline
def _terms(code: int, y: float, eta: float, shape: float) -> tuple[float, float, float]:
    """The mean, the score, and a curvature that keeps a step from overshooting."""
    if code == rows.NORMAL:
        return eta, (y - eta) * shape, shape
    if code == rows.BINOMIAL:
        mean = shape / (1.0 + np.exp(-eta))
        return mean, y - mean, 0.25 * shape
    if code in (rows.POISSON, rows.NEGATIVE_BINOMIAL, rows.GAMMA):
        mean = np.exp(min(max(eta, -_ETA_LIMIT), _ETA_LIMIT))
        spread = mean if code == rows.GAMMA else shape + mean
        damping = 1.0 if code == rows.POISSON else shape / spread
        return mean, (y - mean) * damping, max(mean, y) * damping
    shortfall = max(1.0 - y * eta, 0.0)
    if code == rows.HINGE:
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
    refunds: Array,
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
            age = 1.0 + decay * updates
            rate = first_rate / age if power == 1.0 else first_rate * age**-power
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
            if code == rows.MULTINOMIAL:
                _softmax_terms(y[i], shapes[i], etas, means, scores)
                curvature = 0.5 * shapes[i]
            else:
                _, scores[0], curvature = _terms(code, y[i, 0], etas[0], shapes[i])
            step = rate / max(1.0, rate * curvature * squares)
            factor /= 1.0 + rate * penalty
            for k in range(classes):
                row, push = i * classes + k, step * scores[k]
                for j in range(fitted.size):
                    fitted[j] += push * columns[row, j]
                push, back = push / factor, rate * refunds.size
                if dense:
                    entries = data[row * width : (row + 1) * width]
                    for j in range(width):
                        change = push * entries[j]
                        if back:
                            change += rate * refunds[j] * scaled[j] / classes
                        scaled[j] += change
                        lag[j] += change * factors
                elif push or back:
                    for at in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                        column = np.uint32(indices[at])
                        change = push * data[at]
                        if back:
                            change += rate * refunds[column] * scaled[column]
                        scaled[column] += change
                        if factors:
                            lag[column] += change * factors
            updates += 1
            if updates > average_from:
                factors += factor
                averaged += 1
                for j in range(fitted.size):
                    fitted_sum[j] += fitted[j]
            if factor < _LEAST_FACTOR:
                for j in range(scaled.size):
                    lag[j] -= factors * scaled[j]
                    scaled[j] *= factor
                factor, factors = 1.0, 0.0
    clock[0], clock[1], clock[2], clock[3] = updates, factor, factors, averaged


@_inline
def _loss(code: int, y: float, eta: float, mean: float, shape: float) -> float:
    """Minus the log-density, less the terms that do not depend on the predictor."""
    if code == rows.NORMAL:
        return 0.5 * shape * (y - eta) ** 2
    if code == rows.BINOMIAL:
        if abs(eta) < _SATURATED:
            return shape * (eta - np.log(mean / shape)) - y * eta
        return shape * (max(eta, 0.0) + np.log1p(np.exp(-abs(eta)))) - y * eta
    if code == rows.POISSON:
        return mean - y * eta
    if code == rows.NEGATIVE_BINOMIAL:
        return (y + shape) * np.log1p(mean / shape) - y * (eta - np.log(shape))
    if code == rows.GAMMA:
        return shape * (eta + y / mean)
    shortfall = max(1.0 - y * eta, 0.0)
    return shortfall if code == rows.HINGE else shortfall * shortfall


@_inline
def _span(pointers: Array, width: int, row: int) -> tuple[int, int]:
    return (pointers[row], pointers[row + 1]) if pointers.size else (row * width, (row + 1) * width)


@_compiled
def follow(
    design: Any,
    outcomes: Any,
    given_rates: Array,
    floors: Array,
    relative: bool,
    learned: Any,
    predictions: Array,
) -> None:
    """Predict each row, then learn from it, with one learner for each of the ``floors``.

    ``weights`` has a column a learner, and the learner of least recent loss predicts. A
    coordinate's rate is ``given_rates``, or else the inverse of its ``information`` so far.
    ``relative`` floors are multiples of the rate that would fit a typical row at once.
    """
    data, indices, pointers, width = design
    code, y, shapes, offset = outcomes
    weights, information, losses, clock, history = learned
    (count, classes), learners = y.shape, floors.size
    dense, leader = pointers.size == 0, int(clock[rows.LEADER])
    etas, scores = np.empty((learners, classes)), np.empty((learners, classes))
    reach = np.empty(learners)
    means, lowest, sums = np.empty(classes), np.empty(learners), np.empty(learners)
    for i in range(count):
        squares, active = 0.0, 0
        for k in range(classes):
            row = i * classes + k
            low, high = _span(pointers, width, row)
            sums[:] = offset[row]
            for at in range(low, high):
                j = at - low if dense else indices[at]
                squares += data[at] * data[at]
                for m in range(learners):
                    sums[m] += data[at] * weights[j, m]
            etas[:, k] = sums
        loss = curvature = 0.0
        for m in range(learners):
            if code == rows.MULTINOMIAL:
                _softmax_terms(y[i], shapes[i], etas[m], means, scores[m])
                own, reach[m] = 0.0, 0.5 * shapes[i]
                for k in range(classes):
                    own -= y[i, k] * np.log(means[k] / shapes[i] + TINY)
            else:
                means[0], scores[m, 0], reach[m] = _terms(code, y[i, 0], etas[m, 0], shapes[i])
                own = _loss(code, y[i, 0], etas[m, 0], means[0], shapes[i])
            losses[m] += (own - losses[m]) * _FORGETTING
            if m == leader:
                loss, curvature = own, reach[m]
                for k in range(classes):
                    predictions[i, k] = means[k]
        # Confident predictions of a class carry less information than the bound allows for.
        weight = curvature
        if code in (rows.BINOMIAL, rows.MULTINOMIAL):
            share = predictions[i].max() / shapes[i]
            weight = shapes[i] * max(share * (1.0 - share), _LEAST_VARIANCE)
        clock[rows.ROWS] += 1
        clock[rows.CURVATURE] += curvature * squares
        unit = clock[rows.ROWS] / (clock[rows.CURVATURE] + TINY) if relative else 1.0
        for m in range(learners):
            lowest[m], sums[m] = floors[m] * unit, 0.0
        rates = moved = size = 0.0
        for turn in range(2):
            for k in range(classes):
                row = i * classes + k
                low, high = _span(pointers, width, row)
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
                        push = entry * scores[leader, k] * reach[leader]
                        moved += (max(rate, lowest[leader]) * push) ** 2
                        size += weights[j, leader] ** 2
            if turn == 0:
                for m in range(learners):
                    reach[m] = 1.0 / max(1.0, reach[m] * sums[m])
        if clock[rows.ROWS] > clock[rows.BIN_ROWS] * len(history):
            half = len(history) // 2
            for b in range(half):
                for c in range(history.shape[1]):
                    earlier = history[2 * b, c] if c < rows.TRACKED else 0.0
                    history[b, c] = history[2 * b + 1, c] + earlier
            history[half:] = 0.0
            clock[rows.BIN_ROWS] *= 2
        entries = history[int((clock[rows.ROWS] - 1) // clock[rows.BIN_ROWS])]
        entries[rows.COUNT] += 1
        entries[rows.LOSS] += loss
        entries[rows.RATE] += rates / max(active, 1)
        entries[rows.FLOOR] += lowest[leader]
        entries[rows.UPDATE] += np.sqrt(moved / (size + TINY))
        entries[rows.FORGETTING] += weight * sums[leader] * reach[leader] / len(weights)
        leader = int(np.argmin(losses))
        for j in range(entries.size - rows.TRACKED):
            entries[rows.TRACKED + j] = weights[j, leader]
    clock[rows.LEADER] = leader
