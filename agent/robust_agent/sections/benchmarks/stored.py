"""Every run of every benchmark."""

import msgspec
import sqlalchemy as sa

from robust_agent.core.times import from_datetime
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.store import ledger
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


def save(session: Session, report: BenchmarkReport) -> None:
    """The ledger gets an entry only if the result differs from the last run's."""
    ran, text = from_datetime(report.ran), msgspec.json.encode(report).decode()
    result = {name: value for name, value in msgspec.structs.asdict(report).items() if name != "ran"}
    with session.transaction():
        session.execute(sa.insert(runs).values(model=report.model, name=report.name, ran=ran, report=text))
        ledger.record(session, report.model, "benchmark", report.name, result, ran)


def latest(session: Session, model: str, until: int) -> list[BenchmarkReport]:
    """The latest run of each benchmark."""
    last = sa.select(sa.func.max(runs.c.id)).where(runs.c.model == model, runs.c.ran <= until)
    query = sa.select(runs.c.report).where(runs.c.id.in_(last.group_by(runs.c.name))).order_by(runs.c.name)
    return [msgspec.json.decode(text, type=BenchmarkReport) for text in session.execute(query).scalars()]
