"""Metrics and goals."""

from typing import get_args

from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.core.times import SECOND
from robust_agent.metrics.catalogue import Metric, metrics_for, per_class_metrics
from robust_agent.metrics.judge import limits_of_drop
from robust_agent.render.prometheus.families import Series
from robust_agent.sections.gauges import CAPS, SliceGauges, WindowGauges
from robust_agent.sections.report import GoalResult
from robust_agent.sections.results import Results

VERDICTS = get_args(Verdict)
_WORST_FIRST = ("violated", "undecided", "met")


def add_results(series: Series, results: Results) -> None:
    catalogue = metrics_for(results.task)
    if results.wait:
        help = "How far what needs labels lags behind the present."
        series.add("outcome_wait_seconds", help, results.wait / SECOND)
    _add_metric_list(series, results, catalogue)
    for goal in results.goals:
        _add_goal(series.of(goal=goal.name), goal)
    for name, window in results.windows.items():
        its = series.of(window=name)
        _add_window(its, window, catalogue)
        _add_parts(its, window, catalogue)
        for goal in results.goals:
            if goal.of_class is None:
                _add_goal_lines(its, goal, catalogue[goal.metric], window.reference.get(goal.metric))


def _add_metric_list(series: Series, results: Results, catalogue: dict[str, Metric]) -> None:
    present = {n for w in results.windows.values() for n in (*w.whole.metrics, *w.reference, *w.estimated)}
    for name, metric in catalogue.items():
        if name in present:
            featured = "true" if name in results.featured else "false"
            series.of(metric=name, better=metric.direction, featured=featured).add(
                "metric_info", "1 for each metric that has a value; featured ones come by segment too.", 1
            )


def _add_window(series: Series, window: WindowGauges, catalogue: dict[str, Metric]) -> None:
    _add_counts(series, "window", window.whole)
    series.add("label_coverage_ratio", "Share of the judged predictions that are labelled.", window.coverage)
    if window.whole.labelled:
        series.add("labels_selective", "1 if the labels are plainly not a fair sample.", window.selective)
    series.add("estimate_withdrawn", "1 if labels have contradicted the estimates.", window.withdrawn)
    for name, estimate in window.whole.metrics.items():
        series.estimate(name, catalogue[name].explanation, estimate)
    for name, value in window.reference.items():
        series.add(f"{name}_reference", f"In the reference. {catalogue[name].explanation}", value)
    for name, estimate in window.estimated.items():
        help = f"Estimated from scores, without labels. {catalogue[name].explanation}"
        series.estimate(f"{name}_estimated", help, estimate)
    for subject, count in window.omitted.items():
        series.of(subject=subject).add("omitted_subjects", "How many a cap has left without series.", count)


def _add_parts(series: Series, window: WindowGauges, catalogue: dict[str, Metric]) -> None:
    for segment, values in window.segments.items():
        for value, gauges in values.items():
            _add_slice(series.of(segment=segment, value=value), "segment", gauges, catalogue)
    for version, gauges in window.versions.items():
        its = series.of(version=version)
        _add_slice(its, "version", gauges, catalogue)
        its.add("version_shadow", "1 if none of the version's answers was served.", version in window.shadows)
    of_a_class = per_class_metrics("multiclass")
    for label, metrics in window.classes.items():
        for name, estimate in metrics.items():
            help = f"With one class as the positive one. {of_a_class[name].explanation}"
            series.of(**{"class": label}).estimate(f"class_{name}", help, estimate)


def _add_slice(series: Series, kind: str, gauges: SliceGauges, catalogue: dict[str, Metric]) -> None:
    _add_counts(series, kind, gauges)
    for name, estimate in gauges.metrics.items():
        series.estimate(f"{kind}_{name}", f"For one {kind}. {catalogue[name].explanation}", estimate)


def _add_counts(series: Series, kind: str, gauges: SliceGauges) -> None:
    series.add(f"{kind}_predictions", f"Predictions of the {kind}, up to the present.", gauges.predictions)
    series.add(f"{kind}_labelled", f"Labelled rows behind the {kind}'s metrics.", gauges.labelled)


def _add_goal(series: Series, goal: GoalResult) -> None:
    stated = {"metric": goal.metric, "class": goal.of_class or "", "each": goal.each or ""}
    series.of(**stated, judged_on=goal.judged_on).add("goal_info", "Always 1; labels describe the goal.", 1)
    help = "1 for the goal's verdict, 0 for the other two."
    series.state("goal_verdict", help, "verdict", VERDICTS, [goal.verdict])
    series.add("goal_paging", "1 if violated beyond the doubt that repeated looks leave.", goal.pages)
    help = "The goal's metric; for max_drop, its change from the reference."
    series.estimate("goal_value", help, Estimate(goal.value, goal.low, goal.high))
    series.add("goal_labelled", "Labelled rows that the goal was judged on.", goal.labelled)
    series.add("goal_labels_needed", "About how many more labels would settle the goal.", goal.labels_needed)
    for limit in ("min", "max", "max_drop"):
        series.of(limit=limit).add("goal_limit", "The goal's limit, as configured.", getattr(goal, limit))
    ranked = sorted(goal.segments.items(), key=lambda s: (not s[1].pages, _WORST_FIRST.index(s[1].verdict)))
    for value, finding in ranked[: CAPS["segment_value"]]:
        its = series.of(segment=goal.each or "", value=value)
        help = "1 for the goal's verdict on one segment value, 0 for the other two."
        its.state("goal_segment_verdict", help, "verdict", VERDICTS, [finding.verdict])


def _add_goal_lines(series: Series, goal: GoalResult, metric: Metric, reference: float | None) -> None:
    floor, ceiling = goal.min, goal.max
    if goal.max_drop is not None and reference is not None:
        floor, ceiling = limits_of_drop(reference, goal.max_drop, metric.direction)
    for side, line in (("min", floor), ("max", ceiling)):
        its = series.of(goal=goal.name, metric=goal.metric, side=side)
        its.add("goal_line", "Where the goal's limit lies, in the metric's own units.", line)
