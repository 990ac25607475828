"""How near the top of a list the relevant items are. Each is a mean over the lists, at `k`."""

from functools import partial

import numpy as np

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Batch, accumulator
from robust_agent.metrics.clustering import share_of_flags
from robust_agent.metrics.means import TOO_LARGE, Means
from robust_agent.metrics.metric import Measuring, Metric, register
from robust_agent.tasks import Task
from robust_agent.tasks.lists import MEASURES
from robust_agent.tasks.ranking import Ranking

_EXPLANATIONS = {
    "ndcg": "Grades of the first k items, each over log2(rank + 1), as a share of the best possible.",
    "mrr": "One over the rank of the first relevant item, or 0 if none is among the first k.",
    "hit_rate": "Share of lists with a relevant item among the first k.",
    "precision": "Share of the first k places that hold a relevant item.",
    "recall": "Share of the relevant items that are among the first k.",
}


def ranks(task: Task) -> bool:
    return isinstance(task, Ranking)


def _measures(task: Task, rows: Rows) -> Floats:
    assert isinstance(task, Ranking)
    return task.measures(rows)


@accumulator("ranks", Moments, ranks)
def _ranks(batch: Batch) -> Moments | None:
    rows = batch.labelled.rows
    return batch.labelled.moments(_measures(batch.task, rows)) if len(rows) else None


def _family(measuring: Measuring) -> dict[str, Estimate]:
    if (moments := measuring.totals.ranks) is None:
        return {}
    means, found = Means(moments, measuring.z), {}
    for place, name in enumerate(MEASURES):
        if name in measuring.wanted:
            flags = name == "hit_rate"
            value, low, high = (
                share_of_flags(moments, place, measuring.z) if flags else means.of_shares(place)
            )
            found[name] = finite_estimate(value, low, high, TOO_LARGE)
    return found


def _terms(place: int, task: Task, rows: Rows) -> tuple[Floats, Floats]:
    return _measures(task, rows)[place], np.ones(len(rows))


for _place, _name in enumerate(MEASURES):
    _sums = partial(_terms, _place)
    register(
        Metric(
            _name,
            "5.2.3",
            "higher",
            _EXPLANATIONS[_name],
            "numbers",
            ranks,
            ("ranks",),
            _family,
            _sums,
            is_share=True,
        )
    )
