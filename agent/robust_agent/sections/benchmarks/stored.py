"""A benchmark's runs, in the store and in the ledger."""

import msgspec

from robust_agent.core.times import from_datetime
from robust_agent.sections.benchmarks.report import BenchmarkReport
from robust_agent.store import ledger
from robust_agent.store.database import Session
from robust_agent.store.evidence.benchmarks import add_run, latest_runs


def save(session: Session, report: BenchmarkReport) -> None:
    """The ledger gets an entry only if the result differs from the last run's."""
    ran, text = from_datetime(report.ran), msgspec.json.encode(report).decode()
    result = {name: value for name, value in msgspec.structs.asdict(report).items() if name != "ran"}
    with session.transaction():
        add_run(session, report.model, report.name, ran, text)
        ledger.record(session, report.model, "benchmark", report.name, result, ran)


def latest(session: Session, model: str, until: int) -> list[BenchmarkReport]:
    return [msgspec.json.decode(text, type=BenchmarkReport) for text in latest_runs(session, model, until)]
