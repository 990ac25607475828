"""Catching up, and then letting go of the raw rows that nothing needs any more."""

from robust_agent.config.schema import Retention
from robust_agent.pipeline.catch_up import attempt, catch_up
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.retention import expire
from robust_agent.sections.trials import hooks as trials


def bring_up_to_date(context: JobContext, retention: Retention) -> None:
    catch_up(context)
    if (keep := retention.rows) is not None:
        attempt(context, "retention", lambda _: expire(context, keep, trials.needs_rows_since(context)))
