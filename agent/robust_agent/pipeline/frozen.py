"""Days that have lost their rows. Their digests cannot be built again when the settings change."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator

import msgspec

from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import BEGINNING, DAY
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Layout, fingerprint
from robust_agent.pipeline.context import Era, ModelHistory, Progress
from robust_agent.store import summaries


def era_of(layout: Layout, since: int) -> Era:
    bins = {number: hashlib.sha256(pack(its)).hexdigest()[:16] for number, its in layout.bins.items()}
    return Era(since, fingerprint(layout.task.lasting), bins, layout.segments, dict(layout.bands))


def extend(history: ModelHistory, day: int) -> None:
    """Note in the progress that this day is frozen, under today's settings."""
    progress = history.progress
    if not progress.eras or progress.eras[-1] != era_of(history.layout, progress.eras[-1].since):
        progress.eras.append(era_of(history.layout, day))
    progress.frozen_until = day + DAY


def readable(history: ModelHistory, found: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Digest]]:
    """Stored digests, without what does not fit today's settings. Putting those back brings it back."""
    today = None
    for start, data in found:
        if start >= history.progress.frozen_until:
            yield start, unpack(data, Digest)
            continue
        today, era = today or era_of(history.layout, BEGINNING), _era_at(history.progress, start)
        if era.task == today.task:
            digest = unpack(data, Digest)
            fitting = {n: its for n, its in digest.histograms.items() if era.bins.get(n) == today.bins.get(n)}
            segments = {name: its for name, its in digest.segments.items() if era.cuts_alike(today, name)}
            rest = {name: its for name, its in digest.rest.items() if name in segments}
            yield start, msgspec.structs.replace(digest, histograms=fitting, segments=segments, rest=rest)


def notes(history: ModelHistory, since: int, until: int) -> list[str]:
    """What a report of the period must say of its frozen days."""
    if since >= (frozen := history.progress.frozen_until):
        return []
    days = summaries.buckets(history.session, history.name, DAY, since // DAY * DAY, min(until, frozen))
    eras = [(_era_at(history.progress, day), bucket.rows) for day, bucket in days.items()]
    today = era_of(history.layout, BEGINNING)
    same_task = [(era, rows) for era, rows in eras if era.task == today.task]
    lacking = {
        "are left out: they were summarised under another task or other classes": [
            rows for era, rows in eras if era.task != today.task
        ],
        "are left out of the drift distances: the reference or the inputs have changed since": [
            rows for era, rows in same_task if not today.bins.items() <= era.bins.items()
        ],
        "are left out of the segments that were added since": [
            rows for era, rows in same_task if not set(today.segments) <= set(era.segments)
        ],
        "are left out of the segments whose bands have changed since": [
            rows
            for era, rows in same_task
            if not all(era.cuts_alike(today, it) for it in era.segments if it in today.segments)
        ],
    }
    return [f"{sum(rows):,} expired rows {what}." for what, rows in lacking.items() if rows]


def _era_at(progress: Progress, day: int) -> Era:
    eras = progress.eras
    return eras[max(0, bisect_right(eras, day, key=lambda era: era.since) - 1)]
