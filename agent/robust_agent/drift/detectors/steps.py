"""Sudden change against the recent past, by one of river's detectors."""

import math
from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import msgspec
import numpy as np

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.recent.breaks import BreakTest
from robust_agent.drift.recent.habits import BEFORE, FEWEST, REACH, WIDTHS, Habits, contrasts
from robust_agent.drift.recent.series import Series, units
from robust_agent.drift.reference.cells import Scores
from robust_agent.drift.reference.sample import Sample
from robust_agent.drift.reference.signals import RATES
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.weighing import Weighed

_HISTORY, _REPLAYED = 48, 20
"""When the tests have read the first number of means, they start again from the second."""
_POOL_SPAN, _MOST_BLOCKS = 6 * HOUR, 8
"""river takes one number at a time, so it reads the means of pools of blocks."""
_PERIOD = 8
_PATIENCE = 8
"""Pools for which a contrast past its limit waits for river's detector to agree."""
_SUDDEN = 0.5
"""The least step that counts, in deviations, unless a change is open."""
_OUTSIDE = 0.6
"""Of its limit, what is enough for a median's step to well outside the range that it has had."""
_LONGEST_GAP = 7 * DAY
_NEEDED = (WIDTHS + np.append(1, BEFORE[1:] // 2))[:, None]


class Past(msgspec.Struct):
    """What outlives a rolling reference."""

    units: Floats
    habits: Habits
    pool_blocks: int = 0
    blocks: int = 0
    span: int = 0
    """Of the blocks since the size of pools was last reviewed."""
    last: int = 0
    reviewed: int = 0


class Window(msgspec.Struct):
    """The last axis of every array is the series."""

    history: Scores
    """The means of the last pools."""
    age: Ints
    """How many of them follow the last break. Below zero, pools are yet to be skipped."""
    grains: Floats
    """Of the medians: before the last break, and then in the last pools."""
    period: Scores
    """The count, the sum of squares and the largest of the contrasts that habits have yet to learn."""
    origin: Scores
    """While a change is open: the level before the last step."""
    worth: Floats
    """Of a pool, at the last review."""
    doubt: Floats
    steps: Floats
    """The smallest that counted when river's tests last started; zero where a series has no standing test."""
    restless: Flags
    pool: Floats | None = None
    pool_rows: int = 0
    sizes: list[int] = []
    pools: int = 0
    fed: int = 0
    young: bool = True
    waiting: dict[int, tuple[int, int]] = {}
    """By series: the pool at which a contrast passed its limit, and its width's place."""
    dismissed: set[int] = set()
    """Signals that lead an open change, and whose topic's last step raised no alarm."""


class Step(NamedTuple):
    series: int
    pools: int
    rows: int
    before: Floats
    after: Floats
    """Of every series."""


@register
class Steps(Detector):
    """river's detector finds a break, and it counts if the means on either side differ by more than the
    series' noise and its own habits allow. That limit keeps all three detectors within the budget.
    """

    name = "steps"
    relative = True

    class State(msgspec.Struct):
        past: Past | None = None
        window: Window | None = None
        earlier: Window | None = None
        """Under the last rolling reference."""
        histories: dict[int, Floats] = {}
        """From the release: the means that each signal's test had read."""

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        stats, encoder = alarms.stats, alarms.stats.encoder
        self._series = series = Series(stats, units(stats) if state.past is None else state.past.units)
        self._past = state.past = state.past or Past(series.units, Habits.blank(series.gauge_count))
        self._members = {topic: np.array(members) for topic, members in alarms.members.items()}
        for index in range(len(stats.mean), len(series.signals)):
            topic = alarms.topics[series.signals[index]]
            self._members[topic] = np.append(self._members[topic], index)
        self._watched = stats.watched[:, series.signals]
        # An input that was constant has no place to watch, but may come to have a median.
        inputs = np.array([line.kind == "input" for line in encoder.lines.numbers], bool)
        self._watched[:, series.raw] |= np.tile(inputs, 2)
        self._watched[:, series.raw] &= np.tile([it.role != "rate" for it in encoder.lines.numbers], 2) > 0
        self._aspects = np.array([encoder.signals[index].aspect for index in series.signals])
        self._numeric = series.lines < len(encoder.scales)
        self._window = state.window = state.window or self._first_window(state.histories)
        if state.earlier is not None:
            self._go_on_from(state.earlier)
        state.earlier, state.histories = None, {}
        self._open = set(alarms.open)
        self._tests: dict[int, BreakTest] = {}
        self._limits: Floats | None = None

    def _first_window(self, released: dict[int, Floats]) -> Window:
        series, alarms = self._series, self.alarms
        size = len(series.signals)
        history, age = np.zeros((_HISTORY, size), np.float32), np.zeros(size, np.int64)
        restless = alarms.restless[series.lines]
        if alarms.floating:  # A steady signal's recent past is its rolling reference.
            age[~series.is_raw & ~restless] = _REPLAYED
        for index, means in released.items():
            if len(means := means[-_REPLAYED:]):
                alone = np.eye(1, len(alarms.topics), index)
                history[:, index] = means.mean()
                history[-len(means) :, index] = means
                history[:, index] = series.steadied(history[:, [index]] * alone)[:, index]
                age[index] = len(means)
        grains, period = np.zeros((6, series.numbers)), np.zeros((3, len(WIDTHS), size), np.float32)
        worth, doubt, steps = np.zeros((3, size))
        return Window(
            history, age, grains, period, np.full(size, np.nan, np.float32), worth, doubt, steps, restless
        )

    def handed_on(self) -> Any:
        return self.State(self._past, earlier=self._window)

    def _go_on_from(self, earlier: Window) -> None:
        window, raw = self._window, np.s_[..., len(earlier.age) - 2 * self._series.numbers :]
        for name in ("history", "age", "period"):
            getattr(window, name)[..., self._series.raw] = getattr(earlier, name)[raw]
        window.grains, window.sizes = earlier.grains, earlier.sizes

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        past, window, cadence = self._past, self._window, self.alarms.settings.cadence
        values, start = self._series.of(blocks), 0
        if window.pool is not None:
            values = np.vstack([window.pool, values])
        stop, window.pool = len(values) - len(blocks.rows), None
        for block, (rows, first, last) in enumerate(zip(blocks.rows.tolist(), *blocks.times, strict=True)):
            if not past.pool_blocks:
                past.last = past.reviewed = first
                past.pool_blocks = self._pool_blocks(last - first)
            elif last - past.last > max(_LONGEST_GAP + 2 * self.alarms.stats.block_span, 3 * (cadence or 0)):
                self._restart(np.flatnonzero(window.restless))
            past.blocks, past.span = past.blocks + 1, past.span + min(max(0, last - past.last), DAY)
            past.last, window.pool_rows, stop = max(past.last, last), window.pool_rows + rows, stop + 1
            if window.pool_rows >= BLOCK_ROWS * past.pool_blocks:
                pool, start = values[start:stop], stop
                yield self._read_pool(pool, blocks, block)
            else:
                yield ()
        window.pool = values[start:] if start < stop else None

    def opened(self, topic: Topic) -> None:
        window, members = self._window, self._members[topic]
        pools = int(np.searchsorted(np.cumsum(window.sizes[::-1]), self.alarms.rows_since_onset(topic)))
        window.origin[members] = window.history[max(0, _HISTORY - pools - 5) :][:4, members].mean(axis=0)
        window.origin[members[window.age[members] <= pools + 1]] = np.nan
        window.dismissed.discard(int(members[0]))
        self._open.add(topic)
        if window.age[members].max() > 0:  # Another detector's alarm: its first rows are no habit.
            window.period[..., members] = 0
        self._restart(members)
        # Rows without a value score zero, so a line's shape moves with its faults.
        if self._series.is_fault[members[0]] and (shape := topic._replace(aspect="shape")) in self._members:
            self._restart(self._members[shape])
        self._limits = None

    def forget(self, topic: Topic) -> None:
        window, members = self._window, self._members[topic]
        if topic in self._open and members[0] not in window.dismissed:  # The way back is no new step.
            self._restart(members)
        self._open.discard(topic)
        window.origin[members], self._limits = np.nan, None

    def lead(self, topic: Topic) -> Lead | None:
        """With a reference, the cumulative sums know better."""
        held, window = self.alarms.open[topic], self._window
        if not self.alarms.floating or (age := min(window.age[held.signal], _HISTORY)) < 1:
            return None
        if self._rates[held.signal]:
            return None
        levels = self._series.unsteadied(window.history[-age:, self._series.scored].mean(axis=0))
        return Lead(held.signal, held.side, float(levels[held.signal]), 0)

    def _pool_blocks(self, block_span: float) -> int:
        if self.alarms.settings.cadence:
            return 1
        return min(_MOST_BLOCKS, 1 << max(0, round(math.log2(_POOL_SPAN / (block_span + 1)))))

    def _restart(self, series: Ints) -> None:
        """A pool that has begun holds rows from both sides of the break."""
        window = self._window
        lines = series - self._series.medians.start
        known = lines[(lines >= 0) & (lines < self._series.numbers) & (window.age[series] >= 5)]
        window.grains[0, known] = np.median(window.grains[1:, known], axis=0)
        window.age[series], window.period[:2, :, series] = -bool(window.pool_rows), 0
        for index in series.tolist():
            self._tests.pop(index, None)
            window.waiting.pop(index, None)

    def _read_pool(self, pool: Floats, blocks: Weighed, block: int) -> list[Lead]:
        window = self._window
        rows, window.pool_rows = window.pool_rows, 0
        self._append(pool.sum(axis=0) / len(pool), rows)
        if window.pools <= _PERIOD or window.pools % _PERIOD == 0 or self.alarms.settings.cadence:
            self._review(blocks, block, rows)
        if self._limits is None:
            self._set_limits()
        assert self._limits is not None
        self._feed()
        moves = np.abs(contrasts(window.history))
        known = window.age >= _NEEDED
        moves *= known
        moves[:, self._series.medians] /= _OUTSIDE
        passed = moves > self._limits
        moves[:, self._series.medians] *= _OUTSIDE
        if passed.any():
            for index in np.flatnonzero(passed.any(axis=0)).tolist():
                self._consider(index, moves[:, index])
        leads = []
        if window.waiting:
            known[:, list(window.waiting)] = False
            leads = self._settle(pool, blocks.values.sample)
        moves *= (known := known & (window.age > 0))
        window.period[0] += known
        window.period[1] += np.square(np.minimum(moves, self._ordinary))
        np.maximum(window.period[2], moves, out=window.period[2])
        return leads

    def _append(self, means: Floats, rows: int) -> None:
        window, series = self._window, self._series
        means, grains = means[: len(series.signals)], means[len(series.signals) :]
        means[series.scored] = series.steadied(means[series.scored])
        window.pools, window.fed, window.sizes = (
            window.pools + 1,
            window.fed + 1,
            [*window.sizes[1 - _HISTORY :], rows],
        )
        window.history[:-1], window.grains[1:-1] = window.history[1:], window.grains[2:]
        window.age += 1
        if (absent := np.isnan(means)).any():
            means[absent] = window.age[absent] = 0
        window.history[-1], window.grains[-1] = means, grains
        if window.age.min() <= 5:
            window.history[:, window.age == 1] = means[window.age == 1]
            for index in [index for index in self._tests if window.age[index] < 1]:
                del self._tests[index]
            self._rescale()

    def _rescale(self) -> None:
        """A median's habits are in its own units, which a change may have replaced."""
        window, series = self._window, self._series
        for line in np.flatnonzero(window.age[series.medians] == 5).tolist():
            was, now = window.grains[0, line], np.median(window.grains[1:, line])
            if now > 3 * was or 0 < now < was / 3:
                index = series.medians.start + line
                self._past.habits.rescale(series.gauges[index], now / was if was else 1)
                window.period[..., index], self._limits = 0, None
            window.grains[0, line] = now

    def _review(self, blocks: Weighed, block: int, rows: int) -> None:
        past, window, series, alarms = self._past, self._window, self._series, self.alarms
        past.habits.learn(window.period, series.gauges, past.last - past.reviewed)
        window.period[:], past.reviewed = 0, past.last
        if past.blocks >= (4 if window.pools <= _PERIOD else 1000):
            wanted = self._pool_blocks(past.span / past.blocks)
            # Habits hold for one size of pool, so once there are some, only a very different pace changes it.
            leeway = 2 if past.habits.count.max() < FEWEST else 4
            if not 1 / leeway < wanted / past.pool_blocks < leeway:
                past.pool_blocks, past.habits = wanted, Habits.blank(series.gauge_count)
            past.blocks = past.span = 0
        window.worth[series.scored] = blocks.worth[block] * rows / blocks.rows[block]
        window.doubt[series.scored] = (blocks.margin - alarms.stats.margin).max(axis=0) * (
            not alarms.floating
        )
        if alarms.floating and window.pools >= 4:
            self._note_wandering()
        window.restless, window.young = alarms.restless[series.lines], alarms.young
        self._limits = None
        if window.pools <= _PERIOD or window.fed > _HISTORY - _PERIOD:
            self._set_limits()
            self._restart_tests()

    def _note_wandering(self) -> None:
        """A line that has left its rolling reference without a step moves by itself."""
        window, scored = self._window, self._series.scored
        away = np.abs(window.history[-4:, scored].mean(axis=0)) > np.maximum(
            _SUDDEN, 3 / np.sqrt(window.worth[scored])
        )
        away &= np.isin(self._aspects[scored], ("place", "share")) & (window.age[scored] > _REPLAYED // 2)
        away &= np.abs(window.history[-1, scored] - window.history[-8:-4, scored].mean(axis=0)) < _SUDDEN
        lines = self._series.lines[scored][away]
        self.alarms.found_restless(lines[self.alarms.calm[lines] > 0])

    def _set_limits(self) -> None:
        window, series, alarms, stats = self._window, self._series, self.alarms, self.alarms.stats
        is_open = np.zeros(len(series.signals), bool)
        for topic in alarms.open:
            is_open[self._members[topic]] = True
        # Each side of a signal has the share of the budget that it has in the cumulative sums.
        deviations = -NormalDist().inv_cdf(min(1e-3, math.exp(-alarms.threshold) * window.sizes[-1] / 100))
        widest = 8 if alarms.floating or not window.young else 12
        least, most = (bound[:, series.gauges] for bound in self._past.habits.bounds(deviations, widest))
        # A step builds up in the wider contrasts before it passes their limits, and must not raise them.
        deviation = np.sqrt(self._past.habits.variance.clip(0))[:, series.gauges]
        self._ordinary = np.where(np.isfinite(most) & (deviation > 0), 3 * deviation, np.inf).astype(
            np.float32
        )
        limits = deviations * np.sqrt((1 / WIDTHS + 1 / BEFORE)[:, None] / window.worth.clip(1e-9))
        limits[:, series.medians], limits[:, series.logs] = 4 * series.extent, math.log(100)
        own = window.restless | series.is_raw
        # How far a restless series goes in a span is not known before it has gone through a few.
        limits[1:][np.isinf(most[1:]) & own] = np.inf
        limits = np.where(own, np.where(np.isinf(most), limits, most), limits).clip(least)

        floor = np.maximum(
            np.where(is_open, 1.5 * alarms.settings.min_shift, _SUDDEN), alarms.settings.min_shift
        )
        floor[series.scored] += (
            2
            * (stats.cycles.reach(len(stats.mean)) + window.doubt[series.scored])
            * (is_open[series.scored] | window.young)
        )
        floor[series.medians] = np.where(
            self._series.tied | (window.young and not alarms.floating), series.extent, series.middle / 2.5
        )
        floor[series.logs] = math.log(100 if window.young else 8)
        self._limits = np.where(self._armed(is_open), np.maximum(limits, floor), np.inf).astype(np.float32)

    def _armed(self, is_open: Flags) -> Flags:
        aspects, restless, raw = self._aspects, self._window.restless, self._series.is_raw
        armed = self._central | is_open
        if self.alarms.floating:
            # A restless number soon leaves the ranks of its rolling reference behind.
            armed |= ~self._rates | (restless & (aspects == "unseen"))
            armed &= ~(restless & self._numeric)
            armed |= restless & self._series.is_fault
        else:  # Showers come in bursts that no habit foretells.
            armed[: self._series.numbers] &= (
                ~(self._series.tied & restless[: self._series.numbers]) | is_open[: self._series.numbers]
            )
        armed &= (aspects != "stuck") & (aspects != "repeated")
        armed = np.where(raw, restless | is_open, armed)
        if self.alarms.provisional:
            armed &= self._central
        found: Flags = armed & self._watched.any(axis=0)
        return found

    @property
    def _central(self) -> Flags:
        return np.isin(self._aspects, ("place", "share"))

    @property
    def _rates(self) -> Flags:
        return np.isin(self._aspects, RATES)

    def _restart_tests(self) -> None:
        """One test stands on each line. The line's other series are replayed when a contrast calls for it."""
        window, series = self._window, self._series
        assert self._limits is not None
        steps = self._limits.min(axis=0)
        chosen = np.flatnonzero(self._central & np.isfinite(steps))
        chosen = chosen[np.unique(series.lines[chosen], return_index=True)[1]]
        window.steps[:], window.fed = (
            0,
            min(window.fed, _REPLAYED) if window.pools > _PERIOD else window.pools + 4,
        )
        window.steps[chosen] = steps[chosen].clip(1e-12)
        self._tests.clear()

    def _feed(self) -> None:
        window, means = self._window, self._window.history[-1].tolist()
        for index in np.flatnonzero(window.steps * (window.age > 0)).tolist():
            if test := self._tests.get(index):
                test.update(means[index])
            else:
                self._tests[index] = self._replayed(index, window.steps[index], window.fed)

    def _replayed(self, index: int, step: float, pools: int) -> BreakTest:
        """With four means from before the last break, which are copies of the first after it."""
        means = self._window.history[-min(pools, self._window.age[index] + 4) :, index]
        return BreakTest(self.alarms.settings.detector, float(step), means.tolist())

    def _consider(self, index: int, moves: Floats) -> None:
        """A contrast has passed its limit, which knows nothing of the series' latest noise."""
        window, series = self._window, self._series
        assert self._limits is not None
        limits = self._limits[:, index] * (1.3 if window.age[index] < 4 else 1) * self._discount(index)
        if series.is_raw[index]:
            if window.age[index] <= 5:
                return
            if index < series.logs.start:
                unknown = self._past.habits.count[0, series.gauges[index]] < FEWEST
                limits = limits.clip(
                    np.sort(window.grains[1:, series.lines[index]])[2] * (16 if unknown else 1)
                )
        elif self._numeric[index] and not self.alarms.calm[line := series.lines[index]]:
            levels = series.unsteadied(window.history[-3:-1, series.scored].mean(axis=0))
            place, size = levels[line], 0.8 + 0.6 * levels[series.numbers + line]
            limits = limits * math.sqrt(max(1, math.pi / 2 * (size**2 - place**2)))
        rises = contrasts(window.history[:, index]) > 0
        passed = (moves > limits) & self._watched[np.where(rises, 0, 1), index]
        if passed.any():
            window.waiting.setdefault(index, (window.pools, int(passed.argmax())))

    def _discount(self, index: int) -> float:
        series, means = self._series, self._window.history[:, index]
        if not series.medians.start <= index < series.medians.stop or series.tied[series.lines[index]]:
            return 1
        (least, most), was = series.ends[:, series.lines[index]], np.median(means[-REACH:])
        return _OUTSIDE if least <= was <= most and not least <= (was + 3 * means[-1]) / 4 <= most else 1

    def _settle(self, pool: Floats, sample: Sample) -> list[Lead]:
        window, series = self._window, self._series
        assert self._limits is not None
        leads = []
        # A dependence is dismissed if one of its inputs has moved, so those come first.
        for index in sorted(
            window.waiting, key=lambda it: (self._aspects[it] == "dependence", not self._central[it], it)
        ):
            if index not in window.waiting:
                continue
            since, width = window.waiting[index]
            reach, limit = window.pools - since + int(WIDTHS[width]), self._limits[width, index]
            if window.pools - since > _PATIENCE or window.age[index] < 2 or np.isinf(limit):
                del window.waiting[index]
                continue
            test = self._tests.get(index) or self._replayed(index, max(limit, 1e-12), REACH)
            if test.read - test.fired > reach + _PATIENCE:
                continue
            if window.restless[index] and not self._has_lasted(index, since, width):
                continue
            topic, step = self.alarms.topics[series.signals[index]], self._locate(index, reach, pool)
            if (is_new := self._is_new(topic, step)) is None:
                continue
            members = self._members[topic]
            if is_new:
                leads.append(self._lead(topic, step))
            else:
                window.origin[members] = step.before[members]
                window.dismissed.add(int(members[0]))
                self.alarms.stepped_back(topic, step.rows, sample)
            self._restart(members)
            if is_new and window.restless[index]:
                self._note_record(step, members)
        return leads

    def _has_lasted(self, index: int, since: int, width: int) -> bool:
        """A restless series has spikes. So a step in it has to be twice the limit, or to last."""
        window, waited = self._window, self._window.pools - since
        assert self._limits is not None
        means, limit = window.history[:, index], self._limits[width, index] * self._discount(index)
        after = int(WIDTHS[width]) + waited
        moves = means[-after:] - np.median(means[-after - 1 - BEFORE[width] : -after])
        moves *= np.sign(moves.sum())
        if moves[-1] > 2 * limit or (after > 2 and min(np.median(moves), moves[-2:].mean()) > 0.75 * limit):
            return True
        if waited > 2:
            del window.waiting[index]
            window.period[2, width, index] = limit
        return False

    def _locate(self, index: int, reach: int, pool: Floats) -> Step:
        """The likeliest break in the last `reach` pools, or a little earlier."""
        window, series = self._window, self._series
        history = window.history[-min(window.age[index], 2 * reach + 4, _HISTORY) :]
        pools = _likeliest(history[:, index], reach + 1)
        before = history[: max(1, len(history) - pools - (len(history) > pools + 2))].mean(axis=0)
        after = history[-max(1, pools - 1) :].mean(axis=0)
        if pools == 1 and len(pool) > 1:
            means = pool[:, : len(before)].copy()
            means[:, series.scored] = series.steadied(means[:, series.scored])
            blocks = _likeliest(np.append([before[index]] * 4, means[:, index]), len(pool))
            after, rows = np.nan_to_num(means[-blocks:].mean(axis=0)), window.sizes[-1] * blocks // len(pool)
            if blocks < len(pool):
                return Step(index, pools, rows, before, after)
        # The pools on either side of the break are part old, part new.
        parts = (history[-pools - 1 :, index] - before[index]) / (after[index] - before[index] or 1)
        parts[2:] = 1
        sizes = np.pad(window.sizes, (_HISTORY, 0))[-pools - 1 :]
        blocks = round(float(parts.clip(0, 1) @ sizes) / BLOCK_ROWS)
        rows = sum(window.sizes[-pools:]) if self.alarms.settings.cadence else BLOCK_ROWS * max(1, blocks)
        return Step(index, pools, rows, before, after)

    def _is_new(self, topic: Topic, step: Step) -> bool | None:
        """No, if an open change has only ended or come back. None if the next pool has to tell."""
        window, index = self._window, step.series
        if (held := self.alarms.open.get(topic)) is None:
            return True
        before, after, origin = step.before[index], step.after[index], window.origin[index]
        has_returned = abs(after - origin) < 0.75 * abs(before - origin)
        was_dismissed = self._members[topic][0] in window.dismissed
        if has_returned and (self.alarms.floating or window.restless[index] or was_dismissed):
            return False
        if self.alarms.floating:
            return True
        signal = self._series.signals[index]
        was, now = step.before[signal], step.after[signal]
        if abs(now) > abs(was) or np.isinf(self.alarms.stats.deviation[signal]):
            return True
        if window.pools == window.waiting[index][0] and now * was > -0.5 * was**2:
            return None
        assert self._limits is not None
        usual = max(held.boundary if signal == held.signal else 0, min(2, self._limits[0, signal]))
        return bool(min(abs(now), abs(window.history[-1, signal])) > usual)

    def _note_record(self, step: Step, members: Ints) -> None:
        """A step that a restless line takes twice is a habit, up to a point."""
        assert self._limits is not None
        moves = np.abs(step.after - step.before)[members]
        self._window.period[2][:, members] = np.minimum(moves, 3 * self._limits[0, members])

    def _lead(self, topic: Topic, step: Step) -> Lead:
        series, index = self._series, step.series
        levels = series.unsteadied(step.after[series.scored])
        signal = int(series.signals[index])
        if not self.alarms.floating:
            lead = self.alarms.strongest(topic, levels, step.rows)
        elif self._aspects[index] == "share":
            moved = step.after[series.scored] != step.before[series.scored]
            lead = self.alarms.strongest(topic, levels * moved, step.rows)
        else:
            lead = None
        lead = lead or Lead(signal, int(levels[signal] < 0), float(levels[signal]), step.rows)
        if self._window.restless[index] and self._aspects[index] == "place":
            was = series.median(step.before, signal)
            return lead._replace(was=was)
        return lead


def _likeliest(means: Floats | Scores, most: int) -> int:
    """How many of the means, up to `most`, follow the likeliest break in them."""
    after = np.arange(1, len(means))
    contrast = np.cumsum(means[::-1] - means.mean())[:-1] ** 2 / (after * after[::-1])
    return int(contrast[:most].argmax()) + 1
