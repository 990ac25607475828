"""Sudden change against the recent past, by one of river's detectors."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.recent.breaks import LEAD_IN, Breaks
from robust_agent.drift.recent.habits import FEWEST, Habits
from robust_agent.drift.recent.limits import SUDDEN, Limits, Review
from robust_agent.drift.recent.series import Series, units
from robust_agent.drift.recent.window import GRAINS, HISTORY, REACH, WIDTHS, Step, Window
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import RATES
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.weighing import Weighed

_MOST_BLOCKS = 16
_PATIENCE = 8
"""Pools for which a contrast past its limit waits for river's detector to agree."""
_LONGEST_GAP = 7 * DAY


class Past(msgspec.Struct):
    """What outlives a rolling reference."""

    units: Floats
    habits: Habits
    pool_blocks: int = 0
    """river takes one number at a time, so it reads the means of pools of so many blocks."""
    blocks: int = 0
    span: int = 0
    """Of the blocks since that number was last reviewed."""
    pools: int = 0
    last: int = 0
    reviewed: int = 0


class Progress(msgspec.Struct):
    end: int
    """The row at which the last pool ended."""
    origin: Scores
    """By series, while its change is open: the level before the last step."""
    review: Review | None = None
    pool: Floats | None = None
    """The blocks since `end`."""
    unlearned: int = 0
    standing: dict[int, float] = {}
    fed: int = 0
    waiting: dict[int, tuple[int, int]] = {}
    """By series: the pool at which a contrast passed its limit, and its width's place."""
    dismissed: set[int] = set()
    """The first series of each open change whose last step raised no alarm."""


