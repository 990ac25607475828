"""What the jobs, the report, retention and erasure need of trials and incidents."""

from collections.abc import Collection

from robust_agent.jobs.workspace import Workspace
from robust_agent.trials.report import IncidentReport, TrialReport


def trial_reports(work: Workspace, since: int, until: int) -> list[TrialReport]:
    """Look at the running trials, record any decision, and give those that bear on the window."""
    return []


def incident_reports(work: Workspace, since: int, until: int) -> list[IncidentReport]:
    return []


def needs_rows_since(work: Workspace) -> int | None:
    """Retention keeps the raw rows from this moment on."""
    return None


def forget(work: Workspace, ids: Collection[str], units: Collection[str]) -> None:
    """Inside the caller's transaction."""
