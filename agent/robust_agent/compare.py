"""The report straight from files."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from robust_agent.config.schema import Config, Model, Outcomes
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.core.prefetch import one_ahead
from robust_agent.core.times import DAY
from robust_agent.digests.digest import Digest, Window
from robust_agent.digests.digester import Digester, profile_reference
from robust_agent.digests.layout import Layout
from robust_agent.digests.reference_file import clean_chunk, read_reference
from robust_agent.drift.calendar.recognise import CONSECUTIVE, from_later_rows
from robust_agent.metrics.time.course import cluster_for, days_needed
from robust_agent.metrics.time.outline import Outline
from robust_agent.readers.files.reader import Source
from robust_agent.readers.files.translated import file_remarks, labelled_chunks
from robust_agent.records.meanings import as_told, meaning_key
from robust_agent.records.remarks import remarks
from robust_agent.render.document import Document
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.conclusion import conclude
from robust_agent.sections.contents.outside import named
from robust_agent.sections.performance import Measured
from robust_agent.sections.registry import assess
from robust_agent.sections.report import ModelReport, ReferenceInfo
from robust_agent.values.columns import by_time

_INTERVAL = Config(models={}).interval
_PARTS_BEFORE_MERGING = 8
_CHUNKS_OF_STRAYS = 8


@dataclass
class _Scan:
    """One pass over a file, in memory that does not grow with it but for 8 bytes an id."""

    layout: Layout
    like_reference: Model
    reference_rows: pl.DataFrame
    """The first few."""
    notes: list[str] = field(default_factory=list)
    first: pl.DataFrame = field(default_factory=pl.DataFrame)
    parts: dict[int, list[Digest]] = field(default_factory=dict)
    """By the start of their period, which grows with the time that the rows span."""
    period: int = 1
    id_hashes: list[np.ndarray] = field(default_factory=list)
    strays: list[pl.DataFrame] = field(default_factory=list)
    """Rows with unknown outcomes, to name those by."""
    rejected: int = 0
    first_problem: str | None = None
    dated: bool = True
    needs_joins: bool = False

    def read(self, sources: Sequence[Source]) -> None:
        for digester in one_ahead(self._digesters(sources)):
            edges = [*self.parts, digester.timestamps[0], digester.timestamps[-1]]
            if (period := min(cluster_for(int(max(edges) - min(edges))), DAY)) > self.period:
                self.parts, self.period = {at: [its] for at, its in self.periods(period).items()}, period
            for start, part in digester.buckets(self.period):
                parts = self.parts.setdefault(start, [])
                self.layout.add_to(parts, digester.digest(part), _PARTS_BEFORE_MERGING)

    def periods(self, period: int) -> dict[int, Digest]:
        pieces = ((start, part) for start, parts in self.parts.items() for part in parts)
        return self.layout.merge_periods(pieces, period)

    def measured(self) -> Measured:
        layout, finest = self.layout, self.periods(self.period)
        whole = layout.merge(list(finest.values()))
        if not self.dated:
            return Measured(layout, whole)
        period = max(cluster_for(max(finest) - min(finest)), self.period)

        @cache
        def past(span: int) -> dict[int, Outline]:
            days = list(finest)[-days_needed(layout.task, max(finest) - min(finest)) :]
            scores = span == DAY and any(its.labelled < its.answered for its in whole.served.values())
            return {day: layout.outline(finest[day], scores=scores) for day in days if span == self.period}

        return Measured(layout, whole, layout.merge_periods(finest.items(), period), period, past)

    def _digesters(self, sources: Sequence[Source]) -> Iterator[Digester]:
        for source, chunk in labelled_chunks(sources, self.layout.model):
            rows, problems, strays = clean_chunk(source, chunk, self.layout.model)
            if strays and len(self.strays) < _CHUNKS_OF_STRAYS:
                self.strays.append(rows.select("outcome", "shadow", "censored")[strays])
            if rows.height and not self.first.height:
                self.first = rows.gather_every(rows.height // 5_000 + 1)
                self._learn_calendar(by_time(rows))
                notes = remarks(chunk.frame, self.like_reference)
                self.notes = [f"{source.name}: {note}" for note in notes]
            self.rejected += len(problems)
            self.first_problem = self.first_problem or next(iter(problems), None)
            if rows.height:
                self.dated &= rows["dated"].all()
                self.needs_joins |= rows["outcome_id"].count() > 0
                self.id_hashes.append(rows["id"].drop_nulls().hash().to_numpy())
                yield Digester(self.layout, by_time(rows))

    def _learn_calendar(self, rows: pl.DataFrame) -> None:
        """Where either file has no timestamps, the reference alone cannot say what moves by itself."""
        reference, model = self.layout.references[None], self.layout.model
        if reference.calendar and (reference.calendar.levels is not None or not rows["dated"].any()):
            before, later = (reference.monitored.observe(its, model) for its in (self.reference_rows, rows))
            calendar = from_later_rows(reference.calendar, before.inputs, later, model.timezone)
            self.layout.references[None] = msgspec.structs.replace(reference, calendar=calendar)

    def has_repeated_ids(self) -> bool:
        hashes = np.concatenate(self.id_hashes)
        self.id_hashes.clear()
        hashes.sort()
        return bool((hashes[1:] == hashes[:-1]).any())


class Comparison:
    def __init__(self, name: str, model: Model, reference: str, files: Sequence[Source]) -> None:
        self._name = name
        outcomes = msgspec.structs.replace(model.outcomes, pull=None)
        configured = msgspec.structs.replace(model, reference=None, outcomes=outcomes)
        self._reference_sources = files
        rows, problems = read_reference(self._reference_sources, model)
        self._reference_notes = file_remarks(files[0], model, as_reference=True)
        self._like_reference = as_told(configured, [], reference=rows)
        self._reference = profile_reference(1, self._like_reference, rows, with_baseline=False)
        self._first_rows = rows.head(CONSECUTIVE)
        self._reference_info = ReferenceInfo(
            source=reference,
            version=None,
            set_at=None,
            rows=rows.height,
            labelled=rows["outcome"].count(),
            rejected=len(problems),
            in_force=True,
        )

    def report(
        self,
        current: str,
        found: Sequence[Source],
        outcomes: Sequence[str] = (),
        *,
        episodes: bool = False,
        weak_segments: bool = False,
        explain: bool = False,
    ) -> Document:
        """A plain file is summarised as it is read. Joins and searches go through a scratch database."""
        scan = self._scan(found, self._like_reference)
        model = as_told(self._like_reference, [scan.first])
        # Only a log whose scores mean something else than the reference's is read twice.
        if meaning_key(model) != meaning_key(self._like_reference):
            scan = self._scan(found, model)
        if not scan.parts:
            raise UserError(
                f"{current} has no readable row" + (f": {scan.first_problem}" if scan.first_problem else "")
            )
        if episodes and not scan.dated:
            raise UserError(f"{current}: episodes need a timestamp in every row")
        measured = scan.measured()
        since, until = measured.digest.first or 0, (measured.digest.last or 0) + 1
        plain = Outcomes(out_of_scope=model.outcomes.out_of_scope)
        asked = outcomes or episodes or weak_segments or explain or model.outcomes != plain
        repeats = scan.has_repeated_ids()
        if asked or scan.needs_joins or repeats:
            bounds = (since, until) if scan.dated else None
            report = self._through_a_database(
                model, found, outcomes, bounds, episodes, weak_segments, explain
            )
            if scan.layout.references[None] is not self._reference and not episodes:
                # The database knows only the reference's calendar, and dates undated rows as they come.
                scanned = self._from_digests(measured, (since, until), scan.rejected).drift
                report.drift.features, report.drift.calendar = scanned.features, scanned.calendar
        else:
            report = self._from_digests(measured, (since, until), scan.rejected)
            if report.outside:
                report.outside.values = named(model, scan.strays)
        if not scan.dated:
            report.timeline, report.timeline_seconds = [], None
        report.references = [self._reference_info]
        notes = (*self._reference_notes, *scan.notes)
        report.notes += [note for note in notes if note.split(": ", 1)[-1] not in report.notes]
        report.notes += [f"The first row left out: {scan.first_problem}"] if scan.first_problem else []
        if repeats and not report.versions:
            report.notes.append("Ids repeat, and each counts once. If they name users, they are the `unit`.")
        if not episodes:  # Nobody asked for the detectors, so their absence is no gap.
            report.unwatched = [gap for gap in report.unwatched if gap.kind not in ("drift", "rows")]
        report.conclusion = conclude(report)
        edges = [times.to_datetime(edge) if scan.dated else None for edge in (since, until)]
        return Document(since=edges[0], until=edges[1], models={self._name: report}, source=current)

    def _scan(self, found: Sequence[Source], model: Model) -> _Scan:
        layout = Layout(model, self._reference.monitored, {None: self._reference})
        scan = _Scan(layout, self._like_reference, self._first_rows)
        scan.read(found)
        return scan

    def _from_digests(self, measured: Measured, edges: tuple[int, int], rejected: int) -> ModelReport:
        asked = Assessment(
            model=measured.layout.model,
            task=measured.task,
            since=edges[0],
            until=edges[1],
            interval=_INTERVAL,
            measured=lambda *_: measured,
            judged=edges,
            window=Window(*edges, measured.digest, dict(measured.periods)),
            period=measured.period,
            rejected=rejected,
        )
        report = assess(asked)
        report.counts.rejected = rejected
        return report

    def _through_a_database(
        self,
        model: Model,
        current: Sequence[Source],
        outcomes: Sequence[str],
        bounds: tuple[int, int] | None,
        episodes: bool,
        weak_segments: bool,
        explain: bool,
    ) -> ModelReport:
        from robust_agent.api import Agent
        from robust_agent.pipeline.catch_up import catch_up, job_context
        from robust_agent.pipeline.references import set_from_file
        from robust_agent.sections.explaining.stored import explain_window
        from robust_agent.sections.stored import Assessor

        name = self._name
        started = times.now()
        with tempfile.TemporaryDirectory(prefix="robust-agent-") as folder:
            config = Config(models={name: model}, database=f"sqlite:///{Path(folder, 'scratch.db')}")
            with Agent(config) as agent:
                agent.ingest(name, current)
                agent.ingest(name, outcomes, outcomes=True)
                with job_context(agent.database, name, model) as context:
                    set_from_file(context, self._reference_info.source, self._reference_sources)
                    catch_up(context, detect=episodes)
                    since, until = bounds or (started, context.clock)
                    stored = Assessor(context, _INTERVAL)
                    report = stored.report(since, until, search=weak_segments, live=False)
                    if explain:
                        report.explanation = explain_window(stored, since, until, dated=bool(bounds))
                    return report
