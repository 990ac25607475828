"""The rows that show each change best. They are picked at the first report, and when their rows change."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.digests.digester import sampled_vectors
from robust_agent.digests.layout import Monitored, Reference, fingerprint
from robust_agent.drift.calendar.recognise import fit_calendar
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import is_of_words
from robust_agent.drift.episodes.ranking import Norms, inputs_named, is_of_calendar, rank
from robust_agent.drift.own_metrics import is_of_own_metric
from robust_agent.drift.reference.cells import fit_vocabulary
from robust_agent.drift.reference.histograms import MOST_CATEGORIES
from robust_agent.drift.vocabulary.lexicon import fit_lexicons
from robust_agent.metrics.time.slots import followed
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.watching.rows import in_segment
from robust_agent.records.features import infer_features, vector_widths
from robust_agent.records.frames import concat
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import stored_names
from robust_agent.records.own_columns import own_inputs
from robust_agent.store import drift, references, state, summaries
from robust_agent.store.blocks import Block
from robust_agent.store.removal import EXAMPLES
from robust_agent.values.columns import INPUT

MOST_EXAMPLES = 20
_ROWS, _VECTORS = 10_000, 3_000
"""Examples come from so many rows on each side of the alarm."""
_FOR_A_SEGMENT = 5
_MOST_BYTES = 64 << 20
_MOST_KEPT = 200
"""Of the picks that this report does not show."""
_BLOCKS_HELD = 16
_OF_LABELS = ("loss", "outcome")
_PAUSES = ("traffic", "labels")


class _Stretch(NamedTuple):
    """The `rows` before `anchor` and as many from it on, within a period; and the blocks that hold them."""

    since: int
    anchor: int
    until: int
    rows: int
    blocks: list[Block]


def examples(history: ModelHistory, changes: Sequence[Change], until: int) -> list[list[str]]:
    """For each change, the ids of rows before `until`, best first."""
    if not changes:
        return []
    session, picker = history.session, _Picker(history, until)
    kept = state.load(session, history.name, EXAMPLES, dict[str, list[str]]) or {}
    keys = [picker.key(change) for change in changes]
    if new := {key: change for key, change in zip(keys, changes, strict=True) if key not in kept}:
        picked = dict(zip(new, picker.pick(list(new.values())), strict=True))
        shown = set(keys)
        others = [key for key in kept if key not in shown][-_MOST_KEPT:]
        kept = {key: picked[key] if key in picked else kept[key] for key in (*others, *keys)}
        with session.transaction():
            state.save(session, history.name, EXAMPLES, kept)
    return [kept[key] for key in keys]


def best_first(rows: pl.DataFrame, ranks: Floats, near: int, most: int) -> pl.DataFrame:
    """Without those that have no rank. Of equals, the nearest in time to `near` come first."""
    if np.count_nonzero(~np.isnan(ranks)) > most:
        ranks = np.where(ranks >= -np.partition(-ranks, most - 1)[most - 1], ranks, np.nan)
    order = [pl.Series(-ranks).drop_nans(), (pl.col("timestamp") - near).abs(), "id"]
    return rows.filter(~np.isnan(ranks)).sort(order).head(most)


class _Picker:
    def __init__(self, history: ModelHistory, until: int) -> None:
        self._history, self._until = history, until
        self._blocks = history.predictions.overlapping(history.progress.frozen_until, until)
        self._firsts, self._lasts, self._sizes = (
            np.array([getattr(block, name) for block in self._blocks], np.int64)
            for name in ("first", "last", "rows")
        )
        self._settings = fingerprint(history.progress.layout, history.layout.monitored.features)

    def key(self, change: Change) -> str:
        """It differs once the examples could."""
        stretch, labels = self._stretch(change), None
        if change.kind in _OF_LABELS:
            history = self._history
            labels = summaries.edition(
                history.session, history.name, stretch.since // DAY * DAY, stretch.until
            )
        shown = change.kind, change.signal, change.segment, change.description
        return fingerprint(self._settings, shown, stretch, labels)

    def pick(self, changes: list[Change]) -> list[list[str]]:
        """Changes of one time share their blocks, which are read once."""
        history = self._history
        seen = drift.by_watcher(history.session, history.name)
        self._owners = {(it.key, it.detected): int(watcher.split()[0]) for watcher, it in seen}
        self._versions = {its.id: its.version for its in references.history(history.session, history.name)}
        wanted = list(dict.fromkeys(name for change in changes for name in _inputs_of(change)))
        if any(map(is_of_own_metric, changes)):
            wanted += [name for name in own_inputs(history.model) if name not in wanted]
        self._read = lru_cache(_BLOCKS_HELD)(lambda block: history.predictions.read([block], wanted))
        order = sorted(range(len(changes)), key=lambda place: changes[place].detected)
        picked = {place: self._pick(changes[place]) for place in order}
        return [picked[place] for place in range(len(changes))]

    def _pick(self, change: Change) -> list[str]:
        history, layout = self._history, self._history.layout
        rows = self._own_rows(change, self._stretch(change))
        if rows.is_empty():
            return []
        if change.kind in _OF_LABELS:
            rows = history.with_outcomes(rows)
        if is_of_own_metric(change):
            return self._best(change, rows, self._by_own_metric(change, rows))
        reference = next((its for its in layout.references.values() if its.id == self._owner(change)), None)
        watched = reference.monitored if reference else layout.monitored
        monitored = _narrowed(watched, rows, () if change.kind == "field" else inputs_named(change))
        ranks = rank(
            change,
            layout.task,
            monitored.observe(rows, history.model),
            lambda: self._norms(change, reference, monitored, rows),
        )
        return self._best(change, rows, ranks)

    def _by_own_metric(self, change: Change, rows: pl.DataFrame) -> Floats:
        """What each row adds to the bad side of the mean."""
        task, answers = self._history.layout.task, to_rows(rows, self._history.model)
        for its in (its for its in followed(task) if its.metric.name == change.signal):
            values, weights = its.of(task, answers)
            if weights.any():
                excess = its.worse * (values - np.average(values, weights=weights)) * weights
                return np.where(excess > 0, excess, np.nan)
        return np.full(rows.height, np.nan)

    def _best(self, change: Change, rows: pl.DataFrame, ranks: Floats) -> list[str]:
        # Several versions may have answered one id.
        best = best_first(rows.select("id", "timestamp"), ranks, change.detected, 2 * MOST_EXAMPLES)
        return list(dict.fromkeys(best["id"]))[:MOST_EXAMPLES]

    def _stretch(self, change: Change) -> _Stretch:
        since = max(change.onset, self._history.progress.frozen_until)
        until = min(self._until, END if change.ended is None else max(change.ended, change.detected + 1))
        if change.kind in _PAUSES:
            until = since
        rows = _VECTORS if change.signal in self._history.layout.vectors else _ROWS
        rows *= _FOR_A_SEGMENT if change.segment else 1
        return self._around(since, min(max(change.detected, since), until), until, rows)

    def _around(self, since: int, anchor: int, until: int, rows: int) -> _Stretch:
        firsts, lasts, sizes = self._firsts, self._lasts, self._sizes
        since = max(since, -_reach(-firsts[lasts < anchor], sizes[lasts < anchor], rows))
        until = min(until, _reach(lasts[firsts >= anchor], sizes[firsts >= anchor], rows) + 1)
        chosen = np.flatnonzero((lasts >= since) & (firsts < until) & (since < until))
        # A batch job may give millions of rows one timestamp.
        nearest = chosen[
            np.argsort(np.maximum(firsts[chosen] - anchor, anchor - lasts[chosen]), kind="stable")
        ]
        blocks = [self._blocks[place] for place in nearest]
        blocks = blocks[: 1 + int(np.searchsorted(np.cumsum([it.size for it in blocks]), _MOST_BYTES))]
        until = min(until, max((block.last + 1 for block in blocks), default=since))
        return _Stretch(since, min(anchor, until), until, rows, sorted(blocks))

    def _own_rows(self, change: Change, stretch: _Stretch) -> pl.DataFrame:
        """The served rows of its segment, and of the versions that its reference judges."""
        if not stretch.blocks:
            return pl.DataFrame()
        layout, version = self._history.layout, self._versions.get(self._owner(change))
        rows = concat([_with_inputs(self._read(block), _inputs_of(change)) for block in stretch.blocks])
        rows = rows.filter(_within(rows["timestamp"].to_numpy(), stretch) & ~rows["shadow"].to_numpy())
        rows = in_segment(rows, change.segment, layout.bands)
        if version is not None:
            return rows.filter(version=version)
        apart = rows["version"].is_in([name for name in layout.references if name is not None])
        # If all have a reference of their own, they got it only since.
        return rows.filter(~apart) if apart.any() and not apart.all() else rows

    def _owner(self, change: Change) -> int:
        """The id of the reference that it was found against, or 0."""
        return self._owners.get((change.key, change.detected), 0)

    def _norms(
        self, change: Change, reference: Reference | None, monitored: Monitored, own: pl.DataFrame
    ) -> Norms:
        """Without its reference, those of the rows before the change; for a vector, else of its own."""
        name, model = change.signal, self._history.model
        profiles = reference.bins.profiles if reference else {}
        if reference:
            words = next(
                (it.vocabulary for it in reference.bins.columns if it.name == name and it.vocabulary), None
            )
            rule = reference.calendar.rules.get(name) if reference.calendar else None
            lexicon = (reference.bins.lexicons or {}).get(name)
            norms = Norms(profiles, words, (reference.neighbours or {}).get(name), rule, lexicon)
            if (
                norms.neighbours
                or rule
                or lexicon
                or (words and not is_of_calendar(change) and not is_of_words(change))
            ):
                return norms
        earlier = self._own_rows(change, self._around(BEGINNING, change.onset, change.onset, _VECTORS))
        for rows in (earlier, own) if name in monitored.features.vector else (earlier,):
            if rows.height:
                seen = monitored.observe(rows.sort("timestamp", "id"), model)
                if is_of_calendar(change):
                    return Norms(rule=fit_calendar(seen, model.timezone).rules.get(name))
                if is_of_words(change):
                    return Norms(lexicon=fit_lexicons(seen).get(name))
                if name in seen.inputs.categorical:
                    return Norms(profiles, fit_vocabulary(seen.inputs.categorical[name], MOST_CATEGORIES))
                if neighbours := sampled_vectors(seen).get(name):
                    return Norms(profiles, None, neighbours)
        return Norms(profiles)


def _inputs_of(change: Change) -> list[str]:
    return [*inputs_named(change), *(name for name in change.segment or () if name != "version")]


def _with_inputs(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    columns = rows.columns
    inputs = [name for name in columns if name.startswith(INPUT)]
    kept = [*(name for name in columns if not name.startswith(INPUT)), *stored_names(inputs, names)]
    return pl.DataFrame([rows.get_column(name) for name in kept])


def _narrowed(monitored: Monitored, rows: pl.DataFrame, names: Sequence[str]) -> Monitored:
    if not set(names) <= set(monitored.features.names):  # It is watched no more.
        monitored = Monitored(features := infer_features(rows), vector_widths(rows, features))
    return monitored.only(names)


def _reach(edges: Ints, sizes: Ints, rows: int) -> int:
    """The least edge within which whole blocks hold so many rows."""
    order = np.argsort(edges)
    place = int(np.searchsorted(sizes[order].cumsum(), rows))
    return int(edges[order[place]]) if place < len(edges) else END


def _within(times: Ints, stretch: _Stretch) -> Flags:
    """By the rows' own times, so that how they were cut into blocks does not matter."""
    inside = (times >= stretch.since) & (times < stretch.until)
    before, after = (
        np.sort(times[inside & (times < stretch.anchor)]),
        np.sort(times[inside & (times >= stretch.anchor)]),
    )
    if len(before) > stretch.rows:
        inside &= times >= before[-stretch.rows]
    if len(after) > stretch.rows:
        inside &= times <= after[stretch.rows - 1]
    return inside
