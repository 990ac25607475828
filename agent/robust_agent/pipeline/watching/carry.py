"""Open changes whose watcher is gone. They are followed in the stored rows until those show an end."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Features
from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.digests.digester import profile_reference
from robust_agent.digests.layout import Reference, drift_settings, fingerprint
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import is_of_topics, is_of_words
from robust_agent.drift.episodes.recovery import Departures, Recovery, departures, signals_of
from robust_agent.drift.episodes.twins import Seen, aspect_of, end_of, is_outright, subject
from robust_agent.drift.reference.baseline import FEWEST_ROWS
from robust_agent.drift.reference.readings import read_labelled, read_served, weighed_labels
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.topics import Topics, TopicWatcher
from robust_agent.drift.vocabulary.lexicon import WINDOW_ROWS
from robust_agent.drift.vocabulary.shift import contrast_words
from robust_agent.drift.vocabulary.tallies import merged
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.watching.norms import amending, load_norm
from robust_agent.pipeline.watching.rows import Past, in_segment
from robust_agent.records.features import infer_features
from robust_agent.records.frames import concat
from robust_agent.store import drift
from robust_agent.store import references as stored_references
from robust_agent.store.drift import Orphan

_OWN_ROWS = 1000
_NORM_ROWS = 5000
_ACCEPTED_AFTER = 500
"""Rows at a level that is now the normal one."""
_HARDLY = 5.0
"""Evidence of other words that chance gives one window in a hundred."""
_GONE_AFTER = 7 * DAY
_VERSION_GONE_AFTER = DAY
_UNMONITORED = "; no longer monitored, but followed until it ends"
_NO_NORM = "there is nothing to contrast it with"
_CLOSED = "; closed without evidence of an end, since "


def follow_orphans(context: JobContext) -> None:
    session, progress = context.session, context.progress
    if not (orphans := drift.orphans(session, context.name)) and not progress.followed:
        return
    earliest = min((orphan.change.onset for orphan in orphans), default=END)
    known = drift.undoubted(session, context.name, drift.lasting(session, context.name, earliest))
    follower, followed, changed = _Follower(context), {}, []
    for orphan in orphans:
        context.check_stop()
        name, change = f"{orphan.watcher} {fingerprint(orphan.change.key)}", orphan.change
        past = Past(context, change.kind in ("loss", "outcome"), change.segment)
        since, shown = progress.followed.get(name) or (min(orphan.seen + 1, past.end),) * 2
        since = min(max(since, change.detected + 1), past.end)
        twin = _successor(orphan, since, known, orphans)
        until = min(past.complete, twin.onset if twin else END)
        if since < until:
            change, since, shown = follower.follow(orphan, past, since, max(shown, change.detected), until)
        if change.ended is None and twin is not None:
            change = replace(change, ended=max(since, twin.onset, change.detected))
        if change != orphan.change:
            changed.append((orphan.watcher, change))
        if change.ended is None:
            followed[name] = since, shown
    if changed or followed != progress.followed:
        progress.followed = followed
        with session.transaction():
            for watcher, change in changed:
                drift.save_changes(session, context.name, watcher, [change])
            context.save_progress()


def _successor(orphan: Orphan, since: int, known: list[Seen], orphans: list[Orphan]) -> Change | None:
    """The same change, as a later watcher has it. That one then says when it ends."""
    earlier = {its.watcher for its in orphans if (its.seen, its.watcher) <= (orphan.seen, orphan.watcher)}
    twins = (
        change
        for watcher, change in known
        if change.signal == orphan.change.signal and watcher not in earlier and end_of(change) > since
    )
    return next((change for change in twins if subject(change) == subject(orphan.change)), None)


class _Follower:
    """Changes that began together share what is read for them."""

    def __init__(self, context: JobContext) -> None:
        self._context, self._settings = context, drift_settings(context.model)
        self._records = {its.id: its for its in stored_references.history(context.session, context.name)}
        self._reference = cache(self._load)
        self._last_read: dict[tuple[object, ...], list[Departures]] = {}

    def follow(
        self, orphan: Orphan, past: Past, since: int, shown: int, until: int
    ) -> tuple[Change, int, int]:
        """The change as it now stands; from when rows speak for its end; and when one last spoke at all."""
        change, spoke = orphan.change, False
        if (first := next(past.between(since, until), None)) is not None:
            change, since, spoke = self._weigh(orphan, past, first[:_OWN_ROWS], since, until)
        elif not past.labels:  # Labels may yet come for rows that have none.
            since = until
        if change.ended is None:
            change = self._noted(change) if spoke else self._if_gone(change, past, shown, until)
        return change, since, until if spoke else shown

    def _weigh(
        self, orphan: Orphan, past: Past, first: pl.DataFrame, since: int, until: int
    ) -> tuple[Change, int, bool]:
        change, numbers = orphan.change, self._context.layout.reference_ids(first).to_numpy()
        if change.kind == "traffic":  # of a segment, which is back
            return replace(change, ended=first["timestamp"][0]), since, True
        if change.kind == "field":
            return self._if_accepted(change, past, since, until), since, True
        in_force = orphan.reference if orphan.reference in numbers else int(np.bincount(numbers).argmax())
        if is_of_topics(change):
            return *self._follow_topics(change, in_force, past, since, until), True
        if is_of_words(change):
            return *self._follow_words(change, in_force, past, since, until), True
        number = orphan.reference if is_outright(change) else in_force
        if (norm := self._norm(number, change, past)) is None or (stats := _stats(norm, past)) is None:
            return self._if_accepted(change, past, since, until, _NO_NORM), since, True
        began = past.back(since, _OWN_ROWS, change.onset)
        own = list(self._departures(norm, past, began, since)) or list(self._read(norm, past, first))
        if not own:
            return change, since, False
        recovery = Recovery(stats, self._settings, change, own)
        if number != orphan.reference and number and not recovery.shows:  # It was retrained on this level.
            return self._if_accepted(change, past, since, until, dated=since), since, True
        floats = not number and not past.labels and not is_outright(change)
        if floats:
            until = past.on(since, _ACCEPTED_AFTER, until)
        for blocks in self._departures(norm, past, since, until, None if is_outright(change) else number):
            if recovery.is_over(blocks):
                return replace(change, ended=max(recovery.since or since, change.detected)), since, True
        if floats:
            return self._if_accepted(change, past, since, until), since, True
        if recovery.last_value is None:
            return change, recovery.since or until, False
        # An input that the model has given up is not missing.
        monitored = (self._reference(in_force) or self._context.layout).monitored.features.names
        given_up = (
            change.kind == "input" and aspect_of(change) == "missing" and change.signal not in monitored
        )
        return change, recovery.since or recovery.last_value + 1, not given_up

    def _follow_topics(
        self, change: Change, number: int, past: Past, since: int, until: int
    ) -> tuple[Change, int]:
        """Their own test knows when they have gone."""
        norm, name = self._reference(number), change.signal
        if norm is None or not norm.neighbours or name not in norm.neighbours:
            return self._if_accepted(change, past, since, until, _NO_NORM if norm else ""), since
        (state := Topics()).inherit(change)
        test = TopicWatcher({name: norm.neighbours[name]}, self._settings, state)
        for rows in past.between(since, until):
            vectors = norm.monitored.observe(rows, self._context.model).inputs.vector[name]
            found = list(test.observe(rows["timestamp"].to_numpy(), {name: vectors}))
            found += test.settle() if rows["timestamp"][-1] + 1 >= until else ()
            if ends := [its.ended for its in found if its.ended]:
                return replace(change, ended=ends[0]), since
        its = test.state.inputs[name]
        return change, its.recovery.since if its.recovery.evidence else max(since, its.first)

    def _follow_words(
        self, change: Change, number: int, past: Past, since: int, until: int
    ) -> tuple[Change, int]:
        """It is over at the first window of texts that shows hardly anything."""
        norm, name = self._reference(number), change.signal
        if not (norm and (lexicon := (norm.bins.lexicons or {}).get(name))):
            return self._if_accepted(change, past, since, until, _NO_NORM if norm else ""), since
        held = []
        for frame in past.between(since, until):
            for rows in frame.iter_slices(WINDOW_ROWS // 4):
                held.append(
                    lexicon.mark_input(norm.monitored.observe(rows, self._context.model), name).tally()
                )
                if 0 < (seen := merged(held)).rows < WINDOW_ROWS:
                    continue
                if seen.rows and not contrast_words(lexicon.usual, seen, self._settings.min_shift, _HARDLY):
                    return replace(change, ended=max(since, change.detected)), since
                held, since = [], rows["timestamp"][-1] + 1
        return change, since

    def _if_accepted(
        self, change: Change, past: Past, since: int, until: int, reason: str = "", dated: int | None = None
    ) -> Change:
        """The watcher in force has found nothing in so many rows. Had it, the change would be its own."""
        times = past.times(since, until, _ACCEPTED_AFTER)
        if len(times) < _ACCEPTED_AFTER:
            return change
        ended = dated or int(times[_ACCEPTED_AFTER - 1])
        return (
            _closed(change, ended, reason) if reason else replace(change, ended=max(ended, change.detected))
        )

    def _if_gone(self, change: Change, past: Past, shown: int, until: int) -> Change:
        """No row has said anything of it, while the model has gone on serving."""
        of_version = "version" in (change.segment or {})
        patience = max(_VERSION_GONE_AFTER if of_version else _GONE_AFTER, 2 * (self._settings.cadence or 0))
        others = (
            Past(self._context, past.labels).times(shown, until - patience, 1)
            if until - shown > patience
            else ()
        )
        if not len(others):
            return self._noted(change)
        reason = "its version serves no more" if of_version else "its segment has no more rows"
        return _closed(change, shown, reason if change.segment else "the input is no longer in use")

    def _noted(self, change: Change) -> Change:
        layout = self._context.layout
        monitored = [its.monitored for its in layout.references.values()] + [layout.monitored]
        dropped = change.kind in ("input", "dependence") and not any(
            change.signal in its.features.names for its in monitored
        )
        dropped |= not set(change.segment or ()) <= {"version", *layout.segments}
        return replace(
            change, description=change.description.removesuffix(_UNMONITORED) + _UNMONITORED * dropped
        )

    def _norm(self, number: int, change: Change, past: Past) -> Reference | None:
        """The reference; where that has too little of what changed, the rows before the onset."""
        for norm in self._norms(number, change, past):
            if norm and (stats := _stats(norm, past)) and signals_of(stats, change):
                return norm
        return None

    def _norms(self, number: int, change: Change, past: Past) -> Iterator[Reference | None]:
        context, whole = self._context, self._reference(number)
        for its in reversed(amending(context, number) if whole or change.kind in ("loss", "outcome") else []):
            if its.covers(change) and its.at < change.detected:
                yield load_norm(context, its, (whole or context.layout).monitored)
        segment = {name: value for name, value in (change.segment or {}).items() if name != "version"}
        if not segment:
            yield whole
        if whole and (segment or change.kind in ("input", "dependence")):
            shelf = stored_references.shelf(context.session, context.name, number)
            inputs = None if change.kind == "dependence" else [change.signal, *segment]
            yield self._fitted(
                in_segment(shelf.read(shelf.find(), inputs), segment, self._context.layout.bands),
                change,
                whole,
            )
        if before := list(past.between(past.back(change.onset, _NORM_ROWS, BEGINNING), change.onset)):
            rows = concat(before).with_columns(dated=True)
            yield self._fitted(
                rows if past.labels else rows.with_columns(outcome=pl.lit(None, pl.String)), change, whole
            )
        yield whole

    def _fitted(self, rows: pl.DataFrame, change: Change, whole: Reference | None) -> Reference | None:
        if rows.height < FEWEST_ROWS:
            return None
        rows, context = rows.tail(_NORM_ROWS), self._context
        kinds = infer_features(rows).kinds | (whole or context.layout).monitored.features.kinds
        needed = {
            n: kind.name for n, kind in kinds.items() if n == change.signal or change.kind == "dependence"
        }
        model = replace(context.model, features=Features.of(needed), segments=(), goals=())
        return profile_reference(0, model, rows)

    def _load(self, number: int) -> Reference | None:
        context, record = self._context, self._records.get(number)
        in_force = {its.id: its for its in context.layout.references.values()}
        return in_force.get(number) or (references.load(context, record) if record and record.rows else None)

    def _departures(
        self, norm: Reference, past: Past, since: int, until: int, owner: int | None = None
    ) -> Iterator[Departures]:
        """`owner`: only of the rows that this reference judges."""
        key = norm.id, past.labels, since, until, owner
        shared = norm.id and not past.segment and past.about(since, until) <= _NORM_ROWS
        if shared and key in self._last_read:
            yield from self._last_read[key]
            return
        layout = self._context.layout
        frames = past.between(since, until)
        if owner is not None:
            frames = (rows.filter(layout.reference_ids(rows) == owner) for rows in frames)
        found = (blocks for rows in frames for blocks in self._read(norm, past, rows))
        if shared:
            self._last_read = dict(list(self._last_read.items())[-3:]) | {key: list(found)}
        yield from self._last_read[key] if shared else found

    def _read(self, norm: Reference, past: Past, rows: pl.DataFrame) -> Iterator[Departures]:
        context, baseline, stats = self._context, norm.baseline, _stats(norm, past)
        assert baseline is not None and stats is not None
        task = context.layout.task
        for some in rows.iter_slices(
            rows.height or 1 if self._settings.cadence else stats.encoder.rows_at_once
        ):
            context.check_stop()
            seen = norm.monitored.observe(some, context.model)
            if not past.labels:
                readings = read_served(task, seen, baseline.profiles, outputs=baseline.has_outputs)[1]
            else:
                readings = read_labelled(task, seen[weighed_labels(seen.rows)])[1]
            if len(readings):
                yield departures(stats, readings, self._settings)


def _stats(norm: Reference, past: Past) -> ReferenceStats | None:
    if norm.baseline is None:
        return None
    return norm.baseline.labelled if past.labels else norm.baseline.served


def _closed(change: Change, ended: int, reason: str) -> Change:
    description = change.description.removesuffix(_UNMONITORED) + _CLOSED + reason
    return replace(change, ended=max(ended, change.detected), description=description)
