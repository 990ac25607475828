"""One of two classes, with a score for the positive one."""

from robust_agent.tasks.base import register
from robust_agent.tasks.classifier import OneClass


@register
class Binary(OneClass, frozen=True, tag="binary"):
    score_label = ""
    headline = ("accuracy", "precision", "recall", "f1", "roc_auc")
    watched = ("accuracy", "f1")
