"""Expiring raw rows."""

from robust_agent.jobs.workspace import Workspace


def expire(work: Workspace, keep: int, needed_since: int | None) -> None:
    """Keep at least the last `keep` of time, and all from `needed_since` on."""
