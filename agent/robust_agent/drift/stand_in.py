"""Without a reference, recent production takes its place."""

import msgspec
import numpy as np

from robust_agent.drift.norms import Norms, fit_norms
from robust_agent.drift.readings import Lines
from robust_agent.drift.sample import Sample
from robust_agent.drift.settings import Settings
from robust_agent.times import DAY

STAND_IN_ROWS = 500
_RECURRING, _WITHIN = 3, 8 * DAY
"""So many changes, each this soon after the last, are the traffic's own swings."""


class StandIn(msgspec.Struct, frozen=True):
    norms: Norms
    fitted: int
    streak: int
    """The renewals that have come in close succession."""
    first_row: int
    """Of the stand-in before them."""


def fit_stand_in(
    lines: Lines, sample: Sample, latest: int, settings: Settings, previous: StandIn | None
) -> StandIn:
    """From the `latest` rows; or, once changes recur, from all the rows since they began to."""
    now = int(sample.readings.times[-1])
    streak, first_row = 0, sample.end - latest
    if previous is not None and now - previous.fitted <= _WITHIN:
        streak, first_row = previous.streak + 1, previous.first_row
    if streak < _RECURRING and not settings.cadence:
        norms = fit_norms(lines, sample.readings[-latest:], settings, dated=True)
    else:
        rows = sample.evenly(latest if streak < _RECURRING else sample.end - first_row)
        shuffled = rows[np.random.RandomState(0).permutation(len(rows))]
        norms = fit_norms(lines, shuffled, settings, dated=False)
    return StandIn(norms, now, streak, first_row)
