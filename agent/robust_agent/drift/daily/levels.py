"""One quantity's days in production: whether they have moved to a new level, and whether they are back."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.daily.quantities import Quantity
from robust_agent.drift.daily.swings import (
    KNOWING_STEPS,
    Series,
    Swings,
    contrast,
    dispersion,
    divergence,
    full,
    measure_swings,
)
from robust_agent.drift.daily.tallies import KEPT_DAYS, ROWS, VALUES, Days, Entries, Mean, Tally
from robust_agent.drift.settings import Settings

_LENGTHS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 48, 60, 80, KEPT_DAYS])
"""Of the runs of latest days that are tested."""
_LONGEST_FOR_LOSS, _RECENT_PAST = 48, 84
_ROW_EVIDENCE = 11.5
"""A log-likelihood ratio that a daily look at independent rows reaches less than once a century."""
_DAY_EVIDENCE = 3.5
"""And one that the days of a real loss reach every few years."""
_SUDDEN = (8, 4, 3)
"""So many of a day's deviations need one day, two or three."""
_FEWEST_STEPS, _ENOUGH_DAYS = 3, 14
_BAD_DAY = 1.5
"""Times `min_shift`: what a day is allowed until its swings are known."""
_RARE = 0.15
_MOST_CANDIDATES = 4
_UNDATED_DAYS = 7
"""A reference without timestamps is taken to cover at least so many."""
NEVER = -(2**40)


class Step(msgspec.Struct, frozen=True):
    """An open change, as the days see it."""

    column: int
    home: float
    gap: float
    """It is over when the days are surely nearer to `home` than to `home + gap`."""
    onset: int
    detected: int
    """Days."""
    gross: bool


class Kept(msgspec.Struct):
    columns: list[str]
    tally: Tally
    arrived: Days | None = None
    """Labels, by the latest day that had come when they did."""
    since: int = NEVER
    """Earlier days belong to a level that has passed."""
    breaks: list[int] = []
    """Days on which a change began or ended. The steps across them are no swings."""
    step: Step | None = None
    rows_at_alarm: float = 0.0
    idle: bool = False
    """Nothing is tallied until rows are seen to have weights."""


class Shift(NamedTuple):
    column: int
    before: float
    level: float
    onset: int
    of_reference: bool = False
    """Whether `before` is the reference's level, or the recent past's."""


