"""The metrics of a model that predicts a number."""

from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import LARGEST_NUMBER, Batch, accumulator, number_variables


@accumulator("served_numbers", Moments, lambda task: task.numeric)
def _served_numbers(batch: Batch) -> Moments | None:
    """All predictions, labelled or not."""
    predictions = batch.rows.predicted.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
    return batch.moments(predictions[None], batch.served & batch.rows.answered)


@accumulator("numbers", Moments, lambda task: task.numeric)
def _numbers(batch: Batch) -> Moments | None:
    """Of the variables from PREDICTION to ABSOLUTE_OUTCOME."""
    rows = batch.labelled.rows
    return batch.labelled.moments(number_variables(rows.predicted, rows.outcome))
