"""The one judge of goals: `met` if the whole interval is on the good side, `violated` if all is on the bad.

A window, an audit, a trial's arm and a benchmark differ only in the `Evidence` that they hand it.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from robust_agent.core.estimates import Collapse, Estimate, Judgement, Verdict
from robust_agent.core.intervals import MIN_EVENTS
from robust_agent.core.times import to_datetime
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, Direction, described
from robust_agent.metrics.classification import TOO_FEW_EVENTS
from robust_agent.metrics.clustering import ENOUGH_UNITS
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.means import FEWEST_WITH_OTHER_DAYS, needs
from robust_agent.metrics.measure import change_between
from robust_agent.metrics.outside import why_open
from robust_agent.metrics.summary import Summary, folded, totals_of
from robust_agent.metrics.time.allan import SUM, WEIGHT
from robust_agent.metrics.time.course import LATEST, TIMELESS
from robust_agent.metrics.time.sums import errors
from robust_agent.tasks import Task

SURELY_BEYOND = ", which is surely beyond the limit"
BOTH_SIDES = "the interval lies on both sides of the limit"
MORE_DAYS = "other days may differ from those so far, so it takes more days, and not more rows a day"


class Requirement(Struct, frozen=True):
    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    of_class: str | None = None

    def allows(self, value: float) -> bool:
        return (self.min is None or self.min <= value) and (self.max is None or value <= self.max)

    def is_settled_by(self, estimate: Estimate) -> bool:
        """Its whole interval lies on one side of `min` and `max`."""
        floor, ceiling = (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )
        return _Contrast(estimate, estimate, estimate, floor, ceiling).verdict != "undecided"


class _Contrast(NamedTuple):
    """`judged` must lie from `floor` to `ceiling`."""

    shown: Estimate
    judged: Estimate
    window: Estimate
    floor: float
    ceiling: float

    @property
    def verdict(self) -> Verdict:
        low, high = self.judged.low, self.judged.high
        if low is None or high is None:
            return "undecided"
        if high < self.floor or low > self.ceiling:
            return "violated"
        return "met" if self.floor <= low and high <= self.ceiling else "undecided"


def limits_of_drop(reference: float, drop: float, direction: Direction) -> tuple[float | None, float | None]:
    """The floor and the ceiling that a `max_drop` sets, in the metric's own units."""
    low, high = (-abs(reference), abs(reference)) if direction == "zero" else (reference, reference)
    return None if direction == "lower" else low - drop, None if direction == "higher" else high + drop


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """With nothing judged, nothing has been shown to hold."""
    found = set(verdicts)
    if "violated" in found:
        return "violated"
    return "met" if found == {"met"} else "undecided"


def judge(
    task: Task,
    requirement: Requirement,
    summary: Summary,
    reference: Summary | None,
    *,
    comparisons: int = 1,
    looks: int = 1,
) -> Judgement:
    """`violated` is corrected for the segment values judged together, and for how often an alert looks."""
    return judge_on(requirement, Evidence(task, folded(task, summary), reference), comparisons * looks)


def judge_on(requirement: Requirement, evidence: Evidence, chances: int = 1) -> Judgement:
    """`violated` is corrected for the number of `chances` that it had to come about.

    No mean hides a collapse: where the latest periods are surely beyond the limit, the goal is not met.
    """
    found = judge_whole(requirement, evidence, chances)
    if found.verdict == "violated" or not (collapse := _collapse(requirement, evidence, chances)):
        return found
    since = f"{collapse.since.astimezone(ZoneInfo(evidence.strata.timezone)):%Y-%m-%d %H:%M %Z}"
    of_class = "" if requirement.of_class is None else f" of {requirement.of_class!r}"
    figure = (
        f"{collapse.value:.3g}"
        if requirement.max_drop is None
        else f"{collapse.value:+.3g} from the reference"
    )
    reason = f"since {since}, {requirement.metric}{of_class} is {figure}{SURELY_BEYOND}"
    return Judgement("undecided", found.estimate, reason, collapse=collapse)


def _collapse(requirement: Requirement, evidence: Evidence, chances: int) -> Collapse | None:
    if requirement.metric in JUDGED_AS_OBSERVED or _holds_lately(requirement, evidence):
        return None
    for since, rows in evidence.latest(described(evidence.task, requirement.metric, requirement.of_class)):
        # The first test is the quicker, and nearly always enough.
        if not is_violated(requirement, replace(rows, timing=TIMELESS), chances):
            continue
        contrast = _contrast(requirement, rows, evidence.level(chances))
        if contrast.verdict == "violated" and (shown := contrast.shown).value is not None:
            return Collapse(to_datetime(since), shown.value, shown.low, shown.high)
    return None


