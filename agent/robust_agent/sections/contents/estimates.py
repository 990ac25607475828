"""The metrics of the rows that have no label, estimated from their scores."""

from collections.abc import Iterator

from msgspec.structs import replace

from robust_agent.core.times import DAY
from robust_agent.metrics.catalogue import headline, metrics_for
from robust_agent.metrics.summary import Summary
from robust_agent.metrics.unlabelled.estimation import calibrate, estimate
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.contents.performance import add_metric_info
from robust_agent.sections.display.parts import Block, Line
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, with_interval
from robust_agent.sections.report import ModelReport

_TRACK_RECORD = 30 * DAY


@register
class Estimates(Section[ModelReport]):
    name, place = "estimates", 60

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        rows = asked.current
        if rows.reference_total is None or rows.total.labelled == rows.total.answered:
            return
        if asked.stored:
            from robust_agent.sections.calibrations import kept_calibration

            context = asked.stored.context
            calibration = kept_calibration(context.session, context.name, asked.task, rows.reference_total)
        else:
            calibration = calibrate(asked.task, rows.reference_total)
        if calibration and (found := estimate(asked.task, calibration, rows.total, _track_record(asked))):
            report.estimated, report.estimation = found.metrics, replace(found, metrics={})

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Estimated for the rows without labels", _lines(report))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        if found := report.estimation:
            help = "1 if labels have contradicted the estimates."
            series.add("estimate_withdrawn", help, found.withdrawn is not None)
        for name, estimated in report.estimated.items():
            if estimated.value is not None:
                metric = metrics_for(report.task)[name]
                help = f"Estimated from scores, without labels. {metric.explanation}"
                series.estimate(f"{name}_estimated", help, estimated)
                add_metric_info(series, metric, asked.featured)


def _track_record(asked: Assessment) -> list[Summary]:
    """The days by which an estimate is judged. A window with labels of its own is its own track record."""
    total, (since, until) = asked.current.total, asked.judged
    if asked.stored and 2 * total.labelled < total.predictions:
        return asked.stored.days(min(since, until // DAY * DAY - _TRACK_RECORD), until)
    days = asked.current.layout.merge_periods(asked.window.periods.items(), max(asked.period, DAY))
    return [digest.total(asked.task) for digest in days.values()]


def _lines(report: ModelReport) -> Iterator[Line]:
    if not (estimation := report.estimation) or not estimation.rows:
        return
    if estimation.withdrawn:
        yield Line(f"Withdrawn: {estimation.withdrawn}", "doubt")
        return
    names = (name for name in headline(report.task)[:4] if name in report.estimated)
    yield Line(", ".join(f"{name} {with_interval(report.estimated[name])}" for name in names))
    record = estimation.record
    checked = (
        f"Its {record.metric} erred by {number(record.mean_error)} on average, on {record.labels:,} labels."
        if record
        else "No label has checked it yet."
    )
    yield Line(f"From the scores of {estimation.rows:,} rows; it decides no goal. {checked}", "quiet")
