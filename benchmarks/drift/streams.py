"""Seeded traffic for the drift benchmarks and tests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from robust_agent.core.arrays import Categories, Inputs, Observations, Rows
from robust_agent.core.times import DAY, HOUR
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.watcher import Watcher
from robust_agent.tasks import TASKS

TASK = TASKS["binary"](("no", "yes"))
SETTINGS = Settings()
REFERENCE_ROWS = 20_000
MONDAY = 20_458 * DAY
STEP = 7 * DAY // REFERENCE_ROWS
"""The reference covers one week."""
START = MONDAY + 7 * DAY


def observations(times, numbers, rng, *, error_rate=0.1, vector=None, **inputs) -> Observations:
    """`numbers` is inputs by rows. The model's score follows the first three."""
    size = numbers.shape[1]
    logit = np.nan_to_num(numbers[:3]).clip(-5, 5).sum(axis=0) * 0.6 + rng.normal(size=size)
    predicted = (logit > 0).astype(np.int64)
    outcome = predicted ^ (rng.random(size) < error_rate)
    everywhere = np.ones(size, bool)
    rows = Rows(predicted, everywhere, outcome, everywhere, 1 / (1 + np.exp(-logit)))
    numeric = {f"x{i}": line for i, line in enumerate(numbers)}
    return Observations(times, rows, Inputs(numeric, others={"vector": vector or {}}, **inputs))


@dataclass
class Traffic:
    """A stationary source of rows. Inputs 0 and 1 have a correlation of 0.8."""

    kind: str
    seed: int
    width: int = 20

    def __post_init__(self):
        self.rng = np.random.default_rng([self.seed, *self.kind.encode()])
        self._memory = self.rng.normal(size=(self.width, 1)) * 0.9
        self._phases = self.rng.uniform(0, 2 * np.pi, (self.width, 1))
        self._effects = self.rng.uniform(-1.5, 1.5, (self.width, 1))

    def numbers(self, times):
        x = self.rng.standard_normal((self.width, len(times)))
        if self.kind == "ar1":
            x, self._memory = lfilter([np.sqrt(0.19)], [1, -0.9], x, zi=self._memory)
        x[0] = 0.8 * x[1] + 0.6 * x[0]
        if self.kind == "daily":
            x += np.where(np.arange(self.width) % 2, 0.5, 1.5)[:, None] * np.sin(
                2 * np.pi * (times % DAY) / DAY + self._phases
            )
        if self.kind == "office":
            hour, weekend = times % DAY / HOUR, (times - MONDAY) // DAY % 7 >= 5
            at_work = (hour >= 8.5) & (hour < 17.5) & ~weekend
            x[::3] *= 1 + 0.5 * at_work
            x += self._effects * at_work + 0.4 * np.cos(self._phases) * weekend
        return x

    def rows(self, times, change=None, **options) -> Observations:
        """`change` alters the inputs in place."""
        x = self.numbers(times)
        if self.kind == "awkward":
            options["categorical"] = self._make_awkward(x)
        if change:
            change(x)
        return observations(times, x, self.rng, **options)

    def _make_awkward(self, x):
        rng, size = self.rng, x.shape[1]
        x[2], x[3], x[4] = rng.standard_cauchy(size), np.exp(3 * x[3]), rng.pareto(0.8, size)
        x[5], x[6], x[7] = np.round(x[5]), rng.poisson(0.05, size), x[7] > 3.3
        x[8] *= rng.random(size) < 0.02
        x[9], x[10] = 7.0, x[10].clip(0, 1)
        for line, rate in ((1, 0.01), (11, 0.0001), (12, 0.001), (13, 0.3), (14, 0.98)):
            x[line, rng.random(size) < rate] = np.nan
        x[15, rng.random(size) < 0.0002] = np.inf
        codes = {
            "zipf": rng.zipf(2.0, size).clip(max=5000) - 1,
            "rare": rng.choice(5, size, p=[0.9, 0.0989, 0.001, 0.00007, 0.00003]) - (rng.random(size) < 0.01),
            "many": rng.integers(0, 300, size),
        }
        return {
            name: Categories(c.astype(np.int32), [f"c{i}" for i in range(c.max() + 1)])
            for name, c in codes.items()
        }

    def reference(self, size=REFERENCE_ROWS) -> Observations:
        return self.rows(MONDAY + np.arange(size) * (7 * DAY // size))

    def production(self, size, haste=1, at_once=50_000) -> Iterator[Observations]:
        for start in range(0, size, at_once):
            yield self.rows(clock(start, min(size, start + at_once), haste))


def clock(start, stop, haste=1):
    """Timestamps of production's rows, at `haste` times the reference's rate."""
    return START + np.arange(start, stop) * (STEP // haste)


def feed(watcher: Watcher, rows: Observations) -> None:
    watcher.observe(rows)
    watcher.observe_labels(rows.timestamps, Observations(rows.timestamps, rows.rows, Inputs(), rows.segments))


def watch(reference, batches, settings=SETTINGS, task=TASK):
    """The changes that a new watcher finds."""
    watcher = Watcher(task, settings, None if reference is None else fit_baseline(task, reference, settings))
    for rows in batches:
        feed(watcher, rows)
    watcher.settle()
    watcher.settle_labels()
    return watcher.updates()
