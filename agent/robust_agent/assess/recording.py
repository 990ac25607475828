"""Noting in the ledger what has changed about a model."""

from collections.abc import Sequence

from robust_agent.assess.report import GoalResult
from robust_agent.drift.changes import Episode
from robust_agent.jobs.workspace import Workspace


def record_findings(
    work: Workspace, goals: Sequence[GoalResult], episodes: Sequence[Episode], window: tuple[int, int] | None
) -> None:
    """Goals, references, verdicts and episodes. `window` is a report's; None if each goal had its own."""
