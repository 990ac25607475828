"""Faults to plant in a real log. Each takes the served rows, and gives them as they would have been.

log = load(folder)
start = log.moment(rng)
spoiled = plant(log, outage("humidity"), start, rng)
days = delay(spoiled.changes(), start, "humidity")
"""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from benchmarks.drift.logs import Log
from robust_agent.core.arrays import Inputs
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.baseline import fit_baseline
from robust_agent.drift.settings import Settings
from robust_agent.drift.watcher import Watcher

Fault = Callable[[Log, np.random.Generator], pl.DataFrame]


def plant(log: Log, fault: Fault, start: int, rng, *, days=40, lasting=math.inf, where=True) -> Log:
    """The log up to `days` after `start`. The fault holds for `lasting` days, in the rows of `where`."""
    since = (pl.col("timestamp").dt.epoch("us") - start) / DAY
    log = replace(log, served=log.served.filter(since < days))
    hit = log.served.select((since >= 0) & (since < lasting) & where).to_series()
    spoiled = fault(log, rng)
    return replace(log, served=pl.DataFrame([it.zip_with(hit, log.served[it.name]) for it in spoiled]))


def delay(changes: Iterable[Change], start: int, signal: str) -> float:
    """Days from `start` to the next change of that signal, or infinity."""
    found = (it.detected - start for it in changes if it.signal == signal and it.detected >= start)
    return min(found, default=math.inf) / DAY


def replay(log: Log, spoiled: list[pl.DataFrame], starts: list[int], signal: str, days=40):
    """The untouched log's changes of a signal, and its delays: by `spoiled` rows, by `starts` in time order.

    The untouched rows are read once, and each trial goes on from the watcher's state at its start.
    """
    size, labels = log.served.height, signal in ("loss", "outcome")
    rows = replace(log, served=pl.concat([log.served, *spoiled], how="vertical_relaxed")).production
    rows, times, matured = (
        replace(rows, inputs=Inputs()) if labels else rows,
        rows.timestamps[:size],
        log.matured,
    )
    order = np.lexsort((np.random.default_rng(0).random(size), matured)) if labels else np.arange(size)
    baseline = log.reference and fit_baseline(log.task, log.reference, Settings())
    new_watcher = partial(Watcher, log.task, Settings(), baseline)

    def feed(watcher, chosen):
        watcher.observe_labels(matured[chosen % size], rows[chosen]) if labels else watcher.observe(
            rows[chosen]
        )

    def trial(state, later, start):
        watcher = new_watcher(deepcopy(state))
        later = later[: 1 + np.flatnonzero(times[later % size] < start + days * DAY).max(initial=0)]
        for part in np.array_split(later, 8):
            feed(watcher, part)
            if (found := delay(watcher.updates(), start, signal)) <= days:
                return found
        return math.inf

    untouched, delays, at = new_watcher(), [], 0
    order = order[matured[order] >= 0] if labels else order
    for start in starts:
        hit = times[order] >= start
        feed(untouched, order[at : (at := int(hit.argmax()))])
        state = untouched.state
        delays.append(
            [trial(state, (order + size * hit * (1 + it))[at:], start) for it in range(len(spoiled))]
        )
    feed(untouched, order[at:])
    return [it for it in untouched.updates() if it.signal == signal], np.array(delays).T


def outage(name: str, value=None) -> Fault:
    """An input is missing, or stuck at `value`."""
    return lambda log, _: log.served.with_columns(pl.lit(value, log.served.schema[name]).alias(name))


def shifted(name: str, deviations: float) -> Fault:
    return lambda log, _: log.served.with_columns(
        (pl.col(name) + deviations * log.earlier[name].std()).cast(log.served.schema[name])
    )


def more_errors(points: float) -> Fault:
    """So many more answers in 100 are wrong; of a multilabel model, so many more labels.

    A regression has no wrong answers. There, so many in 100 are off by a further standard deviation of the
    outcome, as a forecast that ignored its inputs would be.
    """

    def fault(log, rng):
        rows, classes = log.served, list(log.model.classes)
        if not classes:
            away = pl.when(pl.col("prediction") < pl.col("outcome")).then(-1).otherwise(1)
            off = pl.Series(rng.random(rows.height) < points / 100) * rows["outcome"].std()
            return rows.with_columns(pl.col("prediction") + away * off)
        answers = log.production.rows
        right = (answers.predicted == answers.outcome).T & answers.labelled
        hit = right & (rng.random(right.shape) < points / 100 / right.T[answers.labelled].mean())
        if answers.predicted.ndim == 1:
            wrong = (answers.predicted + hit * rng.integers(1, len(classes), len(hit))) % len(classes)
            return rows.with_columns(prediction=np.array(classes)[wrong])
        sets = [np.compress(flags, classes).tolist() for flags in answers.predicted ^ hit.T]
        return rows.with_columns(prediction=pl.Series(sets, dtype=pl.List(pl.String)))

    return fault


def guessing(log: Log, rng) -> pl.DataFrame:
    """Each row gets the answer that another was given."""
    return log.served.with_columns(pl.col("prediction").shuffle(int(rng.integers(1 << 30))))


def hesitant(log: Log, _) -> pl.DataFrame:
    """Every score is a third as far from an even guess."""
    even = 0.5 if log.model.task == "multilabel" else 1 / len(log.model.classes)
    return log.served.with_columns((pl.col("^score.*$") + 2 * even) / 3)
