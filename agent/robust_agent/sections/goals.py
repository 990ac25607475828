"""The configured goals, judged in all and for each segment value."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import asdict, replace

from robust_agent.config.schema import Goal, Model
from robust_agent.core.estimates import Judgement
from robust_agent.core.times import DAY
from robust_agent.digests.digest import MISSING, OTHER
from robust_agent.metrics.catalogue import described, metrics_for
from robust_agent.metrics.judge import judge, limits_of_drop, overall
from robust_agent.metrics.labels.sample import UNDIVIDED, Strata
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.sections.display.wording import listed
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import Finding, GoalResult, ModelReport
from robust_agent.tasks import TASKS, Task

_TOLERATED_REJECTS = 0.05


def needs_labels(task: Task, goal: Goal) -> bool:
    return described(task, goal.metric, goal.of_class).source != "traffic"


def leading_metrics(model: Model | ModelReport) -> list[str]:
    """The task's usual ones, and those that goals name."""
    named = (goal.metric for goal in model.goals if goal.of_class is None)
    return list(dict.fromkeys([*TASKS[model.task].headline, *named]))


def limits_of(
    goal: Goal | GoalResult, task: str, reference: float | None
) -> tuple[float | None, float | None]:
    """The floor and the ceiling of a goal on all classes, in its metric's own units."""
    if goal.max_drop is None or reference is None:
        return goal.min, goal.max
    return limits_of_drop(reference, goal.max_drop, metrics_for(task)[goal.metric].direction)


class Part(NamedTuple):
    """Rows on which a goal is judged by itself: all of them, or one segment value's."""

    value: str | None
    summary: Summary
    reference: Summary | None
    comparisons: int
    strata: Strata = UNDIVIDED


def judge_goal(goal: Goal, measured: Measured, interval: int) -> GoalResult:
    """`interval` is how often the sidecar looks, which sets how much evidence a page needs."""
    result = across_parts(goal, measured, lambda part: on_outcomes(goal, measured.task, part, interval))
    if goal.metric == "domain_coverage" and goal.max_drop is not None and measured.reference_total:
        inside = totals_of(measured.task, measured.reference_total).in_domain
        if inside is not None and not inside.high.any():
            return _withheld(result, "no row of the reference lies inside the domain, so nothing can drop")
    return result


def allowing_for_failures(result: GoalResult, task: Task, goal: Goal, failed: Collection[str]) -> GoalResult:
    """What a failed job would have brought might violate the goal."""
    needed = {"kserve": True, "pull": needs_labels(task, goal), "reference": goal.max_drop is not None}
    job = next((job for job in failed if needed.get(job)), None)
    return _withheld(result, f"the {job} job failed, so what it brings is missing or old") if job else result


def allowing_for_rejects(result: GoalResult, rejected: int, stored: int) -> GoalResult:
    """The rows that could be read are no fair sample, as when only the logits from 0 to 1 got in."""
    if rejected <= _TOLERATED_REJECTS * (rejected + stored):
        return result
    reason = (
        f"{rejected:,} records were set aside, too many to vouch for the rest; "
        "mend the cause and load them again, or discard them with `robust-agent rejects --discard`"
    )
    return _withheld(result, reason)


def _withheld(result: GoalResult, reason: str) -> GoalResult:
    """Undecided, if it was met."""
    if result.verdict != "met":
        return result
    segments = {
        value: replace(finding, verdict="undecided") if finding.verdict == "met" else finding
        for value, finding in result.segments.items()
    }
    return replace(result, verdict="undecided", reason=reason, segments=segments)


def across_parts(goal: Goal, measured: Measured, find: Callable[[Part], Finding]) -> GoalResult:
    whole = find(Part(None, measured.total, measured.reference_total, 1, measured.strata()))
    segments = {}
    if goal.each:
        values = measured.digest.segments.get(goal.each, {})
        for value, summary in sorted(values.items()):
            segments[value] = find(
                Part(
                    value,
                    summary,
                    measured.reference_segment(goal.each, value),
                    len(values),
                    measured.strata((goal.each, value)),
                )
            )
        if OTHER in segments and segments[OTHER].verdict == "met":
            reason = "the input has too many values to keep apart, and one of these may fail; group them"
            segments[OTHER] = replace(segments[OTHER], verdict="undecided", reason=reason)
        if set(segments) == {MISSING} and segments[MISSING].verdict == "met":
            reason = "no row has this input; check its name"
            segments[MISSING] = replace(segments[MISSING], verdict="undecided", reason=reason)
    if segments:
        whole = _across(goal, whole, segments)
    stated = {
        name: getattr(goal, name) for name in ("name", "metric", "of_class", "min", "max", "max_drop", "each")
    }
    return GoalResult(**asdict(whole), **stated, segments=segments)


def on_outcomes(goal: Goal, task: Task, part: Part, interval: int) -> Finding:
    def judged(looks: int) -> Judgement:
        wanted = goal.requirement()
        return judge(
            task,
            wanted,
            part.summary,
            part.reference,
            comparisons=part.comparisons,
            looks=looks,
            strata=part.strata,
        )

    return as_finding(judged, part.summary.labelled, part, interval)


def as_finding(judged: Callable[[int], Judgement], labelled: int, part: Part, interval: int) -> Finding:
    """`judged` takes the number of looks to correct for."""
    judgement, predictions = judged(1), part.summary.predictions
    return Finding(
        verdict=judgement.verdict,
        value=judgement.estimate.value,
        low=judgement.estimate.low,
        high=judgement.estimate.high,
        labelled=labelled,
        coverage=labelled / predictions if predictions else None,
        reason=judgement.reason,
        labels_needed=judgement.labels_needed,
        pages=judgement.verdict == "violated" and judged(max(1, 365 * DAY // interval)).verdict == "violated",
    )


def _across(goal: Goal, whole: Finding, segments: dict[str, Finding]) -> Finding:
    verdict = overall([finding.verdict for finding in segments.values()])
    deciding = [value for value, finding in segments.items() if finding.verdict == verdict]
    reason: str | None = f"{verdict} where {goal.each} is {listed(deciding)}"
    audited = [finding for finding in segments.values() if finding.judged_on == "audits"]
    if verdict == "met":
        reason = whole.reason if audited and whole.judged_on == "audits" and whole.verdict == "met" else None
    elif cause := segments[deciding[0]].reason:
        reason = f"{reason} ({deciding[0]}: {cause})"
    return replace(
        whole,
        verdict=verdict,
        reason=reason,
        labels_needed=None,
        pages=any(finding.pages for finding in segments.values()),
        judged_on="audits" if audited else whole.judged_on,
    )
