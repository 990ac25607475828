"""One of two classes, with a score for the positive one."""

from robust_agent.tasks.base import Task, register


@register
class Binary(Task, frozen=True, tag="binary"):
    exclusive = True
    headline = ("accuracy", "precision", "recall", "f1", "roc_auc")
    watched = ("accuracy", "f1")
