"""Faults to plant in a real log. Each takes the served rows, and gives them as they would have been.

log = load(folder)
start = log.moment(rng)
spoiled = plant(log, outage("humidity"), start, rng)
days = delay(spoiled.changes(), start, "humidity")
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.drift.logs import Log
from robust_agent.core.times import DAY
from robust_agent.drift.episodes.changes import Change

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
