"""Every metric of the window, beside the reference's."""

from collections.abc import Collection, Iterator

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import Metric, metrics_for
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Clause, Evidence, Section, Step, register
from robust_agent.sections.conclusion import direction_of_change
from robust_agent.sections.display import wording
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, period, some, with_interval
from robust_agent.sections.goals import leading_metrics, limits_of
from robust_agent.sections.performance import contrast
from robust_agent.sections.report import Matured, ModelReport, Performance

_SPELT_OUT = {
    "f1": "F1 score",
    "mae": "mean absolute error",
    "mape": "mean absolute percentage error",
    "mcc": "Matthews correlation",
    "r2": "share of variance explained",
    "relative_mae": "mean absolute error over the baseline's",
    "rmse": "root mean squared error",
    "roc_auc": "area under the ROC curve",
    "wape": "weighted absolute percentage error",
}
_CLAUSES = {"5.2.2": "Metrics of quantities", "5.2.3": "Metrics of classification", "5.2.4": "Other metrics"}


@register
class Figures(Section[ModelReport]):
    name, place = "performance", 30

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        for part, rows in asked.sides(report):
            names = asked.metrics(rows)
            found, part.reference = contrast(rows.evidence(), names)
            part.metrics, part.change, part.label_bias = found.metrics, found.change, found.label_bias

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        names = _leading(report) if most else list(report.metrics)
        if matured := report.matured:
            title = f"Performance once labels are in ({_edges(matured, report.timezone)})"
            counted = Line(wording.counts(matured.counts), "quiet")
            yield Block(title, [counted, *_metrics(report, matured, names, explained=not most)])
        title = "Performance so far" if matured else "Performance"
        early = []
        if matured and report.label_bias:  # Young rows hold only the quick labels, such as chargebacks.
            names = [name for name in names if metrics_for(report.as_task())[name].source == "traffic"]
            early = [Line(f"Too early to tell: {report.label_bias.split('. ')[0]}.", "quiet")]
        yield Block(title, [*_metrics(report, report, names, explained=not most), *early])

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        judged, catalogue = report.matured or report, metrics_for(report.as_task())
        series.rows("window", report.counts.predictions, judged.counts.labelled)
        help = "Share of the judged predictions that are labelled."
        series.add("label_coverage_ratio", help, judged.counts.coverage)
        if judged.counts.labelled:
            help = "1 if the labels are plainly not a fair sample."
            series.add("labels_selective", help, judged.label_bias is not None)
        reference = {name: was.value for name, was in (report.reference | judged.reference).items()}
        for name, estimate in (report.metrics | judged.metrics).items():
            metric, was = catalogue[name], reference.get(name)
            series.estimate(name, metric.explanation, estimate)
            series.add(f"{name}_reference", f"In the reference. {metric.explanation}", was)
            series.add(f"{name}_nominal", "The share that the quantiles should cover.", estimate.nominal)
            if estimate.value is not None or was is not None:
                add_metric_info(series, metric, asked.featured)
        for goal in (goal for goal in asked.model.goals if goal.of_class is None):
            lines = limits_of(goal, asked.task, reference.get(goal.metric))
            for side, line in zip(("min", "max"), lines, strict=True):
                its = series.of(goal=goal.name, metric=goal.metric, side=side)
                its.add("goal_line", "Where the goal's limit lies, in the metric's own units.", line)

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield Step.ANALYSE, Block("Metrics, with 95% intervals", _for_an_assessor(report))

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        sources = (report.metrics, *(audit.metrics for audit in report.audits))
        measured = {name for metrics in sources for name, found in metrics.items() if found.value is not None}
        inside = "The share of predictions inside the domain" if "domain_coverage" in measured else ""
        way_out = "Declare a domain, and log the inputs."
        yield Clause("4.2", "Conditions lie in the declared domain", inside, way_out)
        for clause, subject in _CLAUSES.items():
            if names := {name for name, its in metrics_for(report.as_task()).items() if its.clause == clause}:
                evidence = some(len(names & measured), "metric", "measured")
                yield Clause(clause, subject, evidence, "Log outcomes, or record an audit.")
        changes = sum(found.value is not None for found in report.change.values())
        way_out = "Needs outcomes in both the reference and the period."
        yield Clause("5.3.2", "Contrast with a reference", some(changes, "metric", "contrasted"), way_out)


