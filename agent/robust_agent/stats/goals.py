"""Verdicts: `met` when the whole interval is on the good side, `violated` when all is on the bad side."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from robust_agent.stats.catalogue import JUDGED_AS_OBSERVED, Metric, metrics_for, per_class_metrics
from robust_agent.stats.classification import TOO_FEW_EVENTS
from robust_agent.stats.clustering import ENOUGH_UNITS
from robust_agent.stats.intervals import ALPHA, MIN_EVENTS
from robust_agent.stats.labels import evenly_covered, find_bias, labelled_share
from robust_agent.stats.measure import change_between, measure, per_class
from robust_agent.stats.results import Estimate, Judgement, Verdict
from robust_agent.stats.summary import Summary, folded, totals_of
from robust_agent.task import Task


class Requirement(Struct, frozen=True):
    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: float | None = None
    of_class: str | None = None


class _Test(NamedTuple):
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
    if requirement.max_drop is not None and (requirement.min, requirement.max) != (None, None):
        parts = (replace(requirement, min=None, max=None), replace(requirement, max_drop=None))
        both = [
            judge(task, part, summary, reference, comparisons=2 * comparisons, looks=looks) for part in parts
        ]
        verdict = overall(judgement.verdict for judgement in both)
        return next(judgement for judgement in both if judgement.verdict == verdict)
    summary = folded(task, summary)
    test = _test(task, requirement, summary, reference, ALPHA)
    shown, chances, reason = test.shown, comparisons * looks, None
    if test.verdict == "violated" and chances > 1:
        test = _test(task, requirement, summary, reference, ALPHA / chances)
        reason = f"it looks violated, but among {chances:,} checks that could be chance"
    if test.verdict != "undecided":
        return Judgement(test.verdict, shown)
    if bias := _bias(task, requirement, summary, reference):
        return Judgement("undecided", shown, bias)
    if test.judged.low is None:
        return Judgement(
            "undecided", shown, shown.reason, _labels_for_events(task, requirement, summary, shown)
        )
    if 0 < (units := _units_seen(task, summary)) < ENOUGH_UNITS:
        return Judgement("undecided", shown, f"the rows come from too few units (about {units}) to settle it")
    growth = _growth_needed(test)
    if growth is None and requirement.max_drop is not None:
        return Judgement(
            "undecided", shown, "the reference is too small to settle a change this near the limit"
        )
    reason = reason or "the interval lies on both sides of the limit"
    if growth is None or _metric(task, requirement).source == "traffic":
        return Judgement("undecided", shown, reason)
    return Judgement("undecided", shown, reason, _about(summary.labelled * growth))


def _metric(task: Task, requirement: Requirement) -> Metric:
    return (metrics_for if requirement.of_class is None else per_class_metrics)(task.kind)[requirement.metric]


def _test(
    task: Task, requirement: Requirement, summary: Summary, reference: Summary | None, alpha: float
) -> _Test:
    window = _evidence(task, requirement, summary, reference, alpha)
    if requirement.max_drop is None:
        floor = -math.inf if requirement.min is None else requirement.min
        ceiling = math.inf if requirement.max is None else requirement.max
        return _Test(window, _as_judged(task, requirement, window, summary), window, floor, ceiling)
    if reference is None:
        change = Estimate(None, reason="`max_drop` needs a reference")
        return _Test(change, change, window, -math.inf, math.inf)
    before = _evidence(task, requirement, reference, reference, alpha)
    judged = change = change_between(window, before)
    direction, drop = _metric(task, requirement).direction, requirement.max_drop
    if direction == "zero":
        judged = change_between(_magnitude(window), _magnitude(before))
    floor = -drop if direction in ("higher", "neither") else -math.inf
    ceiling = math.inf if direction == "higher" else drop
    return _Test(change, _as_judged(task, requirement, judged, summary), window, floor, ceiling)


def _as_judged(task: Task, requirement: Requirement, estimate: Estimate, summary: Summary) -> Estimate:
    """A largest error is taken as it is. Where labels are selective, a larger one may be hiding."""
    if requirement.metric not in JUDGED_AS_OBSERVED or estimate.value is None:
        return estimate
    return Estimate(estimate.value, estimate.value, math.inf if find_bias(task, summary) else estimate.value)


def _magnitude(estimate: Estimate) -> Estimate:
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return estimate
    return Estimate(
        abs(estimate.value), max(estimate.low, -estimate.high, 0), max(-estimate.low, estimate.high)
    )


def _evidence(
    task: Task, requirement: Requirement, summary: Summary, reference: Summary | None, alpha: float
) -> Estimate:
    """The metric, with its interval widened or withheld as far as the missing labels demand."""

    def measured(rows: Summary) -> Estimate:
        name, label = requirement.metric, requirement.of_class
        if label is None:
            return measure(task, rows, names=[name], alpha=alpha, reference=reference)[name]
        return per_class(task, rows, classes=[label], alpha=alpha)[label][name]

    estimate, source = measured(summary), _metric(task, requirement).source
    if source == "traffic" or estimate.value is None or estimate.low is None or estimate.high is None:
        return estimate
    if bias := find_bias(task, summary):
        known = labelled_share(task, summary, bias, requirement.metric, requirement.of_class)
        if known is None:
            return Estimate(estimate.value, reason=bias.reason)
        return replace(estimate, low=estimate.low * known, high=estimate.high * known + 1 - known)
    even = evenly_covered(task, summary) if source == "classes" else None
    if even is None or (corrected := measured(even).value) is None:
        return estimate
    shift = corrected - estimate.value
    return replace(estimate, low=estimate.low + min(shift, 0), high=estimate.high + max(shift, 0))


def _bias(task: Task, requirement: Requirement, summary: Summary, reference: Summary | None) -> str | None:
    """Only where it, rather than the number of labels, stands in the way."""
    if _metric(task, requirement).source == "traffic":
        return None
    sides = {"": summary, "in the reference, ": None if requirement.max_drop is None else reference}
    for where, side in sides.items():
        bias = side and find_bias(task, side)
        if side and bias and labelled_share(task, side, bias, requirement.metric, requirement.of_class) != 1:
            return where + bias.reason
    return None


def _units_seen(task: Task, summary: Summary) -> int:
    """Nearly exact while they are few; 0 if most rows have none."""
    served = totals_of(task, summary).failures
    if served is None or served.group_sizes is None or 2 * served.group_sizes.sum() < served.count:
        return 0
    return int((served.group_sizes > 0).sum())


def _growth_needed(test: _Test) -> float | None:
    """By what share the window must grow for its interval to clear the nearest limit, if any will do."""
    judged, window = test.judged, test.window
    assert judged.value is not None and judged.low is not None and judged.high is not None
    assert window.value is not None and window.low is not None and window.high is not None
    limit = min(test.floor, test.ceiling, key=lambda limit: abs(limit - (judged.value or 0)))
    if limit < judged.value:
        reach, own = judged.value - judged.low, window.value - window.low
    else:
        reach, own = judged.high - judged.value, window.high - window.value
    if not reach or not own:
        return None
    room = ((limit - judged.value) / reach) ** 2 - max(1 - (own / reach) ** 2, 0)
    return min(own / reach, 1) ** 2 / room - 1 if room > 1e-9 else None


def _labels_for_events(task: Task, requirement: Requirement, summary: Summary, shown: Estimate) -> int | None:
    cells = totals_of(task, summary).cells
    if cells is None:
        too_few = shown.value is not None and _metric(task, requirement).source == "numbers"
        return MIN_EVENTS - summary.labelled if too_few and summary.labelled < MIN_EVENTS else None
    positives = cells[0] + cells[2]
    if requirement.of_class is not None:
        positives = positives[[task.classes.index(requirement.of_class)]]
    events = min(positives.min(), summary.labelled - positives.max())
    if shown.reason != TOO_FEW_EVENTS or not 0 < events < MIN_EVENTS:
        return None
    return _about(summary.labelled * (MIN_EVENTS / events - 1))


def _about(labels: float) -> int:
    """Rounded up to two significant digits."""
    step: int = 10 ** max(len(str(math.ceil(labels))) - 2, 0)
    return max(math.ceil(labels / step) * step, 1)
