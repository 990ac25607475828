"""Reading late rows in their place in time, among the rows around them.

Alone they would mislead: a sender or a slow call seldom stands for the whole traffic.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robust_agent.core.arrays import Ints
from robust_agent.core.times import BEGINNING, DAY, END, MINUTE, SECOND
from robust_agent.digests.layout import Layout
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.twins import end_of, not_before, subject
from robust_agent.drift.streams.blocks import BLOCK_ROWS
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.watching.amend import amend, fill_pauses
from robust_agent.pipeline.watching.late import Lateness, Review, Stretch, merged, spanning, within
from robust_agent.pipeline.watching.rows import Past
from robust_agent.pipeline.watching.watchers import Watchers
from robust_agent.store import drift
from robust_agent.store import references as stored_references

_ROWS_BEFORE, _ROWS_AFTER = 2000, 500
_MOST_TIMES_AROUND = 10
_ROWS_A_LATE_ROW = 10
_MOST_OWED = 100_000
_FORGIVEN_A_SECOND = 10
"""Each late row pays for reading so many; any more are owed, and each new row or some time pays one off."""
_NEARLY_ALL = 0.9
_FEW = 0.02
_FEWEST_ROWS = 200
_MOST_REVIEWS = 4
_PATIENCE = 10 * MINUTE, DAY, 8 * DAY
"""The least; the most after one delivery; the most for a sender that is late again and again."""


def note_references(context: JobContext) -> None:
    """Late rows are judged by the references that judged their neighbours. Saved with the progress."""
    progress = context.progress
    now = [(version, its.id) for version, its in context.layout.references.items()]
    kept = [era for era in progress.judged_by if era[0] < progress.watched_until]
    if not progress.judged_by or dict(progress.judged_by[-1][1]) != dict(now):
        progress.judged_by = [*kept, (progress.watched_until if kept else BEGINNING, now)]
        with context.session.transaction():
            context.save_progress()


def review_late(context: JobContext, first: int, *, labels: bool) -> None:
    """No row before `first` is watched."""
    progress, past = context.progress, Past(context, labels)
    late = progress.late_labels if labels else progress.late_rows
    late.waiting = within(late.waiting, first, past.end)
    if late.waiting:
        earned = progress.predictions - late.paid[0]
        earned += max(0, context.clock - late.paid[1]) // SECOND * _FORGIVEN_A_SECOND
        late.owed, late.paid = max(0, late.owed - earned), (progress.predictions, context.clock)
    edges = [*(max(first, since) for since, _ in progress.judged_by), END]
    for era, (_, numbers) in enumerate(progress.judged_by):
        bounds = edges[era], min(edges[era + 1], past.end)
        for group in _neighbours(past, within(late.waiting, *bounds)):
            _Reading(context, past, late, group, bounds).run_if_due(numbers)
    for review in [its for its in late.reviews if not _lags(past, its)]:
        with context.session.transaction():
            _close(context, late, review)
            context.save_progress()


def _neighbours(past: Past, stretches: list[Stretch]) -> Iterator[list[Stretch]]:
    """The latest first, since it may be going on."""
    while stretches:
        group = [stretches.pop()]
        while stretches and past.about(stretches[-1].until, group[0].since) <= _ROWS_BEFORE + _ROWS_AFTER:
            group.insert(0, stretches.pop())
        yield group


def _around(late: Stretch, least: int) -> int:
    """More late rows can afford more neighbours, from which the detectors learn the traffic's habits."""
    return least * min(max(1, late.rows // _ROWS_AFTER), _MOST_TIMES_AROUND)


def _share(late: Stretch, times: Ints) -> float:
    """Of the rows in its stretch. A few rows by themselves fill no gap."""
    first, last = np.searchsorted(times, [late.since, late.until]).tolist()
    return min(1.0, late.rows / max(BLOCK_ROWS, int(last - first)))


def _lags(past: Past, review: Review) -> bool:
    """Its sender's later rows are still to come, so the others' rows are no evidence of an end."""
    behind = past.end - review.until
    if behind > review.patience:
        return False
    return review.pace is None or past.about(review.until, past.end) < max(_FEWEST_ROWS, review.pace * behind)


def _close(context: JobContext, late: Lateness, review: Review) -> None:
    """Inside the caller's transaction."""
    session, name = context.session, context.name
    for watcher, change in drift.lasting(session, name, review.until):
        if change.onset == review.until and change.ended is not None:  # It was in doubt, and is over.
            drift.remove_change(session, name, watcher, change)
    for watcher, seen in drift.last_seen(session, name, reviews=True).items():
        if drift.is_of_review(watcher, review.number):
            drift.retire(session, name, watcher, seen, context.clock)
    late.reviews = [its for its in late.reviews if its is not review]


class _Reading:
    """Of some late rows. It reads first and writes last, so they count once whenever it is cut short."""

    def __init__(
        self, context: JobContext, past: Past, late: Lateness, group: list[Stretch], bounds: tuple[int, int]
    ) -> None:
        self._context, self._past, self._late, self._group, self._bounds = context, past, late, group, bounds
        self._whole = whole = spanning(group)
        behind = [its for its in late.reviews if bounds[0] < its.until <= whole.since]
        self._review = max(behind, key=lambda its: its.until, default=None)
        self._times = [np.zeros(0, np.int64)]

    def run_if_due(self, numbers: list[tuple[str | None, int]]) -> None:
        past, late, whole = self._past, self._late, self._whole
        unpaid = past.about(whole.since, whole.until) - _ROWS_A_LATE_ROW * whole.rows
        unpaid += past.about(self._review.until, whole.since) if self._review else _ROWS_BEFORE + _ROWS_AFTER
        if unpaid <= 0 or late.owed < _MOST_OWED:
            late.owed += max(0, unpaid)
            self._run(self._layout(dict(numbers)))

    def _run(self, layout: Layout) -> None:
        context, past, late, whole = self._context, self._past, self._late, self._whole
        review = self._review or self._begin()
        watchers = Watchers(context, layout, review.number, past.about(review.since, whole.until))
        self._read(watchers, review, whole.until)
        times = np.concatenate(self._times)
        filled = [its for its in self._group if _share(its, times) >= _NEARLY_ALL]
        self._expect(review, share := _share(whole, times))
        is_history = self._review is None and share >= _NEARLY_ALL
        goes_on = (
            layout is context.layout and not (context.model.cadence or is_history) and _lags(past, review)
        )
        if not goes_on:
            self._read(watchers, review, past.on(review.until, _around(whole, _ROWS_AFTER), self._bounds[1]))
            if context.model.cadence:
                (watchers.settle_labels if past.labels else watchers.settle)()
        late.waiting = within(late.waiting, BEGINNING, whole.since) + within(late.waiting, whole.until, END)
        late.read, late.filled = merged(late.read + self._group), merged(late.filled + filled)
        late.delivered = whole.until, past.end
        with context.session.transaction():
            if not past.labels:
                fill_pauses(context, "traffic", times)
            watchers.save_changes(lambda changes: list(self._news(review, changes, bool(filled))))
            amend(context, past, review, watchers.updates(), whole, share, late.filled if filled else [])
            (self._keep if goes_on else self._drop)(watchers, review)
            context.save_progress()

    def _begin(self) -> Review:
        self._context.progress.reviews += 1
        since = self._past.back(self._whole.since, _around(self._whole, _ROWS_BEFORE), self._bounds[0])
        return Review(self._context.progress.reviews, since, since)

    def _read(self, watchers: Watchers, review: Review, until: int) -> None:
        for rows in self._past.between(review.until, until):
            self._context.check_stop()
            watchers.observe_labels(rows) if self._past.labels else watchers.observe(rows)
            self._times.append(rows["timestamp"].to_numpy().copy())
        review.until = until

    def _expect(self, review: Review, share: float) -> None:
        """More rows of this sender, for twice as long as these took to come."""
        past, whole, (reached, then) = self._past, self._whole, self._late.delivered
        least, once, most = _PATIENCE
        lateness = past.end - whole.since
        again = then < past.end and whole.since - lateness <= reached < whole.until
        again |= self._review is not None and review.pace is None
        review.patience = max(least, review.patience // 2, min(2 * lateness, most if again else once))
        pace = past.about(whole.since, whole.until) / (whole.until - whole.since)
        review.pace = None if again else pace * (1 - share / 2)

    def _news(self, review: Review, changes: list[Change], filled: bool) -> Iterator[Change]:
        """The rows before and after have been judged already, by detectors that knew more of their past."""
        context, past, whole = self._context, self._past, self._whole
        if not changes:
            return
        known = drift.lasting(context.session, context.name, review.since)
        told = {its.key for watcher, its in known if drift.is_of_review(watcher, review.number)}
        late = sum(its.rows for its in within(self._late.read, review.since, review.until))
        are_few = not filled and late < max(BLOCK_ROWS, _FEW * past.about(review.since, review.until))
        for change in changes:
            if change.key in told:
                yield change
            elif change.kind in ("traffic", "labels"):
                pauses = (its for _, its in known if subject(its) == subject(change))
                is_new = not any(its.onset < end_of(change) and change.onset < end_of(its) for its in pauses)
                if (
                    change.kind == "traffic"
                    and is_new
                    and whole.since <= change.onset < end_of(change) < whole.until
                ):
                    yield change
            elif are_few and not (change.segment or change.facts.of_rows):
                continue  # So few cannot have moved a mean.
            elif change.detected >= whole.since or self._review is not None:
                if filled or change.onset < whole.until:
                    yield change
            elif len(past.times(whole.since, end_of(change), BLOCK_ROWS)) >= BLOCK_ROWS:
                yield not_before(change, whole.since, 0)

    def _keep(self, watchers: Watchers, review: Review) -> None:
        late = self._late
        watchers.save_states(review.until - 1)
        others = [its for its in late.reviews if its is not review]
        late.reviews = [*others, review]
        for place, its in enumerate(reversed(others)):
            if review.since <= its.until <= review.until or place + 1 >= _MOST_REVIEWS:
                _close(self._context, late, its)

    def _drop(self, watchers: Watchers, review: Review) -> None:
        watchers.retire_loaded(review.until - 1)
        if self._review is not None:
            _close(self._context, self._late, review)

    def _layout(self, numbers: dict[str | None, int]) -> Layout:
        context = self._context
        if numbers == {version: its.id for version, its in context.layout.references.items()}:
            return context.layout
        records = {
            its.id: its for its in stored_references.history(context.session, context.name) if its.rows
        }
        then = {
            v: references.load(context, records[number]) for v, number in numbers.items() if number in records
        }
        return replace(context.layout, references=then)
