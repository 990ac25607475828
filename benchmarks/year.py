"""A year of a sidecar's jobs under a simulated clock, with retention: does anything grow? Linux only.

python -m benchmarks.year
"""

import os
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks.timing import process_usage
from robust_agent.core import times
from robust_agent.sections.measuring import compute_results
from tests.support.models import START, churn_log, model_report, open_agent, with_reference

ROWS_A_DAY = 3_000
SETTINGS = {
    "segments": ["region"],
    "outcomes": {"wait": "2d"},
    "goals": [{"name": "recall-floor", "metric": "recall", "min": 0.7}],
}


def traffic(day):
    """An input moves for three days in each month."""
    log = churn_log(ROWS_A_DAY, day, START + timedelta(days=day), timedelta(days=1), f"d{day:03}-")
    return log.with_columns(pl.col("age") + 10 * (day % 30 in (20, 21, 22)))


def run_jobs(agent):
    started = time.process_time()
    with agent.caught_up("churn") as work:
        compute_results(work, agent.config.windows, agent.config.interval, None)
        assert not work.failures
    return time.process_time() - started


def live_a_year(agent, database):
    seconds = []
    for day in range(365):
        with patch.object(times, "now", return_value=times.from_datetime(START) + (day + 1) * times.DAY):
            agent.ingest("churn", traffic(day).drop("outcome"))
            if day:
                agent.ingest("churn", traffic(day - 1).select("id", "outcome"), outcomes=True)
            seconds.append(run_jobs(agent))
            if (day + 1) % 73 == 0:
                started, report = time.process_time(), model_report(agent, "365d")
                resident, stored = process_usage(os.getpid())[1], database.stat().st_size / 1e6
                print(
                    f"day {day + 1}: a run {statistics.median(seconds[-30:]):.2f} CPU s; "
                    f"{resident:.0f} MB resident, {stored:.0f} MB on disk; a report of all "
                    f"{report.counts.predictions:,} rows and {len(report.drift.episodes)} episodes "
                    f"{time.process_time() - started:.1f} CPU s",
                    flush=True,
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        model = with_reference(folder := Path(name), **SETTINGS)
        with open_agent(folder, "sqlite:///year.db", model, retention={"rows": "30d"}) as opened:
            live_a_year(opened, folder / "year.db")
