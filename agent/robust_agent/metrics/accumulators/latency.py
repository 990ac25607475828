"""A mergeable sketch of latencies: counts by value, rounded to three significant digits (within 0.5%)."""

import math

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.metrics.accumulators.tally import Tally, tally

_SHORTEST_DECADE = -9
_LONGEST = 1e9


def as_kept(seconds: Floats) -> Floats:
    return seconds.clip(0, _LONGEST).astype(np.float32).astype(np.float64)


def log_seconds(seconds: Floats) -> Floats:
    return np.log10(np.maximum(as_kept(seconds), 10.0**_SHORTEST_DECADE))


def sketch(logs: Floats, weights: Floats | None) -> Tally:
    decade = np.floor(logs)
    digits = np.rint(10 ** (logs - decade + 2))
    return tally(((decade - _SHORTEST_DECADE) * 900 + digits - 100).astype(np.uint16), None, weights)


def at_rank(latencies: Tally, rank: float) -> float:
    """The shortest that, with the shorter ones, weighs `rank`; NaN past the longest."""
    place = np.searchsorted(latencies.counts.cumsum(), rank * (1 - 1e-12))  # sums of weights are rounded
    if place == len(latencies.keys):
        return math.nan
    key = int(latencies.keys[place])
    decade, digits = divmod(key, 900)
    return float(f"{digits + 100}e{decade + _SHORTEST_DECADE - 2}") if key else 0.0
