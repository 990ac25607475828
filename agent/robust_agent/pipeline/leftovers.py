"""What expires by its own age, and not with a row."""

from typing import Any

import sqlalchemy as sa

from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.intake.measurements import measurements
from robust_agent.store import removal
from robust_agent.store.schema import collector_drops, kserve_halves, rejects, unmatched_outcomes

_EARLIER_COLLECTORS = "(earlier collectors)"


def sweep(work: JobContext, horizon: int) -> bool:
    """Delete what came before the horizon. False if that is done already: it moves once a day."""
    if horizon <= work.progress.swept_until:
        return False
    _delete(work, rejects.c.fingerprint, rejects.c.received < horizon)
    _delete(work, kserve_halves.c.call, kserve_halves.c.received < horizon)
    _delete(work, measurements.c.id, measurements.c.timestamp < work.progress.frozen_until)
    _drop_unmatched_outcomes(work, horizon)
    with work.session.transaction():
        _pool_drops(work, horizon)
        work.progress.swept_until = horizon
        work.save_progress()
    return True


def _delete(work: JobContext, key: sa.Column[Any], old: sa.ColumnElement[bool]) -> None:
    where = key.table.c.model == work.name, old
    for keys in removal.key_pages(work.session, key, *where):
        work.check_stop()
        with work.session.transaction():
            work.session.delete_keys(key, keys, *where)


def _drop_unmatched_outcomes(work: JobContext, horizon: int) -> None:
    session, columns = work.session, unmatched_outcomes.c
    for keys in removal.key_pages(
        session, columns.id, columns.model == work.name, columns.received < horizon
    ):
        work.check_stop()
        with session.transaction():
            removal.drop_outcomes(session, work.name, removal.unawaited(session, work.name, keys))


def _pool_drops(work: JobContext, horizon: int) -> None:
    """The totals of collectors that are gone become one, so that the counter of drops never falls."""
    columns = collector_drops.c
    gone = sa.delete(collector_drops).where(columns.model == work.name, columns.heard < horizon)
    pooled: dict[str, dict[str, Any]] = {}
    owner = {"model": work.name, "collector": _EARLIER_COLLECTORS, "heard": 0, "total": 0, "updated": 0}
    for reason, total, updated in work.session.execute(
        gone.returning(*columns["reason", "total", "updated"])
    ).all():
        row = pooled.setdefault(reason, owner | {"reason": reason})
        row.update(total=row["total"] + total, updated=max(row["updated"], updated))
    work.session.upsert(collector_drops, list(pooled.values()))
