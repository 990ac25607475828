"""A scrape. Each model's series are written out once, when its results come, and a scrape only joins them."""

from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from robust_agent.core.times import SECOND
from robust_agent.sections.display.series import Families, Series
from robust_agent.sections.results import Latest, Run, Status

Text = dict[str, tuple[bytes, bytes]]
"""For each name: its HELP and TYPE lines, and its samples."""


class _Written(NamedTuple):
    latest: Latest
    jobs: Text
    results: Text


class Exporter:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._written: dict[str, _Written] = {}
        status.listeners.append(self._write)

    def scrape(self) -> bytes:
        status, agent, texts = self._status, Series.start(), []
        _add_agent(agent, status)
        for model in status.models:
            written = self._written.get(model)
            current = written.results if written and written.latest.is_current(status.interval) else {}
            _add_waiting(agent.of(model=model), status, model, current=bool(current))
            texts += [written.jobs, current] if written else []
        return joined([as_text(agent.families), *texts])

    def _write(self, model: str, latest: Latest) -> None:
        jobs, before, results = Series.start(model=model), self._written.get(model), latest.results
        _add_jobs(jobs, latest.run)
        if before and before.latest.results is results:
            text = before.results
        else:
            text = (
                as_text(results.series, *(its.series for its in results.windows.values())) if results else {}
            )
        self._written[model] = _Written(latest, as_text(jobs.families), text)


def as_text(*parts: Families) -> Text:
    """A series that several parts have is written once."""
    merged: Families = {}
    for part in parts:
        for name, (help, samples) in part.items():
            merged.setdefault(name, (help, {}))[1].update(samples)
    text = {}
    for name, (help, samples) in merged.items():
        family = Metric(name.removesuffix("_total"), help, "counter" if name.endswith("_total") else "gauge")
        for labels, value in samples.items():
            family.add_sample(name, dict(labels), value)
        first, second, rest = generate_latest(_One(family)).split(b"\n", 2)
        text[name] = b"%b\n%b\n" % (first, second), rest
    return text


class _One(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def joined(texts: Iterable[Text]) -> bytes:
    """The format wants all the samples of a name together, under one heading."""
    grouped: dict[str, list[bytes]] = {}
    for text in texts:
        for name, (heading, samples) in text.items():
            grouped.setdefault(name, [heading]).append(samples)
    return b"".join(piece for pieces in grouped.values() for piece in pieces)


def _add_agent(series: Series, status: Status) -> None:
    series.add("database_up", "0 from a failed read or write until a write works.", status.database_up)
    series.add("database_failures_total", "Reads and writes that failed.", status.database_failures)
    series.add("database_size_bytes", "What the database takes on disk.", status.database_size)
    series.add("database_free_bytes", "Free space on the disk that holds SQLite.", status.database_free)
    series.add("interval_seconds", "How often each model's jobs are meant to run.", status.interval / SECOND)


def _add_waiting(series: Series, status: Status, model: str, *, current: bool) -> None:
    series.add("results_current", "1 if the model's results are recent; at 0 they are left out.", current)
    if (backlog := status.backlog) is not None:
        batches, oldest = backlog.get(model, (0, None))
        series.add("backlog_batches", "Commits that are stored but not yet in the figures.", batches)
        series.moment("backlog_oldest", "When the oldest waiting commit came.", oldest)


def _add_jobs(series: Series, run: Run) -> None:
    series.add("runs_total", "Runs of the model's jobs, by any agent.", run.number)
    series.moment("run", "When the latest run began: the moment that the figures describe.", run.started)
    series.add("run_duration_seconds", "How long the latest run took.", (run.finished - run.started) / SECOND)
    for job, record in run.jobs.items():
        its = series.of(job_name=job)
        its.add("job_failing", "1 if the job failed at its last run.", record.cause is not None)
        its.add("job_failures_total", "Runs in which the job failed.", record.failures)
        its.moment("job_last_success", "When the job last succeeded.", record.last_success)
        its.moment("job_last_failure", "When the job last failed.", record.last_failure)
