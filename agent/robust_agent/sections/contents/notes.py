"""The references so far, and what else a reader should know."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from robust_agent.core.times import format_span, to_datetime
from robust_agent.drift.wording import taken_for
from robust_agent.metrics.summary import totals_of
from robust_agent.records.meanings import explanations
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Clause, Evidence, Section, Step, register
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.wording import some
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ModelReport, ReferenceInfo

if TYPE_CHECKING:
    from robust_agent.pipeline.context import JobContext
    from robust_agent.store.references import Record

_WEIGHTED = "Metrics, goals and the confusion matrix weigh rows by sample_weight; counts of rows do not."
_SHADOWS = "A shadow version's own figures use its rows' own weights; paired figures use the served row's."


@register
class References(Section[ModelReport]):
    name, place = "references", 125

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if not asked.stored:
            return
        from robust_agent.pipeline.references import in_force

        records = asked.stored.references
        report.references = [
            ReferenceInfo(
                source=_source(record),
                version=record.version,
                set_at=to_datetime(record.set_at),
                rows=record.rows,
                labelled=record.labelled,
                rejected=record.rejected,
                in_force=record in in_force(records).values(),
            )
            for record in records
            if record.rows
        ]

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield Step.PLAN, Block("References, and where they came from", ledger.history("reference"))

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        current = some(sum(reference.in_force for reference in report.references), "reference")
        yield Clause("5.1", "Data to test against", current, "Set a reference.")


@register
class Notes(Section[ModelReport]):
    name, place = "notes", 1000

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if any(_is_weighted(rows) for _, rows in asked.sides(report)):
            report.notes.append(_WEIGHTED)
            report.notes += [_SHADOWS] * bool(asked.current.digest.shadow)
        if report.outside and (count := report.outside.out_of_scope):
            report.notes.append(f"Outcomes that are out of scope ({count:,}) count as errors.")
        if asked.stored:
            context = asked.stored.context
            report.has_records = context.has_records
            if (latest := context.progress.last_prediction) is not None:
                report.last_prediction = to_datetime(latest)
            report.notes += _notes(context, asked)
            baseline = asked.current.reference and asked.current.reference.baseline
            report.drift.caveats = list(baseline.caveats) if baseline else []

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        notes = (*report.notes, *taken_for(report.drift.calendar), *report.drift.caveats)
        yield Block("Notes", (Line(note, "quiet") for note in notes))


def _is_weighted(rows: Measured) -> bool:
    """A row of weight 0 is counted, and is in no accumulator."""
    calls = totals_of(rows.task, rows.total).failures
    return calls is not None and (calls.weight is not None or calls.count < rows.total.predictions)


def _notes(history: "JobContext", asked: Assessment) -> Iterator[str]:
    from robust_agent.pipeline import frozen

    window = since, until = asked.since, asked.until
    yield from frozen.notes(history, since, until)
    if (days := (asked.window.since, asked.window.until)) != window:
        yield f"Raw rows have expired, so the window is widened to whole days: {_in_utc(*days)}."
    if asked.judged != window and history.wait:
        yield (
            f"Labels take up to {format_span(history.wait)}, so the newest rows have only the quick ones. "
            "Goals are judged on the latest window whose rows are old enough."
        )
    if not asked.current.digest.served and (latest := history.progress.last_prediction) is not None:
        yield f"The latest prediction is from {_in_utc(latest)}."
    if not history.layout.references and asked.model.reference is None:
        yield "There is no reference, so drift is judged against the model's own first rows."
    yield from explanations(asked.model)


def _source(record: "Record") -> str:
    is_period = record.origin == "period"
    return f"production from {_in_utc(*map(int, record.source.split('/')))}" if is_period else record.source


def _in_utc(*instants: int) -> str:
    return " to ".join(f"{to_datetime(instant):%Y-%m-%d %H:%M}" for instant in instants) + " UTC"
