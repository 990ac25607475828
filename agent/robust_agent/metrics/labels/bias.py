"""Whether labels follow the prediction or the outcome, which no weights can be trusted to mend."""

from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, z_score
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.clustering import mean_effects
from robust_agent.metrics.families.numbers import PREDICTION
from robust_agent.metrics.labels.evenness import CHANCE
from robust_agent.metrics.labels.weighing import holding, recounted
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
_FLAWLESS = 1000
"""Labels without a single error, past which the errors are more likely unreported."""
_UNLIKE = 0.5
"""Of numbers: in standard deviations, between the labelled predictions and the others."""

AUDIT = "label a random sample of the predictions (an audit)"
SILENCE = f"If silence has a meaning, set `outcomes.default` and `outcomes.wait`; otherwise {AUDIT}"
CENSORED = (
    "Censored rows never get a label: let a random share of them run their course, or audit them. "
    "Give that share a `sample_weight`, and the others one of 0"
)
PREVENTED = (
    "If the prediction prevents the outcome, as blocking a payment does, log those rows as `censored`, "
    "and let a random share through with a `sample_weight`"
)


class Bias(NamedTuple):
    problem: str
    cure: str
    one_class: bool = False
    final: bool = False
    """No other unevenness can explain it."""
    material: bool = True
    shared: bool = False
    """It holds for every slice, whatever its coverage."""

    @property
    def reason(self) -> str:
        return f"{self.problem}. {self.cure}"


class Coverage(NamedTuple):
    """By class: the rows for which it was predicted, then the other rows."""

    labelled: Floats
    served: Floats
    weight: Floats
    """That of a typical row."""

    @property
    def share(self) -> Floats:
        return self.labelled / self.served


def labelled_by_class(task: Task, totals: Totals) -> Floats:
    assert totals.cells is not None
    labelled = totals.cells[::2] + totals.cells[1::2]
    return labelled if task.per_class else np.where(np.arange(2) == task.positive, labelled, labelled[::-1])


def coverage_of(task: Task, totals: Totals, thinning: float = 1.0) -> Coverage:
    """`thinning` is what reweighting did to the labelled rows' typical weight."""
    assert totals.served_classes is not None and totals.coverage is not None
    labelled = labelled_by_class(task, totals)
    called = totals.served_classes.powers
    served = Counts(np.stack(np.broadcast_arrays(called, totals.coverage.powers[:, :1] - called), 1))
    weight = np.where(served.effective > 0, served.squares / served.weights, 1)
    counted_once = served.rows * unit if (unit := holdout_weight(totals.coverage)) else served.weights
    return Coverage(labelled, np.maximum(counted_once, labelled), weight * thinning)


def holdout_weight(coverage: Counts) -> float | None:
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
    if by_weight >= min(MATERIAL_RATIO * by_rows, by_rows - z_score(CHANCE) * noise):
        return None
    return f"{by_rows:.1%} of the rows have a label, but they hold only {by_weight:.1%} of the weight"


def partly_labelled(task: Task, summary: Summary, totals: Totals) -> bool:
    """Rows of weight 0 do not count."""
    if not 0 < summary.labelled < summary.answered:
        return False
    answered, labelled, _ = totals.coverage.rows if totals.coverage else (0, 0, 0)
    return bool(0 < labelled < answered) and not totals.lacks(task, NEEDED)


@np.errstate(all="ignore")
def find_bias(
    task: Task, summary: Summary, *, thinning: float | None = None, keen: bool = False
) -> Bias | None:
    """With `thinning`, the summary is a part or a reweighting of one that was looked at before.

    `keen` also tells of numbers whose few unlabelled rows are unlike the rest, as the latest hours' would be.
    """
    if not 0 < summary.labelled < summary.answered:
        return None
    if not partly_labelled(task, summary, totals := totals_of(task, summary)):
        return None
    assert totals.coverage is not None
    answered, labelled, censored = totals.coverage.weights
    cure = CENSORED if 2 * censored > answered - labelled else SILENCE
    if thinning is None and (problem := _heavy_rows_unlabelled(totals.coverage)):
        return Bias(problem, f"Wait for the heavy rows' labels, or {AUDIT}", final=True)
    if not classifies(task):
        share = 0 if holdout_weight(totals.coverage) else censored / answered
        problem = _selective_numbers(share, totals, keen=keen)
        cure = CENSORED if censored else f"Wait for the other labels, or {AUDIT}"
        material = labelled < (1 - MATERIAL_CENSORING) * answered
        return None if problem is None else Bias(problem, cure, material=material)
    coverage = coverage_of(task, totals, thinning or 1)
    if thinning is None and (problem := one_class(task, totals)):
        problem += f", and only {summary.labelled:,} of {summary.answered:,} rows have one"
        return Bias(problem, _with_prevention(cure, coverage), one_class=True, final=True)
    ratio = np.where(_beyond_chance(coverage), coverage.share.min(0) / coverage.share.max(0), 1)
    worst = int(ratio.argmin()) if task.per_class else task.positive
    if ratio[worst] >= MATERIAL_RATIO:
        return None
    inside, outside = coverage.share[:, worst]
    problem = (
        f"{inside:.1%} of the rows predicted {task.classes[worst]!r} have a label, against {outside:.1%}"
    )
    return Bias(f"{problem} of the others", cure if inside else _with_prevention(cure, coverage))