@register
class Steps(Detector):
    """river's detector finds a break, and it counts if the means on either side differ by more than the
    series' noise and its own habits allow. That limit keeps each of the three detectors within the budget.
    """

    name = "steps"
    relative = True

    class State(msgspec.Struct):
        past: Past | None = None
        window: Window | None = None
        progress: Progress | None = None
        """None if the window is that of an earlier rolling reference."""
        histories: dict[int, Floats] = {}
        """From the release: the means that each signal's test had read."""

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        self._series = series = Series(alarms, state.past.units if state.past else units(alarms.stats))
        self._past = state.past = state.past or Past(series.units, Habits.blank(series.gauge_count))
        if state.progress is None or state.window is None:
            state.window = self._first_window(state.window, state.histories)
            state.progress, state.histories = (
                Progress(alarms.rows, np.full(series.size, np.nan, np.float32)),
                {},
            )
        self._window, self._progress = state.window, state.progress
        self._breaks = Breaks(
            alarms.settings.detector, state.window, state.progress.standing, state.progress.fed
        )
        self._limits, self._open = Limits(alarms, series), set(alarms.open)
        self._is_stale = self._has_raw_lines = True

    def _first_window(self, earlier: Window | None, released: dict[int, Floats]) -> Window:
        series, window = self._series, Window.blank(self._series.size, self._series.numbers)
        if self.alarms.floating:  # A steady signal's recent past is its rolling reference.
            window.age[~series.is_raw & ~self.alarms.restless[series.lines]] = REACH
        if earlier is not None:
            raw = len(earlier.age) - 2 * series.numbers
            window.history[:, series.raw], window.age[series.raw] = (
                earlier.history[:, raw:],
                earlier.age[raw:],
            )
            window.grains, window.sizes = earlier.grains, earlier.sizes
        for index, means in released.items():
            if len(means := means[-REACH:]):
                levels = np.pad(means, (HISTORY - len(means), 0), "mean")[:, None] * np.eye(
                    1, series.raw.start, index
                )
                window.history[:, index], window.age[index] = series.steadied(levels)[:, index], len(means)
        return window

    def saved(self) -> Any:
        self._progress.standing, self._progress.fed = self._breaks.steps, self._breaks.fed
        return self.state

    def handed_on(self) -> Any:
        return self.State(self._past, self._window)

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        past, progress, series = self._past, self._progress, self._series
        if not past.pool_blocks:
            past.last = past.reviewed = blocks.times[0][0]
            past.pool_blocks = self._pool_blocks(blocks.times[1][0] - past.last)
        values, ends, start = series.scores(blocks), (self.alarms.rows + blocks.rows.cumsum()).tolist(), 0
        pools = past.pools
        while start < len(ends):
            stop = bisect_left(ends, progress.end + BLOCK_ROWS * past.pool_blocks, start) + 1
            yield from repeat((), stop - 1 - start)
            # Sorting every block is dear, and a steady line with a reference has no need of it.
            if (needs_raws := self._needs_raws()) and values.shape[1] == series.raw.start:
                values = np.hstack([values, series.raws(blocks)])
            pool = values[start:stop] if needs_raws else values[start:stop, series.scored]
            if progress.pool is not None:
                pool = np.vstack([_as_wide(progress.pool, pool.shape[1]), pool])
            progress.pool, start = None if stop <= len(ends) else pool, stop
            if progress.pool is None:
                rows, progress.end = ends[stop - 1] - progress.end, ends[stop - 1]
                yield self._read_pool(pool, rows, blocks, stop - 1)
        if past.pools > pools:
            self._breaks.catch_up()

    def opened(self, topic: Topic) -> None:
        members, progress = self._series.members[topic], self._progress
        progress.origin[members] = self._window.level_before(self.alarms.rows_since_onset(topic))[members]
        progress.dismissed.discard(int(members[0]))
        self._open.add(topic)
        self._restart(members)
        # Rows without a value score zero, so a line's shape moves with its faults.
        if (
            self._series.is_fault[members[0]]
            and (shape := topic._replace(aspect="shape")) in self._series.members
        ):
            self._restart(self._series.members[shape])
        self._is_stale = True

    def forget(self, topic: Topic) -> None:
        if topic in self._open:
            members = self._series.members[topic]
            if members[0] not in self._progress.dismissed:  # The way back is no new step.
                self._restart(members)
            self._open.remove(topic)
            self._progress.origin[members], self._is_stale = np.nan, True

    def lead(self, topic: Topic) -> Lead | None:
        """Only where the cumulative sums have nothing to go by."""
        held = self.alarms.open[topic]
        age = min(self._window.age[held.signal], HISTORY)
        if (
            not self.alarms.floating
            or age < 1
            or self.alarms.stats.encoder.signals[held.signal].aspect in RATES
        ):
            return None
        levels = self._series.unsteadied(self._window.history[-age:].mean(axis=0))
        return Lead(held.signal, held.side, float(levels[held.signal]), 0)

    def _pool_blocks(self, block_span: float) -> int:
        """One for a block a day, and twice as many for each fourfold pace."""
        wanted = 1 << max(0, round(math.log2(DAY / (max(0, block_span) + 1)) / 2))
        return 1 if self.alarms.settings.cadence else min(wanted, _MOST_BLOCKS)

    def _needs_raws(self) -> bool:
        if self._is_stale and self._progress.review is not None:
            self._revise(self._progress.review)
        return self._has_raw_lines

    def _revise(self, review: Review) -> None:
        self._limits.revise(self._past.habits, review)
        self._is_stale, self._has_raw_lines = False, bool(self._limits.raw_lines.any())

    def _restart(self, members: Ints) -> None:
        window, medians = self._window, self._series.medians
        for index in members.tolist():
            self._progress.waiting.pop(index, None)
            if medians.start <= index < medians.stop and window.age[index] >= GRAINS:
                window.grains[0, index - medians.start] = window.grain(index - medians.start)
        # A pool that has begun holds rows from both sides of the break.
        window.age[members] = -(self.alarms.rows > self._progress.end)

    def _read_pool(self, pool: Floats, rows: int, blocks: Weighed, block: int) -> list[Lead]:
        past, progress, window, limits = self._past, self._progress, self._window, self._limits
        self._append(pool, rows, max(blocks.times[1][block], past.last))
        period = 1 if past.pools <= 8 or self.alarms.settings.cadence else 8 if past.pools <= 64 else 16
        review = progress.review
        if review is None or past.pools % period == 0:
            review = progress.review = self._review(blocks, block, rows)
        if self._is_stale:
            self._revise(review)
        if self.alarms.floating:
            self._note_wandering(review)
        contrasts = window.contrasts()
        if np.count_nonzero(passed := np.abs(contrasts) > limits.least):
            for index in np.flatnonzero(passed.any(axis=0) & (window.age > 1)).tolist():
                if (width := limits.passed(index, window, past.habits, contrasts[:, index])) is not None:
                    progress.waiting.setdefault(index, (past.pools, width))
        return list(self._settle(pool, review, blocks.values.sample)) if progress.waiting else []

    def _append(self, pool: Floats, rows: int, now: int) -> None:
        past, window, series, review = self._past, self._window, self._series, self._progress.review
        means, grains, span = np.add.reduce(pool) / len(pool), None, now - past.last
        means[series.scored] = series.steadied(means[series.scored])
        if len(means) > series.raw.start:
            if review is not None:
                means[series.raw.start :].reshape(3, -1)[:, ~self._limits.raw_lines] = np.nan
            means, grains = means[: series.size], np.fmax(means[series.size :], 0)
        usual = 2 * len(pool) * self.alarms.stats.block_span + 3 * (self.alarms.settings.cadence or 0)
        if review is not None and span > _LONGEST_GAP + usual:
            means[review.restless[: len(means)]] = np.nan
        window.append(means, grains, rows)
        past.pools, past.last = past.pools + 1, now
        past.blocks, past.span = past.blocks + len(pool), past.span + min(span, len(pool) * DAY)
        self._progress.unlearned += 1
        self._breaks.fed += 1
        if grains is not None:
            self._rescale()

    def _rescale(self) -> None:
        """A median's habits are in its own units, which a change may have replaced."""
        window, series = self._window, self._series
        for line in (window.age[series.medians] == GRAINS).nonzero()[0].tolist():
            was, now = window.grains[0, line], window.grain(line)
            if now > 3 * was or 0 < now < was / 3:
                self._past.habits.rescale(series.gauges[series.medians][line], now / was if was else 1)
                self._is_stale = True
            window.grains[0, line] = now

    def _review(self, blocks: Weighed, block: int, rows: int) -> Review:
        past, progress, window, alarms = self._past, self._progress, self._window, self.alarms
        # The last pool has yet to be judged.
        known = window.known(progress.unlearned + 1)[1:]
        known[..., list(progress.waiting)] = False
        contrasts = window.contrasts(progress.unlearned + 1)[len(WIDTHS) :].reshape(known.shape)
        past.habits.learn(
            contrasts, known & (progress.review is not None), self._series.gauges, past.last - past.reviewed
        )
        progress.unlearned, past.reviewed = 0, past.last
        if past.blocks >= (4 if past.pools <= 8 else 1000):
            self._review_pace()
        worth = blocks.worth[block] * rows / blocks.rows[block]
        doubt = (blocks.margin - alarms.stats.margin).max(axis=0) * (not alarms.floating)
        review = Review(rows, worth, doubt, alarms.restless[self._series.lines], alarms.young)
        self._revise(review)
        if past.pools in (4, 8) or not self._breaks.steps or self._breaks.fed > HISTORY - LEAD_IN - 16:
            self._restart_tests()
        return review

    def _review_pace(self) -> None:
        """Habits hold for one size of pool, so once there are some, only a very different pace changes it."""
        past = self._past
        wanted, leeway = (
            self._pool_blocks(past.span / past.blocks),
            2 if past.habits.count.max() < FEWEST else 4,
        )
        if not 1 / leeway < wanted / past.pool_blocks < leeway:
            past.pool_blocks, past.habits = wanted, Habits.blank(self._series.gauge_count)
        past.blocks = past.span = 0

    def _note_wandering(self, review: Review) -> None:
        """A line that has left its rolling reference without a step moves by itself."""
        series, history = self._series, self._window.history[:, self._series.scored]
        away = (np.abs(history[-1]) > SUDDEN) & (series.is_central & ~review.restless)[series.scored]
        if np.count_nonzero(away):
            noise = 4 / np.sqrt(review.worth)
            away &= np.abs(history[-4:].mean(axis=0)) > np.maximum(SUDDEN / 2, noise / 2)
            away &= np.abs(history[-1] - history[-6:-2].mean(axis=0)) < np.abs(history[-1]) * 0.7
            away &= (self._window.age[series.scored] > 10) & (np.abs(history[-1]) > noise)
            away[[index for index in self._progress.waiting if index < len(away)]] = False
            lines = series.lines[series.scored][away]
            self.alarms.found_restless(lines[self.alarms.calm[lines] > 0])

    def _restart_tests(self) -> None:
        series, steps = self._series, self._limits.usual.min(axis=0)
        chosen = np.flatnonzero(series.is_central & np.isfinite(steps))
        chosen = chosen[np.unique(series.lines[chosen], return_index=True)[1]]
        self._breaks.catch_up()
        standing = dict(zip(chosen.tolist(), steps[chosen].tolist(), strict=True))
        self._breaks = Breaks(self.alarms.settings.detector, self._window, standing, 1)

    def _settle(self, pool: Floats, review: Review, sample: Sample) -> Iterator[Lead]:
        window, series, waiting = self._window, self._series, self._progress.waiting
        # A dependence is dismissed if one of its inputs has moved, so those come first.
        for index in sorted(waiting, key=lambda it: (not series.is_central[it], it)):
            if index not in waiting:
                continue
            since, width = waiting[index]
            waited, limit = self._past.pools - since, self._limits.usual[width, index]
            if waited > _PATIENCE or window.age[index] < 2 or np.isinf(limit):
                del waiting[index]
                continue
            limit, reach = limit * self._limits.discount(index, window), waited + int(WIDTHS[width])
            if review.restless[index] and not window.has_lasted(index, width, waited, limit):
                if waited > 2:
                    del waiting[index]
            elif self._breaks.fired_within(index, limit, reach + _PATIENCE):
                blocks = np.hstack([series.steadied(pool[:, series.scored]), pool[:, series.raw]])
                yield from self._take(window.locate(index, reach, blocks), waited, review, sample)

    def _take(self, step: Step, waited: int, review: Review, sample: Sample) -> Iterator[Lead]:
        series, progress, restless = self._series, self._progress, bool(review.restless[step.series])
        topic = self.alarms.topics[series.signals[step.series]]
        members = series.members[topic]
        if (is_new := self._is_new(topic, step, waited, restless)) is None:
            return
        self._restart(members)
        if not is_new:
            if topic in self._open:
                progress.origin[members] = step.before[members]
                progress.dismissed.add(int(members[0]))
                self.alarms.stepped_back(topic, step.rows, sample)
            return
        if restless:  # A step that it takes twice is a habit, up to a point.
            sizes = np.minimum(np.abs(step.after - step.before), 3 * self._limits.usual[0])
            self._past.habits.note_step(sizes[members].astype(np.float32), series.gauges[members])
            self._is_stale = True
        yield self._lead(topic, step, restless)

    def _is_new(self, topic: Topic, step: Step, waited: int, restless: bool) -> bool | None:
        """No, if a change or a spike has only ended, or come back. None: the next pool must tell."""
        index, floating = step.series, self.alarms.floating
        before, after, origin = step.before[index], step.after[index], self._progress.origin[index]
        if (held := self.alarms.open.get(topic)) is None:
            middle = np.median(self._window.history[:, index])
            return not restless or bool(abs(after - middle) > abs(before - middle))
        was_dismissed = self._series.members[topic][0] in self._progress.dismissed
        if abs(after - origin) < 0.75 * abs(before - origin) and (floating or restless or was_dismissed):
            return False
        signal = self._series.signals[index]
        was, now = step.before[signal], step.after[signal]
        if floating or abs(now) > abs(was) or np.isinf(self.alarms.stats.deviation[signal]):
            return True
        if not waited and now * was > -0.5 * was**2:
            return None
        usual = max(held.boundary if signal == held.signal else 0, min(2, self._limits.usual[0, signal]))
        return bool(min(abs(now), abs(self._window.history[-1, signal])) > usual)

    def _lead(self, topic: Topic, step: Step, restless: bool) -> Lead:
        levels, signal = self._series.unsteadied(step.after), int(self._series.signals[step.series])
        aspect = self.alarms.stats.encoder.signals[signal].aspect
        lead = Lead(signal, int(levels[signal] < 0), float(levels[signal]), step.rows)
        if aspect == "share" or not self.alarms.floating:
            lead = self.alarms.strongest(topic, levels, step.rows) or lead
        was_constant = topic in self._open and np.isinf(self.alarms.stats.deviation[signal])
        if (
            (restless or was_constant)
            and aspect == "place"
            and self._series.watched[0, self._series.medians][signal]
        ):
            return lead._replace(was=self._series.median(step.before, signal))
        return lead


def _as_wide(blocks: Floats, width: int) -> Floats:
    missing = width - blocks.shape[1]
    return (
        np.pad(blocks, ((0, 0), (0, missing)), constant_values=np.nan) if missing > 0 else blocks[:, :width]
    )
