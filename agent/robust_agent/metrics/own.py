"""The metrics that a configuration defines: means of the rows' own columns, and ours under other weights."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.totals import Totals, mean_of, weighed_by
from robust_agent.metrics.means import mean_estimate, one_row_dominates
from robust_agent.metrics.metric import Measuring, Metric
from robust_agent.tasks import Task
from robust_agent.tasks.own import Column, OwnMetric

_CLAUSE = "5.2.4"


def own_metrics(task: Task, built_in: Mapping[str, Metric]) -> Iterator[Metric]:
    for own in task.own or ():
        yield _mean(own, own.values) if own.values else _reweighed(own, built_in[str(own.metric)])


def _mean(own: OwnMetric, values: Column) -> Metric:
    labelled = any(column.needs_outcome for column in own.columns)
    state = mean_of(values.tag, labelled=labelled)
    state = weighed_by(state, own.weights.tag) if own.weights else state
    left_out = "that lack the measurement" if values.measured else "for which it has no value"
    left_out += f", or whose {own.weight_by} is not above 0" if own.weights else ""

    def family(measuring: Measuring) -> dict[str, Estimate]:
        totals = measuring.totals
        rows = int(totals.coverage.rows[int(labelled)]) if totals.coverage else 0
        found = mean_estimate(getattr(totals, state), rows, left_out, measuring.z)
        return {own.name: found} if found else {}

    def dominated(totals: Totals) -> bool:
        return one_row_dominates(getattr(totals, state))

    subject = f"the measurement {values.text}" if values.measured else " ".join(values.text.split())
    return Metric(
        own.name,
        _CLAUSE,
        own.better or "higher",
        f"Mean of {subject}{f', weighted by {own.weight_by}' if own.weights else ''}.",
        "numbers" if labelled else "traffic",
        lambda task: True,
        (state,),
        family,
        dominated=dominated,
        own=own,
    )


def _reweighed(own: OwnMetric, base: Metric) -> Metric:
    assert own.weights is not None
    tag = own.weights.tag

    def family(measuring: Measuring) -> dict[str, Estimate]:
        under = partial(Totals.weighed_by, tag=tag)
        weighed = measuring._replace(
            totals=under(measuring.totals),
            wanted={base.name: base},
            reference=lambda: under(measuring.reference()),
        )
        found = base.family(weighed).get(base.name)
        return {own.name: found} if found else {}

    return replace(
        base,
        name=own.name,
        explanation=f"{base.name}, with each row weighing its {own.weight_by}. {base.explanation}",
        needs=tuple(weighed_by(name, tag) for name in dict.fromkeys(["coverage", *base.needs])),
        family=family,
        terms=None,
        dominated=lambda totals: base.dominated(totals.weighed_by(tag)),
        of_class=False,
        own=own,
    )
