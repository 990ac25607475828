"""The metrics of the rows that have no label, estimated from their scores or inputs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from robust_agent.core.estimates import Estimated
from robust_agent.core.times import DAY, END
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Dates
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.time.allan import WEIGHT
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.time.outline import VERSION, Errors, Outline
from robust_agent.metrics.unlabelled.estimation import Calibration, History, calibrate, estimate
from robust_agent.metrics.unlabelled.loss_model import Sums
from robust_agent.metrics.unlabelled.record import WEEKS
from robust_agent.metrics.unlabelled.regression import estimate_errors
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.contents.performance import add_metric_info
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, with_interval
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ModelReport

Further = Callable[[int], Mapping[int, Outline]]
"""Gives so many of the latest days, for when labels have stopped."""


@register
class Estimates(Section[ModelReport]):
    name, place = "estimates", 60

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        rows = asked.current
        if rows.reference_total is None or rows.total.labelled == rows.total.answered:
            return
        last = (rows.digest.last or 0) // DAY * DAY
        further = partial(asked.stored.outlines.before, last) if asked.stored else None
        if asked.task.numeric:
            found = errors_estimated(rows, further)
        else:
            calibration = _calibration(asked, rows.reference_total)
            found = estimate(calibration, rows.evidence(), history(rows, further)) if calibration else None
        if found:
            report.estimated, report.estimation = found.metrics, replace(found, metrics={})

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Estimated for the rows without labels", _lines(report))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        if found := report.estimation:
            help = "1 if labels have contradicted the estimates."
            series.add("estimate_withdrawn", help, found.withdrawn is not None)
        for name, estimated in report.estimated.items():
            if estimated.value is not None:
                metric = metrics_for(report.as_task())[name]
                help = f"Estimated from {_source(report)}, without labels. {metric.explanation}"
                series.estimate(f"{name}_estimated", help, estimated)
                add_metric_info(series, metric, asked.featured)


def _calibration(asked: Assessment, reference: Summary) -> Calibration | None:
    if not asked.stored:
        return calibrate(asked.task, reference)
    from robust_agent.sections.calibrations import kept_calibration

    return kept_calibration(asked.stored.context.session, asked.stored.context.name, asked.task, reference)


def errors_estimated(rows: Measured, further: Further | None = None) -> Estimated | None:
    """Of a regression's rows that are held to the window's reference."""
    if not (reference := rows.reference) or not reference.losses:
        return None

    def own(found: Mapping[int, Outline] | Mapping[int, Digest]) -> dict[int, Sums]:
        return {at: sums for at, its in found.items() if (sums := (its.expected or {}).get(reference.id))}

    past = rows.past(DAY)
    if further and len(past) >= WEEKS > sum(its.labels > 0 for its in own(past).values()):
        past = further(days_needed(rows.task, WEEKS * DAY))
    periods, known = rows.periods or {0: rows.digest}, max(past, default=-END) + DAY
    later = rows.layout.merge_periods((entry for entry in periods.items() if entry[0] >= known), DAY)
    days = {**past, **{at: its.outline(rows.task, scores=True) for at, its in later.items()}}
    return estimate_errors(reference.losses, rows.evidence(), own(periods), own(days))


def history(rows: Measured, further: Further | None = None) -> History:
    days = _scored(rows, rows.past(DAY))
    if further and len(days) >= WEEKS > sum(its.labels > 0 for its in days.values()):
        days = _scored(rows, further(days_needed(rows.task, WEEKS * DAY)))
    dates = (rows.reference and rows.reference.dates) or Dates()
    room = max(days_needed(rows.task, 7 * DAY) - sum(its.labels > 0 for its in days.values()), 0)
    earlier = [(start, its.scored) for start, its in dates.outlines.get(DAY, {}).items() if its.scored]
    return History(days, dict(earlier[max(len(earlier) - room, 0) :]), dates.stretches)


def _scored(rows: Measured, outlines: Mapping[int, Outline]) -> dict[int, Scored]:
    """A version with another reference has scores that mean something else."""

    def is_alike(versions: Errors) -> bool:
        alike = [rows.layout.reference_for(name) is rows.reference for name in versions.values]
        return all(alike) or 2 * (versions.sums[WEIGHT] @ alike) >= versions.sums[WEIGHT].sum() > 0

    return {at: its.scored for at, its in outlines.items() if its.scored and is_alike(its.slices[VERSION])}


def _lines(report: ModelReport) -> Iterator[Line]:
    if not (estimation := report.estimation) or not estimation.rows:
        return
    if estimation.withdrawn:
        yield Line(f"Withdrawn: {estimation.withdrawn}", "doubt")
        return
    names = (name for name in report.as_task().leading[:4] if name in report.estimated)
    yield Line(", ".join(f"{name} {with_interval(report.estimated[name])}" for name in names))
    yield Line(f"From the {_source(report)} of {estimation.rows:,} rows; it decides no goal.", "quiet")
    yield Line(" ".join(_grounds(estimation)), "quiet")


def _source(report: ModelReport) -> str:
    return "inputs" if report.as_task().numeric else "scores"


def _grounds(estimation: Estimated) -> Iterator[str]:
    """What the intervals rest on."""
    record, seen = estimation.record, []
    if record:
        days = f" of {_days(record.periods)} up to {record.last:%Y-%m-%d}" if record.last else ""
        seen.append(f"{record.labels:,} labels{days}")
    else:
        yield "No label from production has checked it."
    if estimation.reference_days:
        seen.append(f"{_days(estimation.reference_days)} of the reference")
    if estimation.reference_in_order:
        seen.append("the undated reference, taken to be in time order")
    if seen:
        ahead = f", and for the {_days(estimation.days_ahead)} since" if estimation.days_ahead > 1 else ""
        yield f"Its intervals allow for how it erred on {' and on '.join(seen)}{ahead}."
    if record:
        over = "an average day" if record.last else "them"
        yield f"Its {record.metric} erred by {number(record.mean_error)} on {over}."
    if estimation.wanders_as_answers:
        yield "For want of labels, its errors are taken to vary over time in step with the predictions."
    elif not seen:
        yield "Its intervals allow only for chance."
    if not record:
        yield "If the concept has changed, it may be far off."


def _days(count: int) -> str:
    return f"{count:,} day{'s' * (count != 1)}"
