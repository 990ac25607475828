"""Verdicts under each kind of selective labelling, on simulated weeks and on weeks of the real logs.

python -m benchmarks.labels [--seed N] [--weeks N] [--data FOLDER]

Wrong: a goal whose limit is the value on all the week's rows gets decided; 5% is allowed. Decided: of the
goals 10 points (for errors, a factor of 1.5) on either side of that value. Nothing is added for time here.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.populations import Population
from robust_agent.core.times import DAY
from robust_agent.metrics.labels.sample import Labels, Strata
from robust_agent.metrics.measure import measure
from robust_agent.metrics.summary import folded, summarise
from tests.metrics.logs import real_log

ROWS = 7000
METRICS = {
    "binary": ("accuracy", "recall", "precision", "roc_auc"),
    "multiclass": ("accuracy", "f1_macro"),
    "multilabel": ("accuracy", "f1_micro"),
    "regression": ("mae", "rmse"),
}


class Week:
    def __init__(self, rng, task, rows, day):
        self.rng, self.task, self.rows, self.day = rng, task, rows, day
        self.new, self.shop = rng.random(len(day)) < 0.4, rng.integers(20, size=len(day))

    @property
    def sureness(self):
        """From 0 to 1, as a rank. For numbers, that of the prediction."""
        scores = self.rows.scores
        by = self.rows.predicted if scores is None else abs(scores - 0.5)
        if by.ndim > 1:
            by = scores.max(1) if self.task.exclusive else by.min(1)
        return by.argsort().argsort() / len(by)

    @property
    def wrong(self):
        errors = self.task.errors(self.rows)
        return errors > (np.quantile(errors, 0.8) if self.task.numeric else 0)

    def harmed(self, where):
        """Half of these rows get the answer of another row."""
        places = np.arange(len(where))
        places = np.where(where & (self.rng.random(len(where)) < 0.5), self.rng.permutation(places), places)
        other = self.rows[places]
        return replace(self.rows, predicted=other.predicted, scores=other.scores)

    def labels(self, rows):
        def by(keys):
            return {key: summarise(self.task, rows[keys == key]) for key in np.unique(keys).tolist()}

        days, versions = by(self.day.astype(int) * DAY), by(np.where(self.new, "v2", "v1"))
        strata = Strata(days, DAY, versions, {"shop": by(self.shop.astype(str))})
        return Labels(self.task, folded(self.task, summarise(self.task, rows)), strata)


KINDS = {
    # Each row's chance of a label, and the rows on which the model is made worse.
    "A random 90%": lambda w: (0.9, None),
    "A random tenth": lambda w: (0.1, None),
    "Six hours late": lambda w: (w.day < 6.75, None),
    "A day late": lambda w: (w.day < 6, None),
    "Uneven by day, harmless": lambda w: (
        np.array([0.9, 0.3, 0.6, 1, 0.2, 0.5, 0.8])[w.day.astype(int)],
        None,
    ),
    "Uneven by shop, harmless": lambda w: (0.2 + 0.04 * w.shop, None),
    "The first day only": lambda w: (w.day < 1, w.day >= 1),
    "The first 40 rows only": lambda w: (np.arange(len(w.day)) < 40, w.day >= 1),
    "A fifth from the fourth day on": lambda w: (np.where(w.day < 3, 1, 0.2), w.day >= 3),
    "None of the new version": lambda w: (~w.new, w.new),
    "A handful of the new version": lambda w: (np.where(w.new, 0.002, 1), w.new),
    "A fifth of the new version": lambda w: (np.where(w.new, 0.2, 1), w.new),
    "None of four shops in 20": lambda w: (w.shop >= 4, w.shop < 4),
    "The surest (highest) half": lambda w: (w.sureness > 0.5, None),
    "The least sure (lowest) third": lambda w: (w.sureness < 1 / 3, None),
    "That third, and a fifth of the rest": lambda w: (np.where(w.sureness < 1 / 3, 1, 0.2), None),
    "All mistakes, and half of the rest": lambda w: (np.where(w.wrong, 1, 0.5), None),
}


def simulated(rng, count):
    for kind in METRICS:
        population = Population(kind)
        for _ in range(count):
            rows = replace(population.draw(rng, ROWS), latency=None, in_domain=None)
            yield Week(rng, population.task, rows, np.arange(ROWS) * 7 / ROWS)


def real(rng, count, data):
    """Of the rows that have an outcome, so that the truth is known."""
    for folder in sorted(path.parent for path in data.glob("*/expected.json")):
        task, _, rows, _ = real_log(folder)
        times = pl.read_parquet(folder / "predictions.parquet")["timestamp"].sort().dt.epoch("us").to_numpy()
        rows, days = rows[rows.labelled], times[rows.labelled] / DAY - times[0] // DAY
        weeks, sizes = np.unique(days // 7, return_counts=True)
        for week in rng.choice(weeks[sizes >= 0.8 * np.median(sizes)], count):
            yield Week(rng, task, rows[days // 7 == week], days[days // 7 == week] % 7)


def verdicts(week, kind):
    """For each metric: whether the bare labels mislead, whether the bounds do, and what they decide."""
    task, names = week.task, METRICS[week.task.kind]
    chance, harm = KINDS[kind](week)
    rows = week.rows if harm is None else week.harmed(harm)
    truth = measure(task, summarise(task, rows), names=names)
    rows = replace(rows, labelled=week.rng.random(len(rows)) < chance)
    labels = week.labels(rows)
    plain, weighed = (measure(task, its, names=names) for its in (summarise(task, rows), labels.summary))
    for name in (name for name in names if truth[name].low is not None):
        value, found = truth[name].value, labels.bounds(weighed[name], name, None)
        limits = (value / 1.5, value * 1.5) if task.numeric else (value - 0.1, value + 0.1)
        clear = [_decides(found, limit) for limit in limits if task.numeric or 0 < limit < 1]
        yield name, (_decides(plain[name], value), _decides(found, value), np.mean(clear))


def _decides(estimate, limit):
    return estimate.low is not None and not estimate.low - 1e-9 <= limit <= estimate.high + 1e-9


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--weeks", type=int, default=50, help="of each task, and of each log")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--by-metric", action="store_true")
    asked = parser.parse_args()
    rng = np.random.default_rng(asked.seed)
    for title, weeks in (
        ("Simulated", simulated(rng, asked.weeks)),
        ("Real", real(rng, asked.weeks, asked.data)),
    ):
        found = defaultdict(list)
        for week in weeks:
            for kind in KINDS:
                for name, figures in verdicts(week, kind):
                    found[kind, f" ({week.task.kind}, {name})" * asked.by_metric].append(figures)
        print(f"| {title}: labels | Wrong, on the labelled rows alone | Wrong | Decided |")
        for (kind, metric), figures in sorted(
            found.items(), key=lambda entry: list(KINDS).index(entry[0][0])
        ):
            print(
                f"| {kind}{metric} |",
                " | ".join(f"{its:.0%}" for its in np.mean(figures, 0)),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
