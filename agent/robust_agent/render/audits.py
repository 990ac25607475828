"""The report's sections on audits."""

from pathlib import Path

from robust_agent.config.schema import Model
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import headline
from robust_agent.render.parts import Line, Section, Table
from robust_agent.render.wording import interval, moment, number, plural, with_interval
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.report import ModelReport

_AUDITS_SHOWN, _DISPUTES_SHOWN, _SEGMENTS_SHOWN = 3, 5, 20


def sections(report: ModelReport) -> list[Section]:
    metrics = [*(goal.metric for goal in report.goals), *headline(report.task)]
    found = [_section(audit, metrics, report.timezone, 0) for audit in report.audits[-_AUDITS_SHOWN:]]
    if earlier := len(report.audits) - len(found):
        found[-1].parts.append(
            Line(f"`robust-agent audit status` also shows {plural(earlier, 'earlier audit')}.", "quiet")
        )
    return found


def section(audit: AuditReport, model: Model, *, every_dispute: bool = False) -> Section:
    metrics = [*(goal.metric for goal in model.goals), *headline(model.task)]
    return _section(audit, metrics, model.timezone, audit.disputed if every_dispute else _DISPUTES_SHOWN)


def after_draw(audit: AuditReport, model: Model, output: Path, need: str | None) -> str:
    classes = ", ".join(model.classes[:12]) + (", ..." if len(model.classes) > 12 else "")
    answer = {
        "regression": "the true value",
        "multilabel": f"the labels that apply, with ; between them, or none ({classes})",
    }.get(model.task, f"one of {classes}")
    lines = [
        f"Wrote {audit.name} to {output}: {audit.size:,} of {plural(audit.predictions, 'prediction')}, "
        f"drawn {audit.method}.",
        need,
        f"Reviewers work from the top down, and fill in `reviewer` and `outcome`: {answer}.",
        f"Then: robust-agent audit record {output}",
    ]
    return "\n".join(line for line in lines if line)


def _section(audit: AuditReport, metrics: list[str], zone: str, disputes: int) -> Section:
    aim = f" for {audit.goal}" if audit.goal else ""
    progress = [f"{audit.labelled:,} of {plural(audit.size, 'row')} labelled"]
    progress += [
        f"{count:,} {what}"
        for what, count in (("tied", audit.tied), ("unreviewed", audit.unreviewed))
        if count
    ]
    parts: list[Line | Table] = [
        Line(
            f"{plural(audit.predictions, 'prediction')} from {moment(audit.since, zone)} to "
            f"{moment(audit.until, zone)} {zone}; drawn{aim} {audit.method}.",
            "quiet",
        ),
        Line(f"{', '.join(progress)}.", "plain" if audit.labelled == audit.size else "doubt"),
    ]
    if audit.labelled:
        parts += _metrics(audit, [name for name in dict.fromkeys(metrics) if name in audit.metrics])
    parts += _reviewers(audit, disputes)
    parts += [Line(note, "doubt") for note in audit.notes]
    return Section(f"Audit of {audit.model}: {audit.name}", parts)


def _metrics(audit: AuditReport, names: list[str]) -> list[Table]:
    rows: list[list[str | Line]] = [
        [name, number(found.value), interval(found) or Line(found.reason or "", "quiet")]
        for name in names
        for found in [audit.metrics[name]]
    ]
    tables = [Table(["Metric", "Whole window", "95% interval"], rows)]
    for input, values in audit.segments.items():
        largest = sorted(values, key=lambda value: -values[value].predictions)[:_SEGMENTS_SHOWN]
        shown = [name for name in names if name in values[largest[0]].metrics][:4]
        rows = [
            [
                value,
                f"{values[value].labelled:,}",
                *(with_interval(values[value].metrics[name]) for name in shown),
            ]
            for value in sorted(largest)
        ]
        tables.append(Table([input, "Labelled", *shown], rows))
    return tables


def _reviewers(audit: AuditReport, disputes: int) -> list[Line | Table]:
    if not (agreement := audit.agreement):
        return []
    parts: list[Line | Table] = [
        Line(
            f"On {plural(agreement.rows, 'row')} with several reviewers, agreement is "
            f"{with_interval(agreement.agreement)}{_fleiss(agreement.fleiss_kappa)}; "
            f"{plural(audit.disputed, 'disagreement')}."
        ),
        Table(
            ["Reviewers", "Rows", "Agreement", "Cohen's kappa"],
            [
                [
                    " and ".join(pair.reviewers),
                    f"{pair.rows:,}",
                    with_interval(pair.agreement),
                    with_interval(pair.cohen_kappa),
                ]
                for pair in agreement.pairs
            ],
        ),
    ]
    if shown := audit.disagreements[:disputes]:
        rows: list[list[str | Line]] = [
            [
                one.id,
                ", ".join(f"{reviewer}: {answer}" for reviewer, answer in one.answers.items()),
                Line("tied", "doubt")
                if one.outcome is None
                else one.outcome + (f" ({one.adjudicator})" if one.adjudicator else ""),
            ]
            for one in shown
        ]
        parts.append(Table(["Id", "Answers", "Stands"], rows))
    if audit.tied:
        parts.append(
            Line(
                f"Ties wait for an adjudicator: robust-agent audit status {audit.name} --ties ties.csv",
                "doubt",
            )
        )
    return parts


def _fleiss(kappa: Estimate) -> str:
    return "" if kappa.value is None else f" and Fleiss' kappa {with_interval(kappa)}"
