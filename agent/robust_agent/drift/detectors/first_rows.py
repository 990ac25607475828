"""Gross faults in a stream's first rows, which would otherwise be learned as its ways.

The other detectors wait until they know how the traffic moves. A number whose successive rows are unrelated
needs no such wait: it follows neither the weather nor the clock.
"""

from collections.abc import Iterable, Iterator
from itertools import repeat

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead
from robust_agent.drift.reference.cells import cut, place_scores
from robust_agent.drift.reference.rolling import ROLLING_ROWS
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.weighing import Weighed

_AFTER, _BEFORE = 50, 100
_GROSS = 0.37
"""How far from even the chance is that a later row lies beyond an earlier one, after a step of 1.6 deviations
or a factor of 5. Between 50 unchanged rows and 50 more, it is over 6 standard errors."""
_HALF_A_CYCLE, _BEYOND_A_CYCLE = 10 * HOUR, 0.46
"""Over so long, a day's rhythm looks like a step, so one must reach 2.5 deviations."""
_SHARP = 1.25
_UNRELATED = 0.35
"""The most that successive ranks may correlate."""
_NARROW = 0.2
"""Of the reference's rows, the share that lies within production's middle 80%."""
_CYCLE = 2 * DAY


@register
class FirstRows(Detector):
    name = "first rows"
    relative = True

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        alarms, sample = self.alarms, blocks.values.sample
        is_undated = not (alarms.floating or alarms.stats.dated or alarms.stats.encoder.lines.of_labels)
        if not (alarms.floating or is_undated):
            yield from repeat((), len(blocks.rows))
            return
        for _ in blocks.rows:
            end = alarms.rows + BLOCK_ROWS
            if alarms.settings.cadence or end < 2 * _AFTER + BLOCK_ROWS:
                yield ()
            elif alarms.floating and end <= ROLLING_ROWS + 2 * _BEFORE:
                yield list(self._stepped(sample, end))
            elif is_undated and HOUR <= alarms.age < _CYCLE and _is_due(end // BLOCK_ROWS):
                yield list(self._narrowed(sample, end))
            else:
                yield ()

    def _stepped(self, sample: Sample, end: int) -> Iterator[Lead]:
        """With no reference."""
        stop = int(sample.rows.searchsorted(end))
        latest = sample.readings[max(0, stop - _BEFORE - BLOCK_ROWS - _AFTER) : stop]
        least = _GROSS if np.ptp(latest.times) < _HALF_A_CYCLE else _BEYOND_A_CYCLE
        for line, values in self._unchanged(latest.numbers):
            before, after = values[: -BLOCK_ROWS - _AFTER], values[-_AFTER:]
            sizes = np.abs(values / 2 - np.median(values[-2 * _AFTER - BLOCK_ROWS :] / 2))
            moved = _rows_since_step(values, least)
            rows = moved or _rows_since_step(sizes, _GROSS)
            if rows and _are_unrelated(_ranks(before)) and _are_unrelated(_ranks(after)):
                yield self._lead(line, values[-rows:], rows, of_spread=not moved)

    def _narrowed(self, sample: Sample, end: int) -> Iterator[Lead]:
        """Against an undated reference. No daily cycle stays so long among so few of its values."""
        from scipy.special import ndtr

        for line, values in self._unchanged(sample.between(0, end)[0].numbers):
            scale, ends = self.alarms.stats.encoder.scales[line], np.quantile(values, [0.1, 0.9])
            if not scale.can_stick.all() or not scale.edges[0] < ends.mean() < scale.edges[-1]:
                continue
            low, high = ndtr(place_scores(scale, ends))
            if high - low < min(_NARROW, self.alarms.age / _CYCLE) and _are_unrelated(_ranks(values)):
                yield self._lead(line, values, end, of_spread=True)

    def _unchanged(self, numbers: Floats) -> Iterator[tuple[int, Floats]]:
        """Each line that has no change open and mostly has values, and those."""
        alarms = self.alarms
        for line, values in enumerate(numbers):
            finite = np.isfinite(values)
            is_watched = alarms.stats.watched[:, [line, len(numbers) + line]].all()
            if is_watched and alarms.calm[line] and finite.mean() > 0.8:
                yield line, values[finite]

    def _lead(self, line: int, values: Floats, rows: int, *, of_spread: bool) -> Lead:
        stats = self.alarms.stats
        scale, signal = stats.encoder.scales[line], line + of_spread * len(stats.encoder.scales)
        scores = (scale.spread if of_spread else scale.place).take(cut(values, scale.edges))
        level = float((scores.mean() - stats.mean[signal]) / stats.deviation[signal])
        return Lead(signal, int(level < 0), level, rows)


def _is_due(blocks: int) -> bool:
    """Four times in each doubling."""
    return blocks % (1 << max(0, blocks.bit_length() - 3)) == 0


def _ranks(values: Floats, among: Floats | None = None) -> Floats:
    """From 0 to 1. Equal values count by half."""
    ordered = np.sort(values if among is None else among)
    ranks: Floats = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(ordered) / 2
    return ranks


def _rows_since_step(values: Floats, least: float) -> int:
    """Or zero. It lies in the block before the last rows."""
    before = values[: -BLOCK_ROWS - _AFTER]
    if len(before) < _AFTER or abs(_ranks(values[-_AFTER:], before).mean() - 0.5) < least:
        return 0
    ranks, counts = _ranks(values) - 0.5, np.arange(_AFTER, _AFTER + BLOCK_ROWS + 1)
    fits = ranks[::-1].cumsum()[counts - 1] ** 2 * len(values) / (counts * (len(values) - counts))
    rows, slope = int(counts[fits.argmax()]), np.arange(len(values)) - (len(values) - 1) / 2
    # The flank of a cycle is better fitted by a slope, and shows little between neighbouring blocks.
    near = _ranks(values[-rows:][:BLOCK_ROWS], values[:-rows][-BLOCK_ROWS:]).mean()
    return rows * bool(
        fits.max() > _SHARP * (ranks @ slope) ** 2 / (slope @ slope) and abs(near - 0.5) > _GROSS
    )


def _are_unrelated(ranks: Floats) -> bool:
    """By von Neumann's ratio, in the latest rows, of which a sample has every one."""
    return bool(np.mean(np.diff(ranks[-_BEFORE:]) ** 2) > 2 * (1 - _UNRELATED) * ranks.var() > 0)
