"""What expires by its own age, and not with a row."""

from typing import Any

import sqlalchemy as sa

from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.measurements import measurements
from robust_agent.store import removal
from robust_agent.store.schema import collector_drops, kserve_halves, rejects, unmatched_outcomes

_EARLIER_COLLECTORS = "(earlier collectors)"


def sweep(context: JobContext, horizon: int) -> bool:
    """Delete what came before the horizon. False if that is done already: it moves once a day."""
    if horizon <= context.progress.swept_until:
        return False
    _delete(context, rejects.c.fingerprint, rejects.c.received < horizon)
    _delete(context, kserve_halves.c.call, kserve_halves.c.received < horizon)
    _delete(context, measurements.c.id, measurements.c.timestamp < context.progress.frozen_until)
    _drop_unmatched_outcomes(context, horizon)
    with context.session.transaction():
        _pool_drops(context, horizon)
        context.progress.swept_until = horizon
        context.save_progress()
    return True


def _delete(context: JobContext, key: sa.Column[Any], old: sa.ColumnElement[bool]) -> None:
    where = key.table.c.model == context.name, old
    for keys in removal.key_pages(context.session, key, *where):
        context.check_stop()
        with context.session.transaction():
            context.session.delete_keys(key, keys, *where)


def _drop_unmatched_outcomes(context: JobContext, horizon: int) -> None:
    session, columns = context.session, unmatched_outcomes.c
    for keys in removal.key_pages(
        session, columns.id, columns.model == context.name, columns.received < horizon
    ):
        context.check_stop()
        with session.transaction():
            removal.drop_outcomes(session, context.name, removal.unawaited(session, context.name, keys))


def _pool_drops(history: ModelHistory, horizon: int) -> None:
    """The totals of collectors that are gone become one, so that the counter of drops never falls."""
    columns = collector_drops.c
    gone = sa.delete(collector_drops).where(columns.model == history.name, columns.heard < horizon)
    pooled: dict[str, dict[str, Any]] = {}
    owner = {"model": history.name, "collector": _EARLIER_COLLECTORS, "heard": 0, "total": 0, "updated": 0}
    for reason, total, updated in history.session.execute(
        gone.returning(*columns["reason", "total", "updated"])
    ).all():
        row = pooled.setdefault(reason, owner | {"reason": reason})
        row.update(total=row["total"] + total, updated=max(row["updated"], updated))
    history.session.upsert(collector_drops, list(pooled.values()))
