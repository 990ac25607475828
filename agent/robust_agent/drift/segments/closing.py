"""The end of a round: what has changed, and what is learned."""

from collections.abc import Iterator

import numpy as np

from robust_agent.core.times import DAY
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.segments import alarms, presence
from robust_agent.drift.segments.judging import Finding, Tests, thresholds
from robust_agent.drift.segments.overlap import Rounds
from robust_agent.drift.segments.reader import Reader
from robust_agent.drift.segments.state import RUN, STREAK, UNSETTLED, VERSION, Open, Segments, Table
from robust_agent.drift.settings import Settings

_UNSETTLED_ROUNDS = 2
_ALIKE = 0.3


def close_round(
    reader: Reader, settings: Settings, row: int, report: Report | None, *, served: bool
) -> tuple[Rounds, list[Open]]:
    """Gives the changes that have begun, which are not reported yet. With no `report`, it only learns."""
    state = reader.state
    _choose_anchor(state)
    rounds = reader.rounds()
    cells = sum(round.distances.size for round in rounds.of.values())
    sigmas = thresholds(settings.false_alarm_rows, cells, state.rows)
    _unsettle(rounds)
    tests = {name: Tests(round, *sigmas) for name, round in rounds.of.items()}
    begun = list(_begin(state, rounds, tests, row, report)) if report else []
    days = min(1.0, max(0, state.latest - (state.begins[-1] if state.ended is None else state.ended)) / DAY)
    for name, round in rounds.of.items():
        tests[name].learn(days)
        if report:
            alarms.follow(round, state.begins[-1], report)
        presence.note(round, state.begins, state.latest, report if served else None)
    return rounds, begun


def _begin(
    state: Segments, rounds: Rounds, tests: dict[str, Tests], row: int, report: Report
) -> Iterator[Open]:
    found = [finding for its in tests.values() for finding in its.findings()]
    spoiled: set[tuple[str, int, int]] = set()
    for first in sorted(
        found, key=lambda it: (not it.round.yardstick.faults[it.column], len(it.round.offsets))
    ):
        round, slot, column, level, is_step = finding = rounds.best_account(first)
        if not round.yardstick.sides[int(level < 0), column]:
            if not round.changed[slot, column] and not round.yardstick.faults[column]:
                tests[round.name].accept(finding)
        elif not round.changed[slot, column] and round.is_its_share(slot, column, level):
            columns = round.yardstick.of_input(column)
            round.table.by_signal[UNSETTLED, columns[~round.yardstick.faults[columns]]] = _UNSETTLED_ROUNDS
        elif _is_own(finding, spoiled) and alarms.is_news(finding) and not rounds.is_echo(finding):
            streak = int(first.round.table.cells[STREAK, first.slot, column])
            onset = state.begins[-1 - min(streak, 1 if is_step else len(state.begins), len(state.begins) - 1)]
            key = f"segment {row} {round.name} {slot} {'/'.join(round.yardstick.topics[column])}"
            onset, detected = min(onset, state.latest), state.latest
            if forerunner := rounds.forerunner(finding):
                table, held = forerunner
                table.open.remove(held)
                key, onset, detected = held.change.key, held.change.onset, held.change.detected
            yield alarms.begin(finding, key, onset, detected, report)
            spoiled.add((round.name, int(round.yardstick.names[column]), column))
            for its in tests.values():
                its.start_afresh(column)


def _is_own(finding: Finding, spoiled: set[tuple[str, int, int]]) -> bool:
    """Not the trace, in another signal of the same input, of a change that has just begun on a peer."""
    name, number = finding.round.name, finding.round.yardstick.names[finding.column]
    columns = {column for its, input, column in spoiled if (its, input) == (name, number)}
    return not columns or finding.column in columns


def _unsettle(rounds: Rounds) -> None:
    """When an input changes for every value, they need not keep their distances: those are learned afresh."""
    stepped = [its for round in rounds.of.values() if (its := round.all_stepped()) is not None]
    if not stepped or not (columns := np.logical_and.reduce(stepped)).any():
        return
    for round in rounds.of.values():
        yardstick = round.yardstick
        # Steps are shorter in production than in a shuffled reference, and that moves no level.
        narrower = yardstick.spreads & (round.weather < round.climate) & (round.table.by_value[RUN].max() < 2)
        reached = np.isin(yardstick.names, yardstick.names[columns & ~narrower])
        if (reached & yardstick.inputs).any():
            # The outputs follow, where the values' outputs differ at all.
            offsets = round.offsets[round.established]
            reached |= ~yardstick.inputs & (
                np.ptp(offsets, axis=0) > _ALIKE * yardstick.unit if len(offsets) else False
            )
        if round.table.rounds and not round.of_versions:
            round.table.by_signal[UNSETTLED, columns | reached & ~yardstick.faults] = _UNSETTLED_ROUNDS


def _choose_anchor(state: Segments) -> None:
    """The others' offsets are net of its values', so they start afresh when it changes."""
    sizes = {name: _size(table) for name, table in sorted(state.tables.items()) if name != VERSION}
    finest = max(sizes, key=sizes.__getitem__, default="")
    is_busy = any(table.open and table.rounds for table in state.tables.values())
    if finest and sizes[finest] > 2 * sizes.get(state.anchor, -1) and not is_busy:
        for name in sizes if state.anchor else ():
            state.tables[name].unlearn()
        state.anchor = finest


def _size(table: Table) -> int:
    return sum(value is not None for value in table.values)
