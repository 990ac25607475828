"""The agent's own health, and what it has taken in or lost."""

from collections import Counter
from typing import get_args

from robust_agent.core.times import SECOND
from robust_agent.render.prometheus.families import Series
from robust_agent.sections.results import Results, Run, Status
from robust_collectors.outbox import Reason


def add_agent(series: Series, status: Status) -> None:
    series.add("database_up", "0 from a failed read or write until a write works.", status.database_up)
    series.add("database_failures_total", "Reads and writes that failed.", status.database_failures)
    series.add("database_size_bytes", "What the database takes on disk.", status.database_size)
    series.add("database_free_bytes", "Free space on the disk that holds SQLite.", status.database_free)
    series.add("interval_seconds", "How often each model's jobs are meant to run.", status.interval / SECOND)


def add_waiting(series: Series, status: Status, model: str, *, current: bool) -> None:
    series.add("results_current", "1 if the model's results are recent; at 0 they are left out.", current)
    if (backlog := status.backlog) is not None:
        batches, oldest = backlog.get(model, (0, None))
        series.add("backlog_batches", "Commits that are stored but not yet in the figures.", batches)
        series.moment("backlog_oldest", "When the oldest waiting commit came.", oldest)


def add_jobs(series: Series, run: Run) -> None:
    series.add("runs_total", "Runs of the model's jobs, by any agent.", run.number)
    series.moment("run", "When the latest run began: the moment that the figures describe.", run.started)
    series.add("run_duration_seconds", "How long the latest run took.", (run.finished - run.started) / SECOND)
    for job, record in run.jobs.items():
        its = series.of(job_name=job)
        its.add("job_failing", "1 if the job failed at its last run.", record.cause is not None)
        its.add("job_failures_total", "Runs in which the job failed.", record.failures)
        its.moment("job_last_success", "When the job last succeeded.", record.last_success)
        its.moment("job_last_failure", "When the job last failed.", record.last_failure)


def add_results(series: Series, results: Results) -> None:
    totals = results.totals
    series.of(task=results.task).add("model_info", "Always 1; the label gives the task.", 1)
    series.add("predictions_total", "Predictions stored, without shadow ones.", totals.predictions)
    series.add("outcomes_total", "Outcomes stored.", totals.outcomes)
    series.add("unmatched_outcomes", "Outcomes whose prediction has not come.", totals.unmatched_outcomes)
    series.add("rejected_records", "Records now set aside as unreadable or conflicting.", totals.rejected)
    series.moment("last_prediction", "The timestamp of the latest prediction.", totals.last_prediction)
    series.moment("last_outcome", "When the latest outcome came.", totals.last_outcome)
    for reason, count in _by_known_reason(totals.dropped).items():
        series.of(reason=reason).add("collector_dropped_total", "Records that collectors have lost.", count)


def _by_known_reason(dropped: dict[str, int]) -> Counter[str]:
    """The sender names the reason, so those that the collector does not know are pooled."""
    counts = Counter(dict.fromkeys([*get_args(Reason), "other"], 0))
    for reason, count in dropped.items():
        counts[reason if reason in counts else "other"] += count
    return counts
