"""What must hold for the metrics that a model defines."""

import re

from msgspec.structs import replace

from robust_agent.config.document import Place, check_distinct
from robust_agent.config.goals import find_metric
from robust_agent.config.schema import Model
from robust_agent.config.source import quoted
from robust_agent.core.errors import UserError
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.tasks.own import OwnMetric

MOST_METRICS = 50


def checked_metrics(model: Model, place: Place) -> tuple[OwnMetric, ...]:
    if len(model.metrics) > MOST_METRICS:
        raise place.error(f"a model has at most {MOST_METRICS} metrics of its own")
    check_distinct([own.name for own in model.metrics], place)
    plain = replace(model, metrics=())
    return tuple(_checked(own, plain, place / index) for index, own in enumerate(model.metrics))


def _checked(own: OwnMetric, model: Model, place: Place) -> OwnMetric:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", own.name):
        raise (place / "name").error("is up to 64 small letters, digits and `_`, since it names a gauge")
    if own.name in metrics_for(model.as_task()):
        raise (place / "name").error(f"{quoted(own.name)} is a built-in metric; choose another name")
    if sum(its is not None for its in (own.mean, own.measurement, own.metric)) != 1:
        raise place.error("a metric takes one of `mean`, `measurement` and `metric`")
    if own.metric is not None:
        find_metric(own.metric, model, place / "metric")
        if own.weight_by is None:
            raise place.error("`metric` needs `weight_by`: the input that says how much each row matters")
    for key, column in (("mean" if own.mean else "measurement", own.values), ("weight_by", own.weights)):
        try:
            _ = column and column.expression
        except UserError as error:
            raise (place / key).error(str(error)) from None
    return own
