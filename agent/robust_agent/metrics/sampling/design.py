"""How much each logged row deserves a reviewer's time.

A row's weight follows the doubt about its outcome times its influence on the metric (Zrnic and Candès 2024),
mixed with a part that trusts no calibration.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.metrics.accumulators.score_table import Probabilities, score_table
from robust_agent.metrics.accumulators.totals import class_flags
from robust_agent.metrics.contrasts.additive import linearised_table
from robust_agent.metrics.counts import FORMULAS
from robust_agent.metrics.losses import probabilities
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.metrics.unlabelled.calibration import Calibration, chances
from robust_agent.tasks import StoredTask, Task

CONTROLS = 4
ASSUMED_ERROR = 0.1
"""Where neither scores nor labels say how often a class is called wrongly."""

_STEP, _FARTHEST = 0.25, 12
_GRID = np.arange(-_FARTHEST, _FARTHEST + _STEP, _STEP)
_FLOOR = 0.2
"""Of the part that trusts no calibration, so much is even: every row must stand a chance."""


class Design(Struct, frozen=True, kw_only=True):
    task: StoredTask
    chances: np.ndarray
    """That the class is true: by whether it was predicted, by column, and by log-odds (last: no score)."""
    stakes: np.ndarray
    """The square of what the outcome does to the metric: by whether it was predicted, and by column."""
    guided: float = 0.0
    aimed: float = 0.0
    even: float = 1.0
    """What multiplies each of the weight's three parts."""

    def outlook(self, rows: Rows) -> tuple[Flags, Floats]:
        """Columns by rows: the class was predicted, and its chance of being true."""
        predicted = class_flags(self.task, rows.predicted)
        places = np.full(predicted.shape, len(_GRID))
        if rows.scores is not None:
            yes, no = probabilities(self.task, rows.scores.reshape(len(rows), len(predicted)))
            with np.errstate(all="ignore"):
                steps = (np.log(yes / no).clip(-_FARTHEST, _FARTHEST) + _FARTHEST) / _STEP
            places = np.nan_to_num(steps + 0.5, nan=len(_GRID)).astype(np.int64)
        return predicted, self.chances[predicted.view(np.uint8), np.arange(len(places))[:, None], places]

    def appraise(self, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's weight in the draw, and its controls: what the model lets one expect of it.

        Both grow with the number of rows that it stands for.
        """
        stands_for = np.ones(len(rows)) if rows.weight is None else rows.weight
        if not self.task.classes:
            return stands_for.copy(), np.outer(stands_for, np.eye(CONTROLS)[0])
        predicted, chance = self.outlook(rows)
        doubt, influence = self.parts(predicted, chance)
        wrongly_called, missed = (predicted * (1 - chance)).sum(0), (~predicted * chance).sum(0)
        controls = np.array([np.ones(len(rows)), predicted.sum(0), wrongly_called, missed]) * stands_for
        return (self.guided * doubt + self.aimed * influence + self.even) * stands_for, controls.T

    def parts(self, predicted: Flags, chance: Floats) -> tuple[Floats, Floats]:
        stakes = np.where(predicted, self.stakes[1, :, None], self.stakes[0, :, None])
        return np.sqrt((stakes * chance * (1 - chance)).sum(0)), np.sqrt(stakes.sum(0))


def uniform_design(task: Task, rows: Rows, calibration: Calibration | None, labels: Summary | None) -> Design:
    """`rows` are typical of those to draw from; `labels` are any fair ones."""
    columns = task.columns
    table = np.empty((2, columns, len(_GRID) + 1))
    if not task.classes:
        return Design(task=task, chances=table[:0], stakes=np.ones((2, 1)))
    for predicted in (0, 1):
        table[predicted, :, :-1] = _on_grid(calibration, columns, bool(predicted))
    if labels and (cells := totals_of(task, labels).cells) is not None:
        cells = cells * labels.labelled / cells[:, 0].sum()
    else:
        called = class_flags(task, rows.predicted).sum(1)
        errors = ASSUMED_ERROR * np.minimum(called, len(rows) - called)
        cells = np.array([called - errors, errors, errors, len(rows) - called - errors])
    tp, fp, fn, tn = cells + 0.5
    table[:, :, -1] = fn / (fn + tn), tp / (tp + fp)
    return Design(task=task, chances=table, stakes=np.ones((2, columns)))


def aim(design: Design, rows: Rows, metric: str, of_class: str | None, trust: float) -> Design:
    """`trust` is the share of the draw that follows the calibration. Only a metric of counts is aimed at."""
    task, stem = design.task, metric.removesuffix("_macro").removesuffix("_micro")
    if not task.classes or stem not in {*FORMULAS, "hamming_loss"}:
        return design
    predicted, chance = design.outlook(rows)
    whole = task.per_class and of_class is None and not metric.endswith("_macro")
    if task.exclusive and whole and metric != "balanced_accuracy":
        design = replace(design, stakes=design.stakes * [[0], [1]])
    elif stem not in ("accuracy", "hamming_loss") or of_class is not None:
        cells = [side * share for side in (predicted, ~predicted) for share in (chance, 1 - chance)]
        table = np.average(cells, -1, rows.weight) * len(rows) + 0.5
        slopes = linearised_table(stem, table.ravel(), pooled=False).influence.reshape(table.shape)
        stakes = np.array([slopes[2] - slopes[3], slopes[0] - slopes[1]]) ** 2
        if of_class is not None:
            stakes *= np.array(task.classes) == of_class
        design = replace(design, stakes=stakes)
    doubt, influence = (float(part.mean()) for part in design.parts(predicted, chance))
    if not doubt > 0:
        return design
    rest = 1 - trust
    return replace(design, guided=trust / doubt, aimed=rest * (1 - _FLOOR) / influence, even=rest * _FLOOR)


def _on_grid(calibration: Calibration | None, columns: int, predicted: bool) -> Floats:
    """Without a calibration, the scores are taken at their word."""
    yes = np.tile(1 / (1 + np.exp(-_GRID)), (columns, 1))
    if calibration is None:
        return yes
    table = score_table(Probabilities(yes, 1 - yes), np.full(yes.shape, predicted), None)
    ends = np.searchsorted(table.column, np.arange(1, columns))
    points = zip(np.split(table.log_odds, ends), np.split(chances(calibration, table), ends), strict=True)
    return np.array([np.interp(_GRID, *column) for column in points])


def threshold(keys: Floats, size: int) -> float:
    """For priority sampling (Duffield, Lund and Thorup 2007), where a row's key is uniform over its weight.

    Just `size` keys lie below it, and a row's probability is its weight times it, up to 1.
    """
    return float(np.partition(keys, size)[size]) if len(keys) > size else np.inf


def score_shift(task: Task, window: Summary, labels: Summary) -> float:
    """The largest gap, in any class, between the distributions of the window's scores and the labels'."""
    tables = totals_of(task, window).served_scores, totals_of(task, labels).scores
    shares = []
    for table in tables:
        if table is None:
            return 1.0
        places = table.column * (len(_GRID) + 1) + np.searchsorted(_GRID + _STEP / 2, table.log_odds)
        counts = np.bincount(places, table.entries.counts, table.columns * (len(_GRID) + 1))
        below = counts.reshape(table.columns, -1).cumsum(1)
        shares.append(below / below[:, -1:])
    return float(np.abs(shares[0] - shares[1]).max())
