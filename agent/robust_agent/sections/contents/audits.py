"""Audits: samples of the traffic that people have judged."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from robust_agent.config.schema import Model
from robust_agent.core.times import from_datetime
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.sections.assessment import MOST_EVIDENCE, Assessment
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.base import SUPPORTED, Clause, Evidence, Section, Step, register
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import Block, Line, Part, Table
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import (
    also,
    interval,
    number,
    period,
    plural,
    some,
    with_interval,
)
from robust_agent.sections.report import ModelReport

_AUDITS_SHOWN, _DISPUTES_SHOWN, _SEGMENTS_SHOWN = 3, 5, 20


@register
class Audits(Section[ModelReport]):
    name, place, gauged = "audits", 150, "model"

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if asked.stored:
            from robust_agent.sections.audits.hooks import audit_reports

            report.audits = audit_reports(asked.stored.context, asked.since, asked.until)

    def blocks(self, report: ModelReport, most: int | None) -> list[Block]:
        found = [_block(audit, report, 0) for audit in report.audits[-_AUDITS_SHOWN:]]
        if earlier := some(len(report.audits) - len(found), "earlier audit"):
            found[-1].parts.append(Line(f"`robust-agent audit status` also shows {earlier}.", "quiet"))
        return found

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for audit in sorted(report.audits, key=lambda audit: audit.drawn)[-MOST_EVIDENCE:]:
            its = series.of(audit=audit.name)
            its.moment("audit_drawn", "When the audit was drawn.", from_datetime(audit.drawn))
            for state in ("labelled", "tied", "unreviewed"):
                its.of(state=state).add(
                    "audit_rows", "Rows drawn, by how far review is.", getattr(audit, state)
                )
            if audit.agreement:
                help = "Fleiss' kappa between the reviewers."
                its.estimate("audit_reviewer_kappa", help, audit.agreement.fleiss_kappa)
            for name in filter(audit.metrics.__contains__, asked.featured):
                help = f"From an audit. {metrics_for(report.as_task())[name].explanation}"
                its.estimate(f"audit_{name}", help, audit.metrics[name])

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        for audit in report.audits:
            yield Step.PLAN, Block("How audits were drawn", [Line(f"{audit.name}: {audit.method}")])
            yield Step.ANALYSE, _block(audit, report, _DISPUTES_SHOWN)
            words = f"Audit {audit.name}: {audit.labelled:,} of {plural(audit.size, 'row')} reviewed"
            words += "" if audit.blind else ", with the model's answers in view"
            if (found := audit.metrics.get(name := report.as_task().leading[0])) and found.value is not None:
                words += f"; {name} {with_interval(found)}"
            yield Step.DECIDE, Block(SUPPORTED, [Line(f"{words}.")])

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        audited = some(sum(audit.labelled for audit in report.audits), "prediction", "reviewed in audits")
        logged = some(report.counts.labelled, "prediction", "with logged outcomes, but no audit")
        way_out = "Log outcomes, or draw and record an audit."
        yield Clause("7.3", "A posteriori testing", audited or logged, way_out)


def audit_block(audit: AuditReport, model: Model, *, every_dispute: bool = False) -> Block:
    return _block(audit, model, audit.disputed if every_dispute else _DISPUTES_SHOWN)


def after_draw(audit: AuditReport, model: Model, output: Path | None, need: str | None) -> str:
    asked = model.as_task().asked_for
    asked += f"; or else {', '.join(beyond[:12])}" if (beyond := model.outcomes.out_of_scope) else ""
    drawn = f"{audit.size:,} of {plural(audit.predictions, 'prediction')}, drawn {audit.method}."
    if output:
        from robust_agent.sections.audits.sheet import answer_columns  # `compare` needs no database

        columns = ", ".join(f"`{name}`" for name in answer_columns(model))
        lines = [
            f"Wrote {audit.name} to {output}: {drawn}",
            need,
            f"Reviewers work from the top down, and fill in `reviewer` and {columns}: {asked}.",
            f"Then: robust-agent audit record {output}",
        ]
    else:
        page = f"/models/{quote(audit.model, safe='')}/audits/{audit.name}/review"
        lines = [f"{audit.name}: {drawn}", need, f"Reviewers label it on the sidecar's page, at {page}"]
    return "\n".join(line for line in lines if line)


def _block(audit: AuditReport, model: Model | ModelReport, disputes: int) -> Block:
    zone, aim = model.timezone, f" for {audit.goal}" if audit.goal else ""
    when = f"from {period(audit.since, audit.until, zone)}"
    progress = f"{audit.labelled:,} of {plural(audit.size, 'row')} labelled"
    progress += also(tied=audit.tied, unreviewed=audit.unreviewed)
    metrics = dict.fromkeys([*(goal.metric for goal in model.goals), *model.as_task().leading])
    parts = [
        Line(f"{plural(audit.predictions, 'prediction')} {when}; drawn{aim} {audit.method}.", "quiet"),
        Line(f"{progress}.", "plain" if audit.labelled == audit.size else "doubt"),
        *(_metrics(audit, [name for name in metrics if name in audit.metrics]) if audit.labelled else ()),
        *_reviewers(audit, disputes),
        *(Line(note, "doubt") for note in audit.notes),
    ]
    return Block(f"Audit of {audit.model}: {audit.name}", parts)


def _metrics(audit: AuditReport, names: list[str]) -> Iterator[Part]:
    rows: list[list[str | Line]] = [
        [name, number(found.value), interval(found) or Line(found.reason or "", "quiet")]
        for name in names
        for found in [audit.metrics[name]]
    ]
    yield Table(["Metric", "Whole window", "95% interval"], rows)
    for input, values in audit.segments.items():
        largest = sorted(values, key=lambda value: -values[value].predictions)[:_SEGMENTS_SHOWN]
        shown = [name for name in names if name in values[largest[0]].metrics][:4]
        rows = [
            [value, f"{its.labelled:,}", *(with_interval(its.metrics[name]) for name in shown)]
            for value in sorted(largest)
            for its in [values[value]]
        ]
        yield Table([input, "Labelled", *shown], rows)


def _reviewers(audit: AuditReport, disputes: int) -> Iterator[Part]:
    if not (found := audit.agreement):
        return
    fleiss = found.fleiss_kappa
    kappa = "" if fleiss.value is None else f" and Fleiss' kappa {with_interval(fleiss)}"
    yield Line(
        f"On {plural(found.rows, 'row')} with several reviewers, agreement is "
        f"{with_interval(found.agreement)}{kappa}; {plural(audit.disputed, 'disagreement')}."
    )
    pairs = [
        [" and ".join(two.reviewers), f"{two.rows:,}", *map(with_interval, (two.agreement, two.cohen_kappa))]
        for two in found.pairs
    ]
    yield Table(["Reviewers", "Rows", "Agreement", "Cohen's kappa"], pairs)
    rows: list[list[str | Line]] = []
    for one in audit.disagreements[:disputes]:
        answers = ", ".join(f"{reviewer}: {answer}" for reviewer, answer in one.answers.items())
        ruled = f" ({one.adjudicator})" if one.adjudicator else ""
        rows.append([one.id, answers, Line("tied", "doubt") if one.outcome is None else one.outcome + ruled])
    if rows:
        yield Table(["Id", "Answers", "Stands"], rows)
    if audit.tied:
        command = f"robust-agent audit status {audit.name} --ties ties.csv"
        yield Line(f"Ties wait for another reviewer, or for an adjudicator: {command}", "doubt")