class Levels:
    """A new level must pass two tests. Its rows must be beyond chance, were they independent, which keeps
    steady traffic quiet. And its days must stand out from other days, which keeps real traffic so.
    """

    def __init__(self, quantity: Quantity, reference: Tally | None, kept: Kept, settings: Settings) -> None:
        self.quantity, self.kept, self._min_shift = quantity, kept, settings.min_shift
        # A rolling reference can learn of more classes than its days were tallied for.
        fits = reference is not None and len(reference.total.T) == VALUES + len(quantity.columns)
        self._reference = reference if reference and fits else Tally.empty(len(quantity.columns))
        self._usual = Mean.of(self._reference.total[0]).level if len(self._reference.days) else None
        self._is_loss = quantity.line.kind == "loss"
        self._lengths = (
            _LENGTHS[: _LENGTHS.searchsorted(_LONGEST_FOR_LOSS) + 1] if self._is_loss else _LENGTHS
        )
        stricter = math.log(settings.false_alarm_rows / Settings().false_alarm_rows)
        self._row_threshold = max(_DAY_EVIDENCE, _ROW_EVIDENCE + stricter) + math.log(len(quantity.columns))
        self._day_threshold = max(_DAY_EVIDENCE / 2, _DAY_EVIDENCE + stricter)

    def add(self, rows: Entries, arrival: Ints) -> None:
        """`arrival` is the latest day that had come with each row."""
        kept = self.kept
        days = kept.tally.add(rows)
        kept.tally.days = kept.tally.days[-KEPT_DAYS:]
        if kept.arrived is not None:
            if np.count_nonzero(rows.times < arrival * DAY):  # Otherwise each came on its own day.
                days = Days.of(rows, 24 * arrival, days.sums.shape[1])
            kept.arrived = (kept.arrived + days)[-KEPT_DAYS:]

    @property
    def weighted(self) -> bool:
        return self.kept.tally.weighted or self._reference.weighted

    @property
    def has_work(self) -> bool:
        """Outcomes, and classes that are all common, need days only where rows have weights."""
        if self._is_loss or self.quantity.name == "score" or self.weighted:
            return True
        return self.quantity.name == "prediction" and (
            self._usual is None or bool(is_rare(self._usual).any())
        )

    @property
    def arrivals(self) -> Days:
        return self.kept.tally.days if self.kept.arrived is None else self.kept.arrived

    def usual(self, column: int) -> float | None:
        """The reference's level, if its days were kept."""
        return None if self._usual is None else float(self._usual[column])

    def deviation(self, level: float, column: int) -> float:
        """A row's."""
        return math.sqrt(max(level * (1 - level), 1e-6) * self._dispersion()[column])

    def new_level(self, *, pinned: bool) -> Shift | None:
        """`pinned`: against the reference too, and not only against the recent past."""
        return next(filter(None, map(self._by_days, self.by_rows(pinned=pinned)[:_MOST_CANDIDATES])), None)

    def by_rows(self, *, pinned: bool) -> list[Shift]:
        """What the rows would show if they were independent, the surest first."""
        if not len(days := self._judged_days()):
            return []
        starts, totals = self._starts(days), days.running()
        latest = totals[-1] - totals[starts]
        if self.kept.arrived is not None:
            # The latest days' labels are a biased part of them if, say, frauds are known first.
            came = self.kept.arrived.running()
            latest = came[-1] - came[self.kept.arrived.numbers.searchsorted(days.numbers[starts])]
        bases = np.empty((1 + pinned, *latest.shape))
        bases[0] = totals[starts] - totals[np.maximum(starts - _RECENT_PAST, 0)]
        bases[1:] = self._reference.total[0]
        now, before, scale = Mean.of(latest), Mean.of(bases), self._dispersion()
        if not (matters := self._matters(before.level, now.level, scale, slice(None))).any():
            return []
        # Of two classes that move as one, the rarer is named.
        evidence = contrast(now, before) / scale * matters * (1 - 1e-3 * before.level)
        surest, found = evidence.max(axis=1), []
        for base, column in zip(*np.nonzero(surest > self._row_threshold), strict=True):
            at = evidence[base, :, column].argmax()
            levels = float(before.level[base, at, column]), float(now.level[at, column])
            found.append(
                (
                    -surest[base, column],
                    Shift(int(column), *levels, int(days.numbers[starts[at]]), bool(base)),
                )
            )
        return [shift for _, shift in sorted(found)]

    def _by_days(self, shift: Shift) -> Shift | None:
        """The run of latest days that bears it out."""
        days, column = self._judged_days(), shift.column
        series, swings = Series.of(days, column), self._swings(column, shift.onset, shift.before)
        starts, side = self._starts(days), np.sign(shift.level - shift.before)
        lengths, ages = len(days) - starts, np.arange(len(days))[::-1]
        latest, variance = swings.weigh(series, ages < lengths[:, None])
        if shift.of_reference:
            past, before = 0 * latest, np.full(len(starts), shift.before)
            doubt = np.full(len(starts), self._doubt(swings))
        else:
            past, doubt = swings.weigh(
                series, (ages >= lengths[:, None]) & (ages < lengths[:, None] + _RECENT_PAST)
            )
            before = past @ series.levels
        level, scale = latest @ series.levels, self._dispersion()[column]
        # A bad spell that has passed is no reason to wake anyone.
        lately = swings.weigh(series, ages < np.maximum(1, lengths // 3)[:, None])[0] @ series.levels
        matters = self._matters(before, level, scale, column) & (
            side * (lately - before) > abs(level - before) / 2
        )
        if self._is_loss and self._usual is not None:
            # Nor is a loss that is no worse than was promised, whatever came before.
            matters &= (
                level - self._usual > self._least(self._usual, level, scale) - 2 * self._doubt(swings) ** 0.5
            )
        # Drift that is no harm in itself must be surer. Its days count for more, to be as quick.
        surer = 2 if swings.surely and not self._is_loss else 1
        threshold = surer * self._day_threshold
        moved = np.vecdot(latest - past, swings.departures(series, before[:, None], surer**0.5))
        evidence = swings.discounted(np.maximum(side * moved, 0) ** 2 / 2 / (variance + doubt), lengths)
        passed = evidence > threshold
        for at in range(min(len(_SUDDEN), len(days))) if swings.steps >= _FEWEST_STEPS else ():
            noise = np.sqrt(swings.variances(series)[-1 - at :] + doubt[at])
            bar = _SUDDEN[at] * math.sqrt(self._day_threshold / _DAY_EVIDENCE) * noise
            passed[at] |= (side * (series.levels[-1 - at :] - before[at]) > bar).all()
        if not (passed & matters).any():
            return None
        # Clipping hides where a large step began.
        at = int(
            np.argmax(
                (level - before) ** 2 / (variance + doubt) * matters * (passed | (evidence > threshold / 2))
            )
        )
        return Shift(column, float(before[at]), float(level[at]), int(days.numbers[starts[at]]))

    def is_gross(self, column: int, deviations: float, onset: int) -> bool:
        """A step of so many of a row's deviations is far beyond the swings of days."""
        usual = Mean.of(self.kept.tally.total[0]).level if self._usual is None else self._usual
        swings = self._swings(column, onset, usual[column])
        if swings.steps < KNOWING_STEPS:
            return abs(deviations) > _BAD_DAY * self._min_shift
        return deviations**2 * swings.row > _SUDDEN[0] ** 2 * swings.surely

    def begin(self, shift: Shift, today: int) -> None:
        column, change, home = shift.column, shift.level - shift.before, shift.before
        if (usual := self.usual(column)) is not None and min(home, shift.level) < usual < max(
            home, shift.level
        ):
            home = usual
        swing = math.sqrt(self._swings(column, shift.onset, home).day)
        least = float(self._least(np.array(home), np.array(shift.level), self._dispersion()[column]))
        gap = math.copysign(min(max(abs(shift.level - home), least), max(2 * least, swing)), change)
        # Days swing more at a higher level, and the blocks would take a good one for the end.
        gross = self.is_gross(column, change / 3 / self.deviation(home, column), shift.onset)
        # A further step is not over until the first one is.
        if (first := self.kept.step) and first.column == column and first.gap * gap > 0:
            home, gap, gross = first.home, first.gap, False
        self.kept.step = Step(column, home, gap, shift.onset, today, gross)

    def mark(self, first: int, last: int, since: int) -> None:
        """The level changed between these days."""
        kept = self.kept
        kept.since, kept.breaks = since, sorted({*kept.breaks, first, last})[-KEPT_DAYS:]

    def level_of(self, step: Step) -> float | None:
        """Over its whole days, but for the latest if they seem to be back."""
        days = self.kept.tally.days.since(step.onset + 1)
        if not len(days):
            return None
        mean = Mean.of(days.running()[1:])
        level, rows = mean.level[:, step.column], mean.rows[:, 0]
        return float(level[np.argmax(rows * (level - step.home - step.gap / 2) * step.gap)])

    def back_since(self, step: Step) -> int | None:
        """The day since which the level has surely been back."""
        days = self.kept.tally.days.since(step.detected + 1)
        if not len(days):
            return None
        series, home = Series.of(days, step.column), np.array(step.home)
        ratios = divergence(series.levels, home + step.gap) - divergence(series.levels, home)
        by_rows = (series.rows * ratios)[::-1].cumsum() / self._dispersion()[step.column]
        if by_rows.max() < self._row_threshold:
            return None
        since = int(days.numbers[-1 - by_rows.argmax()])
        swings = self._swings(step.column, since, step.home)
        ratios = -step.gap * swings.departures(series, step.home + step.gap / 2) / swings.variances(series)
        by_days = ratios[::-1].cumsum() / swings.inflation(np.arange(1, len(days) + 1))
        return since if by_days.max() > _DAY_EVIDENCE else None

    def _judged_days(self) -> Days:
        """Outputs are looked at as a day begins, whose first few rows would hide what the last showed."""
        days = self.kept.tally.days
        if self.kept.arrived is None and len(days) and days.sums[-1, ROWS] < full(days.sums[:, ROWS]) / 4:
            days = days[:-1]
        return days.since(self.kept.since)

    def _starts(self, days: Days) -> Ints:
        lengths = self._lengths[: self._lengths.searchsorted(len(days)) + 1]
        starts: Ints = np.maximum(len(days) - lengths, 0)
        return starts

    def _swings(self, column: int, onset: int, level: float) -> Swings:
        """Before `onset`, if enough days are. The reference's make up for those that production lacks."""
        days, breaks = self.kept.tally.days, np.array(self.kept.breaks, np.int64)
        stretches = 1 + breaks.searchsorted(days.numbers) + (days.numbers >= onset)
        stretches[np.isin(days.numbers, breaks)] = -1
        earlier = self._reference.days[max(0, len(self._reference.days) + len(days) - KEPT_DAYS) :]
        if len(earlier) + days.numbers.searchsorted(onset) >= _ENOUGH_DAYS:
            stretches[days.numbers >= onset] = -1
        parts = [Series.of(earlier, column), Series.of(days, column)]
        series = Series(*map(np.concatenate, zip(*parts, strict=True)))
        stretches = np.concatenate([np.zeros(len(earlier), np.int64), stretches])
        rows = series.rows * (stretches >= 0)
        then = float(rows @ series.levels / rows.sum()) if rows.any() else level
        swings = measure_swings(series, stretches, self.deviation(then, column) ** 2)
        return swings.at(self.deviation(level, column) ** 2)

    def _doubt(self, swings: Swings) -> float:
        """The variance of the reference's level."""
        total, days = self._reference.total[0], self._reference.days
        count = total[ROWS] / days.sums[:, ROWS].mean()
        if not days.numbers.any():
            count = max(_UNDATED_DAYS, total[ROWS] / full(self.kept.tally.days.sums[:, ROWS]))
        return float(swings.inflation(count) * (swings.day / count + swings.row / Mean.of(total).rows[0]))

    def _dispersion(self) -> Floats:
        total = self.kept.tally.total
        return dispersion(total if self.weighted else total + self._reference.total)

    def _matters(self, before: Floats, level: Floats, scale: Floats, columns: int | slice) -> Flags:
        change = level - before
        matters = (change if self._is_loss else np.abs(change)) > self._least(before, level, scale)
        if not self._is_loss and self._reference.seasons is not None:
            low, high = self._reference.seasons[:, columns]
            matters &= np.where(change > 0, level > high, level < low)
        return matters & is_rare(before) if self.quantity.name == "prediction" else matters

    def _least(self, before: Floats, level: Floats, scale: Floats) -> Floats:
        """The least change that matters. A doubling of something rare is few deviations, and much work."""
        deviations = self._min_shift * np.sqrt(np.abs(before * (1 - before)) * scale)
        if self.quantity.name == "score":
            return 2.5 * deviations
        times = 1 + 2.5 * self._min_shift
        if self._is_loss:
            return np.minimum(0.75 * deviations, before * (times - 1))
        grows = (level > before) == (before < 0.5)
        ratio = np.minimum(before, 1 - before) * np.where(grows, times - 1, 1 - 1 / times)
        return np.where(is_rare(before), ratio, 0.75 * deviations)


def is_rare(share: Floats | float) -> Flags:
    """The one class, or all the others."""
    rare: Flags = np.abs(share - 0.5) > 0.5 - _RARE
    return rare
