"""Traffic from many devices, and faults that strike some of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from benchmarks.drift.streams import MONDAY, observations
from robust_agent.core.arrays import Categories, Observations
from robust_agent.core.times import DAY, HOUR

REFERENCE_DAYS = 28
_HOURS = 24 * 400


def named(codes, prefix: str) -> Categories:
    return Categories(codes.astype(np.int32), [f"{prefix}{i}" for i in range(codes.max(initial=0) + 1)])


def moment(day: float) -> int:
    """Production begins on day 0."""
    return MONDAY + int((REFERENCE_DAYS + day) * DAY)


@dataclass
class Batch:
    """Rows before the model has answered. A fault alters them in place."""

    day: np.ndarray
    device: np.ndarray
    version: np.ndarray
    x: np.ndarray
    plan: np.ndarray
    error_rate: np.ndarray
    failed: np.ndarray
    kept: np.ndarray


@dataclass
class Fleet:
    """`levels`, `weather` and `wander` are standard deviations, beside 1 from row to row."""

    seed: int
    devices: int = 50
    daily_rows: int = 2000
    width: int = 3
    levels: float = 0.0
    weather: float = 0.0
    wander: float = 0.0
    regions: int = 0
    churn: bool = False
    """Each device is there for some weeks only, and its traffic changes from week to week."""

    def __post_init__(self):
        self.rng = rng = np.random.default_rng([self.seed, 7])
        self._levels = self.levels * rng.normal(size=(self.width, self.devices))
        self._weather = self._swings((self.width, _HOURS), 0.97) * self.weather
        self._weather += self.weather * np.sin(np.arange(_HOURS) * np.pi / 12)
        self._wander = self._swings((self.width, self.devices, _HOURS // 6), 0.93) * self.wander
        self._arrives = rng.uniform(-80, 60, self.devices)
        self._leaves = self._arrives + rng.uniform(40, 160, self.devices)
        self._busy = rng.lognormal(0, 0.5, (_HOURS // 168 + 1, self.devices))

    def _swings(self, shape, memory):
        start = self.rng.normal(size=(*shape[:-1], 1)) * memory
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], self.rng.normal(size=shape), zi=start)[0]

    def _senders(self, day):
        device = self.rng.integers(self.devices, size=len(day))
        for _ in range(20 if self.churn else 0):
            busy = self._busy[((day + REFERENCE_DAYS) // 7).astype(int), device]
            away = (day < self._arrives[device]) | (day > self._leaves[device])
            again = away | ((self.rng.random(len(day)) > busy / 2) & (_ < 3))
            device[again] = self.rng.integers(self.devices, size=again.sum())
        return device

    def rows(self, since: float, until: float, fault: Callable[[Batch], None] | None = None) -> Observations:
        rng, size = self.rng, int((until - since) * self.daily_rows)
        times = np.linspace(moment(since), moment(until), size, endpoint=False).astype(np.int64)
        day, hour = (times - moment(0)) / DAY, (times - MONDAY) // HOUR
        device = self._senders(day)
        x = rng.normal(size=(self.width, size)) + self._levels[:, device] + self._weather[:, hour]
        x += self._wander[:, device, hour // 6]
        plan, nothing = rng.choice(3, size, p=[0.6, 0.25, 0.15]), np.zeros(size, bool)
        batch = Batch(day, device, np.ones(size, int), x, plan, np.full(size, 0.1), nothing, ~nothing)
        if fault:
            fault(batch)
        rows = observations(
            times, x, rng, error_rate=batch.error_rate, categorical={"plan": named(plan, "p")}
        )
        segments = {"version": named(batch.version, "v")}
        segments |= {"device": named(device, "d")} if self.devices > 1 else {}
        segments |= {"region": named(device % self.regions, "r")} if self.regions else {}
        answers = replace(rows.rows, answered=~batch.failed, labelled=~batch.failed)
        return replace(rows, rows=answers, segments=segments)[batch.kept]

    def reference(self, kind: str = "dated", days: int = REFERENCE_DAYS) -> Observations | None:
        """Or undated, none, or nameless: without the segments' columns."""
        rows = self.rows(-days, 0)
        undated = replace(rows[self.rng.permutation(len(rows))], timestamps=None)
        return {"dated": rows, "undated": undated, "nameless": replace(rows, segments={}), "none": None}[kind]


def _set(name, value, line=None):
    def change(batch, hit):
        column = getattr(batch, name) if line is None else batch.x[line]
        column[hit] = value(column[hit]) if callable(value) else value

    return change


FAULTS = {
    "shifted by 2 sd": ("x2", _set("x", lambda x: x + 2, 2)),
    "shifted by 1 sd": ("x2", _set("x", lambda x: x + 1, 2)),
    "spread tripled": ("x2", _set("x", lambda x: (x - x.mean()) * 3 + x.mean() if len(x) else x, 2)),
    "stuck": ("x2", _set("x", 0.25, 2)),
    "missing": ("x2", _set("x", np.nan, 2)),
    "one category": ("plan", _set("plan", 2)),
    "failed calls": ("prediction", _set("failed", True)),
    "errors from 10% to 40%": ("loss", _set("error_rate", 0.4)),
    "silent": ("traffic", _set("kept", False)),
}
"""Each with the signal that should show it."""


def striking(fault: str, where: Callable[[Batch], np.ndarray], since: float, until: float = np.inf):
    return lambda batch: FAULTS[fault][1](batch, where(batch) & (batch.day >= since) & (batch.day < until))
