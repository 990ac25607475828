"""Simulated models whose true metrics can be had from a very large sample."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from robust_agent.core.arrays import Rows
from robust_agent.tasks import TASKS
from robust_agent.tasks.own import Column
from robust_agent.values.items import grades_text, read_items
from robust_agent.values.problems import Problems

CLASSES = ("a", "b", "c", "d")


@dataclass(frozen=True)
class Population:
    kind: str
    rare: bool = False
    """Classifiers: one class has 2% prevalence. Regression: errors and outcomes have heavy, skewed tails.
    Ranking: one list in 20 has a relevant item."""
    unit_rows: int = 1
    likeness: float = 0.5
    """How much of the variance of their class, their difficulty and their latency a unit's rows share."""

    @property
    def task(self):
        if self.kind == "forecast":
            return TASKS["regression"](quantiles=(0.1, 0.9), baseline="last_week")
        return TASKS[self.kind](
            {"binary": CLASSES[:2], "regression": (), "ranking": ()}.get(self.kind, CLASSES)
        )

    def draw(self, rng, count):
        return self.draw_versions(rng, count, 1)[0]

    def draw_versions(self, rng, count, versions=2):
        """The same rows as answered by a model and by slightly noisier copies of it."""
        unit = np.arange(count) // self.unit_rows

        def normal(*width):
            own = rng.standard_normal((count, *width))
            if self.unit_rows == 1:
                return own
            common = rng.standard_normal((unit[-1] + 1, *width))[unit]
            return np.sqrt(1 - self.likeness) * own + np.sqrt(self.likeness) * common

        outcome, signal = getattr(self, f"_{self.kind}")(normal)
        shared = {
            "failed": normal() > 2.05,
            "in_domain": normal() > -1.3,
            "latency": np.exp(normal() - 3),
            "unit": rng.integers(0, 2**32, unit[-1] + 1)[unit] if self.unit_rows > 1 else None,
        }
        if self.kind == "forecast":
            baseline = outcome * (1 + 0.5 * normal()) if self.rare else outcome + 1.5 * normal()
        everywhere, rows = np.ones(count, bool), []
        for version in range(versions):
            predicted, scores = self._answer(signal + 0.4 * version * rng.standard_normal(signal.shape))
            if self.kind == "forecast":
                reach = 0.4 * abs(predicted) if self.rare else 1.3
                ends = {"quantile_0.1": predicted - reach, "quantile_0.9": predicted + reach}
                shared["own"] = ends | {Column("last_week").tag: baseline}
            rows.append(Rows(predicted, everywhere, outcome, everywhere, scores, **shared))
        return rows

    def _binary(self, normal):
        outcome = normal() > (2.054 if self.rare else 0.524)
        return outcome.astype(int), 2 * normal() + 4 * outcome - (3.5 if self.rare else 2.5)

    def _multiclass(self, normal):
        outcome = np.searchsorted([-0.25, 0.52, 2.054 if self.rare else 1.04], normal())
        return outcome, 1.5 * normal(4) + 3 * np.eye(4)[outcome] - [0, 0, 0, 2 * self.rare]

    def _multilabel(self, normal):
        cause = (normal(4) + normal(1)) / np.sqrt(2)
        outcome = cause > [0, 0.3, 0.6, 2.054 if self.rare else 1]
        return outcome, np.sqrt(2) * (normal(4) + normal(1)) + 4 * outcome - [2, 2.5, 2.5, 3.5]

    def _regression(self, normal):
        if self.rare:
            outcome = 3 * np.exp(0.7 * normal())
            return outcome, outcome + 0.3 * outcome * normal() + 0.1
        outcome = 10 + 3 * normal()
        return outcome, outcome + normal() + 0.2

    _forecast = _regression

    def _ranking(self, normal):
        merit = (normal(14) + normal(1)) / np.sqrt(2)
        grades = np.ceil(2 * (merit - (2.6 if self.rare else 0.8))).clip(0).astype(int)
        # Each distinct row is read once: a million of them would take minutes.
        kinds, places = np.unique(grades, axis=0, return_inverse=True)
        stored = pl.Series(
            [grades_text({str(item): its for item, its in enumerate(row)}) for row in kinds.tolist()]
        )
        return self.task.truth(stored, ()).answers[places.ravel()], merit + normal(14)

    def _answer(self, signal):
        if self.kind == "ranking":
            stored = read_items(pl.Series(np.argsort(-signal)), Problems(len(signal)), graded=False)
            return self.task.to_array(stored)[0], None
        if self.task.numeric:
            return signal, None
        if self.kind == "multiclass":
            return signal.argmax(1), np.exp(signal) / np.exp(signal).sum(1, keepdims=True)
        return (signal > 0).astype(int if self.kind == "binary" else bool), 1 / (1 + np.exp(-signal))
