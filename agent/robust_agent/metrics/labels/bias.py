"""Whether the labelled rows can stand for all rows."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import ALPHA, z_score
from robust_agent.metrics.accumulators.tally import Counts, Tally
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.clustering import mean_effects
from robust_agent.metrics.families.numbers import PREDICTION
from robust_agent.metrics.metric import classifies
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task

MATERIAL_RATIO = 0.8
"""Coverage differs materially when one predicted class has less than this share of another's."""
MATERIAL_SHIFT = 0.25
"""Of numbers: in standard deviations, between the labelled predictions and all of them."""
MATERIAL_CENSORING = 0.05
NEEDED = ("coverage", "served_numbers", "numbers", "served_classes", "class_cells", "confusion")
"""The accumulators that tell. Where one is lacking, so is every metric that needs labels."""
_CHANCE = 0.001
_PREDICTED_SIDE = {
    "precision": 0,
    "false_discovery_rate": 0,
    "negative_predictive_value": 1,
    "false_omission_rate": 1,
}

_AUDIT = "label a random sample of the predictions (an audit)"
_SILENCE = f"If silence has a meaning, set `outcomes.default` and `outcomes.wait`; otherwise {_AUDIT}"
_CENSORED = (
    "Censored rows never get a label: let a random share of them run their course, or audit them. "
    "Give that share a `sample_weight`, and the others one of 0"
)


class Bias(NamedTuple):
    reason: str
    one_class: bool = False


class Coverage(NamedTuple):
    """By class: the rows for which it was predicted, then the other rows."""

    labelled: Floats
    served: Floats
    weight: Floats
    """That of a typical row."""

    @property
    def share(self) -> Floats:
        return self.labelled / self.served


def coverage_of(task: Task, totals: Totals) -> Coverage:
    assert totals.cells is not None and totals.served_classes is not None and totals.coverage is not None
    labelled = totals.cells[::2] + totals.cells[1::2]
    if not task.per_class:
        labelled = np.where(np.arange(2) == task.positive, labelled, labelled[::-1])
    called = totals.served_classes.powers
    served = Counts(np.stack(np.broadcast_arrays(called, totals.coverage.powers[:, :1] - called), 1))
    weight = np.where(served.effective > 0, served.squares / served.weights, 1)
    counted_once = served.rows * unit if (unit := _unit_of_holdout(totals.coverage)) else served.weights
    return Coverage(labelled, np.maximum(counted_once, labelled), weight)


def _unit_of_holdout(coverage: Counts) -> float | None:
    """The censored rows' own weight, where what others weigh beyond that stands for them as well."""
    answered, censored = coverage[0], coverage[2]
    if not censored.rows or not np.isclose(censored.effective, censored.rows):
        return None
    unit = float(censored.weights / censored.rows)
    extra = answered.weights / unit - answered.rows
    variance = answered.squares / unit**2 - 2 * answered.weights / unit + answered.rows
    return unit if variance >= 0.99 * extra > 1e-6 and (extra - censored.rows) ** 2 <= 16 * variance else None


def _heavy_rows_unlabelled(coverage: Counts) -> str | None:
    by_rows, by_weight = (counts[1] / counts[0] for counts in (coverage.rows, coverage.weights))
    noise = np.sqrt(by_rows * (1 - by_rows) / coverage.effective[0])
    if by_weight >= min(MATERIAL_RATIO * by_rows, by_rows - z_score(_CHANCE) * noise):
        return None
    return f"{by_rows:.1%} of the rows have a label, but they hold only {by_weight:.1%} of the weight"


def _partly_labelled(task: Task, summary: Summary) -> Totals | None:
    """Rows of weight 0 do not count."""
    if not 0 < summary.labelled < summary.answered:
        return None
    totals = totals_of(task, summary)
    answered, labelled, _ = totals.coverage.rows if totals.coverage else (0, 0, 0)
    return totals if 0 < labelled < answered and not totals.lacks(task, NEEDED) else None


@np.errstate(all="ignore")
def find_bias(task: Task, summary: Summary) -> Bias | None:
    if not (totals := _partly_labelled(task, summary)):
        return None
    assert totals.coverage is not None
    answered, labelled, censored = totals.coverage.weights
    cure = _CENSORED if 2 * censored > answered - labelled else _SILENCE
    if problem := _heavy_rows_unlabelled(totals.coverage):
        return Bias(f"{problem}. Wait for the heavy rows' labels, or {_AUDIT}")
    if not classifies(task):
        problem = _selective_numbers(censored / answered, totals)
        cure = _CENSORED if censored else f"Wait for the other labels, or {_AUDIT}"
        return None if problem is None else Bias(f"{problem}. {cure}")
    if problem := _one_class(task, totals):
        return Bias(
            f"{problem}, and only {summary.labelled:,} of {summary.answered:,} rows have one. {cure}", True
        )
    coverage = coverage_of(task, totals)
    ratio = np.where(_beyond_chance(coverage), coverage.share.min(0) / coverage.share.max(0), 1)
    worst = int(ratio.argmin()) if task.per_class else task.positive
    if ratio[worst] >= MATERIAL_RATIO:
        return None
    inside, outside = coverage.share[:, worst]
    problem = (
        f"{inside:.1%} of the rows predicted {task.classes[worst]!r} have a label, against {outside:.1%}"
    )
    return Bias(f"{problem} of the others. {cure}")


