"""The real prediction logs: what is found, and how often it alerts.

python -m benchmarks.drift.logs ../shared/data [--verbose]
"""

import json
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from robust_agent.config.schema import Features, Model
from robust_agent.core.arrays import Inputs, Ints, Observations
from robust_agent.core.times import DAY, now, to_datetime
from robust_agent.drift.episodes.changes import Change, episodes
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.watcher import Watcher
from robust_agent.records.clean import clean_predictions
from robust_agent.records.observe import to_observations
from robust_agent.records.observe_inputs import segment_categories
from robust_agent.tasks import Task

REFERENCES = ("dated", "undated", "none")


@dataclass
class Log:
    model: Model
    features: Features
    earlier: pl.DataFrame | None
    """The reference's rows."""
    served: pl.DataFrame
    """In time order, with each one's `outcome` and when that `matured`."""

    @property
    def task(self) -> Task:
        return self.model.as_task()

    @cached_property
    def reference(self) -> Observations | None:
        return None if self.earlier is None else self._observe(self.earlier)

    @cached_property
    def production(self) -> Observations:
        return self._observe(self.served.drop("matured"))

    @property
    def matured(self) -> Ints:
        """When each row's label came; -1 if it never did."""
        return self.served["matured"].dt.epoch("us").fill_null(-1).to_numpy()

    @property
    def weeks(self) -> float:
        return np.ptp(self.production.timestamps) / (7 * DAY)

    def with_reference(self, kind: str) -> "Log":
        """One of `REFERENCES`."""
        earlier = {"dated": self.earlier, "undated": self.earlier.drop("timestamp"), "none": None}
        return replace(self, earlier=earlier[kind])

    def moment(self, rng, days: float = 40) -> int:
        """A random row's time. 1,000 rows come before it, and after it `days` or a third of the log."""
        times = self.served["timestamp"].dt.epoch("us").to_numpy()
        last = times[-1] - min(days * DAY, np.ptp(times) / 3)
        return int(times[rng.integers(1000, np.searchsorted(times, last))])

    def changes(self, *, rows: bool = True, labels: bool = True) -> list[Change]:
        """The two streams are independent, so either can be left out to save time."""
        baseline = self.reference and fit_baseline(self.task, self.reference, Settings())
        watcher = Watcher(self.task, Settings(), baseline)
        if rows:
            watcher.observe(self.production)
        if labels:
            order = np.argsort(self.matured, kind="stable")
            labelled = Observations(
                self.production.timestamps, self.production.rows, Inputs(), self.production.segments
            )
            watcher.observe_labels(self.matured[order], labelled[order])
        return watcher.updates()

    def _observe(self, frame: pl.DataFrame) -> Observations:
        clean = clean_predictions(frame, self.model, now=now()).rows
        found = to_observations(clean, self.model, self.features, {})
        found = replace(
            found, segments={name: segment_categories(clean, name) for name in self.model.segments}
        )
        return found if "timestamp" in frame.columns else replace(found, timestamps=None)


def load(folder: Path) -> Log:
    facts = json.loads((folder / "expected.json").read_text())
    features = Features(
        numeric=tuple(facts["numeric_features"]), categorical=tuple(facts["categorical_features"])
    )
    model = Model(task=facts["task"], classes=tuple(facts["classes"] or ()), positive=facts["positive_class"])
    outcomes = pl.read_parquet(folder / "outcomes.parquet").rename({"timestamp": "matured"})
    served = (
        pl.read_parquet(folder / "predictions.parquet").join(outcomes, on="id", how="left").sort("timestamp")
    )
    return Log(model, features, pl.read_parquet(folder / "reference.parquet"), served)


def _day(instant):
    return "open" if instant is None else f"{to_datetime(instant):%Y-%m-%d %H:%M}"


def main():
    print("| Log | Weeks | Changes | A week | Episodes | Ended |\n|---|---|---|---|---|---|")
    for folder in sorted(path for path in Path(sys.argv[1]).iterdir() if path.is_dir()):
        log = load(folder)
        changes = log.changes()
        found = episodes(changes)
        ended = sum(episode.ended is not None for episode in found)
        rate = f"{len(changes) / log.weeks:.2f}"
        print("", folder.name, round(log.weeks), len(changes), rate, len(found), ended, "", sep=" | ")
        for change in changes if "--verbose" in sys.argv else ():
            print(
                "   ", *map(_day, (change.onset, change.detected, change.ended)), change.description, sep="  "
            )


if __name__ == "__main__":
    main()
