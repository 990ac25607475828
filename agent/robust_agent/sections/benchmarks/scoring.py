"""From a version's answers to its results: metrics, drops, changed answers and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robust_agent.config.schema import Goal
from robust_agent.core.arrays import Flags, Rows
from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.metrics.catalogue import headline
from robust_agent.metrics.contrasts.drop import Badness, Gauge, paired_drop, unpaired_drop
from robust_agent.metrics.judge import Evidence, judge_on
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import Summary, folded, summarise
from robust_agent.sections.benchmarks.report import Contrast, Result, Step, Sweep
from robust_agent.sections.benchmarks.versions import Answers
from robust_agent.tasks import Task

_UNANSWERED = Estimate(None, reason="no row was answered")


@dataclass(frozen=True)
class Criteria:
    task: Task
    metric: str
    goals: Sequence[Goal]
    tolerance: float

    @property
    def metrics(self) -> list[str]:
        named = (goal.metric for goal in self.goals if goal.of_class is None)
        return list(dict.fromkeys([self.metric, *headline(self.task.kind), *named]))

    def gauge(self, goal: Goal | None = None) -> Gauge:
        return Gauge(self.task, goal.metric, goal.of_class) if goal else Gauge(self.task, self.metric)


class Baseline:
    """A version's answers to the clean data, with which its other answers are contrasted."""

    def __init__(self, criteria: Criteria, answers: Answers) -> None:
        self.criteria, self.answers = criteria, answers
        self._badness: dict[Gauge, Badness] = {}

    @cached_property
    def summary(self) -> Summary:
        return self._summarised(_seen(self.answers))

    def own_result(self) -> Result:
        unmoved = Estimate(0.0, 0.0, 0.0)
        return self._result(self.answers, self.summary, dict.fromkeys(self._dropping(), unmoved))

    def result(self, answers: Answers, *, paired: bool = True) -> Result:
        main = self.criteria.gauge()
        drops = {gauge: self._drop(gauge, answers, paired) for gauge in {main, *self._dropping()}}
        result = self._result(answers, self._summarised(_seen(answers)), drops)
        result.drop, result.changed = drops[main], self._changed(answers) if paired else None
        return result

    def contrast(self, answers: Answers) -> Contrast:
        return Contrast(
            drop=self._drop(self.criteria.gauge(), answers, paired=True), changed=self._changed(answers)
        )

    def _result(self, answers: Answers, summary: Summary, drops: dict[Gauge, Estimate]) -> Result:
        criteria = self.criteria
        metrics = measure(criteria.task, summary, names=criteria.metrics, reference=self.summary)
        goals = {goal.name: self._verdict(goal, answers, summary, drops) for goal in criteria.goals}
        return Result(
            rows=len(answers.rows),
            refused=int(answers.refused.sum()),
            refusal=answers.refusal,
            failed=summary.failed,
            failure=answers.failure,
            estimate=metrics[criteria.metric],
            metrics=metrics,
            goals=goals,
        )

    def _verdict(
        self, goal: Goal, answers: Answers, summary: Summary, drops: dict[Gauge, Estimate]
    ) -> Verdict:
        gauge = self.criteria.gauge(goal)
        failed = 0 if _counts_failures(gauge) else summary.failed
        if 2 * failed > summary.predictions:
            return "violated"
        left_out = (
            "the rows left out may be the very ones that break it"
            if failed or answers.refused.any()
            else None
        )
        evidence = Evidence(
            gauge.task, summary, self.summary, doubt=left_out, paired_drop=lambda *_: drops[gauge]
        )
        return judge_on(goal.requirement(), evidence).verdict

    def _drop(self, gauge: Gauge, answers: Answers, paired: bool) -> Estimate:
        clean, rows = self.answers.rows, answers.rows
        if answers.refused.all():
            return _UNANSWERED
        if gauge not in self._badness:
            self._badness[gauge] = Badness(gauge, _seen(self.answers), self.summary)
        before = self._badness[gauge]
        if not paired:
            return unpaired_drop(before, Badness(gauge, _seen(answers), self.summary))
        lost = (
            self.answers.refused | answers.refused
            if _counts_failures(gauge)
            else _failed(clean) | _failed(rows)
        )
        if lost.any():
            if lost.all():
                return _UNANSWERED
            before, rows = Badness(gauge, clean[~lost], self.summary), rows[~lost]
        return paired_drop(before, Badness(gauge, rows, self.summary))

    def _changed(self, answers: Answers) -> Estimate:
        seen = ~(self.answers.refused | answers.refused)
        if not seen.any():
            return _UNANSWERED
        clean, rows = self.answers.rows[seen], answers.rows[seen]
        if self.criteria.task.kind == "regression":
            differs = np.abs(rows.predicted - clean.predicted) > self.criteria.tolerance
        else:
            differs = (rows.predicted != clean.predicted).reshape(len(rows), -1).any(axis=1)
        changed = differs | (_failed(rows) != _failed(clean))
        # As a rate of calls, it gets the interval of a share, widened for rows of one unit.
        as_calls = replace(rows, failed=changed, labelled=np.zeros_like(changed), scores=None)
        return measure(self.criteria.task, self._summarised(as_calls), names=["error_rate"])["error_rate"]

    def _dropping(self) -> list[Gauge]:
        return [self.criteria.gauge(goal) for goal in self.criteria.goals if goal.max_drop is not None]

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


def _counts_failures(gauge: Gauge) -> bool:
    return gauge.metric.source in ("classes", "traffic")


def _failed(rows: Rows) -> Flags:
    assert rows.failed is not None
    return rows.failed
