"""Every run of every benchmark."""

import sqlalchemy as sa

from robust_agent.store.database import Session
from robust_agent.store.schema import KEY, metadata, required, serial_id

runs = sa.Table(
    "benchmark_runs",
    metadata,
    serial_id(),
    required("model", KEY),
    required("name", KEY),
    required("ran", sa.BigInteger),
    required("report", sa.Text),
    sa.Index("benchmark_runs_by_name", "model", "name", "ran"),
)


def add_run(session: Session, model: str, name: str, ran: int, report: str) -> None:
    session.execute(sa.insert(runs).values(model=model, name=name, ran=ran, report=report))


def latest_runs(session: Session, model: str, until: int) -> list[str]:
    """The last report of each benchmark."""
    last = sa.select(sa.func.max(runs.c.id)).where(runs.c.model == model, runs.c.ran <= until)
    query = sa.select(runs.c.report).where(runs.c.id.in_(last.group_by(runs.c.name))).order_by(runs.c.name)
    return list(session.execute(query).scalars())
