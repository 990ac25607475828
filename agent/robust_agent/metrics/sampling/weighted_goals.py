"""Goals judged on a weighted sample, by the rules for logged outcomes."""

from collections.abc import Callable
from typing import NamedTuple

from robust_agent.core.estimates import Estimate, Judgement
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED
from robust_agent.metrics.judge import Contrast, Requirement, judge_on
from robust_agent.metrics.summary import Summary
from robust_agent.tasks import Task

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
    return judge_on(task, requirement, _Sampled(estimator, labelled), reference, chances)


class _Sampled(NamedTuple):
    estimator: Estimator
    labelled: int

    def estimate(self, alpha: float) -> Estimate:
        return self.estimator(alpha)

    def may_miss_the_worst_row(self) -> bool:
        return True

    def undecided(self, requirement: Requirement, contrast: Contrast, reason: str) -> Judgement:
        shown = contrast.shown
        if contrast.judged.low is None:
            return Judgement("undecided", shown, shown.reason)
        if requirement.metric in JUDGED_AS_OBSERVED:
            return Judgement("undecided", shown, "a sample cannot show that no row has a larger error")
        return Judgement("undecided", shown, reason, contrast.labels_needed(self.labelled))
