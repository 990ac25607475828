"""Stored rows as the detectors read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from robust_agent.core.arrays import Ints
from robust_agent.drift.streams.blocks import split_runs
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.order import in_watching_order
from robust_agent.records.observe_inputs import segment_values
from robust_agent.store.blocks import OPTIONAL_FIELDS, Block, BlockStore, in_steps
from robust_agent.values.cells import is_empty
from robust_agent.values.segments import MISSING, Bands

_MOST_BYTES_HELD = 288 << 20
_MOST_ROWS_SEARCHED = 500_000


def in_time_order(shelf: BlockStore, listed: Sequence[Block]) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Blocks overlap in time, so rows are held until no unread block can hold an earlier one.

    With each frame, whether that is so: it is not once too many are held.
    """
    steps = list(in_steps(listed))
    held: list[pl.DataFrame] = []
    reached = None
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        held.append(_without_empty_fields(shelf.read(step)))
        if following is None or sum(rows.estimated_size() for rows in held) > _MOST_BYTES_HELD:
            ready, held, reached = held, [], max(block.last for block in listed)
        else:
            early = pl.col("timestamp") < following[0].first
            ready = [rows.filter(early) for rows in held]
            held = [late for rows in held if (late := rows.filter(~early)).height]
        yield in_watching_order(ready), reached is None


def _without_empty_fields(rows: pl.DataFrame) -> pl.DataFrame:
    """Each would take up to 16 bytes a row."""
    return pl.DataFrame([it for it in rows if it.name not in OPTIONAL_FIELDS or not is_empty(it)])


def in_segment(rows: pl.DataFrame, segment: dict[str, str] | None, bands: Bands) -> pl.DataFrame:
    for name, value in (segment or {}).items():
        values = rows[name] if name == "version" else segment_values(rows, name, [value], bands)
        rows = rows.filter(values.fill_null(MISSING) == value)
    return rows


@dataclass(frozen=True)
class Past:
    """The served rows, or those with a label, by the time of the prediction."""

    history: ModelHistory
    labels: bool
    segment: dict[str, str] | None = None

    @property
    def end(self) -> int:
        """How far the detectors have read."""
        progress = self.history.progress
        return progress.labelled_until if self.labels else progress.watched_until

    @property
    def complete(self) -> int:
        """Later rows lack those of a sender that lags."""
        progress = self.history.progress
        late = progress.late_labels if self.labels else progress.late_rows
        return min([self.end, *(review.until for review in late.reviews)])

    def between(self, since: int, until: int) -> Iterator[pl.DataFrame]:
        shelf = self.history.predictions
        for rows, _ in in_time_order(shelf, shelf.overlapping(since, until)):
            if (rows := self._chosen(rows, since, until)).height:
                yield rows

    def about(self, since: int, until: int) -> int:
        """How many rows of any kind the period holds, without reading one."""
        return sum(
            its.rows * max(0, min(until, its.last + 1) - max(since, its.first)) // (its.last + 1 - its.first)
            for its in self.history.predictions.overlapping(since, until)
        )

    def times(self, since: int, until: int, enough: int, *, backwards: bool = False) -> Ints:
        """Sorted. Those of at least `enough` rows at one end of the period, if it has so many."""
        shelf, found, searched = self.history.predictions, np.zeros(0, np.int64), 0
        listed = shelf.overlapping(since, until)
        while listed and searched < _MOST_ROWS_SEARCHED:
            listed.sort(key=lambda block: -block.last if backwards else block.first)
            if len(found) >= enough and (
                listed[0].last < found[-enough] if backwards else listed[0].first > found[enough - 1]
            ):
                break
            taken = int(np.searchsorted(np.cumsum([block.rows for block in listed]), enough)) + 1
            rows, listed = shelf.read(listed[:taken], list(self.segment or ())), listed[taken:]
            searched += rows.height
            found = np.sort(np.append(found, self._chosen(rows, since, until)["timestamp"].to_numpy()))
        return found

    def back(self, moment: int, rows: int, limit: int) -> int:
        """The time so many rows before a moment. A batch model's run is not cut."""
        times = self.times(limit, moment, rows, backwards=True)
        since = int(times[-rows:][0]) if len(times) else moment
        if not (cadence := self.history.model.cadence):
            return since
        around = self.times(max(limit, since - cadence), since + 1, _MOST_ROWS_SEARCHED, backwards=True)
        return int(around[split_runs(around, cadence)[0][-1]]) if len(around) else since

    def on(self, moment: int, rows: int, limit: int) -> int:
        """The time just after so many rows from a moment on. A batch model's run is not cut."""
        times = self.times(moment, limit, rows)
        until = int(times[:rows][-1]) + 1 if len(times) else moment
        if not (cadence := self.history.model.cadence):
            return until
        around = self.times(until - 1, min(limit, until + cadence), _MOST_ROWS_SEARCHED)
        ends = np.append(split_runs(around, cadence)[0][1:], len(around)) if len(around) else None
        return until if ends is None else int(around[ends[0] - 1]) + 1

    def _chosen(self, rows: pl.DataFrame, since: int, until: int) -> pl.DataFrame:
        history = self.history
        if self.labels and history.wait is not None:
            until = min(until, history.progress.mature_until)
        rows = rows.filter(pl.col("timestamp").is_between(since, until, "left"), ~pl.col("shadow"))
        if not rows.height:
            return rows
        rows = in_segment(rows, self.segment, history.layout.bands)
        if not self.labels:
            return rows
        if "outcome_id" not in rows.columns:
            rows = rows.with_columns(outcome_id=pl.lit(None, pl.String))
        rows = history.with_outcomes(rows).with_columns(predicted_at="timestamp")
        return rows.filter(
            pl.col("outcome").is_not_null(), pl.col("prediction").is_not_null(), ~pl.col("censored")
        )
