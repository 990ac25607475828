"""The tree of time buckets. Every day with rows has a digest, and a busy bucket is split into finer ones.

So a window's edge never costs more than `SPLIT_ROWS` raw rows, and a quiet model stores few digests.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import polars as pl

from robust_agent.core.packing import pack
from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND
from robust_agent.digests.digest import Digest
from robust_agent.digests.digester import Digester
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.frozen import readable
from robust_agent.records.frames import concat
from robust_agent.store import summaries
from robust_agent.store.summaries import Bucket, Part
from robust_agent.values.columns import by_time

SPANS = (DAY, HOUR, 5 * MINUTE, 20 * SECOND, SECOND)
FINER = dict(pairwise(SPANS))
SPLIT_ROWS = 16_384
# New rows add a small part to a bucket; only now and then is the whole of it rewritten.
_MOST_PARTS = 8


class Growth:
    """Changes to the tree, worked out by reading alone and then written at once."""

    def __init__(self, history: ModelHistory, batches: Sequence[int] = ()) -> None:
        self._history = history
        self._batches = batches
        self._parts: list[Part] = []
        self._crowded: set[tuple[int, int]] = set()

    def add(self, rows: pl.DataFrame, *, labels_only: bool = False) -> None:
        if rows.height:
            digester = Digester(self._history.layout, by_time(rows), labels_only=labels_only)
            self._add(digester, DAY, slice(0, rows.height), unseen=False)

    def _add(self, digester: Digester, span: int, within: slice, *, unseen: bool) -> None:
        found = list(digester.buckets(span, within))
        history = self._history
        stored = (
            {}
            if unseen
            else summaries.buckets(history.session, history.name, span, found[0][0], found[-1][0] + 1)
        )
        for start, rows in found:
            bucket = stored.get(start, Bucket())
            added = 0 if digester.labels_only else rows.stop - rows.start
            splits = bool(added) and span in FINER and bucket.rows + added > SPLIT_ROWS
            self._parts.append(Part(span, start, added, splits, pack(digester.digest(rows))))
            if bucket.parts >= _MOST_PARTS:
                self._crowded.add((span, start))
            if bucket.split or (splits and not bucket.rows):
                self._add(digester, FINER[span], rows, unseen=not bucket.split)
            elif splits:
                self._split(span, start, digester.frame[rows])

    def _split(self, span: int, start: int, new: pl.DataFrame) -> None:
        earlier = self._history.rows(start, start + span, also=self._batches)
        rows = by_time(concat([*earlier, new]))
        self._add(Digester(self._history.layout, rows), FINER[span], slice(0, rows.height), unseen=True)

    def write(self) -> None:
        """Inside the caller's transaction."""
        summaries.add(self._history.session, self._history.name, self._parts)

    def compact(self) -> None:
        """After that transaction."""
        for span, start in sorted(self._crowded):
            compact(self._history, span, start)


def stored_digests(history: ModelHistory, span: int, since: int, until: int) -> Iterator[tuple[int, Digest]]:
    return readable(history, summaries.digests(history.session, history.name, span, since, until))


def compact(history: ModelHistory, span: int, start: int) -> None:
    bucket = summaries.buckets(history.session, history.name, span, start, start + 1)[start]
    merged = history.layout.merge([digest for _, digest in stored_digests(history, span, start, start + 1)])
    with history.session.transaction():
        summaries.replace(
            history.session,
            history.name,
            [Part(span, start, bucket.rows, bucket.split, pack(merged.compacted(history.layout.task)))],
        )


def rebuild_stale(context: JobContext) -> None:
    """Build the finest bucket of each stale second from its rows, and those above it from their children."""
    for day, seconds in groupby(
        summaries.stale(context.session, context.name), lambda second: second // DAY * DAY
    ):
        context.check_stop()
        parts: list[Part] = []
        if day >= context.progress.frozen_until:
            _rebuild(context, DAY, day, list(seconds), parts)
        with context.session.transaction():
            summaries.replace(context.session, context.name, parts)
            summaries.clear_stale(context.session, context.name, day, day + DAY)


def _rebuild(history: ModelHistory, span: int, start: int, seconds: list[int], parts: list[Part]) -> Digest:
    bucket = summaries.buckets(history.session, history.name, span, start, start + 1).get(start, Bucket())
    if bucket.split:
        finer = FINER[span]
        rebuilt = {
            child: _rebuild(history, finer, child, list(its), parts)
            for child, its in groupby(seconds, lambda second: second // finer * finer)
        }
        kept = [
            digest
            for child, digest in stored_digests(history, finer, start, start + span)
            if child not in rebuilt
        ]
        digest = history.layout.merge([*kept, *rebuilt.values()])
    else:
        digest = history.layout.merge(
            [Digester(history.layout, rows).digest() for rows in history.rows(start, start + span)]
        )
    rows = sum(summary.predictions for summary in (*digest.served.values(), *digest.shadow.values()))
    parts.append(Part(span, start, rows, bucket.split, pack(digest.compacted(history.layout.task))))
    return digest
