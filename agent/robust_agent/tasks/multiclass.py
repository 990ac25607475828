"""One of several classes, with a score for each."""

from robust_agent.tasks.base import register
from robust_agent.tasks.classifier import OneClass


@register
class Multiclass(OneClass, frozen=True, tag="multiclass"):
    per_class = True
    headline = ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc_macro", "log_loss")
    watched = ("accuracy",)
