"""Every metric, with its interval, from a summary."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from robust_agent.core.estimates import Confusion, Estimate
from robust_agent.core.intervals import ALPHA, difference, z_score
from robust_agent.metrics.accumulators.totals import OUTCOME, Totals
from robust_agent.metrics.catalogue import metrics_for, per_class_metrics
from robust_agent.metrics.classification import Classified, to_estimate
from robust_agent.metrics.families.traffic import NO_PREDICTIONS, traffic_metrics
from robust_agent.metrics.labels import find_bias
from robust_agent.metrics.regression import regression_metrics
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task


@np.errstate(all="ignore")
def measure(
    task: Task,
    summary: Summary,
    *,
    names: Iterable[str] | None = None,
    alpha: float = ALPHA,
    reference: Summary | None = None,
) -> dict[str, Estimate]:
    """Naming the metrics saves the work for the others. The reference only supplies the output's range."""
    catalogue = metrics_for(task.kind)
    wanted = list(catalogue if names is None else names)
    sources = {catalogue[name].source for name in wanted}
    totals, z = totals_of(task, summary), z_score(alpha)
    found = traffic_metrics(totals, z, any_call=_any_call(summary)) if "traffic" in sources else {}
    if totals.numbers is not None and "numbers" in sources:
        width = output_width(task, reference) if "relative_max_error" in wanted else None
        found |= regression_metrics(totals.numbers, width, z)
    if totals.cells is not None and sources - {"traffic"}:
        classified = Classified(task, totals, z)
        if "classes" in sources:
            found |= classified.count_metrics()
        if "scores" in sources:
            found |= classified.score_metrics(micro=any(name.endswith("_micro") for name in wanted))
    missing = _missing(summary, totals)
    return {name: found.get(name, missing) for name in wanted}


@np.errstate(all="ignore")
def per_class(
    task: Task, summary: Summary, *, classes: Iterable[str] | None = None, alpha: float = ALPHA
) -> dict[str, dict[str, Estimate]]:
    """Class, then metric. Empty unless the task takes each class in turn."""
    names = per_class_metrics(task.kind)
    if not names:
        return {}
    totals = totals_of(task, summary)
    found = {}
    if totals.cells is not None:
        classified = Classified(task, totals, z_score(alpha))
        found = {
            n: b.T.tolist() for n, b in (classified.counts_by_class | classified.scores_by_class).items()
        }
    missing, wanted = _missing(summary, totals), set(task.classes if classes is None else classes)
    return {
        label: {name: to_estimate(name, found[name][place]) if name in found else missing for name in names}
        for place, label in enumerate(task.classes)
        if label in wanted
    }


def estimate_of(
    task: Task,
    summary: Summary,
    metric: str,
    of_class: str | None,
    alpha: float = ALPHA,
    reference: Summary | None = None,
) -> Estimate:
    """One metric, of the whole task or of one class."""
    if of_class is None:
        return measure(task, summary, names=[metric], alpha=alpha, reference=reference)[metric]
    return per_class(task, summary, classes=[of_class], alpha=alpha)[of_class][metric]


def change_between(now: Estimate, before: Estimate) -> Estimate:
    """The window minus the reference."""
    if before.reason and before.reason != now.reason:
        before = replace(before, reason=f"in the reference, {before.reason}")
    return difference(now, before)


def confusion(task: Task, summary: Summary) -> Confusion | None:
    """None unless an answer is one class."""
    totals = totals_of(task, summary)
    if not task.exclusive or totals.lacks(task, ["confusion"]):
        return None
    classes = len(task.classes)
    cells = totals.confusion
    counts = np.zeros(classes**2, np.int64 if cells is None or cells.weights is None else np.float64)
    if cells is not None:
        counts[cells.keys] = cells.counts
    return Confusion(list(task.classes), counts.reshape(classes, classes).tolist())


def label_bias(task: Task, summary: Summary) -> str | None:
    """Why the labels are plainly selective, with the cure."""
    bias = find_bias(task, summary)
    return None if bias is None else bias.reason


def _any_call(summary: Summary) -> bool:
    return bool(summary.answered or summary.failed)


def _missing(summary: Summary, totals: Totals) -> Estimate:
    if not summary.labelled:
        return Estimate(None, reason="no labels have arrived" if _any_call(summary) else NO_PREDICTIONS)
    if totals.coverage is None or not totals.coverage.rows[1]:
        return Estimate(None, reason="every labelled row has a weight of 0")
    return Estimate(
        None, reason="no labelled row has scores" if totals.served_scores else "no scores were logged"
    )


def output_width(task: Task, reference: Summary | None) -> float | None:
    if task.output_range:
        return task.output_range[1] - task.output_range[0]
    numbers = None if reference is None else totals_of(task, reference).numbers
    return None if numbers is None else float(numbers.high[OUTCOME] - numbers.low[OUTCOME])
