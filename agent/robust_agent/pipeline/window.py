"""Reading any period: the buckets that lie inside it, and the raw rows at its two edges."""

from collections.abc import Iterator
from itertools import groupby

from robust_agent.core.times import DAY, END
from robust_agent.digests.digest import Digest, Window
from robust_agent.digests.digester import Digester
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.tree import FINER, stored_digests
from robust_agent.store import summaries
from robust_agent.store.blocks import BlockStore
from robust_agent.values.columns import by_time


def read_window(history: ModelHistory, since: int, until: int, period: int | None = None) -> Window:
    """`period` divides a day, or is a whole number of days."""
    frozen = history.progress.frozen_until
    if since < frozen:
        since = since // DAY * DAY
    if until < frozen:
        until = -(-until // DAY) * DAY
    pieces = _cover(history, DAY, since, until, min(period or DAY, DAY)) if since < until else ()
    periods = history.layout.merge_periods(pieces, period or END)
    return Window(since, until, history.layout.merge(list(periods.values())), periods if period else {})


def extent(history: ModelHistory, since: int, until: int) -> tuple[int, int]:
    """About how much of the period lies between its first day with rows and its last, and how many rows."""
    days = summaries.buckets(history.session, history.name, DAY, since // DAY * DAY, until)
    length = min(until, max(days) + DAY) - max(since, min(days)) if days else 0
    return length, sum(day.rows for day in days.values())


def _cover(
    history: ModelHistory, span: int, since: int, until: int, coarsest: int
) -> Iterator[tuple[int, Digest]]:
    """Digests that together hold each row of the period once, none of them wider than `coarsest`."""
    since, until = _widened(history.predictions, span, since, until)
    rest = [(since, until)]
    inner_since, inner_until = -(-since // span) * span, until // span * span
    if span <= coarsest and inner_since < inner_until:
        yield from stored_digests(history, span, inner_since, inner_until)
        rest = [(since, inner_since), (inner_until, until)]
    for begin, end in rest:
        if begin < end:
            yield from _cover_from_below(history, span, begin, end, coarsest)


def _widened(predictions: BlockStore, span: int, since: int, until: int) -> tuple[int, int]:
    """To whole buckets, where that takes in no row: above all, past the present."""
    before, after = since // span * span, -(-until // span) * span
    return (
        before if before < since and not predictions.overlaps(before, since) else since,
        after if until < after and not predictions.overlaps(until, after) else until,
    )


def _cover_from_below(
    history: ModelHistory, span: int, since: int, until: int, coarsest: int
) -> Iterator[tuple[int, Digest]]:
    buckets = summaries.buckets(history.session, history.name, span, since // span * span, until)
    for split, together in groupby(buckets, lambda start: buckets[start].split):
        starts = list(together)
        if split:
            for start in starts:
                yield from _cover(history, FINER[span], max(since, start), min(until, start + span), coarsest)
            continue
        # Quiet buckets side by side are read at once: each read has its price, whatever its rows.
        for rows in history.rows(max(since, starts[0]), min(until, starts[-1] + span)):
            digester = Digester(history.layout, by_time(rows))
            yield from ((moment, digester.digest(part)) for moment, part in digester.buckets(coarsest))
