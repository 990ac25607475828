"""The metrics that need no labels."""

import math

from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import proportion
from robust_agent.metrics.accumulators.latency import at_rank
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.clustering import mean_effects

NO_PREDICTIONS = "there are no predictions"


def traffic_metrics(totals: Totals, z: float, *, any_call: bool) -> dict[str, Estimate]:
    """A training set has rows, but none of them is a call that could have failed."""
    return {
        "error_rate": mean_share(totals.failures if any_call else None, z, NO_PREDICTIONS),
        "latency_p95": _latency_p95(totals, z),
        "domain_coverage": mean_share(
            totals.in_domain, z, "no domain is declared" if totals.failures else NO_PREDICTIONS
        ),
    }


def mean_share(flags: Moments | None, z: float, undefined: str) -> Estimate:
    if flags is None:
        return Estimate(None, reason=undefined)
    share = round(flags.mean[0] * flags.count) / flags.count
    value, low, high = proportion(share, flags.count / mean_effects(flags, z)[0], z)
    return finite_estimate(value, low, high, undefined)


def _latency_p95(totals: Totals, z: float) -> Estimate:
    """The interval is between two order statistics."""
    undefined = "no latencies were logged"
    if totals.latencies is None or totals.log_latency is None:
        return Estimate(None, reason=undefined)
    rows = totals.log_latency.count
    effect = mean_effects(totals.log_latency, z)[0]
    reach = z * math.sqrt(0.95 * 0.05 * rows * effect)
    rank = 19 * rows / 20
    value, low, high = (
        at_rank(totals.latencies, at) for at in (rank, rank - reach - effect + 1, rank + reach + 1)
    )
    return finite_estimate(value, low, high, undefined, "too few calls for an interval")
