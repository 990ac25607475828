"""A lasting change of the loss, of a rare class's share or of the confidence, judged day by day."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.drift.daily.levels import NEVER, Kept, Levels, Shift, is_rare
from robust_agent.drift.daily.quantities import quantities
from robust_agent.drift.daily.swings import full
from robust_agent.drift.daily.tallies import ROWS, Entries, Tally
from robust_agent.drift.detectors.base import Detector, register
from robust_agent.drift.episodes.open_alarms import Lead, OpenAlarms, Topic, topic_of
from robust_agent.drift.reference.readings import Readings
from robust_agent.drift.streams.weighing import Weighed

_FEWEST_OUTPUTS = 50
"""Between two looks at them, which cost more than the rows do."""


@register
class Daily(Detector):
    """Detectors that read blocks are quicker on steady traffic, so theirs is the first word. But they cannot
    tell a bad day from a fault, nor see weights, so this one may dismiss their alarms, or keep them open.
    """

    name = "daily"
    relative = True

    class State(msgspec.Struct):
        kept: dict[str, Kept] = {}
        ahead: int = 0
        """Rows that are tallied, and in no whole block yet."""
        today: int = NEVER
        looked: int = NEVER
        """The latest day that has come, and that as of the last look."""
        unseen: int = 0
        patience: float = 0.0
        """The rows since the last look, and how many call for another within a day."""
        told: dict[str, tuple[int, int]] = {}
        """By signal: the times between which its last change lay."""

    def __init__(self, alarms: OpenAlarms, state: State) -> None:
        super().__init__(alarms, state)
        self._of_labels = alarms.stats.encoder.lines.of_labels
        self._levels: dict[Topic, Levels] = {}
        for quantity in quantities(alarms.stats.encoder):
            labels, kept = [column.label for column in quantity.columns], state.kept.get(quantity.name)
            if kept is None or kept.columns != labels:
                tally = Tally.empty(len(labels))
                arrived = tally.days if self._of_labels else None
                kept = state.kept[quantity.name] = Kept(
                    labels, tally, arrived, idle=quantity.name == "outcome"
                )
            levels = Levels(quantity, alarms.stats.days.get(quantity.name), kept, alarms.settings)
            if levels.has_work or self._of_labels:
                self._levels[topic_of(alarms.stats.encoder.signals[quantity.columns[0].signal])] = levels
        self._entries: list[Entries] = []
        self._arrival = np.zeros(0, np.int64)
        self._tallied = self._read = 0
        """Of the noted rows."""
        self._found: dict[Topic, Shift] = {}
        self._over: dict[Topic, int] = {}
        self._latest = 0
        """The latest prediction of the block that is being read."""

    def note(self, readings: Readings) -> None:
        self._tally_all()
        self._entries = [levels.quantity.entries(readings) for levels in self._levels.values()]
        self._arrival = np.maximum.accumulate(np.maximum(readings.times // DAY, self.state.today))

    def read(self, blocks: Weighed) -> Iterator[Iterable[Lead]]:
        state, fewest = self.state, 0 if self._of_labels else _FEWEST_OUTPUTS
        ends = np.minimum(self._read - state.ahead + blocks.rows.cumsum(), len(self._arrival))
        days = self._arrival.take(ends - 1, mode="clip") if len(self._arrival) else ends
        state.ahead = 0
        for rows, self._read, day, self._latest in zip(
            blocks.rows.tolist(), ends.tolist(), days.tolist(), blocks.times[1], strict=True
        ):
            state.unseen, today = state.unseen + rows, day if self._read > 0 else state.today
            # Late labels change earlier days, so rows call for a look as a new day does.
            if state.unseen >= fewest and (today > state.looked or state.unseen >= state.patience):
                yield self._look()
                self._found, self._over = {}, {}
            else:
                yield ()

    def saved(self) -> State:
        self._tally_all()
        state: Daily.State = self.state
        return state

    def handed_on(self) -> State:
        """The recent past is what it was, whichever rows now stand in for a reference."""
        state = self.saved()
        kept = {name: msgspec.structs.replace(it, step=None) for name, it in state.kept.items()}
        return msgspec.structs.replace(state, kept=kept, told={})

    def doubts(self, lead: Lead) -> bool:
        topic = self.alarms.topics[lead.signal]
        held, is_score = self.alarms.open.get(topic), topic.signal == "score"
        if topic in self._found or topic not in self._levels or not (self._of_labels or (is_score and held)):
            return False
        # Labels of earlier days are no news, if they lie before an open change or within one that was told.
        since, until = (BEGINNING, held.change.onset) if held else self.state.told.get(topic.signal, (0, 0))
        if since <= self._latest < until:
            return True
        if not (levels := self._up_to_date(topic)):
            return self._weighted
        if self._weighted and not levels.by_rows(pinned=held is None):
            return True
        onset = _day_of(levels, lead.rows)
        if is_score:  # Where days swing, each bad one would pass for a further step.
            stuck = self.alarms.stats.encoder.signals[lead.signal].aspect == "stuck"
            return not stuck and not levels.is_gross(0, 1, onset)
        return topic.kind == "loss" and not levels.is_gross(
            0, lead.level - (held.level if held else 0), onset
        )

    def ending(self, topic: Topic, ended: int | None) -> int | None:
        if topic not in self._levels or (step := self._levels[topic].kept.step) is None:
            return ended
        in_blocks = step.gross and abs(self.alarms.open[topic].level) > 2 * self.alarms.settings.min_shift
        if ended is not None and in_blocks and (levels := self._up_to_date(topic)) and not levels.weighted:
            return ended
        return self._over[topic] * DAY if topic in self._over else None

    def opened(self, topic: Topic) -> None:
        if not (levels := self._up_to_date(topic)):
            return
        held, today, own = self.alarms.open[topic], self.state.today, self._found.get(topic)
        self.state.told[topic.signal] = held.change.onset, END
        onset = own.onset if own else _day_of(levels, held.detected_row - held.onset_row)
        if shift := own or _adopted(levels, held.signal, held.level, onset):
            levels.begin(shift, today)
        else:
            levels.kept.step = None
        levels.kept.rows_at_alarm = float(levels.kept.tally.total[0, ROWS])
        # The onset is a guess, and a day from before it would make the same step show twice.
        levels.mark(onset, today, since=(onset + today + 1) // 2 if own else today + 1)

    def forget(self, topic: Topic) -> None:
        """Only an end counts: a change that a further step replaces is still open."""
        if topic in self.alarms.open:
            return
        if topic in self._levels and (told := self.state.told.get(topic.signal)) and told[1] == END:
            self.state.told[topic.signal] = told[0], self._latest
        if (levels := self._up_to_date(topic)) and levels.kept.step:
            day, levels.kept.step = self._over.get(topic, self.state.today), None
            levels.mark(day - 1, day, since=day + 1)

    def lead(self, topic: Topic) -> Lead | None:
        if not (levels := self._up_to_date(topic)) or not (step := levels.kept.step):
            return None
        level = levels.level_of(step)
        return None if level is None else self._lead(levels, Shift(step.column, step.home, level, step.onset))

    @property
    def _weighted(self) -> bool:
        return any(levels.weighted for levels in self._levels.values())

    def _look(self) -> list[Lead]:
        self._tally(self._read)
        state, alarms, leads = self.state, self.alarms, []
        for topic, levels in self._levels.items():
            levels.kept.idle &= not self._weighted
            held, step = alarms.open.get(topic), levels.kept.step
            shift = levels.new_level(pinned=not held and not alarms.floating) if levels.has_work else None
            if shift and (not held or _is_further(levels, shift)):
                self._found[topic] = shift
                leads.append(self._lead(levels, shift))
            elif held and step and (day := levels.back_since(step)) is not None:
                self._over[topic] = day
            # Once the days bear out another detector's change, they also say when it ends.
            adopts = (
                held and not step and levels.has_work and not alarms.floating and topic not in self._found
            )
            if adopts and (shift := levels.new_level(pinned=True)):
                levels.begin(shift, state.today)
        usual = max((full(it.kept.tally.days.sums[:, ROWS]) for it in self._levels.values()), default=np.inf)
        state.looked, state.unseen = state.today, 0
        state.patience = usual * (0.5 if self._of_labels else 1.5)
        return leads

    def _lead(self, levels: Levels, shift: Shift) -> Lead:
        quantity, usual = levels.quantity, levels.usual(shift.column)
        since_alarm = levels.kept.tally.total[0, ROWS] - levels.kept.rows_at_alarm
        rows = int(min(levels.arrivals.since(shift.onset).sums[:, ROWS].sum(), since_alarm - 1))
        was = shift.before if usual is None or self.alarms.floating else usual
        level = (shift.level - was) / levels.deviation(was, shift.column)
        words = quantity.told(shift.column, was, shift.level)
        return Lead(quantity.columns[shift.column].signal, int(level < 0), level, rows, words)

    def _up_to_date(self, topic: Topic) -> Levels | None:
        """With the rows up to the end of this block; None if it has none."""
        if topic not in self._levels:
            return None
        self._tally(self._read)
        return self._levels[topic] if len(self._levels[topic].arrivals) else None

    def _tally(self, stop: int) -> None:
        if stop > self._tallied:
            for levels, entries in zip(self._levels.values(), self._entries, strict=True):
                if not levels.kept.idle:
                    levels.add(entries.between(self._tallied, stop), self._arrival[self._tallied : stop])
            self._tallied, self.state.today = stop, self._arrival.item(stop - 1)

    def _tally_all(self) -> None:
        self._tally(len(self._arrival))
        self.state.ahead += len(self._arrival) - max(0, self._read)
        self._arrival, self._tallied, self._read = self._arrival[:0], 0, 0


def _is_further(levels: Levels, shift: Shift) -> bool:
    """Or on the far side, and not the way back."""
    step = levels.kept.step
    if step and step.column == shift.column and (shift.level - step.home) / step.gap < -0.5:
        return True
    home = step.home if step and step.column == shift.column else levels.usual(shift.column)
    return home is None or abs(shift.level - home) > abs(shift.before - home)


def _adopted(levels: Levels, signal: int, deviations: float, onset: int) -> Shift | None:
    """Another detector's change of the loss or of a rare class, which it may soon take to be over."""
    quantity = levels.quantity
    columns = [at for at, column in enumerate(quantity.columns) if column.signal == signal]
    if len(columns) != 1 or (usual := levels.usual(columns[0])) is None:
        return None
    if (
        quantity.line.kind != "loss"
        and not levels.weighted
        and not (quantity.name == "prediction" and is_rare(usual))
    ):
        return None
    level = usual + deviations * levels.deviation(usual, columns[0])
    if quantity.line.role == "category" and len(quantity.columns) == 2 and usual > 0.5:
        return Shift(1 - columns[0], 1 - usual, 1 - level, onset)
    return Shift(columns[0], usual, level, onset)


def _day_of(levels: Levels, rows_ago: int) -> int:
    days = levels.arrivals
    later = int(days.sums[::-1, ROWS].cumsum().searchsorted(rows_ago))
    return int(days.numbers[max(0, len(days) - 1 - later)])
