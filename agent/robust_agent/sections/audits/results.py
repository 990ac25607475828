"""Each audit's own report, which is worked out when its answers change and then only read."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import polars as pl

from robust_agent.core.estimates import Estimate
from robust_agent.core.times import to_datetime
from robust_agent.digests.layout import Layout
from robust_agent.metrics.sampling.weighted import NO_ANSWERS, labelled_metrics
from robust_agent.sections.audits.estimates import Pool
from robust_agent.sections.audits.report import AuditReport, AuditSlice
from robust_agent.sections.audits.review import agreement, disagreements
from robust_agent.sections.audits.store import LABELLED, SOURCE, TIED, Audit, Sample, load_samples
from robust_agent.store import ledger
from robust_agent.store.database import Session
from robust_agent.store.evidence import audits

_SELECTIVE = "the rows that were answered differ from those that were skipped"


def save(session: Session, described: Sequence[tuple[Audit, AuditReport]], clock: int) -> None:
    """Inside the caller's transaction."""
    for audit, report in described:
        audits.save(session, audit.id, audit.plan, audit.review, report)
    for _, report in described:
        # Without ids, the entry outlives a request to forget one.
        entry = msgspec.structs.replace(report, disagreements=[])
        ledger.record(session, report.model, "audit", report.name, entry, clock)


def describe(session: Session, layout: Layout, audit: Audit) -> AuditReport:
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
    for sample in load_samples(session, layout, [audit]):
        report.size = sample.asked.height
        report.labelled, report.tied = (sample.asked.filter(state).height for state in (LABELLED, TIED))
        report.unreviewed = report.size - report.labelled - report.tied
        report.agreement = agreement(layout.model, review)
        report.disagreements = disagreements(layout.model, review)
        report.disputed = len(report.disagreements)
        if report.labelled:
            _add_metrics(report, sample)
            report.notes = _notes(report, sample)
    return report


def _add_metrics(report: AuditReport, sample: Sample) -> None:
    audit, layout = sample.audit, sample.layout
    pool, task = Pool(layout, [sample]), layout.task

    def shown(metrics: dict[str, Estimate]) -> dict[str, Estimate]:
        if not sample.selective:
            return metrics
        return {
            name: Estimate(found.value, reason=found.reason or _SELECTIVE) for name, found in metrics.items()
        }

    names, reference = labelled_metrics(task), layout.references.get(None)
    total = reference.digest.total(task) if reference else None
    report.metrics = shown(pool.within(audit.since, audit.until, reference=total).measure(names))
    wanted = {*task.leading, *(goal.metric for goal in layout.model.goals)}
    pool = pool.with_bands(audit.plan.bands)
    for name, values in audit.plan.segments.items():
        report.segments[name] = {}
        for value in pool.layout.in_order(name, values):
            rows = pool.within(audit.since, audit.until, segment=(name, value), reference=total)
            metrics = shown(rows.measure([metric for metric in names if metric in wanted]))
            report.segments[name][value] = AuditSlice(
                predictions=values[value].rows, labelled=rows.summary.labelled, metrics=metrics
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
