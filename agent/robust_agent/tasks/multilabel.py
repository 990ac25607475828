"""Any number of labels, with a score for each."""

from robust_agent.tasks.base import Task, register


@register
class Multilabel(Task, frozen=True, tag="multilabel"):
    per_class = True
    headline = ("accuracy", "hamming_loss", "f1_micro", "f1_macro", "roc_auc_macro")
    watched = ("f1_micro",)
