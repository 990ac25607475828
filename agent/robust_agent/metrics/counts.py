"""The metrics of a two-by-two table, as plain functions of counts.

Counts may be fractional, weighted or arrays. An undefined result is NaN or infinite.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from robust_agent.core.intervals import Numbers

Formula: TypeAlias = Callable[[Numbers, Numbers, Numbers, Numbers], Numbers]

SHARES = {
    # Which of TP, FP, FN and TN are above the line, and which below it.
    "prevalence": ((1, 0, 1, 0), (1, 1, 1, 1)),
    "recall": ((1, 0, 0, 0), (1, 0, 1, 0)),
    "specificity": ((0, 0, 0, 1), (0, 1, 0, 1)),
    "accuracy": ((1, 0, 0, 1), (1, 1, 1, 1)),
    "false_negative_rate": ((0, 0, 1, 0), (1, 0, 1, 0)),
    "false_positive_rate": ((0, 1, 0, 0), (0, 1, 0, 1)),
    "precision": ((1, 0, 0, 0), (1, 1, 0, 0)),
    "negative_predictive_value": ((0, 0, 0, 1), (0, 0, 1, 1)),
    "false_discovery_rate": ((0, 1, 0, 0), (1, 1, 0, 0)),
    "false_omission_rate": ((0, 0, 1, 0), (0, 0, 1, 1)),
    "jaccard": ((1, 0, 0, 0), (1, 1, 1, 0)),
}


def _share(name: str) -> Formula:
    def formula(*cells: Numbers) -> Numbers:
        above, below = (
            sum(cell for cell, used in zip(cells, side, strict=True) if used) for side in SHARES[name]
        )
        return np.divide(above, below)

    return formula


def f1_from_jaccard(jaccard: Numbers) -> Numbers:
    return 2 * jaccard / (1 + jaccard)


def _mcc(tp: Numbers, fp: Numbers, fn: Numbers, tn: Numbers) -> Numbers:
    return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))


def _cohen_kappa(tp: Numbers, fp: Numbers, fn: Numbers, tn: Numbers) -> Numbers:
    return np.divide(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


def _confusion_entropy(tp: Numbers, fp: Numbers, fn: Numbers, tn: Numbers) -> Numbers:
    """Wei and others, 2010."""
    touching = (2 * tp + fp + fn) * (2 * tn + fp + fn)
    bits = sum(
        np.where(errors > 0, errors * np.log2(np.divide(touching, errors**2)), 0) for errors in (fp, fn)
    )
    return bits / (2 * (tp + fp + fn + tn))


COMPOSITES: dict[str, Formula] = {
    "positive_likelihood_ratio": lambda tp, fp, fn, tn: np.divide(tp * (fp + tn), fp * (tp + fn)),
    "negative_likelihood_ratio": lambda tp, fp, fn, tn: np.divide(fn * (fp + tn), tn * (tp + fn)),
    "diagnostic_odds_ratio": lambda tp, fp, fn, tn: np.divide(tp * tn, fp * fn),
    "lift": lambda tp, fp, fn, tn: np.divide(tp * (tp + fp + fn + tn), (tp + fp) * (tp + fn)),
    "balanced_accuracy": lambda tp, fp, fn, tn: (np.divide(tp, tp + fn) + np.divide(tn, tn + fp)) / 2,
    "mcc": _mcc,
    "cohen_kappa": _cohen_kappa,
    "confusion_entropy": _confusion_entropy,
}

FORMULAS: dict[str, Formula] = {
    **{name: _share(name) for name in SHARES if name != "jaccard"},
    "f1": lambda *cells: f1_from_jaccard(_share("jaccard")(*cells)),
    **COMPOSITES,
}

OF_THE_POSITIVE = frozenset(
    ("prevalence", "recall", "false_negative_rate", "precision", "false_discovery_rate", "f1", "lift")
)
"""Those that give no credit for a true negative."""

_NO_POSITIVES, _NO_NEGATIVES = "no outcome is positive", "no outcome is negative"
_NEVER_CALLED, _ALWAYS_CALLED = "no labelled prediction is positive", "no labelled prediction is negative"
ONE_CLASS = "the labels hold only one class"

UNDEFINED = {
    "recall": _NO_POSITIVES,
    "false_negative_rate": _NO_POSITIVES,
    "average_precision": _NO_POSITIVES,
    "specificity": _NO_NEGATIVES,
    "false_positive_rate": _NO_NEGATIVES,
    "precision": _NEVER_CALLED,
    "false_discovery_rate": _NEVER_CALLED,
    "negative_predictive_value": _ALWAYS_CALLED,
    "false_omission_rate": _ALWAYS_CALLED,
    "f1": "no outcome and no labelled prediction is positive",
    "positive_likelihood_ratio": "it needs a positive outcome and a false positive",
    "negative_likelihood_ratio": "it needs a positive outcome and a true negative",
    "diagnostic_odds_ratio": "it needs a false positive and a false negative",
    "lift": "it needs a positive outcome and a positive prediction",
    "mcc": "the outcomes or the predictions hold only one class",
    "cohen_kappa": "outcomes and predictions all hold the same class",
}
"""Why a metric has no value, where the reason is not ONE_CLASS."""


def value_range(name: str) -> tuple[float, float]:
    if name in ("mcc", "cohen_kappa"):
        return -1, 1
    if name == "confusion_entropy":
        return 0, 1.062  # with two classes it peaks at 2 / (e ln 2)
    return (0, np.inf) if name.endswith(("_ratio", "lift", "hinge_loss", "log_loss")) else (0, 1)
