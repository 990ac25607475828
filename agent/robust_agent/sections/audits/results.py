"""Each audit's own report, which is worked out when its answers change and then only read."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import polars as pl

from robust_agent.core.estimates import Estimate
from robust_agent.core.times import to_datetime
from robust_agent.metrics.catalogue import headline
from robust_agent.metrics.sampling.weighted_measure import NO_ANSWERS, labelled_metrics
from robust_agent.pipeline.context import ModelHistory
from robust_agent.sections.audits import store
from robust_agent.sections.audits.agreement import agreement, disagreements
from robust_agent.sections.audits.estimates import Pool
from robust_agent.sections.audits.report import AuditReport, AuditSlice
from robust_agent.sections.audits.samples import LABELLED, TIED, Sample, load_samples
from robust_agent.sections.audits.store import SOURCE, Audit
from robust_agent.store import ledger

_SELECTIVE = "the rows that were answered differ from those that were skipped"


def save(history: ModelHistory, audits: Sequence[Audit], reports: Sequence[AuditReport]) -> None:
    """Inside the caller's transaction."""
    for audit, report in zip(audits, reports, strict=True):
        store.save_report(history.session, audit, report)
    for report in reports:
        # Without ids, the entry outlives a request to forget one.
        entry = msgspec.structs.replace(report, disagreements=[])
        ledger.record(history.session, history.name, "audit", report.name, entry, history.clock)


def describe(history: ModelHistory, audit: Audit) -> AuditReport:
    plan, review = audit.plan, audit.review
    report = AuditReport(
        name=audit.name,
        model=audit.model,
        drawn=to_datetime(plan.drawn),
        since=to_datetime(audit.since),
        until=to_datetime(audit.until),
        goal=plan.goal,
        method=plan.method,
        blind=plan.blind,
        predictions=plan.whole.rows,
        size=0,
        labelled=0,
        tied=0,
        unreviewed=0,
        metrics=dict.fromkeys(labelled_metrics(plan.design.task), NO_ANSWERS),
        reviewers=dict(sorted(Counter(name for names in review.answers.values() for name in names).items())),
    )
    for sample in load_samples(history, [audit]):
        report.size = sample.asked.height
        report.labelled, report.tied = (sample.asked.filter(state).height for state in (LABELLED, TIED))
        report.unreviewed = report.size - report.labelled - report.tied
        report.agreement = agreement(history.model, review)
        report.disagreements = disagreements(history.model, review)
        report.disputed = len(report.disagreements)
        if report.labelled:
            _add_metrics(report, history, sample)
            report.notes = _notes(report, sample)
    return report


def _add_metrics(report: AuditReport, history: ModelHistory, sample: Sample) -> None:
    audit, pool, task = sample.audit, Pool(history, [sample]), history.layout.task

    def shown(metrics: dict[str, Estimate]) -> dict[str, Estimate]:
        if not sample.selective:
            return metrics
        return {
            name: Estimate(found.value, reason=found.reason or _SELECTIVE) for name, found in metrics.items()
        }

    names = labelled_metrics(task)
    report.metrics = shown(pool.within(audit.since, audit.until).measure(names))
    wanted = {*headline(task.kind), *(goal.metric for goal in history.model.goals)}
    for name, values in audit.plan.segments.items():
        report.segments[name] = {}
        for value, census in sorted(values.items()):
            rows = pool.within(audit.since, audit.until, segment=(name, value))
            metrics = shown(rows.measure([metric for metric in names if metric in wanted]))
            report.segments[name][value] = AuditSlice(
                predictions=census.rows, labelled=rows.labelled, metrics=metrics
            )


def _notes(report: AuditReport, sample: Sample) -> list[str]:
    notes = []
    answered = sample.asked.select(LABELLED | TIED).to_series()
    skipped = answered.arg_true()[-1] + 1 - report.labelled - report.tied
    if sample.selective:
        notes.append(
            f"This is no fair sample: {_SELECTIVE}. So it gives no interval and decides no goal. "
            "Answer every row from the top down, the easy ones too."
        )
    elif skipped:
        notes.append(
            f"Rows skipped: {skipped:,}. The figures take them to be like the rows that were answered; "
            "if they were skipped for being hard, the model may be worse than shown."
        )
    elif report.unreviewed:
        notes.append("The file is in random order, so the rows answered so far are a fair, smaller sample.")
    if report.tied:
        notes.append("The intervals allow for the ties being broken either way.")
    if reused := sample.rows.filter(pl.col(SOURCE) != sample.audit.id)["id"].n_unique():
        notes.append(f"Rows drawn that earlier audits had answered, and that also count: {reused:,}.")
    if not report.blind:
        notes.append("The reviewers saw the model's answers, which tends to flatter it.")
    return notes
