"""What must hold for the metrics that a model defines."""

import re
from typing import Literal

import polars as pl
from msgspec.structs import replace

from robust_agent.config.document import Place, check_distinct
from robust_agent.config.goals import find_metric
from robust_agent.config.schema import Model
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import UserError
from robust_agent.metrics.catalogue import JUDGED_AS_OBSERVED, metrics_for
from robust_agent.tasks.own import Column, OwnMetric
from robust_agent.values.spelling import fold

MOST_METRICS = 50
_TEXT_FIELDS = ("id", "version", "outcome_id", "unit", "error")
_FORMS = re.compile("(?:(?:segment|version|class|audit)_)?(.+?)(?:_reference|_estimated)?(?:_low|_high)?$")
"""Of the gauges of one metric."""
OTHER_GAUGES = re.compile(
    "(goal|trial|benchmark|drift|job|database|notify|backlog|kserve|proof)_.*|.*_(total|info|timestamp_seconds)"
    "|(window|segment|version)_(predictions|labelled|shadow)|(feature|output)_(distance|shifted|fault_ratio)"
    "|audit_(rows|reviewer_kappa)|(unmatched|outside)_outcomes|(interval|outcome_wait|run_duration)_seconds"
    "|silent|unwatched|estimate_withdrawn|label_coverage_ratio|labels_selective|omitted_subjects"
    "|incidents_open|rejected_records|reload_failed|results_current|superseded_models|.*_nominal"
)


def checked_metrics(model: Model, place: Place) -> tuple[OwnMetric, ...]:
    if len(model.metrics) > MOST_METRICS:
        raise place.error(f"a model has at most {MOST_METRICS} metrics of its own")
    check_distinct([own.name for own in model.metrics], place)
    plain = replace(model, metrics=())
    for index, own in enumerate(model.metrics):
        others = {*metrics_for(plain.as_task()), *(its.name for its in model.metrics if its is not own)}
        _check_name(own.name, others, place / index / "name")
    return tuple(_checked(own, plain, place / index) for index, own in enumerate(model.metrics))


def _check_name(name: str, others: set[str], place: Place) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise place.error("is a letter and up to 63 letters, digits and `_`, since it names a gauge")
    if name in others:
        raise place.error(f"{quoted(name)} is a built-in metric; choose another name")
    if OTHER_GAUGES.fullmatch(name) or _FORMS.sub(r"\1", name, count=1) in others:
        raise place.error(f"robust_{name} could be taken for another gauge; choose another name")


def _checked(own: OwnMetric, model: Model, place: Place) -> OwnMetric:
    if sum(its is not None for its in (own.mean, own.measurement, own.metric)) != 1:
        raise place.error("a metric takes one of `mean`, `measurement` and `metric`")
    for key in ("mean", "measurement", "weight_by"):
        if (text := getattr(own, key)) is not None and not text.strip():
            raise (place / key).error("is empty")
    for key, column in (("mean", own.values), ("weight_by", own.weights)):
        if column and not column.measured:
            _check_expression(column, model, place / key)
    if own.measurement and own.needs_outcome:
        raise (place / "weight_by").error(
            "cannot name `outcome` for a measurement, which may come without one"
        )
    if own.metric is None:
        return replace(own, better=own.better or _implied_side(own.name, model))
    metric = find_metric(own.metric, model, place / "metric")
    if own.weight_by is None:
        raise place.error("`metric` needs `weight_by`: the input that says how much each row matters")
    if metric.name in JUDGED_AS_OBSERVED or (metric.source == "traffic" and own.needs_outcome):
        raise (place / "weight_by").error(f"cannot bear on {metric.name}")
    if own.better not in (None, metric.direction):
        raise (place / "better").error(f"follows from {metric.name}; leave it out")
    return own


def _check_expression(column: Column, model: Model, place: Place) -> None:
    task = model.as_task()
    texts = {*_TEXT_FIELDS, *(() if task.numeric else ("prediction", "outcome"))}
    try:
        expression = column.expression
    except UserError as error:
        raise place.error(str(error)) from None
    if not expression.names:
        raise place.error("names no field or input, so it is the same for every row")
    inputs = {fold(name) for name in column.names} - {"prediction", "outcome"}
    dtypes, failures = [], []
    for guess in (texts, texts | inputs, ()):  # Only the rows will tell what an input holds.
        try:
            dtypes.append(expression.dtype(guess))
        except UserError as error:
            failures.append(error)
    numbered = all(re.fullmatch(r"-?[\d.]+|true|false", fold(name)) for name in model.classes)
    if not dtypes:
        raise place.error(str(failures[0]))
    if not any(its.is_numeric() or its == pl.Boolean for its in dtypes[: None if numbered else 1]):
        raise place.error("must give a number, or true or false")
    answers = (*model.classes, *model.outcomes.out_of_scope)
    for name, text in expression.texts if task.exclusive else ():
        if fold(name) in ("prediction", "outcome") and text not in answers:
            raise place.error(f"{quoted(text)} is not one of the classes; {nearest(text, answers)}")


def _implied_side(name: str, model: Model) -> Literal["higher", "lower"]:
    """What is only ever held below a limit is a cost."""
    limits = [goal for goal in model.goals if goal.metric == name and (goal.min, goal.max) != (None, None)]
    return "lower" if limits and all(goal.min is None for goal in limits) else "higher"
