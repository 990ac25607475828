"""The changes that are open on a segment's values: their start, their wording and their end."""

import numpy as np
from msgspec.structs import replace

from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.segments.judging import Finding
from robust_agent.drift.segments.round import Round
from robust_agent.drift.segments.state import FAST, OFFSET, SEEN, SLOW, STREAK, WAITING, Open, Table
from robust_agent.drift.segments.wording import word

MOST_OPEN = 200
"""In one segment."""
_RECOVERY, _RECOVERY_ROWS = 15.0, 50
"""The log-likelihood ratio that ends a change, and the fewest rows that can give it."""
_SETTLING_ROUNDS, _SETTLING_ROWS = 2, 64
_GONE_DAYS, _GONE_ROWS = 14, 20


def held_on(finding: Finding) -> Open | None:
    """The open change of the same value and topic."""
    yardstick = finding.round.yardstick
    topic = yardstick.topics[finding.column]
    its = (held for held in finding.round.table.open if held.slot == finding.slot)
    return next((held for held in its if yardstick.topics[yardstick.columns[held.key]] == topic), None)


def is_news(finding: Finding) -> bool:
    """Not just what an open change already says."""
    yardstick, table = finding.round.yardstick, finding.round.table
    if held := held_on(finding):
        least = -1 if held.is_stranger else 0
        nearer = held.key == yardstick.keys[finding.column] and least < finding.level / held.level < 1
        return finding.is_step and _is_settled(held) and not nearer
    its = [yardstick.columns[held.key] for held in table.open if held.slot == finding.slot]
    lacking = any(
        yardstick.faults[it] and yardstick.names[it] == yardstick.names[finding.column] for it in its
    )
    return len(table.open) < MOST_OPEN and (yardstick.faults[finding.column] or not lacking)


def begin(finding: Finding, key: str, onset: int, now: int, report: Report) -> Open:
    """It replaces a change that is open on the same topic."""
    round, slot, column, level, _ = finding
    yardstick, table = round.yardstick, round.table
    if held := held_on(finding):
        end(table, held, onset, report)
    topic, segment = yardstick.topics[column], {round.name: table.values[slot] or ""}
    kind = "dependence" if topic.aspect == "dependence" else topic.kind
    change = Change(key, topic.signal, kind, onset, now, None, "", 0, segment)
    held = Open(change, slot, yardstick.keys[column], level)
    held.is_stranger = held.adrift = not round.established[slot] and not round.of_versions
    table.open.append(held)
    _reword(round, held)
    return held


def end(table: Table, held: Open, ended: int, report: Report) -> None:
    table.open.remove(held)
    report(replace(held.change, ended=max(ended, held.change.detected)))


def _reword(round: Round, held: Open) -> None:
    held.change = held.change.saying(*word(round, held.slot, round.yardstick.columns[held.key], held.level))


def _is_settled(held: Open) -> bool:
    return held.rounds >= _SETTLING_ROUNDS and held.rows >= _SETTLING_ROWS


def follow(round: Round, began: int, report: Report) -> None:
    """After the round has been learned from: the changes that were open before it."""
    table, yardstick = round.table, round.yardstick
    for held in list(table.open):
        slot, column = held.slot, yardstick.columns[held.key]
        columns, rows = yardstick.of_input(column), round.contrasts.rows[slot]
        if held.adrift:
            _moor(round, held)
        elif not round.changed[slot, column]:
            continue
        elif not rows:
            # A version that is withdrawn does no more harm. A device may be back, and as broken.
            held.recovering_since = held.recovering_since if held.recovery or held.missed else began
            held.missed += round.contrasts.rows.sum()
            gone = round.of_versions or table.age - table.by_value[SEEN, slot] >= _GONE_DAYS
            if gone and held.missed * max(held.share, 1e-3) >= _GONE_ROWS:
                end(table, held, held.recovering_since, report)
        elif _has_recovered(round, held, began):
            for part in (FAST, SLOW, STREAK, WAITING):
                table.cells[part, slot, columns] = 0
            table.cells[OFFSET, slot, columns] += round.distances[slot, columns] * held.is_stranger
            end(table, held, held.recovering_since, report)
        elif not held.recovery:
            _sharpen(round, held, report)


def _moor(round: Round, held: Open) -> None:
    """The value has only been seen broken, so its offsets are taken from its peers'."""
    yardstick, offsets = round.yardstick, round.table.cells[OFFSET]
    column = yardstick.columns[held.key]
    columns = yardstick.of_input(column)
    if (peers := round.contrasts.compared & ~round.changed[:, column] & (np.arange(len(offsets)) > 0)).any():
        offsets[held.slot, columns] = offsets[peers][:, columns].mean(axis=0)
    held.adrift = False


def _sharpen(round: Round, held: Open, report: Report) -> None:
    """The round of the alarm may have begun before the fault did, so the level is that of the later ones."""
    slot, column = held.slot, round.yardstick.columns[held.key]
    rows, columns = round.contrasts.rows[slot], round.yardstick.of_input(column)
    if not _is_settled(held):
        round.table.cells[FAST : SLOW + 1, slot, columns] = round.distances[slot, columns]
    held.rounds, held.rows = held.rounds + 1, held.rows + rows
    weight = rows / min(held.rows + (held.rounds == 1), 4 * max(rows, _SETTLING_ROWS))
    held.level += float(weight * (round.distances[slot, column] - held.level))
    if held.rounds & (held.rounds - 1) == 0:
        _reword(round, held)
        report(held.change)


def _has_recovered(round: Round, held: Open, began: int) -> bool:
    """A cumulative sum for being back, against being as far off as the change is, or as one must be."""
    yardstick, slot = round.yardstick, held.slot
    column, rows = yardstick.columns[held.key], round.contrasts.rows[slot]
    held.missed, held.share = 0.0, rows / round.contrasts.rows.sum()
    worth = round.contrasts.worth[slot] or rows
    wander = round.wander(wary=False)[0][slot, column]
    variance = round.row_variance[slot, column] / worth + wander
    plain = max(round.least()[slot, column], 6 * np.sqrt(wander), 0.7 * yardstick.unit[column])
    boundary = min(abs(held.level), np.inf if held.is_stranger else plain) / 2
    departure = np.sign(held.level) * round.distances[slot, column]
    if not held.recovery:
        held.recovering_since = began
    step = min(2 * boundary * (boundary - departure) / variance, _RECOVERY * min(0.51, rows / _RECOVERY_ROWS))
    held.recovery = max(0.0, held.recovery + float(step))
    return held.recovery >= _RECOVERY
