"""By how much five metrics of the user's own slow a model's jobs, in CPU seconds.

python -m benchmarks.own_cost [ROWS [REPEATS]]
"""

import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from robust_agent.sections.measuring import compute_results
from tests.support.models import BINARY, churn_log, days_ago, open_agent

_MISSED = "outcome = 'leave' AND prediction = 'stay'"
OWN = [
    {"name": "value_caught", "metric": "recall", "weight_by": "amount"},
    {"name": "cost", "better": "lower", "mean": f"CASE WHEN {_MISSED} THEN amount ELSE 0 END"},
    {"name": "alerted", "better": "lower", "mean": "CASE WHEN prediction = 'leave' THEN amount ELSE 0 END"},
    {"name": "sure", "mean": "score > 0.9 OR score < 0.1"},
    {"name": "helpful", "measurement": "rating"},
]
_INPUTS, _STEPS, _STEP_ROWS, _RATED = 16, 4, 1000, 20


def log(rows, seed, start, span):
    random, frame = np.random.default_rng(seed), churn_log(rows, seed, start, span, prefix=f"{seed}-")
    more = {f"x{at}": random.normal(size=rows) for at in range(_INPUTS)}
    return frame.with_columns(amount=random.lognormal(3, 1, rows), **more)


def send(agent, rows, rated):
    agent.ingest("churn", rows)
    collector = agent.collector("churn")
    for place, id in enumerate(rated["id"].gather_every(_RATED)):
        collector.measurement(id, "rating", 1 + place % 5)
    collector.close()


def job(agent):
    """Its summaries and detectors; then with its gauges."""
    began = time.process_time()
    with agent.caught_up("churn") as context:
        folded = time.process_time()
        compute_results(context, agent.config.windows, agent.config.interval, None)
        assert not context.failures
    return np.array([folded, time.process_time()]) - began


def timings(metrics, rows):
    with tempfile.TemporaryDirectory() as name:
        folder, week, minute = Path(name), timedelta(days=7), timedelta(minutes=1)
        log(20_000, 0, days_ago(15), week).write_parquet(folder / "reference.parquet")
        model = BINARY | {"reference": "reference.parquet", "segments": ["region"], "metrics": metrics}
        with open_agent(folder, f"sqlite:///{folder / 'a.db'}", model) as agent:
            job(agent)
            send(agent, last := log(rows, 1, days_ago(7) - 10 * minute, week), last)
            backlog, steps, last = job(agent), [], last.clear()
            for step in range(_STEPS):  # The ratings are of the rows before, which are folded already.
                send(agent, new := log(_STEP_ROWS, 2 + step, days_ago(0) - (9 - step) * minute, minute), last)
                steps.append(job(agent))
                last = new
    return np.array([backlog, np.mean(steps[1:], 0)])


def main(rows=300_000, repeats=3):
    timings(OWN, 2000)
    runs = [[timings(metrics, int(rows)) for metrics in ([], OWN)] for _ in range(int(repeats))]
    without, own = np.min(runs, 0)
    for at, name in enumerate((f"a backlog of {int(rows):,} rows", f"{_STEP_ROWS:,} further rows")):
        for part, what in enumerate(("summaries and detectors", "the whole job")):
            before, after = without[at, part], own[at, part]
            print(f"{name}, {what}: {before:.2f} s, {after:.2f} s with five ({after / before - 1:+.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
