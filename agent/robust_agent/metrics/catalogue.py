"""Every metric's name, clause of ISO/IEC TR 24029-1, direction and explanation."""

from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from robust_agent.tasks import TASKS, Task
from robust_agent.tasks.base import TaskKind

Direction = Literal["higher", "lower", "zero", "neither"]
Source = Literal["classes", "scores", "numbers", "traffic"]


class Metric(Struct, frozen=True):
    name: str
    clause: str
    direction: Direction
    """Which way is better. `zero`: nearer to zero."""
    explanation: str
    source: Source
    """What it is computed from. Only `traffic` needs no labels."""


def classifies(task: Task) -> bool:
    return task.exclusive or task.per_class


def _metrics(source: Source, *rows: tuple[str, str, Direction, str]) -> dict[str, Metric]:
    return {row[0]: Metric(*row, source) for row in rows}


_TWO_CLASSES = _metrics(
    "classes",
    ("prevalence", "5.2.3", "neither", "Share of labelled rows that are truly positive."),
    ("accuracy", "5.2.3", "higher", "Share of predictions that are right."),
    ("balanced_accuracy", "5.2.3", "higher", "Mean of the recalls of the classes."),
    ("recall", "5.2.3", "higher", "Share of positives that the model finds."),
    ("specificity", "5.2.3", "higher", "Share of negatives that the model calls negative."),
    ("false_negative_rate", "5.2.3", "lower", "Share of positives that the model misses."),
    ("false_positive_rate", "5.2.3", "lower", "Share of negatives that the model calls positive."),
    ("precision", "5.2.3", "higher", "Share of positive predictions that are right."),
    ("negative_predictive_value", "5.2.3", "higher", "Share of negative predictions that are right."),
    ("false_discovery_rate", "5.2.3", "lower", "Share of positive predictions that are wrong."),
    ("false_omission_rate", "5.2.3", "lower", "Share of negative predictions that are wrong."),
    ("positive_likelihood_ratio", "5.2.3", "higher", "Recall over the false positive rate."),
    ("negative_likelihood_ratio", "5.2.3", "lower", "The false negative rate over specificity."),
    ("diagnostic_odds_ratio", "5.2.3", "higher", "The positive likelihood ratio over the negative one."),
    ("f1", "5.2.3", "higher", "Harmonic mean of precision and recall."),
    ("mcc", "5.2.3", "higher", "Matthews correlation of predictions with outcomes, from -1 to 1."),
    ("cohen_kappa", "5.2.4", "higher", "Agreement of predictions with outcomes beyond chance; 1 is perfect."),
    ("lift", "5.2.3", "higher", "Precision over prevalence."),
    ("confusion_entropy", "5.2.3", "lower", "How widely errors scatter over the confusion matrix."),
) | _metrics(
    "scores",
    ("roc_auc", "5.2.3", "higher", "Chance that a positive scores above a negative."),
    ("average_precision", "5.2.3", "higher", "Area under the precision-recall curve."),
    ("hinge_loss", "5.2.4", "lower", "Mean shortfall of the true class's log-odds from a margin of 1."),
    ("log_loss", "5.2.4", "lower", "Mean negative log of the probability given to the true class."),
    ("brier", "5.2.4", "lower", "Mean squared error of the probabilities."),
    ("calibration_error", "5.2.4", "lower", "Mean gap between score and observed frequency, in ten bins."),
)

_MULTICLASS = (
    *("accuracy", "balanced_accuracy", "mcc", "cohen_kappa", "confusion_entropy"),
    *("hinge_loss", "log_loss", "brier", "calibration_error"),
)

_MULTILABEL = _metrics(
    "classes",
    ("accuracy", "5.2.3", "higher", "Share of predictions that are right."),
    ("hamming_loss", "5.2.3", "lower", "Share of single labels that are wrong."),
)

_REGRESSION = _metrics(
    "numbers",
    ("rmse", "5.2.2", "lower", "Root of the mean squared error."),
    ("mae", "5.2.2", "lower", "Mean absolute error."),
    ("wape", "5.2.2", "lower", "Sum of absolute errors over the sum of absolute outcomes."),
    ("bias", "5.2.2", "zero", "Mean of prediction minus outcome."),
    ("max_error", "5.2.2", "lower", "Largest absolute error."),
    ("relative_max_error", "5.2.2", "lower", "Largest absolute error over the width of the output's range."),
    ("pearson", "5.2.2", "higher", "Correlation of predictions with outcomes."),
    ("r2", "5.2.2", "higher", "Share of the outcomes' variance that the predictions explain."),
)

_TRAFFIC = _metrics(
    "traffic",
    ("error_rate", "7.2", "lower", "Share of calls that failed."),
    ("latency_p95", "7.2", "lower", "Seconds within which 95% of calls were answered."),
    ("domain_coverage", "4.2", "higher", "Share of rows whose inputs lie in the declared domain."),
)

_AVERAGES = {"macro": "Mean over the classes.", "micro": "With the classes pooled."}

JUDGED_AS_OBSERVED = frozenset({"max_error", "relative_max_error"})


@cache
def metrics_for(kind: TaskKind) -> dict[str, Metric]:
    own = {
        "binary": _TWO_CLASSES,
        "multiclass": {name: _TWO_CLASSES[name] for name in _MULTICLASS},
        "multilabel": _MULTILABEL,
        "regression": _REGRESSION,
    }[kind]
    averaged = [
        replace(metric, name=f"{name}_{average}", explanation=f"{metric.explanation} {how}")
        for name, metric in per_class_metrics(kind).items()
        for average, how in _AVERAGES.items()
    ]
    return own | {metric.name: metric for metric in averaged} | _TRAFFIC


def per_class_metrics(kind: TaskKind) -> dict[str, Metric]:
    """Each class is taken as the positive one, against the rest."""
    return _TWO_CLASSES if kind in ("multiclass", "multilabel") else {}


def described(task: Task, metric: str, of_class: str | None) -> Metric:
    return (metrics_for if of_class is None else per_class_metrics)(task.kind)[metric]


def headline(kind: TaskKind) -> tuple[str, ...]:
    return TASKS[kind].headline
