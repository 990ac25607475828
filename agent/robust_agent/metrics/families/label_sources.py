"""No metric, but what tells whether labels can be trusted: how they come about."""

import numpy as np

from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Batch, accumulator, class_flags
from robust_agent.metrics.metric import classifies


@accumulator("presumed_errors", Counts, classifies)
def _presumed_errors(batch: Batch) -> Counts | None:
    """The false positives, then the false negatives, that rest on the default outcome alone. By column."""
    flags = batch.rows.presumed_wrong
    if flags is None or not (chosen := batch.rows.labelled & (flags > 0)).any():
        return None
    some = batch.where(chosen)
    called, actual = (class_flags(batch.task, its) for its in (some.rows.predicted, some.rows.outcome))
    return Counts(np.stack([some.flags(wrong).powers for wrong in (called & ~actual, actual & ~called)], 1))


@accumulator("served_sharing", Counts)
def _served_sharing(batch: Batch) -> Counts | None:
    """The rows that share their outcome with others, as successive forecasts do."""
    flags = batch.rows.shares_outcome
    return None if flags is None else batch.flags((batch.served & (flags > 0))[None])