def add_metric_info(series: Series, metric: Metric, featured: Collection[str]) -> None:
    its = series.without("window").of(metric=metric.name, better=metric.direction)
    help = "1 for each metric that has a value; featured ones come by segment too."
    its.of(featured=metric.name in featured).add("metric_info", help, 1)


def _leading(report: ModelReport) -> list[str]:
    """With what was logged about the calls."""
    traffic = (name for name, metric in metrics_for(report.as_task()).items() if metric.source == "traffic")
    logged = (name for name in traffic if report.metrics[name].value and name != "positive_rate")
    return list(dict.fromkeys([*leading_metrics(report), *logged]))


def _edges(matured: Matured, zone: str) -> str:
    return period(matured.since, matured.until, zone)


def _metrics(report: ModelReport, found: Performance, names: list[str], explained: bool) -> Iterator[Part]:
    if not found.counts.predictions or not names:
        return
    catalogue = metrics_for(report.as_task())
    rows: list[list[str | Line]] = []
    for name in names:
        estimate, moved = found.metrics[name], found.change.get(name, Estimate(None))
        signed = f" (as {number(estimate.signed, signed=True)})" if estimate.signed else ""
        nominal = (
            f" (nominal {estimate.nominal:g})" if estimate.nominal and estimate.value is not None else ""
        )
        row: list[str | Line] = [
            name,
            number(estimate.value) + signed + nominal,
            Line(wording.interval(estimate), "quiet"),
        ]
        if found.reference:
            way = "" if found.label_bias else direction_of_change(catalogue[name], moved)
            shift = "" if moved.value is None else f"{number(moved.value, signed=True)} {way}".rstrip()
            row += [number(found.reference[name].value), Line(shift, TONES.get(way, "plain"))]
        rows.append([*row, Line(catalogue[name].explanation, "quiet")] if explained else row)
    header = ["", "production", "95% interval", *(["reference", "change"] if found.reference else [])]
    yield Table([*header, ""] if explained else header, rows)
    if found is (report.matured or report) and found.counts.labelled:
        yield Line(wording.INTERVALS, "quiet")
        if found.label_bias:
            yield Line(
                "These values are of the labelled rows alone. Intervals and goals are for all rows.", "quiet"
            )
    reasons = dict.fromkeys(found.metrics[name].reason for name in names if found.metrics[name].value is None)
    yield from (Line(f"{wording.UNDEFINED}: {reason}", "quiet") for reason in reasons)
    yield from (Line(f"{name}: {note}", "quiet") for name in names if (note := found.metrics[name].note))


def split(report: ModelReport, block: Block) -> tuple[Block, Block]:
    """The leading metrics, and the rest. The lines that say why values are missing go where those are."""
    leading, shown, rest = _leading(report), Block(block.title, []), Block(block.title, [])
    target = shown
    for part in block.parts:
        if isinstance(part, Table):
            rows = [row for name in leading for row in part.rows if row[0] == name]
            shown.parts.append(Table(part.header, rows))
            rest.parts.append(Table(part.header, [row for row in part.rows if row[0] not in leading]))
            target = shown if any(row[1] == wording.UNDEFINED for row in rows) else rest
        else:
            target.parts.append(part)
    return shown, rest


def _for_an_assessor(report: ModelReport) -> Iterator[Part]:
    found, catalogue = report.matured or report, metrics_for(report.as_task())
    if report.matured:
        edges = _edges(report.matured, report.timezone)
        yield Line(f"Of the rows that are old enough to have their outcomes: {edges}.")
    rows: list[list[str | Line]] = [
        [
            f"{words} ({name})" if (words := _SPELT_OUT.get(name)) else name.replace("_", " "),
            catalogue[name].clause,
            f"n/a: {estimate.reason}" if estimate.value is None else with_interval(estimate),
            with_interval(found.change.get(name, Estimate(None)), signed=True),
            Line(catalogue[name].explanation, "quiet"),
        ]
        for name in _leading(report)
        for estimate in [found.metrics[name]]
    ]
    yield Table(["metric", "clause", "value", "change from the reference", "meaning"], rows)
