"""The levels at which results are stated and judged."""

from statistics import NormalDist

ONE_SD = NormalDist().cdf(1)  # The level of the quantile that lies one sd above a normal's mean.
BAND = 0.89  # The probability of every interval, as in ArviZ.
BAND_LEVELS = ((1 - BAND) / 2, (1 + BAND) / 2)
TOLERATED = 1.25  # A stop is poor under a draw when its loss is above this multiple of the least.
CONVINCED = 0.8  # The share of draws under which it must be poor: few good stops are then flagged.
OFF_PATH, NOTABLE_EXCESS = 2.0, 5.0  # No iterate is good if the best loses this ratio, and nats.
COSTLY = 3.0  # Nats of expected excess from which that multiple is poor on average too.
LEAST_REGRET = 1.1  # With one or two parameters, each draw has an iterate of almost no loss.
