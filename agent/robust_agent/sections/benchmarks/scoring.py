"""From a version's answers to its results: metrics, drops, changed answers and verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from robust_agent.config.schema import Goal
from robust_agent.core.arrays import Flags, Rows
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.contrasts.jackknife import Jackknife, change
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.families.ranks import ranks
from robust_agent.metrics.judge import BOTH_SIDES, judge_on
from robust_agent.metrics.measure import estimate_of, measure
from robust_agent.metrics.summary import Summary, folded, summarise
from robust_agent.sections.benchmarks.columns import outputs_withheld
from robust_agent.sections.benchmarks.report import Contrast, Result, Step, Sweep
from robust_agent.sections.benchmarks.versions import Answers
from robust_agent.tasks import Task

_UNANSWERED = Estimate(None, reason="no row was answered")


@dataclass(frozen=True)
class Criteria:
    task: Task
    metric: str
    leading: Sequence[str]
    goals: Sequence[Goal]
    tolerance: float

    @property
    def metrics(self) -> list[str]:
        named = (goal.metric for goal in self.goals if goal.of_class is None)
        return list(dict.fromkeys([self.metric, *self.leading, *named]))


class Baseline:
    """A version's answers to the clean data, with which its other answers are contrasted."""

    def __init__(self, criteria: Criteria, answers: Answers) -> None:
        self.criteria, self.answers = criteria, answers
        self._jackknives: dict[tuple[str, str | None], Jackknife] = {}

    @cached_property
    def summary(self) -> Summary:
        return self._summarised(_seen(self.answers))

    def own_result(self) -> Result:
        return self._result(self.answers, self.summary, self._no_drop)

    def result(self, answers: Answers, *, paired: bool = True) -> Result:
        drop = cache(partial(self._drop, answers, paired))
        result = self._result(answers, self._summarised(_seen(answers)), drop)
        result.drop, result.changed = (
            drop(self.criteria.metric, None),
            self._changed(answers) if paired else None,
        )
        return result

    def contrast(self, answers: Answers) -> Contrast:
        return Contrast(
            drop=self._drop(answers, True, self.criteria.metric, None), changed=self._changed(answers)
        )

    def _result(
        self, answers: Answers, summary: Summary, drop: Callable[[str, str | None], Estimate]
    ) -> Result:
        criteria = self.criteria
        metrics = measure(criteria.task, summary, names=criteria.metrics, reference=self.summary)
        evidence = Evidence(criteria.task, summary, self.summary, paired_drop=drop)
        judged = {goal.name: _judged(goal, evidence, answers) for goal in criteria.goals}
        return Result(
            rows=len(answers.rows),
            refused=int(answers.refused.sum()),
            refusal=answers.refusal,
            failed=summary.failed,
            failure=answers.failure,
            estimate=metrics[criteria.metric],
            metrics=metrics,
            goals={name: verdict for name, (verdict, _) in judged.items()},
            reasons={name: reason for name, (_, reason) in judged.items() if reason},
        )

    def _no_drop(self, metric: str, of_class: str | None) -> Estimate:
        """A metric that has no value has not held either."""
        found = estimate_of(self.criteria.task, self.summary, metric, of_class, reference=self.summary)
        return found if found.value is None else Estimate(0.0, 0.0, 0.0)

    def _drop(self, answers: Answers, paired: bool, metric: str, of_class: str | None) -> Estimate:
        task, clean, rows = self.criteria.task, self.answers.rows, answers.rows
        jackknife = partial(Jackknife, task, names=[metric], of_class=of_class, reference=self.summary)
        if not paired:
            lost = answers.refused
        elif _counts_failures(task, metric, of_class):
            lost = self.answers.refused | answers.refused
        else:
            lost = _failed(clean) | _failed(rows)
        if lost.all():
            return _UNANSWERED
        if (metric, of_class) not in self._jackknives:
            self._jackknives[metric, of_class] = jackknife(_seen(self.answers))
        before = jackknife(clean[~lost]) if paired and lost.any() else self._jackknives[metric, of_class]
        return change(before, jackknife(rows[~lost]), metric, drop=True, paired=paired)

    def _changed(self, answers: Answers) -> Estimate:
        seen = ~(self.answers.refused | answers.refused)
        if not seen.any():
            return _UNANSWERED
        clean, rows = self.answers.rows[seen], answers.rows[seen]
        differs = self.criteria.task.differ(rows.predicted, clean.predicted, self.criteria.tolerance)
        changed = differs | (_failed(rows) != _failed(clean))
        # As a rate of calls, it gets the interval of a share, widened for rows of one unit.
        as_calls = replace(rows, failed=changed, labelled=np.zeros_like(changed), scores=None)
        return measure(self.criteria.task, self._summarised(as_calls), names=["error_rate"])["error_rate"]

    def _summarised(self, rows: Rows) -> Summary:
        return folded(self.criteria.task, summarise(self.criteria.task, rows))


def sweep(unit: str, clean: Result, steps: list[Step]) -> Sweep:
    rising = [(0.0, clean.goals), *((step.severity, step.goals) for step in steps)]
    breaks_at: dict[str, float | None] = {}
    holds_to: dict[str, float | None] = {}
    for goal in clean.goals:
        breaks_at[goal] = next((severity for severity, goals in rising if goals[goal] == "violated"), None)
        held = next((place for place, (_, goals) in enumerate(rising) if goals[goal] != "met"), len(rising))
        holds_to[goal] = rising[held - 1][0] if held else None
    return Sweep(unit=unit, steps=steps, breaks_at=breaks_at, holds_to=holds_to)


def _seen(answers: Answers) -> Rows:
    return answers.rows[~answers.refused] if answers.refused.any() else answers.rows


def _judged(goal: Goal, evidence: Evidence, answers: Answers) -> tuple[Verdict, str | None]:
    summary = evidence.summary
    failed = 0 if _counts_failures(evidence.task, goal.metric, goal.of_class) else summary.failed
    if 2 * failed > summary.predictions:
        return "violated", "most of the calls failed"
    about = described(evidence.task, goal.metric, goal.of_class)
    withheld = outputs_withheld(about, answers.rows, evidence.task) & ~_failed(answers.rows)
    if failed or answers.refused.any() or withheld.any():
        evidence = replace(evidence, doubt="the rows that were left out may be the very ones that break it")
    found = judge_on(goal.requirement(), evidence)
    return found.verdict, None if found.reason == BOTH_SIDES else found.reason


def _counts_failures(task: Task, metric: str, of_class: str | None) -> bool:
    about = described(task, metric, of_class)
    if about.is_own_mean or about.source == "traffic":
        return about.plain_name == "error_rate"
    return about.source == "classes" or ranks(task)  # A list that failed is an empty one.


def _failed(rows: Rows) -> Flags:
    assert rows.failed is not None
    return rows.failed
