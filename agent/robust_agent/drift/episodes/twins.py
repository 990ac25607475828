"""One change that several watchers have seen: before and after a new setting, or on time and late."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from robust_agent.core.times import DAY, END
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import is_of_topics, is_of_words
from robust_agent.drift.reference.readings import FAULTS

Seen = tuple[str, Change]
"""With its watcher's name."""


def aspect_of(change: Change) -> str:
    """Its fault; else `unseen`, `stuck`, `dependence`, `topics`, `words` or `shape`."""
    if is_of_topics(change):
        return "topics"
    if is_of_words(change):
        return "words"
    facts = change.facts
    if facts.aspect in (*FAULTS, "unseen", "stuck", "dependence"):
        return facts.aspect
    return "stuck" if facts.total else "shape"


def is_outright(change: Change) -> bool:
    """No reference makes it acceptable."""
    return aspect_of(change) in (*FAULTS, "stuck") and not change.facts.fell


def subject(change: Change) -> tuple[object, ...]:
    aspect = aspect_of(change).replace("stuck", "shape")
    return (
        change.kind,
        change.signal,
        aspect,
        aspect == "missing" and change.facts.fell,
        tuple(sorted((change.segment or {}).items())),
    )


def end_of(change: Change) -> int:
    return END if change.ended is None else change.ended


def blur(*changes: Change) -> int:
    """An onset or an end is dated to within about the time that it took to find the change."""
    return min(DAY, sum(change.detected - change.onset for change in changes))


def dated_as(change: Change, known: Iterable[Change]) -> Change:
    """Seeing a change again does not move its onset, unless that is clearly earlier."""
    for twin in known:
        if subject(twin) == subject(change) and twin.onset - blur(twin, change) <= change.onset <= end_of(
            twin
        ):
            change = not_before(change, twin.onset, twin.detected)
    return change


def not_before(change: Change, onset: int, detected: int) -> Change:
    onset, detected = max(change.onset, onset), max(change.detected, onset, detected)
    return replace(change, onset=onset, detected=detected, ended=change.ended and max(change.ended, detected))


def joined(seen: Sequence[Seen], retired: Mapping[str, int]) -> list[Change]:
    """A change lasts from the first sight of it until no watcher holds it open.

    `seen` is by onset. `retired` tells how far the watchers that are gone had read.
    """
    groups: list[list[Seen]] = []
    latest: dict[tuple[object, ...], dict[tuple[object, ...], list[Seen]]] = {}
    for watcher, change in seen:
        about = subject(change)
        alike = latest.setdefault(about[:-1], {})
        group = alike.get(about)
        if group is None or not _continues(group, watcher, change):
            group = next((its for its in alike.values() if _retells(its, watcher, change, retired)), None)
        if group is None:
            groups.append(group := [])
        alike[about] = group
        group.append((watcher, change))
    return [_as_one([change for _, change in group]) for group in groups]


def _retells(group: list[Seen], watcher: str, change: Change, retired: Mapping[str, int]) -> bool:
    """From its first rows on, a watcher lays to the whole what another laid to a segment, or the reverse."""
    name, known = max(group, key=lambda its: end_of(its[1]))
    if any(other == watcher or bool(its.segment) == bool(change.segment) for other, its in group):
        return False
    part, whole = (known, change) if known.segment else (change, known)
    starts = known.onset, retired.get(name, known.onset)
    at_once = change.onset == change.detected or any(abs(change.onset - at) <= blur(change) for at in starts)
    return at_once and end_of(known) > change.onset and whole.strength <= part.strength


def _continues(group: list[Seen], watcher: str, change: Change) -> bool:
    if change.kind in ("traffic", "labels") and not change.segment:
        return False
    lasting_watcher, lasting = max(group, key=lambda its: (end_of(its[1]), its[0] == watcher))
    if lasting_watcher == watcher:
        return False
    # An outage that put an end to a mere shift is news, though it may since have passed to another watcher.
    if (
        is_outright(change)
        and not is_outright(lasting)
        and lasting.detected < end_of(lasting) <= change.detected
    ):
        return False
    # A further step is a change of its own, unless another watcher sees the first go on.
    if any(name == watcher and abs(end_of(its) - change.onset) <= blur(change) for name, its in group):
        return end_of(lasting) > change.detected + blur(change)
    return end_of(lasting) + blur(lasting, change) >= change.onset


def _as_one(changes: list[Change]) -> Change:
    if len(changes) == 1:
        return changes[0]
    first = min(changes, key=lambda change: change.detected)
    last = max(changes, key=lambda change: (end_of(change), change.strength))
    return replace(last, key=first.key, onset=changes[0].onset, detected=first.detected)
