"""Times one case of `benchmarks.drift.speed CHECKOUT` for each line of its input, in whichever checkout is on
the path. So it uses only what earlier ones have too.
"""

import json
import sys
import tempfile
import time
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.drift.streams import SETTINGS, START, TASK, Traffic, feed
from robust_agent.core import times
from robust_agent.core.arrays import Categories, Observations
from robust_agent.core.packing import pack, unpack
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher
from robust_agent.pipeline import catch_up
from tests.support.models import open_agent

DEVICES = [f"d{number}" for number in range(50)]
EARLIER_ROWS = 30_000
"""They are not timed: a stream costs more while it learns."""


@cache
def traffic(rows_a_day, size):
    """The reference and production, each with its rows' devices."""
    source, rng = Traffic("independent", 1), np.random.default_rng(1)
    parts = source.reference(), source.rows(START + np.arange(size) * (times.DAY // rows_a_day))
    return [(rows, rng.integers(len(DEVICES), size=len(rows), dtype=np.int32)) for rows in parts]


def batches(batch, runs):
    return list(pairwise([0, *range(EARLIER_ROWS, EARLIER_ROWS + batch * runs + 1, batch)]))


def with_devices(rows, devices):
    has_segments = any(field.name == "segments" for field in fields(Observations))
    return replace(rows, segments={"device": Categories(devices, DEVICES)}) if has_segments else rows


@cache
def learned(rows_a_day, size):
    reference, rows = (with_devices(*it) for it in traffic(rows_a_day, size))
    baseline = fit_baseline(TASK, reference, SETTINGS)
    feed(first := Watcher(TASK, SETTINGS, baseline), rows[:EARLIER_ROWS])
    return baseline, pack(first.state), rows


def watcher(rows_a_day, batch, runs):
    """Each batch is read by a watcher that starts from the stored state, and stores its own."""
    baseline, state, rows = learned(rows_a_day, EARLIER_ROWS + batch * runs)
    started = time.process_time()
    for start, stop in batches(batch, runs)[1:]:
        feed(its := Watcher(TASK, SETTINGS, baseline, unpack(state, State)), rows[start:stop])
        state = pack(its.state)
    return time.process_time() - started


def frame(rows, devices):
    answers = {"prediction": rows.rows.predicted, "outcome": rows.rows.outcome, "score": rows.rows.scores}
    return pl.DataFrame(rows.inputs.numeric | answers).with_columns(
        id=pl.row_index().cast(pl.String),
        timestamp=pl.Series(rows.timestamps).cast(pl.Datetime("us", "UTC")),
        device=pl.Series(DEVICES)[devices],
    )


def job(rows_a_day, batch, runs):
    """The drift job alone, from reading the stored rows to storing what it found, on SQLite."""
    reference, log = (frame(*it) for it in traffic(rows_a_day, EARLIER_ROWS + batch * runs))
    model = {"task": "binary", "classes": [0, 1], "positive": 1}
    model |= {"reference": "reference.parquet", "segments": ["device"]}
    spent, watch = [], catch_up.watch

    def timed(context):
        started = time.process_time()
        watch(context)
        spent.append(time.process_time() - started)

    with tempfile.TemporaryDirectory() as name, patch.object(catch_up, "watch", timed):
        reference.write_parquet(Path(name, "reference.parquet"))
        with open_agent(Path(name), "sqlite:///drift.db", model) as agent:
            for start, stop in batches(batch, runs):
                last = times.from_datetime(log["timestamp"][stop - 1])
                with patch.object(times, "now", return_value=last + times.MINUTE):
                    agent.ingest("churn", log[start:stop])
                    with agent.caught_up("churn") as work:
                        assert not work.failures and work.progress.watched_until > last
    return sum(spent[1:])


if __name__ == "__main__":
    for line in sys.stdin:
        part, *case = json.loads(line)
        print({"watcher": watcher, "job": job}[part](*case), flush=True)
