"""Catching up, and then letting go of the raw rows that nothing needs any more."""

from robust_agent.config.schema import Retention
from robust_agent.pipeline.catch_up import attempt, catch_up
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.retention import expire
from robust_agent.sections.trials import hooks as trials
from robust_agent.store.evidence import audits


def bring_up_to_date(context: JobContext, retention: Retention) -> None:
    catch_up(context)
    if audits.unreported(context.session, context.name):
        from robust_agent.sections.audits.hooks import report_answers

        attempt(context, "audits", report_answers)
    if (keep := retention.rows) is not None:
        attempt(context, "retention", lambda _: expire(context, keep, trials.needs_rows_since(context)))
