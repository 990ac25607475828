"""What the jobs, the report and erasure need of audits."""

from collections.abc import Collection, Mapping

import polars as pl
from msgspec.structs import replace

from robust_agent.core.times import BEGINNING, END
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits import store
from robust_agent.sections.audits.record import report_anew
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.audits.results import describe, save
from robust_agent.store.evidence import audits

_DISAGREEMENTS_SHOWN = 10


def audit_reports(history: ModelHistory, since: int, until: int) -> list[AuditReport]:
    return [
        replace(report, disagreements=report.disagreements[:_DISAGREEMENTS_SHOWN])
        for report in full_reports(history, since, until)
    ]


def full_reports(history: ModelHistory, since: int, until: int) -> list[AuditReport]:
    """Earliest drawn first, with every answer so far."""
    session, name = history.session, history.name
    found = audits.reports(session, name, since, until, AuditReport)
    found += (describe(session, history.layout, it) for it in store.unreported(session, name, since, until))
    return sorted(found, key=lambda report: int(report.name.removeprefix("audit-")))


def report_answers(history: ModelHistory) -> None:
    """The page stores each answer at once. The ledger takes all that came since the last run as one entry."""
    for audit in store.unreported(history.session, history.name, BEGINNING, END):
        report_anew(history.session, history.layout, audit, history.clock)


def forget(
    history: ModelHistory, ids: Collection[str], units: Collection[str], values: Mapping[str, Collection[str]]
) -> None:
    """Inside the caller's transaction. `values` are those of each input that only they had."""
    changed = []
    for audit in store.overlapping(history.session, history.name, BEGINNING, END):
        rows, gone = store.read_sample(history.session, audit), []
        if rows.height:
            gone = rows.filter(pl.col("id").is_in(list(ids)) | pl.col("unit").is_in(list(units)))[
                "id"
            ].to_list()
        if gone:
            store.write_sample(history.session, audit, rows.filter(~pl.col("id").is_in(gone)))
            audit.review.remove(gone)
        if audit.plan.drop_segments(values) or gone:
            changed.append((audit, describe(history.session, history.layout, audit)))
    save(history.session, changed, history.clock)
