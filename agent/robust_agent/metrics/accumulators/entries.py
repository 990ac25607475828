"""Rows cut down to what the metrics need, as fixed-width records."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Rows
from robust_agent.metrics.accumulators.moments import GROUPS
from robust_agent.tasks import Task

NO_DOMAIN = -1
LONGEST_LATENCY = 1e9


class Entries(NamedTuple):
    records: NDArray[Any]
    scores: Floats
    """For the records that are `scored`: rows by columns."""


@cache
def record_type(task: Task) -> np.dtype[Any]:
    answer: Any = np.min_scalar_type(len(task.classes))
    if task.kind == "regression":
        answer = "<f8"
    elif task.kind == "multilabel":
        answer = ("?", (len(task.classes),))
    # A record that is not `served` brings only the label of a row that was counted before.
    flags = [(name, "?") for name in ("served", "answered", "labelled", "censored", "failed", "scored")]
    numbers = [("in_domain", "i1"), ("group", "u1"), ("latency", "<f4")]
    return np.dtype([*flags, *numbers, ("predicted", answer), ("outcome", answer)])


def entries_of(task: Task, rows: Rows, *, served: bool = True) -> Entries:
    records = np.zeros(len(rows), record_type(task))
    records["served"] = served
    records["answered"] = rows.answered
    records["labelled"] = rows.labelled
    records["predicted"] = rows.predicted
    records["outcome"] = rows.outcome
    records["in_domain"] = NO_DOMAIN if rows.in_domain is None else rows.in_domain
    records["group"] = GROUPS if rows.unit is None else np.where(rows.unit < 0, GROUPS, rows.unit % GROUPS)
    records["latency"] = np.nan if rows.latency is None else rows.latency.clip(0, LONGEST_LATENCY)
    if rows.censored is not None:
        records["censored"] = rows.censored
    if rows.failed is not None:
        records["failed"] = rows.failed
    if rows.scores is None or task.kind == "regression":
        return Entries(records, np.empty((0, task.columns)))
    scores = rows.scores.reshape(len(rows), task.columns)
    records["scored"] = scored = rows.answered & ~np.isnan(scores).any(1)
    return Entries(records, np.asarray(scores if scored.all() else scores[scored], np.float64))
