"""The names that a model gives to fields and inputs."""

from robust_agent.config.schema import Model


def class_score_fields(model: Model) -> tuple[str, ...]:
    """`score_<class>` for each class, in the tasks that score every class."""
    return tuple(f"score_{name}" for name in model.classes) if scores_each_class(model) else ()


def scores_each_class(model: Model) -> bool:
    return model.task in ("multiclass", "multilabel")


def has_one_score(model: Model) -> bool:
    return model.task == "binary" or model.scores == "confidence"


def named_inputs(model: Model) -> tuple[str, ...]:
    """Every input that the configuration mentions."""
    monitored = model.features.names if model.features else ()
    sliced = (goal.each for goal in model.goals if goal.each)
    return tuple(dict.fromkeys((*monitored, *model.segments, *model.domain, *sliced)))
