"""A level that someone has accepted: where it ends the changes that led to it."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from robust_agent.drift.episodes.changes import SAME_CAUSE, Change
from robust_agent.drift.episodes.twins import end_of

Signal = tuple[str, str]
"""A change's kind and signal."""


class Acceptance(msgspec.Struct, frozen=True, kw_only=True):
    episode: str
    onset: int
    last_alarm: int
    at: int
    """The time of the rows from which it holds."""
    signals: frozenset[Signal]
    norm: int
    """The id under which the rows that show the level are stored, as a reference's are."""
    references: tuple[int, ...]
    """The ids of the references that it amends; 0 is none. Another reference is its own normal."""
    lineage: str
    """Tells a reference that other settings have stored again from another one."""

    def covers(self, change: Change) -> bool:
        return (change.kind, change.signal) in self.signals


def cut_short(change: Change, acceptances: Sequence[Acceptance]) -> Change:
    for its in acceptances:
        if its.covers(change) and change.detected <= its.at < end_of(change):
            return replace(change, ended=its.at)
    return change


def era(change: Change, acceptances: Sequence[Acceptance]) -> int:
    """Changes on two sides of an acceptance are never one."""
    return sum(its.covers(change) and its.at < change.detected for its in acceptances)


def marked(change: Change, acceptances: Sequence[Acceptance]) -> Change:
    """With the accepted episode that it belongs to. What outlasts that one cannot join it."""
    for its in acceptances:
        was_cut = change.ended == its.at and its.covers(change)
        was_over = its.onset <= end_of(change) <= its.at
        if was_cut or (was_over and its.onset - SAME_CAUSE <= change.detected <= its.last_alarm):
            return replace(change, accepted=its.episode)
    return change
