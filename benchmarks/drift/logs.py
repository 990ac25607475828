"""The real prediction logs: what is found, and how often it alerts.

python -m benchmarks.drift.logs ../shared/data [--verbose]
"""

import json
import sys
from dataclasses import dataclass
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
from robust_agent.tasks import Task


@dataclass
class Log:
    task: Task
    reference: Observations
    production: Observations
    matured: Ints
    """When each row's label came; -1 if it never did."""

    def changes(self) -> list[Change]:
        watcher = Watcher(self.task, Settings(), fit_baseline(self.task, self.reference, Settings()))
        watcher.observe(self.production)
        order = np.argsort(self.matured, kind="stable")
        labels = Observations(self.production.timestamps, self.production.rows, Inputs())
        watcher.observe_labels(self.matured[order], labels[order])
        return watcher.updates()

    @property
    def weeks(self) -> float:
        return np.ptp(self.production.timestamps) / (7 * DAY)


def load(folder: Path) -> Log:
    facts = json.loads((folder / "expected.json").read_text())
    features = Features(
        numeric=tuple(facts["numeric_features"]), categorical=tuple(facts["categorical_features"])
    )
    model = Model(task=facts["task"], classes=tuple(facts["classes"] or ()), positive=facts["positive_class"])

    def observe(frame):
        return to_observations(clean_predictions(frame, model, now=now()).rows, model, features, {})

    outcomes = pl.read_parquet(folder / "outcomes.parquet").rename({"timestamp": "matured"})
    served = (
        pl.read_parquet(folder / "predictions.parquet").join(outcomes, on="id", how="left").sort("timestamp")
    )
    matured = served["matured"].dt.epoch("us").fill_null(-1).to_numpy()
    reference = observe(pl.read_parquet(folder / "reference.parquet"))
    return Log(model.as_task(), reference, observe(served.drop("matured")), matured)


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
