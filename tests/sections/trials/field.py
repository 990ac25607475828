"""An agent with a trial, on a clock that the test sets."""

from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import polars as pl
import yaml

from robust_agent.config.document import read_document
from robust_agent.core.times import from_datetime
from robust_agent.sections.trials import hooks, lifecycle
from robust_agent.sections.trials.protocol import Protocol
from robust_collectors import assign
from tests.support.models import START, open_agent

NAME = "rollout"
HALVES = {"v3": 0.5, "v4": 0.5}
RANDOMISED = {"design": "randomised", "arms": HALVES, "primary": {"metric": "accuracy"}}
SHADOW = RANDOMISED | {"design": "shadow", "arms": ["v3", "v4"]}
COMMON = {
    "name": NAME,
    "model": "churn",
    "start": START.isoformat(),
    "duration": "28d",
    "planned_units": 2000,
}


def day(number):
    return from_datetime(START + timedelta(days=number))


class Field:
    def __init__(self, folder, model=None, database=None):
        self.folder = folder
        self.agent = open_agent(folder, database or f"sqlite:///{folder / 'test.db'}", model)

    @contextmanager
    def on(self, number):
        with self.agent.caught_up("churn") as work:
            work.clock = day(number)
            yield work

    def document(self, protocol):
        path = self.folder / "trial.yaml"
        path.write_text(yaml.safe_dump(COMMON | protocol, sort_keys=False))
        return read_document(path, Protocol)

    def start(self, protocol, on=0, retrospective=False):
        with self.on(on) as work:
            return lifecycle.start(work, self.document(protocol), retrospective=retrospective)

    def amend(self, protocol, on):
        with self.on(on) as work:
            return lifecycle.amend(work, self.document(protocol), "traffic was low")

    def status(self, on=8, name=NAME):
        with self.on(on) as work:
            return lifecycle.status(work, name)

    def routine(self, on, **options):
        with self.on(on) as work:
            return hooks.trial_reports(work, day(0), day(on), **options)[0]

    def ingest(self, rows, **options):
        assert self.agent.ingest("churn", rows, **options).accepted == rows.height


def served(units, accuracy=(0.8, 0.8), *, rows_a_unit=1, days=(0, 7), seed=0, arms=HALVES, first=0):
    """A randomised trial's log. The rows of a unit are all right or all wrong."""
    random, rows = np.random.default_rng(seed), units * rows_a_unit
    names = np.arange(first, first + units)
    versions = np.array([assign(NAME, int(unit), arms) for unit in names])
    right = (random.random(units) < np.where(versions == "v4", *accuracy[::-1])).repeat(rows_a_unit)
    leaves = random.random(rows) < 0.4
    return pl.DataFrame(
        {
            "id": [f"r{first}-{row}" for row in range(rows)],
            "timestamp": random.integers(day(days[0]), day(days[1]), rows).astype("datetime64[us]"),
            "unit": names.repeat(rows_a_unit),
            "version": versions.repeat(rows_a_unit),
            "region": random.choice(["north", "south"], rows),
            "prediction": np.where(leaves == right, "leave", "stay"),
            "outcome": np.where(leaves, "leave", "stay"),
        }
    )


def is_right():
    return pl.col("prediction") == pl.col("outcome")


def one_in(count):
    return pl.int_range(pl.len()) % count == 0
