"""Grades in their order, such as low, medium and high: a near miss is a smaller loss than a far one."""

import statistics

import numpy as np

from robust_agent.core.arrays import Rows
from robust_agent.tasks.base import Signal, Standing, register
from robust_agent.tasks.multiclass import Multiclass


@register
class Ordinal(Multiclass, frozen=True, tag="ordinal"):
    slack: int = 0
    """A setting of its own: how many grades off a prediction may be at no loss."""

    guess_rank = 9  # last: a sample does not show that classes have an order

    def loss_signal(self, rows: Rows) -> Signal:
        off = np.maximum(np.abs(rows.predicted - rows.outcome) - self.slack, 0)
        return Signal(np.where(rows.labelled, off, np.nan), label="grades off")

    def consensus(self, answers: list[str]) -> Standing:
        return Standing(self.classes[statistics.median_low(map(self.classes.index, answers))])
