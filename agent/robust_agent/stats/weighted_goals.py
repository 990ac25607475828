"""Goals judged on a weighted sample, by the rules for logged outcomes."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from robust_agent.stats.catalogue import JUDGED_AS_OBSERVED
from robust_agent.stats.goals import (
    Requirement,
    _about,
    _evidence,
    _growth_needed,
    _magnitude,
    _metric,
    _Test,
    overall,
)
from robust_agent.stats.intervals import ALPHA
from robust_agent.stats.measure import change_between
from robust_agent.stats.results import Estimate, Judgement
from robust_agent.stats.summary import Summary
from robust_agent.task import Task

Estimator = Callable[[float], Estimate]
"""The goal's metric, for an alpha."""


def judge_sample(
    task: Task,
    requirement: Requirement,
    estimator: Estimator,
    labelled: int,
    reference: Summary | None,
    chances: int = 1,
) -> Judgement:
    """`violated` is corrected for the number of `chances` that it had to come about."""
    if requirement.max_drop is not None and (requirement.min, requirement.max) != (None, None):
        parts = (replace(requirement, min=None, max=None), replace(requirement, max_drop=None))
        both = [judge_sample(task, part, estimator, labelled, reference, 2 * chances) for part in parts]
        return next(one for one in both if one.verdict == overall(each.verdict for each in both))
    test = _test(task, requirement, estimator, reference, ALPHA)
    shown, reason = test.shown, "the interval lies on both sides of the limit"
    if test.verdict == "violated" and chances > 1:
        test = _test(task, requirement, estimator, reference, ALPHA / chances)
        reason = f"it looks violated, but among {chances:,} checks that could be chance"
    if test.verdict != "undecided":
        return Judgement(test.verdict, shown)
    if test.judged.low is None:
        return Judgement("undecided", shown, shown.reason)
    if requirement.metric in JUDGED_AS_OBSERVED:
        return Judgement("undecided", shown, "a sample cannot show that no row has a larger error")
    growth = _growth_needed(test)
    return Judgement("undecided", shown, reason, None if growth is None else _about(labelled * growth))


def _test(
    task: Task, requirement: Requirement, estimator: Estimator, reference: Summary | None, alpha: float
) -> _Test:
    shown = judged = window = estimator(alpha)
    floor = -math.inf if requirement.min is None else requirement.min
    ceiling = math.inf if requirement.max is None else requirement.max
    if (drop := requirement.max_drop) is not None:
        if reference is None:
            missing = Estimate(None, reason="`max_drop` needs a reference")
            return _Test(missing, missing, window, floor, ceiling)
        before = _evidence(task, requirement, reference, reference, alpha)
        direction = _metric(task, requirement).direction
        shown = change_between(window, before)
        judged = change_between(_magnitude(window), _magnitude(before)) if direction == "zero" else shown
        floor = -drop if direction in ("higher", "neither") else floor
        ceiling = ceiling if direction == "higher" else drop
    if requirement.metric in JUDGED_AS_OBSERVED and judged.value is not None:
        judged = Estimate(judged.value, judged.value, math.inf)
    return _Test(shown, judged, window, floor, ceiling)
