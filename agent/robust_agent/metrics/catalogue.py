"""The metrics that each task has."""

from functools import cache

from msgspec.structs import replace

from robust_agent.metrics.metric import METRICS, Direction, Metric
from robust_agent.tasks import TASKS, Task
from robust_agent.tasks.base import TaskKind

__all__ = ["Direction", "Metric"]

_AVERAGES = {"macro": "Mean over the classes.", "micro": "With the classes pooled."}

JUDGED_AS_OBSERVED = frozenset({"max_error", "relative_max_error"})


@cache
def metrics_for(kind: TaskKind) -> dict[str, Metric]:
    averaged = [
        replace(metric, name=f"{name}_{average}", explanation=f"{metric.explanation} {how}")
        for name, metric in per_class_metrics(kind).items()
        for average, how in _AVERAGES.items()
    ]
    found = [*(metric for metric in METRICS if metric.applies(TASKS[kind]())), *averaged]
    return {metric.name: metric for metric in sorted(found, key=lambda its: its.source == "traffic")}


@cache
def per_class_metrics(kind: TaskKind) -> dict[str, Metric]:
    """Each class is taken as the positive one, against the rest."""
    return {metric.name: metric for metric in METRICS if metric.of_class and TASKS[kind].per_class}


def described(task: Task, metric: str, of_class: str | None) -> Metric:
    return (metrics_for if of_class is None else per_class_metrics)(task.kind)[metric]


def headline(kind: TaskKind) -> tuple[str, ...]:
    return TASKS[kind].headline
