"""Page's CUSUM test: E. S. Page, Continuous Inspection Schemes, Biometrika 41 (1954)."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.describe import strength
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic
from robust_agent.drift.streams.evidence import shift_sizes, tilt
from robust_agent.drift.streams.weighing import Weighed

EVIDENCE, ROWS, TOTAL = range(3)
_LATELY = 500
_GRID = 2.0**24


@register
class Cusum(Detector):
    """Against the reference's mean, so it finds the slight or slow departure that a running mean follows."""

    name = "cusum"

    class State(msgspec.Struct):
        sums: Floats | None = None
        """Evidence, and the rows and their total since it was last zero; each shifts by sides by signals."""

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        self._gain, self._slack = tilt(shift_sizes(alarms.settings)[:, None, None], alarms.stats.skew)
        self._sums = np.zeros((3, self._gain.size)) if state.sums is None else state.sums.reshape(3, -1)
        self._limits = np.full(self._gain.shape, alarms.threshold)
        self._live_sums: Floats
        self._path: _Path | None = None
        self._follow(np.zeros(0, np.intp))
        for topic in alarms.open:
            self.opened(topic)

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        # Most sums are zero and stay so.
        rising = (blocks.excess * (blocks.weight > 0)).max(axis=0) > self._slack
        self._follow(live := np.flatnonzero(rising | (self._all_sums()[EVIDENCE] > 0)))
        excess, weight = (
            sides.reshape(len(sides), -1).take(live % sides[0].size, axis=1)
            for sides in (blocks.excess, blocks.weight)
        )
        steps = _on_grid((excess - self._slack.take(live)) * self._gain.take(live) * weight)
        used = np.bincount(live % blocks.means.shape[1], minlength=blocks.means.shape[1]) > 0
        totals = _on_grid(blocks.means.compress(used, axis=1) * blocks.rows[:, None])
        signals = used.cumsum()[live % len(used)] - 1
        block = 0
        while block < len(steps):
            self._disturbed = False
            self._path = path = _Path(
                self._current(), steps[block:], blocks.rows[block:], totals[block:], signals
            )
            for passed in (path.evidence > self._live_limits).any(axis=1).tolist():
                path.read += 1
                yield self._alarmed() if passed else ()
                block += 1
                if self._disturbed:
                    break

    def saved(self) -> State:
        return self.State(self._all_sums())

    def opened(self, topic: Topic) -> None:
        self._limits[..., self.alarms.members[topic]] = np.inf
        self._live_limits, self._disturbed = self._limits.take(self._live), True

    def forget(self, topic: Topic) -> None:
        self._limits[..., self.alarms.members[topic]] = self.alarms.threshold
        self._all_sums()[..., self.alarms.members[topic]] = 0
        self._follow(self._live)

    def lead(self, topic: Topic) -> Lead | None:
        """The strongest of the topic's signals that have passed the threshold."""
        leads, all_sums = [], self._all_sums()
        for index in self.alarms.members[topic]:
            size, side = divmod(int(all_sums[EVIDENCE, ..., index].argmax()), 2)
            evidence, rows, total = all_sums[:, size, side, index].tolist()
            if evidence > self.alarms.threshold:
                leads.append(Lead(index, side, total / rows, int(rows)))
        return max(leads, key=lambda lead: strength(self.alarms.stats, lead.signal, lead.level), default=None)

    def rival(self, topic: Topic) -> tuple[float, Lead] | None:
        held = self.alarms.open[topic]
        members = self.alarms.members[topic]
        sums, own = self._all_sums()[..., members], members.index(held.signal)
        # The topic's other sums count only if they began after the alarm, about when it seemed to end.
        counts = sums[ROWS] <= min(_LATELY, self.alarms.rows - held.detected_row)
        counts &= sums[EVIDENCE] > self.alarms.threshold
        counts[:, held.side, own], counts[:, 1 - held.side, own] = False, True
        size, side, best = np.unravel_index((sums[EVIDENCE] * counts).argmax(), counts.shape)
        evidence, rows, total = sums[:, size, side, best].tolist()
        if not evidence or not counts[size, side, best]:
            return None
        return evidence, Lead(members[best], int(side), total / rows, int(rows))

    def _alarmed(self) -> Iterator[Lead]:
        passed = self._live[self._current()[EVIDENCE] > self._live_limits] % self._gain.shape[-1]
        topics = dict.fromkeys(self.alarms.topics[index] for index in np.unique(passed))
        # A dependence is dismissed if one of its inputs has moved, so those come first.
        yield from filter(None, map(self.lead, sorted(topics, key=lambda it: it.aspect == "dependence")))

    def _current(self) -> Floats:
        return self._live_sums if self._path is None else self._path.sums()

    def _all_sums(self) -> Floats:
        self._sums[:, self._live] = self._current()
        return self._sums.reshape(3, *self._gain.shape)

    def _follow(self, live: Ints) -> None:
        self._live, self._live_sums, self._path = live, self._sums.take(live, axis=1), None
        self._live_limits, self._disturbed = self._limits.take(live), True


def _on_grid(values: Floats) -> Floats:
    """Sums of these are exact, so the way that blocks are batched cannot change a result."""
    values *= _GRID
    np.rint(values, out=values)
    values /= _GRID
    return values


class _Path:
    """The evidence after each of some blocks. The rows and totals behind it are worked out when asked for."""

    def __init__(self, start: Floats, steps: Floats, rows: Ints, totals: Floats, signals: Ints) -> None:
        self._start, self._rows, self._totals, self._signals = start, rows, totals, signals
        sums = steps.cumsum(axis=0)
        least = np.minimum.accumulate(sums)
        self.evidence = np.subtract(sums, np.minimum(least, -start[EVIDENCE], out=least), out=sums)
        self.read = 0
        self._known = 0, start

    def sums(self) -> Floats:
        """After the blocks that have been read. All three restart wherever the evidence is zero."""
        if self._known[0] != self.read:
            last = slice(self.read - 1, None, -1)
            zero = self.evidence[last] == 0
            is_unbroken = ~zero.any(axis=0)
            since = np.where(is_unbroken, self.read, zero.argmax(axis=0))
            reach = since.max(initial=0)
            sums, totals = self._start * is_unbroken, np.zeros((reach + 1, self._totals.shape[1]))
            self._totals[last][:reach].cumsum(axis=0, out=totals[1:])
            sums[EVIDENCE] = self.evidence[self.read - 1]
            sums[ROWS] += np.append(0, self._rows[last].cumsum())[since]
            sums[TOTAL] += totals[since, self._signals]
            self._known = self.read, sums
        return self._known[1]
