"""Values that come and go, and the one that stops where none ever has."""

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.segments.round import MEMORY_DAYS, Round
from robust_agent.drift.segments.state import MISSED, RUN, SEEN, SHARE, UNNAMED, Silence, Table
from robust_agent.drift.segments.tally import MOST_VALUES
from robust_agent.drift.wording import where

_STEADY_DAYS, _STEADY_ROUNDS = 14, 7
_OVERDUE_ROWS = 40
_TIMES_USUAL = 3
_FORGOTTEN_DAYS, _VERSION_DAYS = 60, 3
_TURNOVER = 20


def note(round: Round, begins: list[int], now: int, report: Report | None) -> None:
    """After the round has been learned from. With no `report`, a value that stops is only noted."""
    table, rows = round.table, round.contrasts.rows
    by_value, present = table.by_value, rows > 0
    named = np.array([value is not None for value in table.values])
    away = table.age - by_value[SEEN]
    if table.age > 2 and np.any(named & present & (by_value[SHARE] == 0)):
        table.churned = table.age
    if (back := named & present & (by_value[MISSED] >= _OVERDUE_ROWS / 4)).any():
        table.longest_absence = max(table.longest_absence, float(away[back].max()))
    if table.silence and (present[table.silence.slot] or away[table.silence.slot] >= _STEADY_DAYS):
        end_silence(table, begins[-1] if present[table.silence.slot] else now, report)
    by_value[RUN] = np.where(present, by_value[RUN] * (away <= 3) + 1, by_value[RUN])
    by_value[MISSED] = np.where(present, 0, by_value[MISSED] + by_value[SHARE] * rows.sum())
    by_value[SHARE] += present * (rows / rows.sum() - by_value[SHARE]) / by_value[RUN].clip(1, MEMORY_DAYS)
    by_value[SEEN, present] = table.age
    if (absent := named & ~present).any():
        _notice_silence(round, absent, begins, now, report)
    if absent.any() or rows[UNNAMED]:
        _make_room(table, named, rows, _VERSION_DAYS if round.of_versions else _FORGOTTEN_DAYS)


def end_silence(table: Table, ended: int, report: Report | None) -> None:
    if table.silence and report:
        report(replace(table.silence.change, ended=max(ended, table.silence.change.detected)))
    table.silence = None


def _notice_silence(round: Round, absent: Flags, begins: list[int], now: int, report: Report | None) -> None:
    """Several that go together, or one where others have come or gone, are a change of the mix."""
    table, by_value = round.table, round.table.by_value
    late = absent & (by_value[MISSED] >= _OVERDUE_ROWS / 4)
    away = table.age - by_value[SEEN]
    gone = (
        late & (by_value[MISSED] >= _OVERDUE_ROWS) & (away > max(1.5, _TIMES_USUAL * table.longest_absence))
    )
    if not gone.any():
        return
    slot = int(gone.argmax())
    steady = by_value[SEEN, slot] - table.churned >= _STEADY_DAYS and by_value[RUN, slot] >= _STEADY_ROUNDS
    if report and steady and late.sum() == 1 and not round.of_versions and not table.silence:
        value = table.values[slot] or ""
        onset = min(now, min(begins, key=lambda begin: abs(now - begin - away[slot] * DAY)))
        text = f"traffic: no predictions{where({round.name: value})}, while the others go on"
        key = f"silence {now} {round.name}"
        change = Change(key, "traffic", "traffic", onset, now, None, text, 1.0, {round.name: value})
        table.silence = Silence(change, slot)
        report(change)
    table.churned = table.age
    by_value[SHARE, gone] = by_value[MISSED, gone] = 0


def _make_room(table: Table, named: Flags, rows: Floats, days: int) -> None:
    """Values long gone give up their slots; so do the rarest, while many rows find none."""
    spare = named.copy()
    spare[[held.slot for held in (*table.open, table.silence) if held]] = False
    freed = np.flatnonzero(spare & (table.age - table.by_value[SEEN] > days)).tolist()
    if named.sum() >= MOST_VALUES and rows[UNNAMED] > rows.sum() / MOST_VALUES:
        idle = np.flatnonzero(spare & (rows <= min(1, rows[UNNAMED] / _TURNOVER)))
        longest_idle = idle[np.lexsort(table.by_value[np.ix_(np.array([SHARE, SEEN]), idle)])]
        freed += longest_idle[:_TURNOVER].tolist()
    for slot in freed:
        table.free(slot)