def _holds_lately(requirement: Requirement, evidence: Evidence) -> bool:
    """A short cut for the many slices of a goal on the rows' mean error, which needs no summaries merged."""
    task, periods = evidence.task, list(evidence.strata.periods.values())
    plain = requirement == Requirement(task.row_metric, requirement.min, requirement.max)
    if not (plain and evidence.strata.whole and evidence.labels.merely_lag):
        return False
    latest = [its for its in periods if its.labelled][: -LATEST[-1] - 1 : -1]
    sums = errors(task, latest).cumsum(1)
    means = (total / weight for weight, total in sums[[WEIGHT, SUM]].T if weight)
    return all(requirement.allows(its if task.numeric else 1 - its) for its in means)


def is_violated(requirement: Requirement, evidence: Evidence, chances: float) -> bool:
    return _contrast(requirement, evidence, evidence.level(chances)).verdict == "violated"


def judge_whole(requirement: Requirement, evidence: Evidence, chances: int) -> Judgement:
    contrast = _contrast(requirement, evidence, evidence.level(1))
    reason = BOTH_SIDES
    if contrast.verdict == "violated" and chances > 1:
        strict = _contrast(requirement, evidence, evidence.level(chances))
        if strict.verdict != "violated":  # The interval that is shown must not contradict the verdict.
            contrast = strict
            reason = f"it looks violated, but among {chances:,} checks that could be chance"
            reason += ", so the interval is widened"
    if unknown := _turns_on_unknown_outcomes(requirement, evidence, contrast):
        return Judgement("undecided", contrast.shown, unknown)
    if contrast.verdict == "undecided":
        return _undecided(requirement, evidence, contrast, reason)
    if contrast.verdict == "met" and _rests_on_a_wild_row(evidence.task, requirement, evidence.reference):
        reason = "one row makes up nearly all of the reference's error, so anything would pass; remove it"
        return Judgement("undecided", contrast.shown, reason)
    if contrast.verdict == "met" and evidence.doubt:
        return Judgement("undecided", contrast.shown, evidence.doubt)
    one_sided = contrast.shown.low is None and requirement.metric not in JUDGED_AS_OBSERVED
    if one_sided and (bias := _bias(requirement, evidence)):
        return Judgement(contrast.verdict, contrast.shown, f"no missing label can change that, though {bias}")
    return Judgement(contrast.verdict, contrast.shown)


def _turns_on_unknown_outcomes(wanted: Requirement, evidence: Evidence, contrast: _Contrast) -> str | None:
    task, verdict = evidence.task, contrast.verdict
    if verdict == "violated" or described(task, wanted.metric, wanted.of_class).source == "traffic":
        return None
    sides = {"": evidence.summary, "in the reference, ": wanted.max_drop is not None and evidence.reference}
    for where, summary in sides.items():
        if summary and (reason := why_open(task, summary, met=verdict == "met", shown=contrast.shown)):
            return where + reason
    return None


def _rests_on_a_wild_row(task: Task, requirement: Requirement, reference: Summary | None) -> bool:
    metric = requirement.metric
    relative = requirement.max_drop is not None or (metric == "relative_max_error" and not task.output_range)
    dominated = described(task, metric, requirement.of_class).dominated
    return relative and reference is not None and dominated(totals_of(task, reference))


def _undecided(requirement: Requirement, evidence: Evidence, contrast: _Contrast, reason: str) -> Judgement:
    """Gives `reason` unless there is a better one, and the labels that would settle the goal."""
    task, summary, shown = evidence.task, evidence.summary, contrast.shown
    if bias := _bias(requirement, evidence):
        return Judgement("undecided", shown, bias)
    if contrast.judged.low is None or (contrast.window.low is None and evidence.paired_drop):
        needed = _labels_for_events(task, requirement, summary, shown)
        return Judgement("undecided", shown, shown.reason, needed)
    if requirement.metric in JUDGED_AS_OBSERVED:
        return Judgement("undecided", shown, "a sample cannot show that no row has a larger error")
    if shown.low is None:
        return Judgement("undecided", shown, shown.reason)
    if 0 < (units := _units_seen(task, summary)) < ENOUGH_UNITS:
        reason = f"the rows come from too few units (about {units}) to settle it"
        return Judgement("undecided", shown, reason)
    sampling = evidence.alone.estimate(requirement.metric, requirement.of_class, evidence.level(1))
    growth = None if sampling.low is None else _growth_needed(contrast._replace(window=sampling))
    if sampling.low is None:
        reason += "; more labels or a longer window may settle it"
    elif growth is None and sampling != contrast.window:
        differ = "days differ too much for more labels to settle it, though a longer window may"
        reason += f"; {MORE_DAYS if evidence.timing.final else differ}"
    elif growth is None and requirement.max_drop is not None:
        small = "these rows are too few" if evidence.paired_drop else "the reference is too small"
        reason = f"{small} to settle a change this near the limit"
    if growth is None or described(task, requirement.metric, requirement.of_class).source == "traffic":
        return Judgement("undecided", shown, reason)
    return Judgement("undecided", shown, reason, _about(summary.labelled * growth))


