"""The names that a model gives to fields and inputs."""

from robust_agent.config.schema import Model
from robust_agent.values.columns import RECORD_FIELDS


def record_fields(model: Model) -> tuple[str, ...]:
    return *RECORD_FIELDS, *model.as_task().score_fields(model)


def named_inputs(model: Model) -> tuple[str, ...]:
    """Every input that the configuration mentions."""
    monitored = model.features.names if model.features else ()
    sliced = (goal.each for goal in model.goals if goal.each)
    return tuple(dict.fromkeys((*monitored, *model.segments, *model.domain, *sliced)))
