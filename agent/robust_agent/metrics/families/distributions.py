"""What no metric needs, but drift does: the shapes of numeric answers, and of the winner's confidence."""

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.metrics.accumulators.sketch import Sketch, sketch
from robust_agent.metrics.accumulators.totals import Batch, accumulator, only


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
