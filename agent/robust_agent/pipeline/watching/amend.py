"""What the detectors had found without some rows, and those rows now tell otherwise."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Ints
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import Seen, end_of, is_outright, not_before, subject
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.drift.streams.pauses import pause
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.watching.late import Review, Stretch, within
from robust_agent.pipeline.watching.rows import Past
from robust_agent.store import drift

_FEWEST_ROWS = 200
_EVIDENCE = 100
"""Rows times a squared strength. In so many, a review would have found the change several times over."""


def fill_pauses(context: JobContext, kind: str, times: Ints) -> None:
    """Inside the caller's transaction. What is left of a pause is still one, if it is long enough."""
    session, name = context.session, context.name
    if not len(times):
        return
    times = np.unique(times)
    for watcher, change in drift.lasting(session, name, int(times[0])):
        inside = times[(times > change.onset) & (times < end_of(change))] if change.kind == kind else ()
        if not len(inside) or change.ended is None or change.segment:
            continue
        edges, limit = (
            np.concatenate([[change.onset], inside, [change.ended]]),
            change.detected - change.onset,
        )
        left = [(int(edges[at]), int(edges[at + 1])) for at in np.flatnonzero(np.diff(edges) > limit)]
        drift.remove_change(session, name, watcher, change)
        drift.save_changes(
            session, name, watcher, (replace(pause(kind, *its, limit), ended=its[1]) for its in left)
        )
        _unlearn(context, kind, change.ended - change.onset)


def _unlearn(context: JobContext, kind: str, length: int) -> None:
    """Else so long a pause would pass for usual."""
    for watcher, seen in drift.last_seen(context.session, context.name).items():
        state = drift.load_state(context.session, context.name, watcher)
        if state and (state.traffic if kind == "traffic" else state.labels).unlearn(length):
            drift.save_state(context.session, context.name, watcher, state, seen)


def amend(
    context: JobContext,
    past: Past,
    review: Review,
    updates: list[Change],
    late: Stretch,
    share: float,
    filled: list[Stretch],
) -> None:
    """Inside the caller's transaction, once the review's own changes are stored.

    `share` of the rows in `late` are late; in `filled`, nearly all.
    """
    session = context.session
    known = drift.lasting(session, context.name, review.since)
    own = [change for watcher, change in known if drift.is_of_review(watcher, review.number)]
    found = sorted({change.key: change for change in (*own, *updates)}.values(), key=lambda its: its.onset)
    doubted = set(_keys(known)) - set(_keys(drift.undoubted(session, context.name, known)))
    for watcher, change in known:
        if drift.is_of_review(watcher, review.number) or change.onset >= review.until:
            continue
        if (change.kind in ("loss", "outcome")) != past.labels:
            continue
        if change.kind in ("traffic", "labels", "field"):
            if change.kind == "traffic" and change.segment:
                _fill_silence(context, review, watcher, change)
            continue
        twins = [its for its in found if subject(its) == subject(change) and end_of(its) > change.onset]
        rows = Past(context, past.labels, change.segment)
        if any(change.onset < its.until and its.since < end_of(change) for its in filled):
            _cut_gaps(context, rows, review, (watcher, change), twins, filled)
        elif not twins and (
            (watcher, change.key) in doubted or _is_refuted(context, rows, review, change, late, share)
        ):
            drift.remove_change(session, context.name, watcher, change)
            if end_of(change) > review.until:
                drift.save_changes(session, context.name, watcher, [not_before(change, review.until, 0)])


def _fill_silence(context: JobContext, review: Review, watcher: str, change: Change) -> None:
    """A segment that seemed silent may only have been late."""
    until = min(end_of(change), review.until)
    times = Past(context, False, change.segment).times(change.onset + 1, until, 2, backwards=True)
    if not len(times):
        return
    last, limit = int(times[-1]), max(change.detected - change.onset, review.patience)
    drift.remove_change(context.session, context.name, watcher, change)
    if change.ended is None or change.ended - last > limit:
        rest = not_before(change, review.until if review.until - last <= limit else last, 0)
        drift.save_changes(context.session, context.name, watcher, [rest])


def _keys(seen: list[Seen]) -> list[tuple[str, str]]:
    return [(watcher, change.key) for watcher, change in seen]


def _is_refuted(
    context: JobContext, rows: Past, review: Review, change: Change, late: Stretch, share: float
) -> bool:
    """It was only the want of the late rows, as when each sender serves its own region.

    Late rows that are merely sound would leave a diluted change, and the review has found none.
    """
    diluted = change.strength * (1 - share)
    if is_outright(change) or change.segment or diluted < context.model.drift.min_shift:
        return False
    if diluted > 3 * share**0.5:  # Leaving out so few rows cannot have moved the rest so far.
        return False
    until = min(end_of(change), late.until)
    covered = change.onset >= review.since and (change.ended is None or change.ended <= review.until)
    return covered and change.detected < late.until and _suffice(rows, change.onset, until, diluted)


def _cut_gaps(
    context: JobContext,
    rows: Past,
    review: Review,
    seen: Seen,
    twins: list[Change],
    filled: list[Stretch],
) -> None:
    """A change was taken to last through a gap. It does not where the gap's rows are sound."""
    session, (watcher, change) = context.session, seen
    pieces, rest = [], change
    for since, until in _quiet(review, twins):
        since, until = max(since, rest.onset), min(until, end_of(change))
        if not (gaps := within(filled, since, until)) or not _suffice(rows, since, until, change.strength):
            continue
        for gap in gaps:
            if rest.detected < gap.since and _has_rows(rows, rest.onset, gap.since):
                pieces.append(replace(rest, key=f"{change.key} until {gap.since}", ended=gap.since))
            following = rows.times(gap.until, rows.end, 1)
            rest = not_before(rest, int(following[0]) if len(following) else gap.until, 0)
    if rest is change:
        return
    if rest.ended is None or _has_rows(rows, rest.onset, rest.ended):
        pieces.append(rest)
    drift.remove_change(session, context.name, watcher, change)
    drift.save_changes(session, context.name, watcher, pieces)


def _quiet(review: Review, twins: list[Change]) -> Iterator[tuple[int, int]]:
    since = review.since
    for twin in twins:
        yield since, twin.onset
        since = max(since, end_of(twin))
    yield since, review.until


def _has_rows(rows: Past, since: int, until: int) -> bool:
    """More than the block by which a date may be out."""
    return len(rows.times(since, until, 2 * BLOCK_ROWS)) >= 2 * BLOCK_ROWS


def _suffice(rows: Past, since: int, until: int, strength: float) -> bool:
    needed = max(_FEWEST_ROWS, int(_EVIDENCE / max(strength, 0.1) ** 2))
    return since < until and len(rows.times(since, until, needed)) >= needed
