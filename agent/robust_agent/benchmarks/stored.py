from robust_agent.benchmarks.report import BenchmarkReport
from robust_agent.store.database import Session


def latest(session: Session, model: str, until: int) -> list[BenchmarkReport]:
    """The latest run of each benchmark."""
    return []
