"""Whether the labelled rows can stand for all rows."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators.tally import Tally
from robust_agent.metrics.accumulators.totals import PREDICTION, Totals, one_against_rest
from robust_agent.metrics.clustering import mean_effects
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task

MATERIAL_RATIO = 0.8
"""Coverage differs materially when one predicted class has less than this share of another's."""
MATERIAL_SHIFT = 0.25
"""Regression: in standard deviations, between the labelled predictions and all of them."""
MATERIAL_CENSORING = 0.05
_CHANCE = 0.001
_PREDICTED_SIDE = {
    "precision": 0,
    "false_discovery_rate": 0,
    "negative_predictive_value": 1,
    "false_omission_rate": 1,
}

_AUDIT = "label a random sample of the predictions (an audit)"
_SILENCE = f"If silence has a meaning, set `outcomes.default` and `outcomes.wait`; otherwise {_AUDIT}"
_CENSORED = "Censored rows never get a label: let a random share of them run their course, or audit them"


class Bias(NamedTuple):
    reason: str
    one_class: bool = False


class Coverage(NamedTuple):
    """By class: the rows for which it was predicted, then the other rows."""

    labelled: Floats
    served: Floats

    @property
    def share(self) -> Floats:
        return self.labelled / self.served


def coverage_of(task: Task, summary: Summary, totals: Totals) -> Coverage:
    assert totals.cells is not None and totals.served_classes is not None
    called = totals.cells[:2].sum(0)
    if task.kind == "binary":
        called = np.where(np.arange(2) == task.positive, called, summary.labelled - called)
    labelled = np.array([called, summary.labelled - called], float)
    served = np.array([totals.served_classes, summary.answered - totals.served_classes], float)
    return Coverage(labelled, np.maximum(served, labelled))


@np.errstate(all="ignore")
def find_bias(task: Task, summary: Summary) -> Bias | None:
    if not 0 < summary.labelled < summary.answered:
        return None
    totals = totals_of(task, summary)
    cure = _CENSORED if 2 * summary.censored > summary.answered - summary.labelled else _SILENCE
    if task.kind == "regression":
        problem = _selective_numbers(summary, totals)
        cure = _CENSORED if summary.censored else f"Wait for the other labels, or {_AUDIT}"
        return None if problem is None else Bias(f"{problem}. {cure}")
    if problem := _one_class(task, summary, totals):
        return Bias(
            f"{problem}, and only {summary.labelled:,} of {summary.answered:,} rows have one. {cure}", True
        )
    coverage = coverage_of(task, summary, totals)
    ratio = np.where(_beyond_chance(coverage), coverage.share.min(0) / coverage.share.max(0), 1)
    worst = task.positive if task.kind == "binary" else int(ratio.argmin())
    if ratio[worst] >= MATERIAL_RATIO:
        return None
    inside, outside = coverage.share[:, worst]
    problem = (
        f"{inside:.1%} of the rows predicted {task.classes[worst]!r} have a label, against {outside:.1%}"
    )
    return Bias(f"{problem} of the others. {cure}")


def _one_class(task: Task, summary: Summary, totals: Totals) -> str | None:
    assert totals.cells is not None
    positives = totals.cells[0] + totals.cells[2]
    if ((positives > 0) & (positives < summary.labelled)).any():
        return None
    if task.kind == "multilabel":
        return "every label is the same set"
    if task.kind == "binary":
        return f"every label is {task.classes[task.positive if positives[0] else 1 - task.positive]!r}"
    return f"every label is {task.classes[positives.argmax()]!r}"


def _beyond_chance(coverage: Coverage) -> Flags:
    """A likelihood-ratio test for each class, which unlike a z-test holds for a class of a few rows."""
    observed = np.array([coverage.labelled, coverage.served - coverage.labelled])
    expected = observed.sum(1, keepdims=True) * coverage.served / coverage.served.sum(0)
    statistic = 2 * np.where(observed > 0, observed * np.log(observed / expected), 0).sum((0, 1))
    classes = len(statistic)
    return np.asarray(statistic > z_score(_CHANCE / (1 if classes == 2 else classes)) ** 2)


def _selective_numbers(summary: Summary, totals: Totals) -> str | None:
    if summary.censored > MATERIAL_CENSORING * summary.answered:
        return f"{summary.censored / summary.answered:.1%} of the rows are censored"
    served, labelled = totals.served_numbers, totals.numbers
    assert served is not None and labelled is not None
    mean = labelled.mean[PREDICTION] * (labelled.scale[PREDICTION] / served.scale[0])
    shift = (mean - served.mean[0]) / np.sqrt(served.variance[0])
    noise = np.sqrt((1 / labelled.count - 1 / served.count) * mean_effects(served, z_score(ALPHA))[0])
    if not abs(shift) > max(MATERIAL_SHIFT, z_score(_CHANCE) * noise) or not served.variance[0]:
        return None
    return f"the rows with a label are mostly those with {'high' if shift > 0 else 'low'} predictions"


@np.errstate(all="ignore")
def evenly_covered(task: Task, summary: Summary) -> Summary | None:
    """The counts as they would be if each predicted class had the same coverage; None if it has already."""
    if task.kind == "regression" or not 0 < summary.labelled < summary.answered:
        return None
    totals = totals_of(task, summary)
    coverage = coverage_of(task, summary, totals)
    if not _beyond_chance(coverage).any():
        return None
    assert totals.cells is not None
    weights = np.where(coverage.labelled > 0, summary.labelled / summary.answered / coverage.share, 0)
    if totals.confusion is None:
        return replace(summary, totals=replace(totals, cells=totals.cells * weights.repeat(2, 0)))
    classes = len(task.classes)
    outcome, predicted = np.divmod(totals.confusion.keys.astype(np.int64), classes)
    counts = totals.confusion.counts * weights[0, predicted]
    right, called = (
        np.bincount(outcome, counts * (outcome == predicted), classes),
        np.bincount(predicted, counts, classes),
    )
    cells = one_against_rest(task, right, called, np.bincount(outcome, counts, classes))
    return replace(
        summary, totals=replace(totals, cells=cells, confusion=Tally(totals.confusion.keys, counts))
    )


@np.errstate(all="ignore")
def labelled_share(
    task: Task, summary: Summary, bias: Bias, metric: str, of_class: str | None
) -> float | None:
    """For a metric that is a share of rows known without labels: how many of those rows have one.

    That bounds the metric whatever the missing labels are. None for other metrics.
    """
    overall = summary.labelled / summary.answered
    if bias.one_class and overall < MATERIAL_RATIO:
        return None
    if metric in ("accuracy", "hamming_loss"):
        return overall
    if metric not in _PREDICTED_SIDE:
        return None
    side, column = (
        _PREDICTED_SIDE[metric],
        task.positive if of_class is None else task.classes.index(of_class),
    )
    share = coverage_of(task, summary, totals_of(task, summary)).share[:, column]
    # With no label at all on the other side, it was the prediction that chose the rows, not the outcome.
    chosen_by_prediction = share[1 - side] == 0 and not bias.one_class and not summary.censored
    return 1.0 if chosen_by_prediction else float(share[side])
