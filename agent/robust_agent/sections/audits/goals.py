"""A configured goal, judged on audits."""

from robust_agent.config.schema import Goal
from robust_agent.core.estimates import Judgement
from robust_agent.metrics.sampling.weighted_goals import judge_sample
from robust_agent.metrics.summary import Summary
from robust_agent.sections.audits.estimates import AuditedRows

ENOUGH_COVER = 0.9
"""Audits settle nothing about a window unless they could have drawn this share of it."""


def judge_audited(goal: Goal, rows: AuditedRows, reference: Summary | None, chances: int = 1) -> Judgement:
    return judge_sample(
        rows.history.layout.task,
        goal.requirement(),
        lambda alpha: rows.estimate(goal.metric, of_class=goal.of_class, alpha=alpha),
        rows.labelled,
        reference,
        chances,
    )
