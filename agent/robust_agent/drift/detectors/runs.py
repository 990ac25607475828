"""A batch model's runs, told apart by their timestamps."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Ints


class Run(NamedTuple):
    began: int
    latest: int
    """The timestamps of its first and its last row."""
    rows: int


def split_runs(times: Ints, cadence: int, current: Run | None = None, fewest: int = 1) -> tuple[Ints, Run]:
    """The rows at which runs begin, and the run then in progress. These rows may continue `current`.

    A run of at least `fewest` rows ends at a pause of a quarter of the cadence, or after a whole one.
    """
    starts = [] if current else [0]
    began, latest, rows = current or Run(int(times[0]), int(times[0]), 0)
    pauses = np.append(np.flatnonzero(np.abs(np.diff(times, prepend=latest)) >= cadence / 4), len(times))
    start = -rows
    while (earliest := max(0, start + fewest)) < len(times):
        pause = int(pauses[np.searchsorted(pauses, earliest)])
        overdue = times[earliest:pause] >= began + cadence
        end = earliest + int(overdue.argmax()) if overdue.any() else pause
        if end == len(times):
            break
        start, began = end, int(times[end])
        starts.append(start)
    return np.array(starts, np.int64), Run(began, int(times[-1]), len(times) - start)
