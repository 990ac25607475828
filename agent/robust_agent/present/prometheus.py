"""The gauges. A scrape reads finished results, and builds its series afresh so that old ones leave."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from robust_agent import times
from robust_agent.assess.results import JOBS, Results, Run, Status
from robust_agent.stats.catalogue import metrics_for
from robust_agent.stats.results import Verdict

_STALE_AFTER_RUNS = 10


class Families:
    def __init__(self) -> None:
        self.by_name: dict[str, Metric] = {}

    def add(self, name: str, documentation: str, value: float | None, **labels: str) -> None:
        """An undefined value has no series: 0 would read as a measurement."""
        if value is None:
            return
        name = f"robust_{name}"
        if name not in self.by_name:
            kind = "counter" if name.endswith("_total") else "gauge"
            self.by_name[name] = Metric(name.removesuffix("_total"), documentation, kind)
        self.by_name[name].add_sample(name, labels, value)


class Exporter(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def scrape(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        families, status = Families(), self._status
        families.add("database_up", "1 if the database answered at the last try.", status.database_up)
        fresh_since = times.now() - max(_STALE_AFTER_RUNS * status.interval, 5 * times.MINUTE)
        for model, run in list(status.models.items()):
            if run:
                _health(families, model, run)
                if run.results and run.finished >= fresh_since:
                    _results(families, model, run.results)
        yield from families.by_name.values()


def _health(families: Families, model: str, run: Run) -> None:
    for job in JOBS:
        families.add(
            "job_failing",
            "1 if the job failed at its last run.",
            job in run.failures,
            model=model,
            job_name=job,
        )
        success = run.last_success.get(job, 0) / times.SECOND
        families.add(
            "job_last_success_timestamp_seconds",
            "When the job last succeeded.",
            success,
            model=model,
            job_name=job,
        )


def _results(families: Families, model: str, results: Results) -> None:
    totals = results.totals
    families.add(
        "predictions_total", "Predictions stored, without shadow ones.", totals.predictions, model=model
    )
    families.add("outcomes_total", "Outcomes stored.", totals.outcomes, model=model)
    families.add("drift_active", "1 while a drift episode is open.", bool(results.open_episodes), model=model)
    for goal in results.goals:
        for verdict in get_args(Verdict):
            labels = {"model": model, "goal": goal.name, "verdict": verdict}
            families.add(
                "goal_verdict",
                "1 for the goal's verdict, 0 for the other two.",
                goal.verdict == verdict,
                **labels,
            )
    for window, report in results.windows.items():
        catalogue = metrics_for(report.task)
        for name, estimate in (report.matured or report).metrics.items():
            families.add(name, catalogue[name].explanation, estimate.value, model=model, window=window)
