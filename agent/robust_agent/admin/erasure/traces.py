"""Values that only the forgotten rows had, such as a name, where the jobs keep them apart from any row."""

from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.admin.erasure import shelves
from robust_agent.admin.erasure.subjects import Subjects
from robust_agent.core.packing import pack, unpack
from robust_agent.core.redaction import FORGOTTEN, redacted
from robust_agent.core.times import BEGINNING, DAY
from robust_agent.digests.digest import Digest
from robust_agent.digests.rest import Values as Summaries
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.one_cause import is_of_words
from robust_agent.drift.wording import where
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.references import PERIOD_METRICS
from robust_agent.records.observe_inputs import field_column, input_columns, value_names, word_names
from robust_agent.store import drift, state, summaries
from robust_agent.store.blocks import in_steps
from robust_agent.store.removal import EXPLANATIONS
from robust_agent.store.summaries import Part
from robust_agent.tasks import Task
from robust_agent.tasks.open_ended import OpenEnded
from robust_agent.values.segments import CROSS, holding, inputs_of

Values = dict[str, set[str]]
"""By input."""
_ANSWERS = "prediction"
"""The detectors keep first items and opening words, such as "Dear Ann", under this name."""


def theirs_alone(history: ModelHistory, subjects: Subjects) -> Values:
    """While the rows are still there. The search for a common value ends with the first rows read."""
    stored = shelves.every_shelf(history, subjects)
    # A unit may have named a segment on days whose rows have expired.
    values: Values = {name: set(subjects.units) for name in segments_ever(history)}
    listed = (*values, *(history.model.features.categorical if history.model.features else ()))
    worded, task = _texts_ever(history), history.model.as_task()
    listed += (_ANSWERS,) if isinstance(task, OpenEnded) else ()
    for shelf, theirs in stored:
        for cut in shelves.cuts(shelf, theirs.own_row):
            texts = (name for name, column in input_columns(cut.gone).items() if column.dtype == pl.String)
            for name in {*listed, *texts}:
                values.setdefault(name, set()).update(_names(task, cut.gone, name, worded))
    for shelf, theirs in stored:
        for step in in_steps(shelf.find()):
            if not (values := {name: its for name, its in values.items() if its}):
                return values
            others = shelf.read(step, list(values)).filter(~theirs.own_row)
            values = {name: its - _names(task, others, name, worded) for name, its in values.items()}
    return values


def _names(task: Task, rows: pl.DataFrame, name: str, worded: set[str]) -> set[str]:
    names = value_names(rows, name) | (word_names(rows, name) if name in worded else set())
    if name == _ANSWERS and isinstance(task, OpenEnded):
        names |= set(task.starts(task.to_array(field_column(rows, _ANSWERS))[0])) - {""}
    return names


def _texts_ever(history: ModelHistory) -> set[str]:
    """The inputs whose words may have been named."""
    layout, changes = history.layout, drift.by_watcher(history.session, history.name)
    monitored = layout.monitored, *(reference.monitored for reference in layout.references.values())
    texts = {name for its in monitored for name in its.features.by_kind["text"]}
    return texts | {change.signal for _, change in changes if is_of_words(change)}


def segments_ever(history: ModelHistory) -> set[str]:
    earlier = (name for era in history.progress.eras for name in era.segments)
    segments = {*history.layout.segments, *history.progress.segment_values, *earlier}
    return segments | {name for segment in segments for name in inputs_of(segment)}


def erase(context: JobContext, theirs: Values) -> set[str]:
    """Inside the caller's transaction. Gives the values that an alarm had quoted."""
    session, every = context.session, {value for values in theirs.values() for value in values}
    for watcher, seen in drift.last_seen(session, context.name, reviews=True).items():
        remembered = drift.packed_state(session, context.name, watcher) or b""
        if any(form in remembered for value in every for form in _stored_forms(value)):
            drift.retire(session, context.name, watcher, seen, context.clock)
    for name, values in context.progress.segment_values.items():
        gone = holding(name, values, theirs)
        values[:] = [value for value in values if value not in gone]
    context.save_progress()
    _erase_from_frozen_days(context, theirs)
    # What scrapes read names segments too. The sidecar's next run stores it again.
    state.delete(session, context.name, "results")
    state.delete(session, context.name, EXPLANATIONS)  # They quote values. The next report makes them anew.
    return _erase_from_alarms(context, theirs)


def _stored_forms(value: str) -> tuple[bytes, ...]:
    """By itself, and in a combination."""
    return pack(value), (value + CROSS).encode(), (CROSS + value).encode()


def _erase_from_frozen_days(history: ModelHistory, theirs: Values) -> None:
    """Their rows still count in a day's totals, under no name."""
    session, line = history.session, history.progress.frozen_until
    days = summaries.buckets(session, history.name, DAY, BEGINNING, line)
    for day, data in summaries.digests(session, history.name, DAY, BEGINNING, line):
        if _drop_names(digest := unpack(data, Digest), theirs):
            summaries.replace(session, history.name, [Part(DAY, day, days[day].rows, False, pack(digest))])
    for name in state.names(session, history.name, PERIOD_METRICS):
        if (kept := state.load(session, history.name, name, Digest)) and _drop_names(kept, theirs):
            state.save(session, history.name, name, kept)


def _drop_names(digest: Digest, theirs: Values) -> bool:
    """True if it had any."""
    dropped = False
    rest = [(name, unpack(part, Summaries)) for name, parts in digest.rest.items() for part in parts]
    tables: list[dict[str, dict[str, Any]]] = [
        digest.segments,
        *({name: its} for name, its in rest),
        *(its.unseen for its in digest.histograms.values()),
    ]
    for by_input in tables:
        for name, by_value in by_input.items():
            for value in holding(name, by_value, theirs):
                del by_value[value]
                dropped = True
    digest.rest = {name: [pack(its) for of, its in rest if of == name] for name in digest.rest}
    for histograms in digest.histograms.values():
        for name, tally in histograms.words.items():
            if keys := [key for key, word in tally.names.items() if word in theirs.get(name, ())]:
                histograms.words[name], dropped = tally.only(~np.isin(tally.keys, keys)), True
    return dropped


def _erase_from_alarms(history: ModelHistory, theirs: Values) -> set[str]:
    quoted: set[str] = set()
    for watcher, change in drift.by_watcher(history.session, history.name):
        nameless = _without_segment(change, theirs, history.clock)
        text, values = nameless.description, theirs.get(change.signal, set())
        found = {value for value in values if redacted(text, [value]) != text}
        if found or nameless != change:
            # The facts quote what the sentence does. Without them, it is read in their place.
            reworded = replace(
                nameless, description=redacted(text, found), stated=None if found else change.stated
            )
            drift.save_changes(history.session, history.name, watcher, [reworded])
            quoted |= found
    return quoted


def _without_segment(change: Change, theirs: Values, now: int) -> Change:
    """No row of that value is left to show the change's end, so it ends now."""
    if not change.segment or not any(
        holding(name, [value], theirs) for name, value in change.segment.items()
    ):
        return change
    segment = dict.fromkeys(change.segment, FORGOTTEN)
    description = change.description.replace(where(change.segment), where(segment))
    ended = change.ended or max(now, change.detected)
    return replace(change, segment=segment, description=description, ended=ended)
