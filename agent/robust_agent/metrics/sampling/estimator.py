"""A weighted sample as evidence for the judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from robust_agent.core.arrays import Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA
from robust_agent.metrics.judge import Evidence
from robust_agent.metrics.sampling.weighted import Weighted
from robust_agent.metrics.sampling.weighted_measure import measure_weighted
from robust_agent.metrics.summary import Summary, summarise
from robust_agent.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Sampled(Evidence):
    readings: Sequence[tuple[Rows, Weighted]]
    """Without the tied rows; then, if there are any, with all broken for the model, and all against it."""

    @classmethod
    def of(
        cls, task: Task, readings: Sequence[tuple[Rows, Weighted]], reference: Summary | None
    ) -> "Sampled":
        return cls(task, summarise(task, readings[0][0]), reference, complete=False, readings=readings)

    def estimate(self, metric: str, of_class: str | None = None, alpha: float = ALPHA) -> Estimate:
        return self.measure([metric], of_class, alpha)[metric]

    def measure(
        self, names: list[str], of_class: str | None = None, alpha: float = ALPHA
    ) -> dict[str, Estimate]:
        first, *others = (
            measure_weighted(
                self.task, *reading, names, of_class=of_class, alpha=alpha, reference=self.reference
            )
            for reading in self.readings
        )
        return {name: _spanning(first[name], [other[name] for other in others]) for name in names}


def _spanning(estimate: Estimate, others: list[Estimate]) -> Estimate:
    """Ties are the hard cases, so the interval must hold whichever way they are broken."""
    lows = [found.low for found in (estimate, *others) if found.low is not None]
    highs = [found.high for found in (estimate, *others) if found.high is not None]
    return estimate if estimate.low is None else replace(estimate, low=min(lows), high=max(highs))
