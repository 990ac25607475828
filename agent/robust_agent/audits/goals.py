"""A configured goal, judged on audits."""

from robust_agent.audits.estimates import AuditedRows
from robust_agent.config.schema import Goal
from robust_agent.stats.results import Judgement
from robust_agent.stats.summary import Summary
from robust_agent.stats.weighted_goals import judge_sample

ENOUGH_COVER = 0.9
"""Audits settle nothing about a window unless they could have drawn this share of it."""


def judge_audited(goal: Goal, rows: AuditedRows, reference: Summary | None, chances: int = 1) -> Judgement:
    return judge_sample(
        rows.work.layout.task,
        goal.requirement(),
        lambda alpha: rows.estimate(goal.metric, of_class=goal.of_class, alpha=alpha),
        rows.labelled,
        reference,
        chances,
    )
