"""What the detectors found, and its grouping into episodes."""

from collections.abc import Sequence
from math import inf

import msgspec
from msgspec.structs import replace

from robust_agent.core.times import DAY
from robust_agent.drift.episodes.facts import Facts, Told, of_released
from robust_agent.drift.episodes.one_cause import one_per_cause

KINDS = ("input", "dependence", "field", "output", "outcome", "loss", "traffic", "labels")
"""Causes before their effects: the order in which an episode lists its changes."""

SAME_CAUSE = 14 * DAY
"""A change that starts this long after an episode's last alarm opens its own, so that one
input that never comes back cannot swallow everything that happens later."""
GROWTH, _LEAST_GROWTH = 1.5, 0.25


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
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
    segment: dict[str, str] | None = None
    """The rows that it is confined to: an input or `version`, and its value. None for the whole model."""
    accepted: str = ""
    """The id of its episode, if that was accepted. It is worked out at each reading."""
    stated: Facts | None = None
    """Read them as `facts`."""

    @property
    def facts(self) -> Facts:
        return self.stated or of_released(self.description.removeprefix(f"{self.signal}: "), self.kind)

    def saying(self, told: Told, strength: float) -> "Change":
        description = f"{self.signal}: {told.text}"
        return replace(self, description=description, stated=told.facts, strength=round(float(strength), 3))


class Episode(msgspec.Struct, frozen=True):
    onset: int
    detected: int
    ended: int | None
    changes: list[Change]
    """Open ones first, and among them the likeliest cause."""
    id: str = ""
    aliases: tuple[str, ...] = ()
    """The ids of episodes that turned out to be part of this one."""

    @property
    def ids(self) -> tuple[str, ...]:
        return self.id, *self.aliases

    @property
    def accepted(self) -> str:
        """The id under which it was."""
        return self.changes[0].accepted

    def as_of(self, until: int) -> "Episode":
        """As it stood at a moment after its onset."""
        known = [
            replace(change, ended=None) if (change.ended or until) > until else change
            for change in sorted(self.changes, key=_by_detection)
            if change.onset < until
        ]
        return replace(_episode(known), id=self.id, aliases=self.aliases)


def has_grown(strength: float, was: float) -> bool:
    """A size sharpens as rows come. To have clearly grown, it must by both a factor and a step."""
    return strength >= max(GROWTH * was, was + _LEAST_GROWTH)


def episodes(changes: Sequence[Change]) -> list[Episode]:
    """Changes that overlap in time, oldest episode first. More than one can be open."""
    apart: dict[str, list[Change]] = {}
    for change in changes:
        apart.setdefault(change.accepted, []).append(change)
    return sorted((one for its in apart.values() for one in _grouped(its)), key=lambda one: one.detected)


def _grouped(changes: Sequence[Change]) -> list[Episode]:
    groups: list[list[Change]] = []
    ended: float = -inf
    for change in sorted(one_per_cause(changes), key=_by_detection):
        if change.onset > ended or change.onset - groups[-1][-1].detected > SAME_CAUSE:
            groups.append([])
            ended = -inf
        groups[-1].append(change)
        ended = max(ended, inf if change.ended is None else change.ended)
    return list(map(_episode, groups))


def _by_detection(change: Change) -> tuple[int, int, str]:
    return change.detected, change.onset, change.key


def _episode(changes: list[Change]) -> Episode:
    ranked = sorted(changes, key=lambda it: (it.ended is not None, KINDS.index(it.kind), -it.strength))
    ends = [change.ended for change in changes if change.ended is not None]
    ended = max(ends) if len(ends) == len(changes) else None
    return Episode(min(change.onset for change in changes), changes[0].detected, ended, ranked)
