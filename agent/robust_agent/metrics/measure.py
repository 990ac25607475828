"""Every metric, with its interval, from a summary."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from msgspec.structs import replace

from robust_agent.core.estimates import Confusion, Estimate
from robust_agent.core.intervals import ALPHA, difference, z_score
from robust_agent.metrics.accumulators.totals import Totals, accumulators_for
from robust_agent.metrics.catalogue import metrics_for, per_class_metrics
from robust_agent.metrics.classification import Classified, to_estimate
from robust_agent.metrics.families.traffic import NO_PREDICTIONS
from robust_agent.metrics.labels.bias import NEEDED
from robust_agent.metrics.metric import Measuring, Metric
from robust_agent.metrics.outside import as_if_right, either_way
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task
from robust_agent.tasks.classifier import NO_CLASS

LACKING = Estimate(
    None, reason="some days were summarised before this metric was added, and their rows have expired"
)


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
    catalogue, totals = metrics_for(task), totals_of(task, summary)
    wanted = {name: catalogue[name] for name in (catalogue if names is None else names)}
    found = _lacking(task, totals, wanted)
    possible = {name: metric for name, metric in wanted.items() if name not in found}
    measuring = Measuring(
        task, totals, z_score(alpha), possible, partial(totals_of, task, reference or Summary())
    )
    families = {family: family(measuring) for family in {metric.family for metric in possible.values()}}
    found |= {
        name: families[its.family][name] for name, its in possible.items() if name in families[its.family]
    }
    missing = _missing(summary, totals)
    found = {name: found.get(name, missing) for name in wanted}
    if right := as_if_right(summary, totals):
        return either_way(found, measure(task, right, names=wanted, alpha=alpha, reference=reference))
    return found


def _lacking(task: Task, totals: Totals, metrics: dict[str, Metric]) -> dict[str, Estimate]:
    if not totals.lacks(task, (its.name for its in accumulators_for(task))):
        return {}
    needs = {name: its.needs + (() if its.source == "traffic" else NEEDED) for name, its in metrics.items()}
    return {name: LACKING for name in metrics if totals.lacks(task, needs[name])}


@np.errstate(all="ignore")
def per_class(
    task: Task, summary: Summary, *, classes: Iterable[str] | None = None, alpha: float = ALPHA
) -> dict[str, dict[str, Estimate]]:
    """Class, then metric. Empty unless the task takes each class in turn."""
    names = per_class_metrics(task)
    if not names:
        return {}
    totals = totals_of(task, summary)
    found, lacking = {}, _lacking(task, totals, names)
    if totals.cells is not None:
        classified = Classified(task, totals, z_score(alpha))
        found = {
            n: b.T.tolist() for n, b in (classified.counts_by_class | classified.scores_by_class).items()
        }
    missing, wanted = _missing(summary, totals), set(task.classes if classes is None else classes)
    by_class = {
        label: {name: to_estimate(name, found[name][place]) if name in found else missing for name in names}
        | lacking
        for place, label in enumerate(task.classes)
        if label in wanted
    }
    if right := as_if_right(summary, totals):
        if_right = per_class(task, right, classes=wanted, alpha=alpha)
        return {label: either_way(its, if_right[label]) for label, its in by_class.items()}
    return by_class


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
    names = [*task.classes, NO_CLASS] if cells and cells.keys[-1] >= classes**2 else list(task.classes)
    counts = np.zeros((len(names),) * 2, np.int64 if cells is None or cells.weights is None else np.float64)
    if cells is not None:
        counts[np.divmod(cells.keys.astype(np.int64), classes)] = cells.counts
    return Confusion(names, counts.tolist())


def _missing(summary: Summary, totals: Totals) -> Estimate:
    if not summary.labelled:
        return Estimate(
            None, reason="no labels have arrived" if summary.answered or summary.failed else NO_PREDICTIONS
        )
    if totals.coverage is None or not totals.coverage.rows[1]:
        return Estimate(None, reason="every labelled row has a weight of 0")
    return Estimate(
        None, reason="no labelled row has scores" if totals.served_scores else "no scores were logged"
    )
