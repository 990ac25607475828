"""Metrics estimated for rows without labels, and the estimate's record against the labels that did come."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate, Estimated
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, Bounded, difference, proportion, z_score
from robust_agent.core.times import DAY, END
from robust_agent.metrics.accumulators.score_table import ScoreTable, without
from robust_agent.metrics.accumulators.tally import Counts
from robust_agent.metrics.auc import Ranking
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.classification import Classified, macro_averages, only_column, to_estimate
from robust_agent.metrics.clustering import share_of
from robust_agent.metrics.count_metrics import table_metrics
from robust_agent.metrics.counts import SHARES, value_range
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.labels.sample import Labels
from robust_agent.metrics.measure import measure
from robust_agent.metrics.outside import unscored_errors
from robust_agent.metrics.score_metrics import ranking_metrics
from robust_agent.metrics.summary import Summary, merge, totals_of
from robust_agent.metrics.time.course import FEWEST_PERIODS
from robust_agent.metrics.unlabelled.calibration import Calibration, chances, fit, supporting_rows
from robust_agent.metrics.unlabelled.errors import OF_COUNTS
from robust_agent.metrics.unlabelled.record import (
    FEWEST_DAYS,
    MATERIAL_ERROR,
    UNKNOWN_AGE,
    WEEKS,
    Allowance,
    Horizon,
    Record,
    fair_days,
    stand_in,
)
from robust_agent.metrics.unlabelled.scored import Scored, called, scored
from robust_agent.tasks import Task

__all__ = ["Calibration", "History", "calibrate", "estimate"]


class History(NamedTuple):
    """Days by their start, earliest first."""

    days: Mapping[int, Scored] = {}
    """Of production. The window adds those of its own that come later."""
    reference: Mapping[int, Scored] = {}
    stretches: Sequence[Scored] = ()
    """Of an undated reference. They pass for days while production has few with labels."""


NO_HISTORY = History()
_NEGLIGIBLE = 0.02
_ALIKE = 6
"""The hours of a day share its error, so that so many count as one."""


@np.errstate(all="ignore")
def calibrate(task: Task, reference: Summary) -> Calibration | None:
    """None unless the reference has scores, and enough labels that are not selective."""
    totals = totals_of(task, reference)
    if totals.scores is None or totals.class_cells is None or Labels(task, reference).selective:
        return None
    if unscored_errors(totals) > MATERIAL_ERROR:
        return None
    cells = _cells(totals.scores, totals.scores.positive.astype(float))
    if (cells[:2] + cells[2:]).events.min(0).sum() < MIN_EVENTS:
        return None
    return fit(totals.scores, Classified(task, totals, z_score(ALPHA)).error_effect, _accuracy(task, cells))


@np.errstate(all="ignore")
def estimate(calibration: Calibration, window: Evidence, history: History = NO_HISTORY) -> Estimated | None:
    """None when every scored row has its label."""
    task, totals = window.task, totals_of(window.task, window.summary)
    if totals.served_scores is None or totals.lacks(task, ["scores"]):
        return None
    # Where labels are selective, so are the rows without one. Only all the rows together are a fair sample.
    waiting, selective = totals.served_scores, window.labels.selective
    if totals.scores is not None and not selective:
        waiting = without(waiting, totals.scores)
    rows = round(int(waiting.entries.rows.sum()) / waiting.columns)
    if not rows:
        return None
    periods = window.strata.periods
    sizes = [its.answered - (0 if selective else its.labelled) for its in periods.values()]
    horizon = Horizon(np.array(list(periods), float), np.array(sizes, float), window.strata.period)
    days = {**history.days, **_later_days(window, max(history.days, default=-END))}
    earlier = {start: its for start, its in history.reference.items() if start not in days}
    # Days too small to show it have labels like the window's.
    checked = fair_days(calibration, {at: its for at, its in days.items() if not (selective and its.partial)})
    fitted = fair_days(calibration, earlier)
    record = Record(task, calibration, checked, fitted) if checked or fitted else None
    found = Estimated({}, rows, record=record.summary(dated=bool(periods)) if record and checked else None)
    if max([unscored_errors(totals), *(its.unscored for its in [*checked.values()][-1:])]) > MATERIAL_ERROR:
        return replace(found, withdrawn="outcomes that are out of scope are errors that no score foretells")
    if record and (reason := record.contradiction(horizon.days)):
        return replace(found, withdrawn=reason)
    first = min(days, default=0)
    ahead = record.days_to(horizon) if record else horizon.days_from(first, first)
    # A few labelled days say little of the level, and an undated reference may be old.
    away = max(ahead, (WEEKS if fitted else UNKNOWN_AGE) * (1 - (len(checked) + len(fitted)) / FEWEST_DAYS))
    allowances = record.allowances(horizon.days, away) if record else {}
    least = _stand_in(window, horizon, earlier | days, away) if not record or record.is_thin else 0
    stretches = (
        fair_days(calibration, dict(enumerate(history.stretches))) if len(checked) < FEWEST_DAYS else {}
    )
    if len(stretches) >= FEWEST_PERIODS:
        in_order = Record(task, calibration, {}, stretches).allowances(horizon.days, away)
        allowances = {
            name: allowances.get(name, its).at_least(its.variance) for name, its in in_order.items()
        }
    metrics, worth = _expected_metrics(task, calibration, waiting, rows)
    allowed = {name: allowances.get(name, Allowance()).at_least(least) for name in metrics}
    # Where days differ, scores move for reasons that no label has vetted: the metric may not have moved.
    doubts = {
        name: min(away / WEEKS, 1) * min(worth[name] * its.variance, 1) for name, its in allowed.items()
    }
    if window.reference and max(doubts.values()) > _NEGLIGIBLE:
        for name, was in measure(task, window.reference, names=metrics).items():
            back = difference(was, metrics[name]).value or 0
            allowed[name] = allowed[name].biased(back * doubts[name])
    metrics = {name: _widened(name, its, worth[name], allowed[name]) for name, its in metrics.items()}
    return replace(
        found,
        metrics=metrics,
        reference_days=len(fitted),
        days_ahead=round(ahead) if record and periods else 0,
        reference_in_order=len(stretches) >= FEWEST_PERIODS,
        wanders_as_answers=least > 0,
    )


def _later_days(window: Evidence, known: int) -> dict[int, Scored]:
    """An undated window is one day."""
    parts: dict[int, list[Summary]] = {}
    for start, its in (window.strata.periods or {0: window.summary}).items():
        if start >= known + DAY:
            parts.setdefault(start // DAY * DAY, []).append(its)
    found = {start: scored(window.task, merge(window.task, its)) for start, its in parts.items()}
    return {start: its for start, its in found.items() if its}


def _stand_in(window: Evidence, horizon: Horizon, days: Mapping[int, Scored], away: float) -> float:
    """By days, or by the window's own periods while those are few."""
    answers, length = [its.called for its in days.values()], horizon.days
    if len(answers) < FEWEST_PERIODS and horizon.period < DAY:
        found = (called(totals_of(window.task, its)) for its in window.strata.periods.values())
        answers, length = [its for its in found if its is not None], max(horizon.periods / _ALIKE, 1)
    return stand_in(np.stack(answers, -1), length, away) if len(answers) >= FEWEST_PERIODS else 0