def _one_class(task: Task, totals: Totals) -> str | None:
    assert totals.class_cells is not None
    positives, negatives = totals.class_cells.rows[:2] + totals.class_cells.rows[2:]
    if (positives * negatives).any():
        return None
    if not task.exclusive:
        return "every label is the same set"
    if not task.per_class:
        return f"every label is {task.classes[task.positive if positives[0] else 1 - task.positive]!r}"
    return f"every label is {task.classes[positives.argmax()]!r}"


def _beyond_chance(coverage: Coverage) -> Flags:
    """A likelihood-ratio test for each class, which unlike a z-test holds for a class of a few rows."""
    observed = np.array([coverage.labelled, coverage.served - coverage.labelled]) / coverage.weight
    expected = observed.sum(1, keepdims=True) * observed.sum(0) / observed.sum((0, 1))
    statistic = 2 * np.where(observed > 0, observed * np.log(observed / expected), 0).sum((0, 1))
    classes = len(statistic)
    return np.asarray(statistic > z_score(_CHANCE / (1 if classes == 2 else classes)) ** 2)


def _selective_numbers(censored: float, totals: Totals) -> str | None:
    if censored > MATERIAL_CENSORING:
        return f"{censored:.1%} of the rows are censored"
    served, labelled = totals.served_numbers, totals.numbers
    if served is None or labelled is None:
        return None
    mean = labelled.mean[PREDICTION] * (labelled.scale[PREDICTION] / served.scale[0])
    shift = (mean - served.mean[0]) / np.sqrt(served.variance[0])
    unshared = labelled.typical_weight * (1 / labelled.total - 1 / served.total)
    noise = np.sqrt(unshared * mean_effects(served, z_score(ALPHA))[0])
    if not abs(shift) > max(MATERIAL_SHIFT, z_score(_CHANCE) * noise) or not served.variance[0]:
        return None
    return f"the rows with a label are mostly those with {'high' if shift > 0 else 'low'} predictions"


@np.errstate(all="ignore")
def evenly_covered(task: Task, summary: Summary) -> Summary | None:
    """The counts as they would be if each predicted class had the same coverage; None if it has already."""
    if not classifies(task) or not (totals := _partly_labelled(task, summary)):
        return None
    coverage = coverage_of(task, totals)
    if not _beyond_chance(coverage).any():
        return None
    assert totals.cells is not None
    factors = np.where(coverage.labelled > 0, _labelled(totals) / coverage.share, 0)
    if totals.confusion is None:
        cells = totals.cells * factors.repeat(2, 0)
        return replace(summary, totals=totals.replaced(class_cells=Counts(cells[None])).states)
    classes = len(task.classes)
    outcome, predicted = np.divmod(totals.confusion.keys.astype(np.int64), classes)
    counts = totals.confusion.counts * factors[0, predicted]
    right = np.bincount(outcome, counts * (outcome == predicted), classes)
    called, actual = np.bincount(predicted, counts, classes), np.bincount(outcome, counts, classes)
    cells = np.array([right, called - right, actual - right, actual.sum() - called - actual + right])
    cells = cells if task.per_class else cells[:, [task.positive]]
    even = totals.replaced(class_cells=Counts(cells[None]), confusion=Tally(totals.confusion.keys, counts))
    return replace(summary, totals=even.states)


def _labelled(totals: Totals) -> float:
    assert totals.coverage is not None
    return float(totals.coverage.weights[1] / totals.coverage.weights[0])


@np.errstate(all="ignore")
def labelled_share(
    task: Task, summary: Summary, bias: Bias, metric: str, of_class: str | None
) -> float | None:
    """For a metric that is a share of rows known without labels: how many of those rows have one.

    That bounds the metric whatever the missing labels are. None for other metrics.
    """
    totals = totals_of(task, summary)
    overall = _labelled(totals)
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
    share = coverage_of(task, totals).share[:, column]
    # With no label at all on the other side, it was the prediction that chose the rows, not the outcome.
    chosen_by_prediction = share[1 - side] == 0 and not bias.one_class and not summary.censored
    return 1.0 if chosen_by_prediction else float(share[side])
