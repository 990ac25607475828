"""What is learned from the rows themselves: the inputs to watch, and the segments' values.

The first rows may be a smoke test or junk, so both are looked at again as more rows come.
"""

from collections.abc import Sequence

import polars as pl

from robust_agent.config.schema import Features, Model
from robust_agent.core.times import DAY, SECOND
from robust_agent.digests.layout import Monitored, segment_names
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.records.observe_inputs import input_columns
from robust_agent.store import drift
from robust_agent.store.blocks import Block, in_steps
from robust_agent.values.segments import MAX_SEGMENT_VALUES, MISSING, OTHER

_SETTLED_ROWS = 500
"""Until it has read as many, a watcher has found nothing that a fresh start would lose."""
_RECENT_ROWS = 2_000
_FEWEST_ROWS = 50
_LARGE_SHARE = 2 / MAX_SEGMENT_VALUES
_REST_A_ROW = SECOND // 1000
"""Some hundred times what summarising a row again costs."""


def first_inputs(history: ModelHistory) -> Monitored:
    """With no reference to say so, the inputs and their widths are those of the first rows that have any."""
    progress, configured = history.progress, history.model.features
    known = progress.first_inputs
    if known is None or configured not in (None, known.features):
        listed = history.predictions.find()
    elif progress.predictions < _SETTLED_ROWS or not known.features.names or not all(known.widths.values()):
        listed = history.predictions.waiting()
    else:
        return known
    if first := next(in_steps(listed), None):
        found = Monitored.of(history.model, history.predictions.read(first))
        if known and not configured:
            # Whichever rests on more rows says what an input is.
            more = sum(block.rows for block in first) > progress.predictions
            found = _joined(found, known) if more else _joined(known, found)
        progress.first_inputs = found
    return progress.first_inputs or Monitored()


def review_inputs(context: JobContext) -> None:
    """Take up inputs that came later, or that have changed their type for good.

    That starts the watcher afresh. So it rests on rows that the watcher has read, and waits for open alarms.
    """
    progress, known = context.progress, context.progress.first_inputs
    rows, moment = progress.inputs_reviewed
    due = progress.predictions >= 2 * rows or (
        progress.predictions > rows and abs(context.clock - moment) >= DAY
    )
    if not due or known is None or None in context.layout.references or progress.predictions < _SETTLED_ROWS:
        return
    if drift.has_open(context.session, context.name):
        return
    if listed := context.predictions.overlapping(progress.frozen_until, progress.watched_until):
        recent = context.predictions.read(_latest(listed)).filter(
            pl.col("timestamp") < progress.watched_until
        )
        progress.first_inputs = _revised(context.model, known, recent.sort("timestamp").tail(_RECENT_ROWS))
    progress.inputs_reviewed = progress.predictions, context.clock
    with context.session.transaction():
        context.save_progress()


def _revised(model: Model, known: Monitored, recent: pl.DataFrame) -> Monitored:
    recent = recent.select(column for column in recent if column.count() >= _FEWEST_ROWS)
    found, columns = Monitored.of(model, recent), input_columns(recent)
    # Whole numbers pass for codes in one sample and for amounts in the next, which is no news.
    sure = {name for name, column in columns.items() if not column.dtype.is_integer()}
    return _joined(_joined(_only(found, sure), known), found, order=known)


def _only(monitored: Monitored, names: set[str]) -> Monitored:
    kinds = {name: kind.name for name, kind in monitored.features.kinds.items() if name in names}
    return Monitored(Features.of(kinds), {name: it for name, it in monitored.widths.items() if name in names})


def _joined(first: Monitored, second: Monitored, order: Monitored | None = None) -> Monitored:
    """The inputs of both, each of the kind that the first gives it. Those of `order` keep their places."""
    rest = _only(second, set(second.features.names) - set(first.features.names))
    kinds = first.features.kinds | rest.features.kinds
    names = (name for name in (*(order or first).features.names, *kinds) if name in kinds)
    widths = {name: it or second.widths.get(name, 0) for name, it in (first.widths | rest.widths).items()}
    return Monitored(Features.of({name: kinds[name].name for name in names}), widths)


def readmitted_segments(history: ModelHistory) -> dict[str, list[str]] | None:
    """The values to summarise from now on, if a large segment has found its input's places all taken."""
    progress = history.progress
    admitted = progress.segment_values
    full = [
        name for name in segment_names(history.model) if len(admitted.get(name, ())) >= MAX_SEGMENT_VALUES
    ]
    if not full or 0 <= history.clock - progress.readmitted < progress.predictions * _REST_A_ROW:
        return None
    if not (new := history.predictions.waiting()):
        return None
    recent = history.predictions.read(
        _latest([*history.predictions.overlapping(new[0].first - DAY, new[0].first), *new]), full
    )
    renewed = {
        name: _readmitted(history.layout.values_of(recent, name).fill_null(MISSING), admitted[name])
        for name in full
    }
    return None if all(renewed[name] is admitted[name] for name in full) else admitted | renewed


def _readmitted(recent: pl.Series, admitted: list[str]) -> list[str]:
    counts = recent.rename("value").value_counts().sort("count", "value", descending=[True, False])
    counts = counts.filter(pl.col("value") != OTHER)
    large = counts.filter(pl.col("count") >= max(_FEWEST_ROWS, _LARGE_SHARE * len(recent)))["value"]
    if set(large) <= set(admitted):
        return admitted
    # Values that still come keep their places before those that are gone.
    current = counts.filter(pl.col("value").is_in(admitted))["value"]
    return list(dict.fromkeys([*large, *current, *admitted]))[:MAX_SEGMENT_VALUES]


def _latest(listed: Sequence[Block]) -> list[Block]:
    """As many of the last blocks as fit in memory together."""
    return next(in_steps(reversed(listed)))
