"""Catching up, and then letting go of the raw rows that nothing needs any more."""

from robust_agent.config.schema import Retention
from robust_agent.jobs.catch_up import attempt, catch_up
from robust_agent.jobs.retention import expire
from robust_agent.jobs.workspace import Workspace
from robust_agent.trials import hooks as trials


def bring_up_to_date(work: Workspace, retention: Retention) -> None:
    catch_up(work)
    if (keep := retention.rows) is not None:
        attempt(work, "retention", lambda _: expire(work, keep, trials.needs_rows_since(work)))