def _contrast(requirement: Requirement, evidence: Evidence, alpha: float) -> _Contrast:
    metric, of_class, drop = requirement.metric, requirement.of_class, requirement.max_drop
    task, reference = evidence.task, evidence.reference
    shown, judged = evidence.allowed(metric, of_class, alpha)
    window = shown
    floor, ceiling = requirement.min, requirement.max
    if drop is not None and evidence.paired_drop:
        shown = judged = evidence.paired_drop(metric, of_class)
        floor, ceiling = None, drop
    elif drop is not None and reference is None:
        shown = judged = Estimate(None, reason="`max_drop` needs a reference")
    elif drop is not None and evidence.before:
        before = evidence.before.allowed(metric, of_class, alpha)
        direction = described(task, metric, of_class).direction
        shown, sides = change_between(window, before.shown), (judged, before.judged)
        judged = change_between(*(map(_magnitude, sides) if direction == "zero" else sides))
        floor, ceiling = limits_of_drop(0, drop, "lower" if direction == "zero" else direction)
    if metric in JUDGED_AS_OBSERVED and (worst := judged.value) is not None:
        sure = evidence.complete and evidence.labels.bias is None
        judged = Estimate(worst, worst, worst if sure else math.inf)
    return _Contrast(
        shown, judged, window, -math.inf if floor is None else floor, math.inf if ceiling is None else ceiling
    )


def _magnitude(estimate: Estimate) -> Estimate:
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return estimate
    return Estimate(
        abs(estimate.value), max(estimate.low, -estimate.high, 0), max(-estimate.low, estimate.high)
    )


def _bias(requirement: Requirement, evidence: Evidence) -> str | None:
    sides = {"": evidence, "in the reference, ": None if requirement.max_drop is None else evidence.before}
    for where, side in sides.items():
        if side and (reason := side.labels.doubt(requirement.metric, requirement.of_class)):
            return where + reason
    return None


def _units_seen(task: Task, summary: Summary) -> int:
    """Nearly exact while they are few; 0 if most rows have none."""
    served = totals_of(task, summary).failures
    if served is None or served.group_sizes is None or 2 * served.group_sizes.sum() < served.total:
        return 0
    return int((served.group_sizes > 0).sum())


def _growth_needed(contrast: _Contrast) -> float | None:
    """As a share of the window. The parts of the interval that time and the reference add do not shrink."""
    judged, window = contrast.judged, contrast.window
    assert judged.value is not None and judged.low is not None and judged.high is not None
    assert window.value is not None and window.low is not None and window.high is not None
    limit = min(contrast.floor, contrast.ceiling, key=lambda limit: abs(limit - (judged.value or 0)))
    if limit < judged.value:
        reach, own = judged.value - judged.low, window.value - window.low
    else:
        reach, own = judged.high - judged.value, window.high - window.value
    if not reach or not own:
        return None
    room = ((limit - judged.value) / reach) ** 2 - max(1 - (own / reach) ** 2, 0)
    return min(own / reach, 1) ** 2 / room - 1 if room > 1e-9 else None


def _labels_for_events(task: Task, requirement: Requirement, summary: Summary, shown: Estimate) -> int | None:
    cells = totals_of(task, summary).class_cells
    if cells is None:
        source = described(task, requirement.metric, requirement.of_class).source
        too_few = shown.value is not None and source == "numbers"
        fewest = FEWEST_WITH_OTHER_DAYS if shown.reason == needs(FEWEST_WITH_OTHER_DAYS) else MIN_EVENTS
        return fewest - summary.labelled if too_few and summary.labelled < fewest else None
    sides = (cells[:2] + cells[2:]).events  # the positives, then the negatives
    events = (
        sides if requirement.of_class is None else sides[:, task.classes.index(requirement.of_class)]
    ).min()
    if shown.reason != TOO_FEW_EVENTS or not 0 < events < MIN_EVENTS:
        return None
    return _about(summary.labelled * (MIN_EVENTS / events - 1))


def _about(labels: float) -> int:
    """Rounded up to two significant digits."""
    step: int = 10 ** max(len(str(math.ceil(labels))) - 2, 0)
    return max(math.ceil(labels / step) * step, 1)
