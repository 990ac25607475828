"""The metrics that each model has, by its task and that task's settings."""

from functools import lru_cache

from msgspec.structs import replace

from robust_agent.metrics.accumulators.totals import NAMED_BY_TASK, named
from robust_agent.metrics.metric import METRICS, Direction, Metric
from robust_agent.metrics.own import own_metrics
from robust_agent.tasks import Task

__all__ = ["Direction", "Metric"]

_AVERAGES = {"macro": "Mean over the classes.", "micro": "With the classes pooled."}

JUDGED_AS_OBSERVED = frozenset({"max_error", "relative_max_error"})


@lru_cache(maxsize=1024)
def metrics_for(task: Task) -> dict[str, Metric]:
    averaged = [
        replace(metric, name=f"{name}_{average}", explanation=f"{metric.explanation} {how}")
        for name, metric in per_class_metrics(task).items()
        for average, how in _AVERAGES.items()
    ]
    found = [*(metric for metric in METRICS if metric.applies(task)), *averaged]
    found = [replace(its, needs=tuple(named(name).under(task).name for name in its.needs)) for its in found]
    found += own_metrics(task, {metric.name: metric for metric in found})
    return {metric.name: metric for metric in sorted(found, key=lambda its: its.source == "traffic")}


@lru_cache(maxsize=1024)
def per_class_metrics(task: Task) -> dict[str, Metric]:
    """Each class is taken as the positive one, against the rest."""
    return {metric.name: metric for metric in METRICS if metric.of_class and task.per_class}


def described(task: Task, metric: str, of_class: str | None) -> Metric:
    return (metrics_for if of_class is None else per_class_metrics)(task)[metric]


@lru_cache(maxsize=1024)
def _own_accumulators(task: Task) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for its in metrics_for(task).values() if its.own for name in its.needs))


NAMED_BY_TASK.append(_own_accumulators)
