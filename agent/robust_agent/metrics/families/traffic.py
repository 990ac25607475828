"""The metrics that need no labels."""

import math

import numpy as np

from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.metrics.accumulators import latency
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.accumulators.totals import Batch, Totals, accumulator, only
from robust_agent.metrics.clustering import mean_effects, share_of_flags, typical_weight
from robust_agent.metrics.metric import Direction, Measuring, Metric, register
from robust_agent.tasks import Task

NO_PREDICTIONS = "there are no predictions"

_METRICS: list[tuple[str, str, Direction, str]] = [
    ("error_rate", "7.2", "lower", "Share of calls that failed."),
    ("latency_p95", "7.2", "lower", "Seconds within which 95% of calls were answered."),
    ("domain_coverage", "4.2", "higher", "Share of rows whose inputs lie in the declared domain."),
]
_NEEDS = {
    "error_rate": ("failures", "coverage"),
    "latency_p95": ("latencies", "log_latency"),
    "domain_coverage": ("in_domain",),
}


def _is_binary(task: Task) -> bool:
    return task.exclusive and not task.per_class


@accumulator("coverage", Counts)
def _coverage(batch: Batch) -> Counts:
    """The rows that are answered, labelled and censored."""
    rows, served = batch.rows, batch.served
    censored = served & (False if rows.censored is None else rows.censored)
    return batch.flags(np.array([served & rows.answered, rows.labelled, censored]))


@accumulator("failures", Moments)
def _failures(batch: Batch) -> Moments | None:
    failed = batch.rows.failed
    return batch.moments((np.zeros(len(batch.rows)) if failed is None else failed)[None], batch.served)


@accumulator("in_domain", Moments)
def _in_domain(batch: Batch) -> Moments | None:
    return None if batch.rows.in_domain is None else batch.moments(batch.rows.in_domain[None], batch.served)


@accumulator("served_positives", Moments, _is_binary)
def _positives(batch: Batch) -> Moments | None:
    rows = batch.rows
    return batch.moments((rows.predicted == batch.task.positive)[None], batch.served & rows.answered)


def _latencies(batch: Batch) -> tuple[Tally | None, Moments | None]:
    seconds = batch.rows.latency
    if seconds is None or not (timed := batch.served & ~np.isnan(seconds)).any():
        return None, None
    logs = latency.log_seconds(seconds)
    return latency.sketch(only(timed, logs), batch.weights_of(timed)), batch.moments(logs[None], timed)


accumulator("latencies", Tally)(lambda batch: batch.once(_latencies)[0])
accumulator("log_latency", Moments)(lambda batch: batch.once(_latencies)[1])


def _any_call(totals: Totals) -> bool:
    """A training set has rows, but none of them is a call that could have failed."""
    return bool(
        (totals.coverage and totals.coverage.rows[0]) or (totals.failures and totals.failures.high[0])
    )


def _family(measuring: Measuring) -> dict[str, Estimate]:
    totals, z = measuring.totals, measuring.z
    return {
        "error_rate": _share(totals.failures if _any_call(totals) else None, z, NO_PREDICTIONS),
        "latency_p95": _latency_p95(totals, z),
        "domain_coverage": _share(
            totals.in_domain, z, "no domain is declared" if totals.failures else NO_PREDICTIONS
        ),
    }


def _positive_rate(measuring: Measuring) -> dict[str, Estimate]:
    return {"positive_rate": _share(measuring.totals.served_positives, measuring.z, NO_PREDICTIONS)}


def _share(flags: Moments | None, z: float, undefined: str) -> Estimate:
    if flags is None:
        return Estimate(None, reason=undefined)
    value, low, high = share_of_flags(flags, 0, z)
    return finite_estimate(value, low, high, undefined)


def _latency_p95(totals: Totals, z: float) -> Estimate:
    """The interval is between two order statistics."""
    undefined = "no latencies were logged"
    if totals.latencies is None or totals.log_latency is None:
        return Estimate(None, reason=undefined)
    counts, logs = totals.latencies.by_key, totals.log_latency
    rank, weight = 19 * logs.total / 20, 1.0
    if counts.weighted:  # The slowest calls decide it, so it is their weights that count.
        slow = counts[counts.weights.cumsum() >= rank].sum()
        weight = typical_weight(slow.weights, slow.squares, logs.heaviest)
    effect = mean_effects(logs, z)[0] * weight
    reach = z * math.sqrt(0.95 * 0.05 * logs.total * effect)
    ranks = (rank, rank - reach - effect + weight, rank + reach + weight)
    value, low, high = (latency.at_rank(totals.latencies, at) for at in ranks)
    return finite_estimate(value, low, high, undefined, "too few calls for an interval")


for row in _METRICS:
    register(Metric(*row, "traffic", lambda task: True, _NEEDS[row[0]], _family))
register(
    Metric(
        "positive_rate",
        "7.2",
        "neither",
        "Share of predictions that are positive.",
        "traffic",
        _is_binary,
        ("served_positives",),
        _positive_rate,
    )
)
