"""The alarms of the whole stream: told as they are, or withheld while one value's change says it better."""

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.open_alarms import Report
from robust_agent.drift.episodes.twins import end_of
from robust_agent.drift.segments import alarms
from robust_agent.drift.segments.blame import explaining, suspect
from robust_agent.drift.segments.overlap import Rounds
from robust_agent.drift.segments.round import Round
from robust_agent.drift.segments.state import STREAK, UNSETTLED, Key, Open, WholeChange

_ROUNDS_TO_BLAME, _ROUNDS_TO_RETRACT = 8, 2
_ROUNDS_TO_NAME = 2
"""Later, a value must have stood out ever since the alarm."""
_DOUBTS, _ROUNDS_UNEXPLAINED = 2, 8


class WholeAlarms:
    """An alarm that was told before its value was found is taken over: that change gets its key."""

    def __init__(self, state: dict[str, WholeChange], report: Report) -> None:
        self._state, self._report = state, report
        self._ended: Change | None = None

    def is_undecided(self, change: Change) -> bool:
        """A step that replaces a change of the whole is the whole's too, or that would seem over."""
        last = self._ended
        if last and (last.kind, last.signal) == (change.kind, change.signal) and change.onset <= end_of(last):
            self._state.pop(change.key, None)
        its = self._state.get(change.key)
        return its is not None and not (its.withheld or its.released or change.ended)

    def tell(self, change: Change) -> None:
        its = self._state.pop(change.key, None) if change.ended is not None else self._state.get(change.key)
        self._ended = change if change.ended is not None and not (its and its.withheld) else None
        if its is None:
            self._report(change)
            return
        its.change = change
        if its.released:
            onset, detected = its.released
            ended = change.ended and max(change.ended, detected)
            self._report(
                replace(change, key=f"{change.key} rest", onset=onset, detected=detected, ended=ended)
            )
        elif not its.withheld:
            its.shown = True
            self._report(change)

    def attribute(self, change: Change, rounds: Rounds, unreported: list[Open] | None = None) -> None:
        its = self._state[change.key]
        if not len(columns := rounds.yardstick.of_topic(its.topic)):
            return
        # The climate soon follows a change of the whole, which any later fault of a value would then explain.
        its.climate = its.climate or _climate_of(rounds, columns)
        if held := explaining(rounds, columns, climate := _then(its, rounds), anew=True):
            is_new = any(held is it for it in unreported or ()) and held.change.key.startswith("segment ")
            if is_new and (its.rounds <= _ROUNDS_TO_NAME or held.change.onset <= change.detected):
                onset = min(held.change.onset, change.detected)
                held.change = replace(held.change, key=change.key, onset=onset, detected=change.detected)
            elif its.shown:
                return
        elif (
            (finding := suspect(rounds, columns, climate))
            and finding.round.table.cells[STREAK, finding.slot, finding.column]
            >= its.rounds - _ROUNDS_TO_NAME
            and alarms.is_news(finding)
            and not rounds.is_echo(finding)
        ):
            held = alarms.begin(finding, change.key, change.onset, change.detected, self._report)
            held.taken_from = change
            self._report(held.change)
            for round in rounds.of.values():
                round.table.forget_lately(rounds.yardstick.of_input(finding.column))
        else:
            return
        its.withheld, its.rounds = True, 0

    def review(self, rounds: Rounds, unreported: list[Open], began: int, now: int) -> None:
        """At the end of a round."""
        for round in rounds.of.values():
            for held in list(round.table.open):
                if held.taken_from and held.rounds <= _ROUNDS_TO_RETRACT and _was_only_first(round, held):
                    self._give_back(round, held, held.taken_from, now)
        for key, its in list(self._state.items()):
            its.rounds += 1
            if its.withheld:
                if self._is_overdue(its, rounds):
                    its.withheld, its.released = False, (min(began, now), now)
                    self.tell(its.change)
            elif not its.released:
                self.attribute(its.change, rounds, unreported)
                if not its.withheld and its.rounds >= _ROUNDS_TO_BLAME:
                    del self._state[key]

    def _give_back(self, round: Round, held: Open, change: Change, now: int) -> None:
        round.table.open.remove(held)
        columns = round.yardstick.of_input(round.yardstick.columns[held.key])
        round.table.by_signal[UNSETTLED, columns] = _ROUNDS_TO_RETRACT
        its = self._state.pop(change.key, None)
        self._report(its.change if its else replace(change, ended=max(now, change.detected)))

    def _is_overdue(self, its: WholeChange, rounds: Rounds) -> bool:
        """The other values have moved too, or the alarm has long outlasted the change that explained it."""
        columns, climate = rounds.yardstick.of_topic(its.topic), _then(its, rounds)
        if explaining(rounds, columns, climate, anew=False):
            its.rounds = its.doubts = 0
            return False
        moved = (
            round.rest_moved(round.changed[:, columns[0]], columns, climate[name])
            for name, round in rounds.of.items()
            if name in climate
        )
        its.doubts = (its.doubts + 1) * all(moved)
        return its.doubts >= _DOUBTS or its.rounds >= _ROUNDS_UNEXPLAINED


def _climate_of(rounds: Rounds, columns: Ints) -> dict[str, list[tuple[Key, float]]]:
    keys = [rounds.yardstick.keys[column] for column in columns]
    return {
        name: list(zip(keys, round.climate[columns].tolist(), strict=True))
        for name, round in rounds.of.items()
    }


def _then(its: WholeChange, rounds: Rounds) -> dict[str, Floats]:
    keys = [rounds.yardstick.keys[column] for column in rounds.yardstick.of_topic(its.topic)]
    return {name: np.array([dict(then).get(key, 0.0) for key in keys]) for name, then in its.climate.items()}


def _was_only_first(round: Round, held: Open) -> bool:
    """To show what has since proved a change of the whole."""
    column = round.yardstick.columns[held.key]
    columns = round.yardstick.of_input(column)
    without = np.isin(
        np.arange(len(round.offsets)), [it.slot for it in round.table.open if it.key == held.key]
    )
    moved = round.rest_moved(without, columns, round.climate[columns])
    return (moved and held.rounds <= 1) or round.is_its_share(held.slot, column, held.level)
