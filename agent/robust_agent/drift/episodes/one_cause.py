"""New topics also move a vector's mean and spread. The two alarms are told as one change."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

if TYPE_CHECKING:
    from robust_agent.drift.episodes.changes import Change

_TOPICS, _WORDS = "topics", "words"
_FAULTS = ("missing", "wrong type", "infinite")
_FROM_THE_START = 200
_EXPLAINED = 2
"""New topics explain a shift of up to so many times their own strength."""


def topics_key(onset_row: int, name: str) -> str:
    return f"{_TOPICS} {onset_row} {name}"


def is_of_topics(change: "Change") -> bool:
    return change.key.startswith(f"{_TOPICS} ")


def words_key(onset_row: int, name: str) -> str:
    return f"{_WORDS} {onset_row} {name}"


def is_of_words(change: "Change") -> bool:
    return change.key.startswith(f"{_WORDS} ")


def one_per_cause(changes: Sequence["Change"]) -> list["Change"]:
    kept = [change for change in changes if not is_of_topics(change)]
    for topics in filter(is_of_topics, changes):
        same = [topics]
        if shifts := [change for change in kept if _share_a_cause(topics, change)]:
            # Later ones are further steps, unless they are slight.
            first = min(shifts, key=lambda change: change.detected)
            same += [it for it in shifts if it is first or it.strength <= _EXPLAINED * topics.strength]
        kept = [change for change in kept if change not in same] + [_joined(same)]
    return kept


def _share_a_cause(topics: "Change", shift: "Change") -> bool:
    if (shift.kind, shift.signal, shift.segment) != (topics.kind, topics.signal, topics.segment):
        return False
    if is_of_topics(shift) or shift.facts.aspect in _FAULTS:
        return False
    if shift.onset > (topics.ended or inf) or topics.onset > (shift.ended or inf):
        return False
    if shift.onset > topics.detected:
        return shift.strength <= _EXPLAINED * topics.strength
    # A test that found new topics in its first rows cannot say how long they had been there.
    return topics.onset <= shift.detected or int(topics.key.split()[1]) < _FROM_THE_START


def _joined(same: list["Change"]) -> "Change":
    """Dated by the first to be found, and in the words of the strongest."""
    first, strongest = min(same, key=lambda it: it.detected), max(same, key=lambda it: it.strength)
    ends = [change.ended for change in same if change.ended is not None]
    ended = max(ends) if len(ends) == len(same) else None
    return replace(
        first,
        ended=ended,
        description=strongest.description,
        stated=strongest.stated,
        strength=strongest.strength,
    )
