"""Every metric that needs labels, with its interval, from a weighted sample."""

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Rows
from robust_agent.core.estimates import Estimate
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators.moments import GROUPS, moments_of
from robust_agent.metrics.accumulators.totals import ABSOLUTE_ERROR, ERROR, number_variables
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, described, metrics_for
from robust_agent.metrics.classification import to_estimate
from robust_agent.metrics.measure import output_width
from robust_agent.metrics.regression import regression_metrics
from robust_agent.metrics.sampling.weighted import Weighted
from robust_agent.metrics.sampling.weighted_counts import by_class, count_metrics
from robust_agent.metrics.sampling.weighted_scores import Scored
from robust_agent.metrics.summary import Summary
from robust_agent.tasks import Task

NO_ANSWERS = Estimate(None, reason="no audited row has an answer yet")


def labelled_metrics(task: Task) -> list[str]:
    return [name for name, metric in metrics_for(task.kind).items() if metric.source != "traffic"]


@np.errstate(all="ignore")
def measure_weighted(
    task: Task,
    rows: Rows,
    sample: Weighted,
    names: list[str],
    *,
    of_class: str | None = None,
    alpha: float = ALPHA,
    reference: Summary | None = None,
) -> dict[str, Estimate]:
    """`rows` are those inside the sample, all labelled. The reference only supplies the output's range."""
    if not len(rows):
        return dict.fromkeys(names, NO_ANSWERS)
    z = z_score(alpha)
    if task.kind == "regression":
        found = _regression(rows, sample, z, output_width(task, reference))
        return {name: found[name] for name in names}
    of_counts = [name for name in names if described(task, name, of_class).source == "classes"]
    scored = len(of_counts) < len(names) and rows.scores is not None and not np.isnan(rows.scores).any()
    if of_class is None:
        found = count_metrics(task, rows, sample, z, of_counts) if of_counts else {}
        found |= Scored(task, rows, sample, z).metrics() if scored else {}
    else:
        column = task.classes.index(of_class)
        bounded = {n: b[:, column] for n, b in by_class(task, rows, sample, z, of_counts).metrics.items()}
        bounded |= Scored(task, rows, sample, z).of_class(column) if scored else {}
        found = {name: to_estimate(name, bounds) for name, bounds in bounded.items()}
    unscored = "no scores were logged" if rows.scores is None else "some audited rows have no scores"
    return {name: found.get(name, Estimate(None, reason=unscored)) for name in names}


def _regression(rows: Rows, sample: Weighted, z: float, width: float | None) -> dict[str, Estimate]:
    values = number_variables(rows.predicted, rows.outcome)
    plain = moments_of(values, np.full(len(rows), GROUPS))
    assert plain is not None
    values = values / plain.scale[:, None]
    weight = max(map(sample.effective_weight, (values[ERROR], values[ABSOLUTE_ERROR])))
    count = max(round(sample.weights.sum() / weight), 1)
    weights = sample.weights * count / sample.weights.sum()
    mean = np.where(plain.low == plain.high, plain.mean, values @ weights / count)
    deviations = values - mean[:, None]
    second, third, fourth = (
        deviations * weights @ deviations.T,
        deviations**3 @ weights,
        deviations**4 @ weights,
    )
    moments = replace(plain, count=count, mean=mean, second=second, third=third, fourth=fourth)
    found = regression_metrics(moments, width, z)
    note = "among the audited rows; the others may hold a larger one"
    return found | {name: replace(found[name], note=note) for name in JUDGED_AS_OBSERVED}