def _widened(name: str, plain: Estimate, rows: float, allowance: Allowance) -> Estimate:
    """As a share of its range, with Wilson's interval for fewer trials. `rows` is what `plain` is worth."""
    if plain.value is None or plain.low is None or plain.high is None or not any(allowance):
        return plain
    (least, most), z = value_range(name.removesuffix("_macro")), z_score(ALPHA)
    value, *ends = (np.array([plain.value, plain.low, plain.high]) - least) / (most - least)
    trials = max(
        z**2 * end * (1 - end) / (value - end) ** 2 if 0 < end < 1 and end != value else 0 for end in ends
    )
    wider = proportion(value, np.float64(trials) / (1 + rows * allowance.variance), z)[1:]
    # Wilson's is short toward the nearer edge, which a wrong calibration does not shy from.
    reach = z * np.sqrt(value * (1 - value) * rows * allowance.variance / np.float64(trials))
    wider = np.array([min(wider[0], value - reach), max(wider[1], value + reach)])
    low, high = least + np.where(np.isfinite(wider), wider, [0, 1]) * (most - least)
    low, high = min(low, plain.low) - allowance.below, max(high, plain.high) + allowance.above
    return replace(plain, low=float(max(low, least)), high=float(min(high, most)))


def _cells(table: ScoreTable, chance: Floats) -> Counts:
    places, size = table.column + table.columns * ~table.predicted, 2 * table.columns
    sums = np.array(
        [
            [np.bincount(places, by * share, size) for share in (chance, 1 - chance)]
            for by in table.entries.by_key.powers
        ]
    )
    return Counts(sums.reshape(len(sums), 2, 2, -1).swapaxes(1, 2).reshape(len(sums), 4, -1))


def _right_and_wrong(task: Task, cells: Counts) -> Counts:
    summed = cells.sum(1)
    return summed[:2] if task.exclusive and task.per_class else summed[:2] + summed[[3, 2]]


def _accuracy(task: Task, cells: Counts) -> float:
    right, wrong = _right_and_wrong(task, cells).weights
    return float(right / (right + wrong))


def _metrics(
    task: Task, cells: Counts, effect: Floats, z: float, ranked: dict[str, Bounded] | None = None
) -> dict[str, Estimate]:
    """`effect` is by column."""
    table = table_metrics(cells, np.tile(effect, (len(SHARES), 1)), z)
    by_class = {name: table[name] for name in OF_COUNTS} | (ranked or {})
    labels_a_row = 1 if task.exclusive else len(effect)
    accuracy = share_of(_right_and_wrong(task, cells), effect.mean() * labels_a_row, z)
    if task.exclusive:
        whole = {"accuracy": to_estimate("accuracy", accuracy)}
    else:
        whole = {"hamming_loss": to_estimate("hamming_loss", 1 - accuracy[[0, 2, 1]])}
    if not task.per_class:
        return whole | only_column(by_class)
    every = np.ones(len(effect), bool)
    shared = dict.fromkeys(by_class, 2.0 if task.exclusive else float(len(effect)))
    return whole | macro_averages(by_class, shared, ~every, ~every, z)


def _expected_metrics(
    task: Task, calibration: Calibration, waiting: ScoreTable, rows: int
) -> tuple[dict[str, Estimate], dict[str, float]]:
    """The intervals allow for chance in these rows and in the reference. With how many rows that is worth."""
    chance, z = chances(calibration, waiting), z_score(ALPHA)
    cells = _cells(waiting, chance)
    effect = 1 + cells.sum().effective / supporting_rows(calibration, waiting)
    ranked = ranking_metrics(Ranking(waiting, chance), (effect, effect), z) if rows >= MIN_EVENTS else {}
    metrics = _metrics(task, cells, effect, z, ranked)
    # Those intervals take a row's several labels to err together, which the record has measured.
    worth, together = float(np.mean(cells.sum().effective / effect)), 1 if task.exclusive else task.columns
    metrics = {name: metrics[name] for name in metrics_for(task) if name in metrics}
    return metrics, {name: worth / together ** (1 if name == "hamming_loss" else 0.5) for name in metrics}