def _with_prevention(cure: str, coverage: Coverage) -> str:
    """The default outcome alone would make errors of all the rows that the model stopped."""
    called, share = coverage.served[0], coverage.share[0]
    stopped = (called > 0) & (called < coverage.served[1]) & (share < np.fmax.reduce(share) / 2)
    return f"{PREVENTED}. {cure}" if stopped.any() and cure != CENSORED else cure


def one_class(task: Task, totals: Totals) -> str | None:
    if totals.class_cells is None:
        return None
    positives, negatives = totals.class_cells.rows[:2] + totals.class_cells.rows[2:]
    if (positives * negatives).any():
        return None
    if not task.exclusive:
        return "every label is the same set"
    if not task.per_class:
        return f"every label is {task.classes[task.positive if positives[0] else 1 - task.positive]!r}"
    return f"every label is {task.classes[positives.argmax()]!r}"


def one_sided(task: Task, totals: Totals) -> Bias | None:
    """Corrections alone, or confirmations alone. A thin sample may well hold no error of a good model."""
    if totals.class_cells is None or totals.coverage is None:
        return None
    answered, labelled, _ = totals.coverage.rows
    hits, false, missed, rejections = totals.class_cells.rows.sum(1)
    if not MIN_EVENTS <= labelled <= MATERIAL_RATIO * answered:
        return None
    if not false + missed and labelled >= max(_FLAWLESS, answered / 3):
        how = "agrees with"
    elif task.exclusive and not hits + rejections * (not task.per_class):
        how = "contradicts"
    else:
        return None
    problem = f"every label {how} its prediction, and only {labelled / answered:.0%} of the rows have one"
    return Bias(problem, f"Log the outcome whether or not the prediction was right, or {AUDIT}", shared=True)


def _beyond_chance(coverage: Coverage) -> Flags:
    """A likelihood-ratio test for each class, which unlike a z-test holds for a class of a few rows."""
    observed = np.array([coverage.labelled, coverage.served - coverage.labelled]) / coverage.weight
    expected = observed.sum(1, keepdims=True) * observed.sum(0) / observed.sum((0, 1))
    statistic = 2 * np.where(observed > 0, observed * np.log(observed / expected), 0).sum((0, 1))
    classes = len(statistic)
    return np.asarray(statistic > z_score(CHANCE / (1 if classes == 2 else classes)) ** 2)


def _selective_numbers(censored: float, totals: Totals, *, keen: bool) -> str | None:
    if censored > MATERIAL_CENSORING:
        return f"{censored:.1%} of the rows are censored"
    served, labelled = totals.served_numbers, totals.numbers
    if served is None or labelled is None or not (variance := served.variance[0]):
        return None
    rescale = labelled.scale[PREDICTION] / served.scale[0]
    shift = (labelled.mean[PREDICTION] * rescale - served.mean[0]) / np.sqrt(variance)
    unshared = labelled.typical_weight * (1 / labelled.total - 1 / served.total)
    noise = z_score(CHANCE) * np.sqrt(unshared * mean_effects(served, z_score(ALPHA))[0])
    least = min(MATERIAL_SHIFT, _UNLIKE * (1 - labelled.total / served.total)) if keen else MATERIAL_SHIFT
    if abs(shift) > max(least, noise):
        return f"the rows with a label are mostly those with {'high' if shift > 0 else 'low'} predictions"
    wider = labelled.variance[PREDICTION] * rescale**2 / variance + shift**2 - 1
    tails = np.sqrt(served.fourth[0] / served.total / variance**2 - 1)
    # Squares are skewed, so chance takes them further than their variance suggests.
    if keen and abs(wider) > max(least, 1.5 * noise * tails):
        which = "extreme" if wider > 0 else "middling"
        return f"the rows with a label are mostly those with {which} predictions"
    return None


@np.errstate(all="ignore")
def evenly_covered(task: Task, summary: Summary, thinning: float) -> Summary | None:
    """The counts as they would be if each predicted class had the same coverage; None if it has already."""
    if not classifies(task) or not partly_labelled(task, summary, totals := totals_of(task, summary)):
        return None
    coverage = coverage_of(task, totals, thinning)
    if not _beyond_chance(coverage).any():
        return None
    assert totals.cells is not None
    factors = np.where(coverage.labelled > 0, 1 / coverage.share, 0)
    if task.exclusive:
        return holding(summary, recounted(task, totals, factors[[0, 0]]))
    return holding(summary, totals.replaced(class_cells=Counts((totals.cells * factors.repeat(2, 0))[None])))
