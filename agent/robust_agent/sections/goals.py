"""The configured goals, judged in all and for each segment value."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from robust_agent.config.schema import Goal, Model
from robust_agent.core.times import DAY, format_span, to_datetime
from robust_agent.metrics.catalogue import described, metrics_for
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.judge import is_violated, judge_on, judge_whole, limits_of_drop, overall
from robust_agent.metrics.segments.gap import Gap
from robust_agent.metrics.summary import totals_of
from robust_agent.sections.display.wording import listed, moment, number
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import WORST_FIRST, Alone, Finding, GoalResult, ModelReport
from robust_agent.tasks import Task
from robust_agent.values.segments import MAX_SEGMENT_VALUES, OTHER, why_pooled, why_valueless

_TOLERATED_REJECTS = 0.05

F = TypeVar("F", bound=Finding)


def needs_labels(task: Task, goal: Goal) -> bool:
    return described(task, goal.metric, goal.of_class).source != "traffic"


def leading_metrics(model: Model | ModelReport) -> list[str]:
    """The task's usual ones, and those that goals name."""
    named = (goal.metric for goal in model.goals if goal.of_class is None)
    return list(dict.fromkeys([*model.as_task().leading, *named]))


def limits_of(
    goal: Goal | GoalResult, task: Task, reference: float | None
) -> tuple[float | None, float | None]:
    """The floor and the ceiling of a goal on all classes, in its metric's own units."""
    if goal.max_drop is None or reference is None:
        return goal.min, goal.max
    return limits_of_drop(reference, goal.max_drop, metrics_for(task)[goal.metric].direction)


class Part(NamedTuple):
    """Rows on which a goal is judged by itself: all of them, or one segment value's."""

    value: str | None
    evidence: Evidence
    comparisons: int


def judge_goal(goal: Goal, measured: Measured, interval: int) -> GoalResult:
    """`interval` is how often the sidecar looks, which sets how much evidence a page needs."""
    if goal.max_gap and goal.each:
        groups = measured.layout.in_order(goal.each, measured.values(goal.each))
        return judge_gap(goal, measured.evidence(), groups, measured.side_by_side(goal.each, goal), interval)
    result = across_parts(goal, measured, lambda part: finding(goal, part, interval))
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


def waiting(result: GoalResult, first: int | None, wait: int | None, zone: str) -> GoalResult:
    """No row is old enough to be judged. `first` is the earliest of the younger ones."""
    if first is None or not wait or result.judged_on == "audits":
        return result
    due = moment(to_datetime(first + wait), zone)
    return replace(
        result,
        reason=f"no prediction is {format_span(wait)} old yet (`outcomes.wait`); the first is on {due}",
    )


def _withheld(found: F, reason: str | None) -> F:
    """Undecided, wherever it was met."""
    if found.window_alone and found.window_alone.verdict == "met":
        found = replace(found, window_alone=replace(found.window_alone, verdict="undecided"))
    if found.verdict != "met":
        return found
    if isinstance(found, GoalResult):
        found = replace(
            found, segments={value: _withheld(its, None) for value, its in found.segments.items()}
        )
    return replace(found, verdict="undecided", reason=reason)


def across_parts(goal: Goal, measured: Measured, find: Callable[[Part], Finding]) -> GoalResult:
    whole = find(Part(None, measured.evidence(), 1))
    segments = {}
    if goal.each:
        values = measured.values(goal.each)
        for value in measured.layout.in_order(goal.each, values):
            evidence = measured.of_value((goal.each, value), goal)
            segments[value] = find(Part(value, evidence, len(values)))
        if OTHER in segments:
            segments[OTHER] = _withheld(segments[OTHER], why_pooled())
        if reason := why_valueless(goal.each, segments):
            segments = {value: _withheld(its, reason) for value, its in segments.items()}
    if segments:
        whole = _across(goal, whole, segments)
    return GoalResult(**asdict(whole), **goal.stated, segments=segments, values=len(segments))


def shortened(result: GoalResult) -> GoalResult:
    """With the count of each verdict, and the findings of only the worst values."""
    found = result.segments
    if not found:
        return result
    counts = Counter(its.verdict for its in found.values())
    if len(found) > MAX_SEGMENT_VALUES:
        found = dict(worst_first(result, found)[:MAX_SEGMENT_VALUES])
    return replace(result, segments=found, segment_counts={name: counts[name] for name in WORST_FIRST})


def worst_first(goal: Goal | GoalResult, segments: dict[str, Finding]) -> list[tuple[str, Finding]]:
    """By verdict, then by how far beyond the limit each lies."""

    def rank(entry: tuple[str, Finding]) -> tuple[int, bool, float]:
        found = entry[1]
        beyond = [-math.inf]
        if found.value is not None and goal.max_drop is not None:
            beyond.append(abs(found.value) if found.verdict != "met" else 0)
        elif found.value is not None:
            beyond += [goal.min - found.value] if goal.min is not None else []
            beyond += [found.value - goal.max] if goal.max is not None else []
        return WORST_FIRST.index(found.verdict), not (found.pages or found.collapse), -max(beyond)

    return sorted(segments.items(), key=rank)


