"""The configured goals, judged in all and for each segment value."""

import msgspec

from robust_agent.assess.performance import Measured, counts
from robust_agent.assess.report import Finding, GoalResult
from robust_agent.config.schema import Goal
from robust_agent.stats.catalogue import metrics_for, per_class_metrics
from robust_agent.stats.goals import Requirement, judge, overall
from robust_agent.stats.summary import Summary
from robust_agent.task import Task
from robust_agent.times import DAY


def needs_labels(task: Task, goal: Goal) -> bool:
    known = metrics_for(task.kind) if goal.of_class is None else per_class_metrics(task.kind)
    return known[goal.metric].source != "traffic"


def judge_goal(goal: Goal, measured: Measured, interval: int) -> GoalResult:
    """`interval` is how often the sidecar looks, which sets how much evidence a page needs."""
    looks = max(1, 365 * DAY // interval)
    whole = _finding(goal, measured.task, measured.total, measured.reference_total, 1, looks)
    segments = {}
    if goal.each:
        values = measured.digest.segments.get(goal.each, {})
        for value, summary in sorted(values.items()):
            reference = measured.reference_segment(goal.each, value)
            segments[value] = _finding(goal, measured.task, summary, reference, len(values), looks)
    if segments:
        whole = _across(goal, whole, segments)
    stated = {
        name: getattr(goal, name) for name in ("name", "metric", "of_class", "min", "max", "max_drop", "each")
    }
    return GoalResult(**msgspec.structs.asdict(whole), **stated, segments=segments)


def _finding(
    goal: Goal, task: Task, summary: Summary, reference: Summary | None, comparisons: int, looks: int
) -> Finding:
    requirement = Requirement(
        metric=goal.metric, min=goal.min, max=goal.max, max_drop=goal.max_drop, of_class=goal.of_class
    )
    judgement = judge(task, requirement, summary, reference, comparisons=comparisons)
    pages = judgement.verdict == "violated" and (
        judge(task, requirement, summary, reference, comparisons=comparisons, looks=looks).verdict
        == "violated"
    )
    return Finding(
        verdict=judgement.verdict,
        value=judgement.estimate.value,
        low=judgement.estimate.low,
        high=judgement.estimate.high,
        labelled=summary.labelled,
        coverage=counts(summary).coverage,
        reason=judgement.reason,
        labels_needed=judgement.labels_needed,
        pages=pages,
    )


def _across(goal: Goal, whole: Finding, segments: dict[str, Finding]) -> Finding:
    verdict = overall([finding.verdict for finding in segments.values()])
    deciding = [value for value, finding in segments.items() if finding.verdict == verdict]
    named = ", ".join(deciding[:5]) + (f" and {len(deciding) - 5} more" if len(deciding) > 5 else "")
    reason = None if verdict == "met" else f"{verdict} where {goal.each} is {named}"
    if verdict == "undecided" and (cause := segments[deciding[0]].reason):
        reason = f"{reason} ({deciding[0]}: {cause})"
    return msgspec.structs.replace(
        whole,
        verdict=verdict,
        reason=reason,
        labels_needed=None,
        pages=any(finding.pages for finding in segments.values()),
    )
