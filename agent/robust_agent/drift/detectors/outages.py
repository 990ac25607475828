"""A total outage: an input or an output keeps one value, or has none, for far longer than it used to."""

import math
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import MINUTE
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.recent.habits import HALF_LIFE
from robust_agent.drift.reference.readings import FAULTS
from robust_agent.drift.reference.signals import NEAR_STEPS, PAIRS
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.weighing import Weighed

_PAST_RECORD = 2.5
_FEWEST_ROWS = 100
"""With fewer before a run, the reference says how often a line moves."""
_SORTED_BATCH = 10 * MINUTE
"""A first run that is over sooner may be the start of a sorted batch."""
_MANY_ROWS, _RENEWED = 1000, 90 * MINUTE
"""A number that never repeated in so many rows may still be looked up once an hour."""
_DECAY = math.log(2) / HALF_LIFE


class Runs(msgspec.Struct):
    """The last axis of every array is the line: numbers, categories, then faults."""

    length: Ints
    """Of the run in progress."""
    reported: Ints
    """The row at which the last run to raise an alarm began."""
    records: Floats
    """The two longest runs, as logarithms to which time adds, so that old ones fade."""
    moves: Ints
    marks: Ints
    """The rows and the moves when the line last changed."""
    rows: int = 0


@register
class Outages(Detector):
    """It needs no ranks, so neither an open change nor a wandering input nor a poor reference dulls it."""

    name = "outages"
    relative = True

    class State(msgspec.Struct):
        runs: Runs | None = None

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        stats, encoder = alarms.stats, alarms.stats.encoder
        lines = [*encoder.lines.numbers, *encoder.lines.categories]
        self._topics = [Topic(line.kind, line.signal, "shape") for line in lines]
        self._topics += [Topic(line.kind, line.signal, "missing") for line in encoder.lines.faults]
        size, shape = len(self._topics), ~encoder.having(*FAULTS, "dependence")
        self._watched = np.ones(size, bool)
        self._watched[: len(lines)] = np.bincount(
            encoder.line_numbers, stats.watched.any(axis=0) & shape, len(lines)
        )
        length, moves = np.zeros((2, size), np.int64)
        self._runs = state.runs = state.runs or Runs(
            length, np.full(size, -1), np.full((2, size), -np.inf), moves, np.zeros((2, size), np.int64)
        )
        self._changed: set[Topic] = set()

    def handed_on(self) -> Any:
        return self.state

    def opened(self, topic: Topic) -> None:
        self._changed.add(topic)

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        runs, count = self._runs, len(blocks.rows)
        if self.alarms.stats.encoder.lines.of_labels:
            yield from repeat((), count)
            return
        repeats = blocks.values.repeats
        # Most lines never repeat, and have no runs to follow.
        lines = np.flatnonzero((repeats.any(axis=1) | (runs.length > 0)) & self._watched)
        moved = ~repeats[lines]
        rows = np.arange(1, moved.shape[1] + 1, dtype=np.int32)
        lengths = rows - np.maximum.accumulate(moved * rows, axis=1)
        lengths = np.hstack(
            [runs.length[lines, None], lengths + runs.length[lines, None] * (lengths == rows)]
        )
        moves = runs.moves + BLOCK_ROWS * np.arange(1, count + 1)[:, None]
        moves[:, lines] = (
            runs.moves[lines] + moved.reshape(-1, count, BLOCK_ROWS).sum(axis=2).cumsum(axis=1).T
        )
        clock = _DECAY * np.array(blocks.times[1])
        at_ends = lengths[:, BLOCK_ROWS::BLOCK_ROWS]
        long = (at_ends >= BLOCK_ROWS) & (
            at_ends > _PAST_RECORD * np.exp(runs.records[1, lines, None] - clock)
        )
        start, learned = runs.rows, np.zeros(len(lines), np.int64)
        ends = lengths[:, :-1] * moved

        def learn(place: int, stop: int) -> None:
            line, at = lines[place], learned[place] + np.flatnonzero(ends[place, learned[place] : stop])
            if line >= len(self.alarms.calm) or not self.alarms.restless[line]:  # Its outages are faults.
                at = at[start + at - ends[place, at] != runs.reported[line]]
            records = np.append(runs.records[:, line], np.log(ends[place, at]) + clock[at // BLOCK_ROWS])
            runs.records[:, line], learned[place] = np.sort(records)[:-3:-1], stop

        for block, any_long in enumerate(long.any(axis=0).tolist()):
            runs.rows += BLOCK_ROWS
            leads = []
            for place in np.flatnonzero(long[:, block]).tolist() if any_long else ():
                line, length = int(lines[place]), int(at_ends[place, block])
                if runs.reported[line] != runs.rows - length and self._is_unlikely(
                    line, length, moves[block, line]
                ):
                    learn(place, (block + 1) * BLOCK_ROWS)
                    if length > _PAST_RECORD * math.exp(runs.records[1, line] - clock[block]):
                        runs.reported[line] = runs.rows - length
                        leads.append((line, length))
            yield filter(None, [self._lead(*it, blocks, block) for it in leads]) if leads else ()
            if self._changed:
                marked = [topic in self._changed for topic in self._topics]
                runs.marks[0, marked], runs.marks[1, marked] = runs.rows, moves[block, marked]
                self._changed.clear()
        # Only a run that is longer than the second longest matters.
        with np.errstate(divide="ignore"):
            matters = np.log(ends.max(axis=1)) + clock.max() > runs.records[1, lines]
        for place in np.flatnonzero(matters).tolist():
            learn(place, ends.shape[1])
        runs.length[lines], runs.moves = lengths[:, -1], moves[-1].copy()

    def _is_unlikely(self, line: int, length: int, moves: int) -> bool:
        runs, alarms = self._runs, self.alarms
        rows, (marked_rows, marked_moves) = runs.rows - length, runs.marks[:, line]
        if alarms.young and not alarms.floating and self._may_rest(line):
            return False
        # The cumulative sums find an input that goes missing, unless the reference has dulled them.
        is_routine = (
            line >= len(alarms.calm) and self._topics[line] not in alarms.open and not alarms.restless[line]
        )
        if is_routine and length < _FEWEST_ROWS:
            return False
        if rows - marked_rows >= _FEWEST_ROWS:
            rows, moves = rows - marked_rows, moves - marked_moves
        if rows >= _FEWEST_ROWS:
            rate = max(0, math.sqrt(moves) - 1) ** 2 / rows
        else:
            rate = self._usual_rate(line, length)
        # If two rows agree with some chance, no value has a share above its root.
        return bool(-length * math.log(1 - min(rate, 0.95)) / 2 > alarms.threshold)

    def _may_rest(self, line: int) -> bool:
        """The reference shows a rhythm or a wander, and a value that may last a night or a weekend."""
        stats, count = self.alarms.stats, len(self.alarms.stats.encoder.scales)
        if line >= len(self.alarms.calm):
            missing = self.alarms.members[self._topics[line]][0]
            return bool(stats.mean[missing] and stats.fast[missing] + stats.slow[missing] > 2)
        repeats = line >= count or stats.coarse[3 * count + line]
        return bool(repeats and self.alarms.restless_in_reference[line])

    def _usual_rate(self, line: int, length: int) -> float:
        """At least how often the line moves from row to row, if rows come as they did in the reference."""
        alarms, stats = self.alarms, self.alarms.stats
        if line >= len(alarms.calm) or alarms.settings.cadence or alarms.restless_in_reference[line]:
            return 0
        # A shuffled or thin reference hides runs, but then other lines are seldom as rough as in it.
        is_brief = length + 1 < _FEWEST_ROWS or alarms.age < _SORTED_BATCH
        if not alarms.keeps_pace and (is_brief or alarms.has_other_smooth_line(line)):
            return 0
        if line < len(stats.encoder.scales) and alarms.age > _RENEWED and self._never_repeated(line):
            return 1
        widest = np.ptp(stats.encoder.scales[line].place) if line < len(stats.encoder.scales) else 1
        return float(stats.textures[NEAR_STEPS, line] / max(1e-9, stats.textures[PAIRS, line] * widest**2))

    def _never_repeated(self, line: int) -> bool:
        stats, scales = self.alarms.stats, self.alarms.stats.encoder.scales
        repeats = stats.mean[3 * len(scales) + line] or not scales[line].can_stick.all()
        return stats.rows >= _MANY_ROWS and not repeats

    def _is_at_rest(self, line: int, length: int, blocks: Weighed, block: int) -> bool:
        """The value is the usual one of a line that has long spells, as zero is for rain."""
        if self._runs.records[1, line] - _DECAY * blocks.times[1][block] < math.log(2 * BLOCK_ROWS):
            return False
        past, weights = blocks.values.sample.between(0, self.alarms.rows + int(blocks.rows[block]))
        values = np.vstack([past.numbers, past.codes])[line]
        return bool(
            weights[values == values[-1]].sum() - length > max(_FEWEST_ROWS, weights.sum() - length) / 3
        )

    def _lead(self, line: int, length: int, blocks: Weighed, block: int) -> Lead | None:
        if (
            line < len(self.alarms.calm)
            and self.alarms.restless[line]
            and self._is_at_rest(line, length, blocks, block)
        ):
            return None
        rows = length + 1
        if self.alarms.settings.cadence:
            rows = rows // BLOCK_ROWS * int(blocks.rows[block])
        topic, means = self._topics[line], blocks.means[block]
        # Rows of an unseen category count in no share.
        for unseen in self.alarms.members.get(topic._replace(aspect="unseen"), ()):
            if topic.aspect == "shape" and means[unseen] * self.alarms.stats.deviation[unseen] > 0.5:
                return Lead(unseen, 0, float(means[unseen]), rows)
        return self.alarms.strongest(topic, means, rows, stuck=True)
