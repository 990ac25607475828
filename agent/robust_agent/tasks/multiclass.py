"""One of several classes, with a score for each."""

from robust_agent.tasks.base import Task, register


@register
class Multiclass(Task, frozen=True, tag="multiclass"):
    exclusive = per_class = True
    headline = ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc_macro", "log_loss")
    watched = ("accuracy",)
