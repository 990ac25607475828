"""What must hold for a goal to be judged."""

import re

from msgspec.structs import replace

from robust_agent.config.document import Place, check_distinct
from robust_agent.config.domain import may_have_a_domain
from robust_agent.config.features import check_sliceable
from robust_agent.config.rules import check_order, check_positive, declared_class
from robust_agent.config.schema import LIMITS, Goal, Model
from robust_agent.config.source import nearest, quoted
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, Metric, metrics_for, per_class_metrics

_OTHER_NAMES = {
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "pr_auc": "average_precision",
    "sensitivity": "recall",
    "tpr": "recall",
    "fpr": "false_positive_rate",
    "fnr": "false_negative_rate",
    "ppv": "precision",
    "npv": "negative_predictive_value",
    "ece": "calibration_error",
    "f1_score": "f1",
    "mse": "rmse",
}
_NEEDS_SETTING = {
    "pinball_loss": "`quantiles`",
    "interval_coverage": "two or more `quantiles`",
    "relative_mae": "a `baseline`",
}
_UNBOUNDED = ("ratio", "lift", "loss", "entropy", "brier", "latency")


def checked_goals(model: Model, place: Place) -> tuple[Goal, ...]:
    check_distinct([goal.name for goal in model.goals], place)
    return tuple(_checked(goal, model, place / index) for index, goal in enumerate(model.goals))


def find_metric(name: str, model: Model, place: Place, *, of_one_class: bool = False) -> Metric:
    per_class = per_class_metrics(model.as_task())
    metrics = per_class if of_one_class else metrics_for(model.as_task())
    if name in metrics:
        return metrics[name]
    meant = _OTHER_NAMES.get(name.lower(), name)
    if re.fullmatch(r"top_?(k|\d+)_accuracy", meant.lower()) and model.task == "multiclass":
        hint = "use top_k_accuracy, and give the model its `k`"
    elif meant in per_class and meant not in metrics:
        hint = f"use {meant}_macro or {meant}_micro, or use {meant} with a `class`"
    elif meant in _NEEDS_SETTING and model.as_task().numeric:
        hint = f"it needs {_NEEDS_SETTING[meant]}"
    else:
        hint = nearest(meant, metrics)
    subject = "one class" if of_one_class else f"a {model.task} task"
    raise place.error(f"{quoted(name)} is not a metric of {subject}; {hint}")


def _checked(goal: Goal, model: Model, place: Place) -> Goal:
    if goal.of_class is not None:
        if not per_class_metrics(model.as_task()):
            raise (place / "class").error(f"does not apply to a {model.task} task")
        goal = replace(goal, of_class=declared_class(goal.of_class, model.classes, place / "class"))
    metric = find_metric(goal.metric, model, place / "metric", of_one_class=goal.of_class is not None)
    if metric.name == "domain_coverage" and not may_have_a_domain(model):
        raise (place / "metric").error("needs the model to declare a `domain`, or to have a vector input")
    _check_shape(goal, find_metric(metric.plain_name, model, place) if metric.own else metric, place)
    check_positive(goal.window, place / "window")
    if goal.each is not None:
        check_sliceable(goal.each, model.features, place / "each")
    return goal


def _check_shape(goal: Goal, metric: Metric, place: Place) -> None:
    bounded = goal.min is not None or goal.max is not None
    if bounded + (goal.max_drop is not None) + (goal.max_gap is not None) != 1:
        raise place.error("a goal takes `min`, `max`, both of them, or else `max_drop` or `max_gap`")
    if goal.max_gap is not None:
        _check_gap(goal.max_gap, goal, place / "max_gap")
    check_order(goal.min, goal.max, place)
    if goal.max_drop is not None and goal.max_drop < 0:
        raise (place / "max_drop").error("cannot be negative: it is how much worse the metric may get")
    if goal.max_drop is not None and metric.direction == "neither":
        raise (place / "max_drop").error(f"{metric.name} is neither better high nor low; use min or max")
    for key, value in ((key, getattr(goal, key)) for key in LIMITS):
        if value is not None and value > 1 and _is_at_most_one(metric):
            raise (place / key).error(f"{metric.name} is at most 1; for {value:g}% write {value / 100:g}")


def _check_gap(limit: float, goal: Goal, place: Place) -> None:
    if goal.each is None:
        raise place.error("needs `each`: the input, or the inputs, whose values are compared")
    if limit <= 0:
        raise place.error("must be above 0: no rows can show that two groups are exactly alike")
    if goal.metric in JUDGED_AS_OBSERVED:
        raise place.error(f"{goal.metric} grows with a group's size, so equal groups differ; use `max`")


def _is_at_most_one(metric: Metric) -> bool:
    if metric.own:
        return bool(metric.own.values and metric.own.values.span == (0, 1))
    if metric.source == "numbers":
        return metric.is_share or metric.name in ("pearson", "r2")
    return metric.name == "hamming_loss" or not set(metric.name.split("_")).intersection(_UNBOUNDED)
