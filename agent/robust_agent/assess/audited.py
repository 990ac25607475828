"""Goals that audits decide, where logged outcomes cannot."""

from robust_agent.assess.performance import Measured
from robust_agent.assess.report import GoalResult
from robust_agent.config.schema import Goal
from robust_agent.jobs.workspace import Workspace


def with_audits(
    work: Workspace, goal: Goal, result: GoalResult, measured: Measured, since: int, until: int, interval: int
) -> GoalResult:
    return result
