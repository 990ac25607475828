"""What time adds to an interval that is looked at again and again, and whose first verdict is final.

A window's verdict is put right the next day, so it can wait for days to be shown to differ. A trial cannot:
one morning looks the same whether they do or not. So it takes its days for a small sample from the start.
`benchmarks.real_trials` measures what the constants give.
"""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.intervals import ALPHA, t_score, z_score
from robust_agent.metrics.time.allan import Series, Wander

FIRST_DAY = 0.4
"""How far one day may lie from the level, in standard deviations of a row: 14 points of an 85% accuracy."""
_THIN, _THIN_DAY = 50, 3
"""Chance hides nearly any difference between days of so few rows. They may lie so many times as far."""
_LOOKS, _LUCKY_LOOKS = 10, 3
"""The days' noise is new only a few times in a trial, however often the rows' is."""
_LEAST_FREEDOM = 4
_SPELL = 28
"""Days that differ may do so in spells, and a trial that is shorter than this may lie inside one."""
_HINT, _SIGN = 0.6, 1.6
"""That days differ, in standard deviations of chance. Thin days need one less."""
_KNOWN = 1e9
"""Degrees of freedom, where Student's t is allowed for already."""


class Final(NamedTuple):
    z: float
    """The sequence's half-width in standard errors of the rows."""
    alpha: float = ALPHA
    first_day: float = FIRST_DAY
    """0 where the decision is to hold only for the hours that were seen."""

    @np.errstate(all="ignore")
    def wander(self, series: Series, length: int, *, daily: bool, row: float = 1) -> Wander:
        """Of a mean over the latest `length` periods. At `z`, it gives the reach that time adds.

        `row` is one row's variance, in the unit of the series.
        """
        z = z_score(self.alpha / _LOOKS)
        # Days may differ as much as hours do, so the hours of a few days do not average out.
        usual = series.wander(length if daily or not self.first_day else 1)
        variance, unseen = usual.variance, np.zeros_like(usual.variance)
        if daily and self.first_day:
            days = series.earlier + length
            slow, surprise = series.at_worst(length, np.minimum(days / _SPELL, 1), row)
            thin = np.minimum(_THIN * series.chance / row, 1) ** 2
            slow = slow * ((surprise + thin - _HINT) / (_SIGN - _HINT)).clip(0, 1) ** 2
            variance, unseen = (
                np.fmax(variance, slow),
                self._unseen(series.chance / length, slow, days, thin, row),
            )
        squared = np.fmax(variance * t_score(z, np.maximum(usual.freedom, _LEAST_FREEDOM)) ** 2, unseen)
        return Wander(squared / self.z**2, np.full(len(squared), _KNOWN))

    def _unseen(self, chance: Floats, slow: Floats, days: Floats, thin: Floats, row: float) -> Floats:
        """The squared reach of what few days cannot show: they may agree by luck."""
        z = z_score(self.alpha / _LOOKS)
        few = t_score(z, (days - 1) * 2 / 3) ** 2
        # Days that differ much seldom agree as closely as chance, so this falls sooner than Student's t.
        lucky = t_score(z_score(self.alpha / _LUCKY_LOOKS), (days - 1) ** 2 / 8) ** 2
        hidden = np.maximum(lucky + thin * (few - lucky) - self.z**2, 0) * chance
        one_day = (self.first_day * z / z_score(ALPHA / _LOOKS)) ** 2 * row * (1 + _THIN_DAY**2 * thin)
        return np.asarray(np.fmin(np.where(days > 1, hidden + few * slow, np.inf), one_day / days**0.5))
