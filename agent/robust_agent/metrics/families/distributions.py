"""What no metric needs, but drift does: the shapes of answers, and of the winner's confidence."""

import zlib

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.metrics.accumulators.sketch import Sketch, sketch
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Batch, accumulator, only
from robust_agent.tasks import Task
from robust_agent.tasks.open_ended import OpenEnded

LOTS = 32
"""How answers start is counted in so many lots, by a hash: there is no end to the items and words."""


def _of(batch: Batch, values: Floats, chosen: Flags) -> Sketch | None:
    return sketch(only(chosen, values), batch.weights_of(chosen))


@accumulator("prediction_sketch", Sketch, lambda task: task.numeric)
def _predictions(batch: Batch) -> Sketch | None:
    return _of(batch, batch.rows.predicted, batch.served & batch.rows.answered)


@accumulator("outcome_sketch", Sketch, lambda task: task.numeric)
def _outcomes(batch: Batch) -> Sketch | None:
    return _of(batch, batch.rows.outcome, batch.rows.labelled)


@accumulator("confidence_sketch", Sketch, lambda task: task.exclusive and task.per_class)
def _confidences(batch: Batch) -> Sketch | None:
    if (values := batch.rows.confidence) is None:
        return None
    return _of(batch, values, batch.served & batch.rows.answered & ~np.isnan(values))


def _is_open_ended(task: Task) -> bool:
    return isinstance(task, OpenEnded)


@accumulator("size_sketch", Sketch, _is_open_ended)
def _sizes(batch: Batch) -> Sketch | None:
    assert isinstance(batch.task, OpenEnded)
    return _of(batch, batch.task.sizes(batch.rows.predicted), batch.served & batch.rows.answered)


@accumulator("starts", Counts, _is_open_ended)
def _starts(batch: Batch) -> Counts:
    assert isinstance(batch.task, OpenEnded)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, batch.task.starts(batch.rows.predicted))), np.int64)
    return batch.counts(hashes % LOTS, LOTS, batch.served & batch.rows.answered)
