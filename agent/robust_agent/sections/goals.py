"""The configured goals, judged in all and for each segment value."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from robust_agent.config.schema import Goal, Model
from robust_agent.core.times import DAY, format_span, to_datetime
from robust_agent.digests.digest import OTHER
from robust_agent.metrics.catalogue import described, metrics_for
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.judge import is_violated, judge_on, judge_whole, limits_of_drop, overall
from robust_agent.metrics.summary import totals_of
from robust_agent.sections.display.wording import listed, moment
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import Alone, Finding, GoalResult, ModelReport
from robust_agent.tasks import Task
from robust_agent.values.segments import MISSING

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
        values = measured.digest.segments.get(goal.each, {})
        for value in measured.layout.in_order(goal.each, values):
            segments[value] = find(Part(value, measured.evidence((goal.each, value)), len(values)))
        if OTHER in segments:
            reason = "the input has too many values to keep apart, and one of these may fail; group them"
            segments[OTHER] = _withheld(segments[OTHER], reason)
        if set(segments) == {MISSING}:
            reason = "no row has this input; check its name"
            segments[MISSING] = _withheld(segments[MISSING], reason)
    if segments:
        whole = _across(goal, whole, segments)
    stated = {
        name: getattr(goal, name) for name in ("name", "metric", "of_class", "min", "max", "max_drop", "each")
    }
    return GoalResult(**asdict(whole), **stated, segments=segments)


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


def _across(goal: Goal, whole: Finding, segments: dict[str, Finding]) -> Finding:
    verdict = overall([found.verdict for found in segments.values()])
    deciding = [value for value, found in segments.items() if found.verdict == verdict]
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
