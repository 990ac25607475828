"""The rows of a period that pass a filter: the latest, the wrong, the unusual, or an episode's."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from robust_agent.config.schema import Features
from robust_agent.core.arrays import Floats
from robust_agent.core.errors import UserError
from robust_agent.core.times import BEGINNING
from robust_agent.digests.digester import sampled_vectors
from robust_agent.digests.layout import Monitored
from robust_agent.drift.calendar.recognise import fit_calendar
from robust_agent.drift.episodes.changes import Episode
from robust_agent.drift.episodes.ranking import inputs_named, sureness
from robust_agent.drift.reference.readings import weighed_labels
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.watching.rows import in_segment
from robust_agent.records.exported import Columns
from robust_agent.records.expressions import evaluate, fields_of, inputs_read
from robust_agent.records.frames import concat
from robust_agent.records.layout import claim_inputs
from robust_agent.records.measured import as_inputs, is_measurement, measurements_in
from robust_agent.records.observe_inputs import input_columns, segment_values
from robust_agent.records.own_columns import own_columns, own_inputs
from robust_agent.sections.examples import examples
from robust_agent.sections.rows.unusual import Usual
from robust_agent.store import measurements, references
from robust_agent.store.blocks import Block, BlockStore, in_steps
from robust_agent.tasks.ranking import Ranking
from robust_agent.values.columns import MEASURED
from robust_agent.values.expressions import parse
from robust_agent.values.segments import OTHER
from robust_agent.values.spelling import closest, fold

MOST_ROWS = 100_000
REASON = "unusual_because"
_USUAL_ROWS, _USUAL_BYTES, _FEWEST_USUAL = 20_000, 32 << 20, 200
_MOST_NAMED = 4
_KEY = ["timestamp", "id", "version"]
_ORDER = ["first", "then", *_KEY]


@dataclass(frozen=True, kw_only=True)
class Query:
    since: int
    until: int
    wrong: bool = False
    unusual: bool = False
    where: str | None = None
    episode: Episode | None = None
    """Only the rows of its time, and of its segments if all its changes have one. Its examples come first."""
    segment: dict[str, str] | None = None
    """An input or `version`, and its value as the report spells it."""
    limit: int = 20
    patience: float | None = None
    """Seconds after which earlier rows are left unsearched."""


@dataclass(frozen=True)
class Found:
    rows: pl.DataFrame
    """With the columns of an export; for unusual rows, also `REASON`."""
    order: str
    """What the rows are and how they are ranked, as a heading."""
    asked_about: list[str]
    """The inputs that the filter or the episode names."""
    more: bool
    """The limit left some out."""
    unsearched_until: int | None
    """Patience ran out: rows before this moment may be missing."""
    expired_until: int | None
    """Retention has left no rows before this moment of the period."""

    def records(self) -> list[dict[str, Any]]:
        return self.rows.to_dicts()


def find_rows(history: ModelHistory, query: Query) -> Found:
    if query.wrong and query.unusual:
        raise UserError("ask for the wrong rows or the unusual ones, not both")
    if not 1 <= query.limit <= MOST_ROWS:
        raise UserError(f"the limit must be from 1 to {MOST_ROWS:,}; `robust-agent export` writes all rows")
    return _Search(history, query).run()


@contextmanager
def _blaming_the_filter() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"the filter cannot be used: {error}") from None


class _Search:
    """Each step reads only the columns that decide, and the rows that win are read whole at the end."""

    def __init__(self, history: ModelHistory, query: Query) -> None:
        self._history, self._query, self._since, self._until = history, query, query.since, query.until
        with _blaming_the_filter():
            self._where = parse(query.where, condition=True) if query.where and query.where.strip() else None
        self._unseen = inputs_read(self._where, history.model) if self._where else []
        self._measured = [name.removeprefix(MEASURED) for name in self._unwatched(self._unseen)]
        """What the filter names that may be a measurement."""
        self._segments: list[dict[str, str]] = []
        self._examples: dict[str, float] = {}
        if episode := query.episode:
            self._since = max(self._since, episode.onset)
            self._until = min(self._until, max(episode.ended or self._until, episode.detected + 1))
            if all(change.segment for change in episode.changes):
                self._segments = [change.segment or {} for change in episode.changes]
            if not (query.wrong or query.unusual):
                ids = dict.fromkeys(
                    id for its in examples(history, episode.changes, query.until) for id in its
                )
                self._examples = {id: float(len(ids) - place) for place, id in enumerate(ids)}
        self._owed = set(self._examples)
        """The examples that have not been met yet."""
        segmented = [name for its in (*self._segments, query.segment or {}) for name in its]
        brought = [MEASURED + name for name in self._measured]
        self._inputs = None if query.unusual else list(dict.fromkeys([*self._unseen, *brought, *segmented]))
        task = history.layout.task
        means = (own for own in task.own or () if own.values and not task.awaits_outcomes)
        self._judge = next(means, None) if query.wrong else None
        """The metric that says which rows are the worst, where no outcome does."""
        if self._judge and self._inputs is not None:
            self._inputs = list(dict.fromkeys([*self._inputs, *own_inputs(history.model)]))
        self._usual: dict[int, tuple[Monitored, Usual]] = {}

    def run(self) -> Found:
        history, query, began = self._history, self._query, time.monotonic()
        blocks = (
            history.predictions.overlapping(self._since, self._until) if self._since < self._until else []
        )
        best, unsearched = self._ranked(None), None
        for step in in_steps(sorted(blocks, key=lambda block: -block.last)):
            if self._is_settled(best, step[0].last):
                break
            if query.patience is not None and time.monotonic() - began > query.patience:
                unsearched = step[0].last + 1
                break
            ranked = self._ranked(self._passing(history.predictions.read(step, self._inputs)))
            best = pl.concat([best, ranked]).top_k(query.limit + 1, by=_ORDER)
        if blocks and self._unseen and unsearched is None:
            self._refuse_unknown_names(blocks[-1])
        best, frozen = best.sort(_ORDER, descending=True), history.progress.frozen_until
        return Found(
            self._whole(best.head(query.limit)),
            self._heading(),
            self._asked_about(),
            best.height > query.limit,
            unsearched,
            frozen if self._since < frozen else None,
        )

    def _is_settled(self, best: pl.DataFrame, unread: int) -> bool:
        """No row up to that moment can be among the first."""
        query = self._query
        if query.wrong or query.unusual or best.height <= query.limit:
            return False
        return not self._owed and bool(best.filter(first=0)["timestamp"].gt(unread).all())

    def _passing(self, rows: pl.DataFrame) -> pl.DataFrame:
        history, query, where = self._history, self._query, self._where
        rows = rows.filter(pl.col("timestamp").is_between(self._since, self._until, "left"))
        if self._owed:
            self._owed -= set(rows["id"].filter(rows["id"].is_in(self._owed)))
        rows = self._with_measurements(rows, self._measured) if self._measured else rows
        if self._unseen:
            seen = claim_inputs(input_columns(rows, self._unseen), self._unseen)
            self._unseen = [name for name in self._unseen if name not in seen]
        by_version = any("version" in its for its in (*self._segments, query.segment or {}))
        if not (by_version or (where and where.mentions("shadow", "version"))):
            rows = rows.filter(~pl.col("shadow"))
        bands = history.layout.bands
        for name, value in (query.segment or {}).items():
            if value == OTHER and name != "version":
                own = history.layout.segment_values.get(name, [])
                rows = rows.filter(~segment_values(rows, name, own, bands).is_in(own))
            else:
                rows = in_segment(rows, {name: value}, bands)
        if self._segments:
            rows = concat([in_segment(rows, its, bands) for its in self._segments]).unique(_KEY)
        early = bool(where and where.mentions("outcome"))
        rows = history.with_outcomes(rows) if early else rows
        if where:
            with _blaming_the_filter():
                passes = evaluate(where, rows, history.model, history.layout.monitored.features)
                if passes.dtype not in (pl.Boolean, pl.Null):
                    raise UserError(
                        "it is neither true nor false; compare it with something, as in age >= 65"
                    )
            rows = rows.filter(passes.cast(pl.Boolean))
        return history.with_outcomes(rows) if query.wrong and not early else rows

    @cached_property
    def _watched(self) -> set[str]:
        """The folded names of the inputs that no measurement stands in for."""
        history = self._history
        names = (*history.model.named_inputs, *history.layout.monitored.features.names)
        return {fold(name) for name in names if not is_measurement(name, history.model)}

    def _unwatched(self, names: list[str]) -> list[str]:
        return [name for name in names if fold(name) not in self._watched]

    def _with_measurements(self, rows: pl.DataFrame, names: list[str] | None = None) -> pl.DataFrame:
        rows = measurements.joined(self._history.session, self._history.name, rows, names)
        return as_inputs(rows, self._unwatched(measurements_in(rows)))

    def _ranked(self, rows: pl.DataFrame | None) -> pl.DataFrame:
        if rows is None or rows.is_empty():
            return pl.DataFrame(schema=dict(zip(_ORDER, (float, float, int, str, str), strict=True)))
        first = then = np.zeros(rows.height)
        if self._judge and self._judge.values:
            values = own_columns(rows, self._history.model)[self._judge.values.tag]
            first = values if self._judge.better == "lower" else -values
        elif self._query.wrong:
            first, then = self._by_error(rows)
        elif self._query.unusual:
            first = np.zeros(rows.height)
            for places, monitored, usual in self._with_usual(rows):
                seen = monitored.observe(rows[places], self._history.model)
                first[places] = usual.ranks(seen.inputs, len(places))
        elif self._examples:
            first = rows["id"].replace_strict(self._examples, default=0.0).to_numpy()
        ranked = rows.select(*_KEY, first=pl.Series(first), then=pl.Series(then)).select(_ORDER)
        return ranked.filter(pl.col("first").is_not_nan())

    def _by_error(self, rows: pl.DataFrame) -> tuple[Floats, Floats]:
        """The largest error first, and among equal errors the surest."""
        task, answers = (
            self._history.layout.task,
            Monitored(Features()).observe(rows, self._history.model).rows,
        )
        errors = task.errors(answers)
        wrong = weighed_labels(answers) & (errors > 0)
        # Of lists that found nothing, those that had something to find tell the most.
        then = task.sizes(answers.outcome) if isinstance(task, Ranking) else sureness(task, answers)
        return np.where(wrong, errors, np.nan), np.nan_to_num(then, nan=-np.inf)

    def _with_usual(self, rows: pl.DataFrame) -> Iterator[tuple[Any, Monitored, Usual]]:
        """The places of the rows of each reference."""
        ids = self._history.layout.reference_ids(rows).to_numpy()
        for id in np.unique(ids).tolist():
            if id not in self._usual:
                self._usual[id] = self._fit_usual(id)
            yield np.flatnonzero(ids == id), *self._usual[id]

    def _fit_usual(self, id: int) -> tuple[Monitored, Usual]:
        """Without a reference, the rows before the period are the usual ones; without those, its own."""
        history = self._history
        reference = next((its for its in history.layout.references.values() if its.id == id), None)
        shelf = references.shelf(history.session, history.name, id)
        rows = _sample(shelf, shelf.find()) if reference else pl.DataFrame()
        for period in ((BEGINNING, self._since), (self._since, self._until)):
            if rows.height < (1 if reference else _FEWEST_USUAL):
                rows = _sample(history.predictions, history.predictions.overlapping(*period), period)
        monitored = reference.monitored if reference else history.layout.monitored
        seen = monitored.observe(rows, history.model)
        calendar = (reference and reference.calendar) or fit_calendar(seen, history.model.timezone)
        neighbours = (reference and reference.neighbours) or sampled_vectors(seen)
        return monitored, Usual(seen.inputs, rows.height, neighbours, set(calendar.rules))

    def _refuse_unknown_names(self, latest: Block) -> None:
        history = self._history
        logged = [
            *history.layout.monitored.features.names,
            *history.model.measurements,
            *input_columns(history.predictions.read([latest])),
        ]
        with _blaming_the_filter():
            for name in self._unseen:
                if name not in logged:
                    near = closest(name, [*logged, *fields_of(history.model)])
                    hint = f"did you mean {near!r}?" if near else f"a text goes in single quotes: '{name}'"
                    raise UserError(f"no row of the period has {name!r}; {hint}")

    def _whole(self, best: pl.DataFrame) -> pl.DataFrame:
        history, keys = self._history, best.select(_KEY)
        if best.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(("id", "timestamp", "prediction", "outcome"), pl.String))
        parts = [rows.join(keys, on=_KEY, how="semi") for rows in history.predictions.at(best["timestamp"])]
        rows = history.with_outcomes(keys.join(concat(parts), on=_KEY, maintain_order="left"))
        columns, shown = Columns(history.model), self._with_measurements(rows)
        columns.see(shown.with_columns(outcome=pl.lit(None, pl.String)))
        public = columns.convert(shown, columns.names())
        if not self._query.unusual:
            return public
        reasons = np.empty(rows.height, object)
        for places, monitored, usual in self._with_usual(rows):
            inputs = monitored.observe(rows[places], history.model).inputs
            reasons[places] = [usual.describe(inputs[row : row + 1]) for row in range(len(places))]
        return public.with_columns(pl.Series(REASON, reasons.tolist(), pl.String))

    def _asked_about(self) -> list[str]:
        changes = self._query.episode.changes if self._query.episode else []
        named = [name for change in changes for name in (*inputs_named(change), *(change.segment or ()))]
        filtered = [name.text for name in self._where.names.values()] if self._where else []
        return [*filtered, *named[:_MOST_NAMED]]

    def _heading(self) -> str:
        if self._judge:
            return f"Rows, the worst by {self._judge.name} first"
        if self._query.wrong:
            first = "surest" if self._history.layout.task.classes else "largest error"
            return f"Wrong rows, the {first} first"
        if self._query.unusual:
            return "Unusual rows, the most unusual first"
        return "Rows, those that show the episode best first" if self._examples else "Rows, the latest first"


def _sample(
    shelf: BlockStore, blocks: Sequence[Block], period: tuple[int, int] | None = None
) -> pl.DataFrame:
    """From evenly spaced blocks, in time order."""
    blocks = blocks[:: 1 + sum(block.size for block in blocks) // _USUAL_BYTES]
    if not blocks:
        return pl.DataFrame()
    rows = shelf.read(blocks)
    rows = rows.filter(pl.col("timestamp").is_between(*period, "left")) if period else rows
    return rows.sort(_KEY).gather_every(1 + rows.height // _USUAL_ROWS)
