"""What the report, retention and erasure need of audits."""

from collections.abc import Collection

from robust_agent.audits.report import AuditReport
from robust_agent.jobs.workspace import Workspace


def audit_reports(work: Workspace, since: int, until: int) -> list[AuditReport]:
    return []


def needs_rows_since(work: Workspace) -> int | None:
    """Retention keeps the raw rows from this moment on."""
    return None


def forget(work: Workspace, ids: Collection[str], units: Collection[str]) -> None:
    """Inside the caller's transaction."""