def finding(goal: Goal, part: Part, interval: int, sample: Evidence | None = None) -> Finding:
    """On the part's logged outcomes, or on a `sample` of its rows."""
    wanted, evidence, predictions = (
        goal.requirement(),
        sample or part.evidence,
        part.evidence.summary.predictions,
    )
    judgement = alone = judge_on(wanted, evidence, part.comparisons)
    if evidence.alone is not evidence or judgement.collapse:
        alone = judge_whole(wanted, evidence.alone, part.comparisons)
    # The rows' noise is new at every look, and the days' only every few windows.
    too_few_alone = alone.verdict == "undecided" and alone.estimate.low is None
    looks = ((evidence if too_few_alone else evidence.alone, interval), (evidence, 3 * goal.window))
    pages = judgement.verdict == "violated" and all(
        is_violated(wanted, rows, part.comparisons * max(1, 365 * DAY // apart)) for rows, apart in looks
    )
    return Finding(
        verdict=judgement.verdict,
        value=judgement.estimate.value,
        low=judgement.estimate.low,
        high=judgement.estimate.high,
        labelled=evidence.summary.labelled,
        coverage=evidence.summary.labelled / predictions if predictions else None,
        reason=judgement.reason,
        labels_needed=judgement.labels_needed,
        pages=pages,
        window_alone=Alone(alone.verdict, alone.estimate.low, alone.estimate.high),
        collapse=judgement.collapse,
    )


def judge_gap(
    goal: Goal, whole: Evidence, groups: Collection[str], evidence: Callable[[str], Evidence], interval: int
) -> GoalResult:
    assert goal.max_gap and goal.each
    gap = Gap(goal.metric, goal.of_class, goal.max_gap, whole, groups, evidence)
    found, alone, ends = gap.judge(), gap.judge(alone=True), gap.ends
    valueless = why_valueless(goal.each, groups)
    reasons = [found.reason if ends else valueless or found.reason]
    if ends:
        way = described(whole.task, goal.metric, goal.of_class).direction
        words = ("best", "worst") if way in ("higher", "lower") else ("highest", "lowest")
        ordered = ends if words[0] == "best" else sorted(ends, key=lambda its: -its.value)
        named = (
            f"{word} in {its.segment}, at {number(its.value)}"
            for word, its in zip(words, ordered, strict=True)
        )
        reasons.insert(0, f"{goal.metric} is {', and '.join(named)}")
    # The rows' noise is new at every look, and the days' only every few windows.
    looks = ((alone.estimate.low is not None, interval), (False, 3 * goal.window))
    summary = whole.summary
    result = GoalResult(
        **goal.stated,
        verdict=found.verdict,
        value=found.estimate.value,
        low=found.estimate.low,
        high=found.estimate.high,
        labelled=summary.labelled,
        coverage=summary.labelled / summary.predictions if summary.predictions else None,
        reason="; ".join(filter(None, reasons)),
        labels_needed=None,
        pages=found.verdict == "violated"
        and all(gap.is_violated(max(1, 365 * DAY // apart), alone=its) for its, apart in looks),
        window_alone=Alone(alone.verdict, alone.estimate.low, alone.estimate.high),
        collapse=found.collapse,
        segments={},
        values=len(groups),
        best=ends[0] if ends else None,
        worst=ends[1] if ends else None,
    )
    doubt = why_pooled() if OTHER in groups else valueless
    return _withheld(result, doubt) if doubt else result


def _across(goal: Goal, whole: Finding, segments: dict[str, Finding]) -> Finding:
    verdict = overall([found.verdict for found in segments.values()])
    deciding = [value for value, found in segments.items() if found.verdict == verdict]
    if len(segments) > MAX_SEGMENT_VALUES:
        deciding = [value for value, _ in worst_first(goal, segments)[: len(deciding)]]
    reason: str | None = f"{verdict} where {goal.each} is {listed(deciding)}"
    audited = [found for found in segments.values() if found.judged_on == "audits"]
    if verdict == "met":
        reason = whole.reason if audited and whole.judged_on == "audits" and whole.verdict == "met" else None
    elif cause := segments[deciding[0]].reason:
        reason = f"{reason} ({deciding[0]}: {cause})"
    alone = overall((found.window_alone or found).verdict for found in segments.values())
    return replace(
        whole,
        window_alone=whole.window_alone and replace(whole.window_alone, verdict=alone),
        collapse=next(filter(None, (found.collapse for found in segments.values())), None),
        verdict=verdict,
        reason=reason,
        labels_needed=None,
        pages=any(found.pages for found in segments.values()),
        judged_on="audits" if audited else whole.judged_on,
    )
