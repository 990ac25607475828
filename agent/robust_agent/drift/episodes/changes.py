"""What the detectors found, and its grouping into episodes."""

from collections.abc import Sequence

import msgspec

from robust_agent.core.times import DAY

KINDS = ("input", "dependence", "field", "output", "outcome", "loss", "traffic", "labels")
"""Causes before their effects: the order in which an episode lists its changes."""

SAME_CAUSE = 14 * DAY
"""A change that starts this long after an episode's last alarm opens its own, so that one
input that never comes back cannot swallow everything that happens later."""


class Change(msgspec.Struct, frozen=True):
    key: str
    """Stable, and unique within a watcher."""
    signal: str
    """An input's or a field's name; otherwise prediction, score, outcome, loss, traffic or labels."""
    kind: str
    """One of `KINDS`. `signal` is the user's own text for input, dependence and field."""
    onset: int
    detected: int
    ended: int | None
    description: str
    strength: float
    """The size of the change, in about standard deviations of the reference."""


class Episode(msgspec.Struct, frozen=True):
    onset: int
    detected: int
    ended: int | None
    changes: list[Change]
    """The likeliest cause first."""


def episodes(changes: Sequence[Change]) -> list[Episode]:
    """Changes that overlap in time, oldest episode first. More than one can be open."""
    groups: list[_Group] = []
    for change in sorted(changes, key=lambda change: (change.detected, change.onset, change.key)):
        if not groups or not groups[-1].admits(change):
            groups.append(_Group())
        groups[-1].add(change)
    return [group.episode() for group in groups]


class _Group:
    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.ended: int | None = None

    def admits(self, change: Change) -> bool:
        overlaps = self.ended is None or change.onset <= self.ended
        return overlaps and change.onset - self.changes[-1].detected <= SAME_CAUSE

    def add(self, change: Change) -> None:
        if not self.changes or change.ended is None:
            self.ended = change.ended
        elif self.ended is not None:
            self.ended = max(self.ended, change.ended)
        self.changes.append(change)

    def episode(self) -> Episode:
        ranked = sorted(self.changes, key=lambda change: (KINDS.index(change.kind), -change.strength))
        onset = min(change.onset for change in self.changes)
        return Episode(onset, self.changes[0].detected, self.ended, ranked)
