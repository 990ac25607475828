"""Simulated days that differ as real ones do: changes of the loss, of a rare class and of the confidence.

python -m benchmarks.drift.daily [RUNS] [FIRST_SEED] [WORD...]
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from benchmarks.drift.planted import delay
from benchmarks.drift.streams import MONDAY, watch
from robust_agent.core.arrays import Inputs, Observations, Rows
from robust_agent.core.times import DAY
from robust_agent.tasks import TASKS

ONSET, REPAIR, END = 40, 80, 120
"""Days of production."""


@dataclass(frozen=True)
class Model:
    per_day: int = 500
    classes: int = 2
    error: float = 0.1
    rare: float = 0.5
    """The share of the last class among the predictions."""
    confidence: float = 0.9
    swing: float = 0.0
    """The deviation of the logarithm by which a day scales errors, doubt and the rare class."""

    @property
    def task(self):
        return TASKS["binary" if self.classes == 2 else "multiclass"](tuple(map(str, range(self.classes))))

    def days(self, first: int, last: int, rng) -> Observations:
        size = (last - first) * self.per_day
        offsets = np.sort(rng.integers((last - first) * DAY, size=size))
        # Neighbouring days have a correlation of 0.3.
        effects = lfilter([0.91**0.5], [1, -0.3], rng.normal(size=(3, last - first)))
        error, rare, doubt = np.exp(self.swing * effects - self.swing**2 / 2)[:, offsets // DAY]
        others = self.classes - 1
        predicted = np.where(rng.random(size) < self.rare * rare, others, rng.integers(others, size=size))
        outcome = (predicted + (rng.random(size) < self.error * error)) % self.classes
        scores = 1 - (2 * rng.random(size) * doubt * (1 - self.confidence)).clip(max=1 - 1 / self.classes)
        if self.classes == 2:
            scores = np.where(predicted == 1, scores, 1 - scores)
        everywhere = np.ones(size, bool)
        rows = Rows(predicted, everywhere, outcome, everywhere, scores)
        return Observations(MONDAY + first * DAY + offsets, rows, Inputs())

    def reference(self, kind: str, rng) -> Observations | None:
        rows = self.days(-28, 0, rng)
        undated = replace(rows[rng.permutation(len(rows))], timestamps=None)
        return {"dated": rows, "undated": undated, "none": None}[kind]


def changes(model: Model, signal: str, fault: dict, seed: int, reference="dated", days=(ONSET, REPAIR, END)):
    """Of that signal, where `fault` alters the model between the first two of `days`."""
    rng, (onset, repair, end) = np.random.default_rng(seed), days
    phases = (model, 0, onset), (replace(model, **fault), onset, repair), (model, repair, end)
    batches = (it.days(first, last, rng) for it, first, last in phases if first < last)
    return [
        it for it in watch(model.reference(reference, rng), batches, task=model.task) if it.signal == signal
    ]


CASES = {
    "Errors 10% to 25%, 24 rows a day": (Model(24), "loss", {"error": 0.25}),
    "Errors 10% to 25%, swinging": (Model(2000, swing=0.3), "loss", {"error": 0.25}),
    "Errors 1% to 2%": (Model(error=0.01), "loss", {"error": 0.02}),
    "Positives 1% to 2%": (Model(rare=0.01), "prediction", {"rare": 0.02}),
    "Positives 2% to 1%": (Model(rare=0.02), "prediction", {"rare": 0.01}),
    "Positives 5% to 10%": (Model(rare=0.05), "prediction", {"rare": 0.1}),
    "Positives 1% to 2%, swinging": (Model(2000, rare=0.01, swing=0.2), "prediction", {"rare": 0.02}),
    "One class of 100, 0.5% to 1%": (Model(2000, 100, rare=0.005), "prediction", {"rare": 0.01}),
    "Confidence 0.9 to 0.8, swinging": (Model(500, 5, rare=0.2, swing=0.2), "score", {"confidence": 0.8}),
}


def main(runs="20", first_seed="10000", *wanted):
    print("| Change | Reference | Found | Median days | One change | Ended early | Unended | Alarms before |")
    print("|---" * 8 + "|")
    onset, repair = MONDAY + ONSET * DAY, MONDAY + REPAIR * DAY
    for name, (model, signal, fault) in CASES.items():
        for kind in ("dated", "undated", "none") if not wanted or any(it in name for it in wanted) else ():
            results = []
            for seed in range(int(first_seed), int(first_seed) + int(runs)):
                found = changes(model, signal, fault, seed, kind)
                its = [it for it in found if onset <= it.detected < repair]
                end = max((it.ended or np.inf for it in its), default=repair)
                before = sum(it.detected < onset for it in found)
                flags = bool(its), len(its) == 1, end < repair - 7 * DAY, end == np.inf, before
                results.append((delay(its, onset, signal), *flags))
            days, *counts = np.array(results).T
            found, *rest = (int(it.sum()) for it in counts)
            print(
                "",
                name,
                kind,
                f"{found} of {runs}",
                f"{np.median(days):.1f}",
                *rest,
                "",
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
