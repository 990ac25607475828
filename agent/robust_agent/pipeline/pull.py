"""Fetching outcomes from the user's own database, with their query."""

import msgspec

from robust_agent.core.errors import UserError
from robust_agent.digests.layout import fingerprint
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.intake.bodies import records_delivery
from robust_agent.pipeline.intake.commit import Intake
from robust_agent.store import state
from robust_agent.store.backends.foreign import fetch


class _LastPull(msgspec.Struct):
    query: str
    """A fingerprint: another query starts from the beginning."""
    started: int


def pull_outcomes(context: JobContext) -> None:
    if (pull := context.model.outcomes.pull) is None:
        return
    this = _LastPull(fingerprint(pull.query, context.model.classes, context.model.columns), context.clock)
    last = state.load(context.session, context.name, "pull", _LastPull)
    since = 0
    if last and last.query == this.query:
        if context.clock - last.started < pull.every:
            return
        since = last.started - pull.overlap
    for records in fetch(pull, since):
        context.check_stop()
        intake = Intake(
            context.name,
            context.model,
            [records_delivery("outcomes", records, "outcomes.pull")],
            context.clock,
        )
        if intake.rows.is_empty() and len(intake.rejects) == len(records) > 1:
            raise UserError(f"outcomes.pull: no row of the query can be read: {intake.rejects[0].reason}")
        with context.session.transaction():
            intake.write(context.session, "file")
    with context.session.transaction():
        state.save(context.session, context.name, "pull", this)
