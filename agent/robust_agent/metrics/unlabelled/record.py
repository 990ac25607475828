"""What the estimate's errors on labelled days say of its next one, and whether they contradict it."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.estimates import TrackRecord
from robust_agent.core.intervals import ALPHA, MIN_EVENTS, t_score, z_score
from robust_agent.core.times import BEGINNING, DAY, to_datetime
from robust_agent.metrics.time.allan import BLOCKS, SQUARED_WEIGHT, SQUARES, SUM, WEIGHT, Series, Wander
from robust_agent.metrics.time.sums import share_sums
from robust_agent.metrics.unlabelled.calibration import STRETCHES, Calibration, chances_at
from robust_agent.metrics.unlabelled.errors import Errors, whole_metric
from robust_agent.metrics.unlabelled.scored import Scored
from robust_agent.tasks import Task

MATERIAL_ERROR = 0.02
"""An estimate is not withdrawn for being off by less."""
WEEKS = BLOCKS[-1]
"""In days. An error that lasts so long is a bias."""
FEWEST_DAYS = 14
"""Fewer cannot show how the errors wander."""
WEEK = 7
CONTRADICTION_ALPHA = 0.002
_CHECKED = ("accuracy", "hamming_loss", "recall", "precision")
"""Accuracy alone is not enough: lost recall and gained specificity cancel in it."""
_DOUBTFUL, _SURE = 2.0, 3.5
"""In standard deviations of chance. Between them a bias is phased in, so a sound estimate stays sharp."""
_FEW_A_DAY = 10
_MISSED_EVENTS = 10
UNKNOWN_AGE = 120
"""In days, of an undated reference."""
_FARTHEST = 365
_GROWTH = 0.75
"""The level's variance grows as this power of the time without labels. A random walk would give 1."""
_AS_ANSWERS = 0.25
"""On real logs, the errors wander by about this share of what the answers do."""


class Horizon(NamedTuple):
    """Where the rows that are estimated lie."""

    starts: Floats
    """Of their periods; empty if they are undated."""
    rows: Floats
    period: int = DAY

    @property
    def periods(self) -> float:
        """How many of equal size they are worth."""
        return float(self.rows.sum() ** 2 / (self.rows @ self.rows)) if self.rows.any() else 1

    @property
    def days(self) -> float:
        return max(self.periods * self.period / DAY, 1)

    def days_from(self, first: int, last: int) -> float:
        if not self.rows.any():
            return WEEKS
        away = np.maximum(self.starts - last, first - self.starts).clip(0) / DAY
        return min(float(np.average(away, weights=self.rows)), _FARTHEST)


class Allowance(NamedTuple):
    """What one metric's interval allows for beyond chance."""

    variance: float = 0.0
    """In that of one row, with Student's t allowed for."""
    below: float = 0.0
    above: float = 0.0
    """Biases, in the metric's own unit."""

    def at_least(self, variance: float) -> "Allowance":
        return self._replace(variance=max(self.variance, variance))

    def biased(self, error: float) -> "Allowance":
        return self._replace(below=max(self.below, -error), above=max(self.above, error))


def with_t(wander: Wander) -> Floats:
    z = z_score(ALPHA)
    return np.asarray(wander.variance * (t_score(z, wander.freedom) / z) ** 2)


def reaching(own: Floats, level: Floats, away: float) -> Floats:
    """The window's own wander, and that of the level, which adds up over the days without labels."""
    return np.asarray(own + level * (away / WEEKS) ** _GROWTH)


def stand_in(answers: Floats, length: float, away: float) -> float:
    """Where labels cannot show how the errors wander, they are taken to wander as the answers do.

    `answers` is `Scored.called`, with one more axis for the period.
    """
    named, trials = answers[:, :-1], np.broadcast_to(answers[:, -1:], answers[:, :-1].shape)
    # The estimate follows a steady shift of the inputs, so that is no wander.
    places = np.arange(answers.shape[-1])
    trend = np.median(np.diff(named[0] / trials[0]), 1)[:, None] * (places - places.mean())
    series = Series(share_sums((named - trend * trials).clip(0, trials), trials))
    daily, *longer = (with_t(series.wander(its)) for its in (1, length, WEEKS))
    own, level = np.minimum(longer, daily)
    return _AS_ANSWERS * float(np.average(reaching(own, level, away), weights=named[0].sum(1) + 1e-300))


def belief(error: Floats, chance: Floats) -> Floats:
    """From 0 to 1: how far an error is to be taken for a bias. `chance` is its variance."""
    return np.asarray(
        np.nan_to_num((np.abs(error) / np.sqrt(chance) - _DOUBTFUL) / (_SURE - _DOUBTFUL)).clip(0, 1)
    )


class LabelledDays:
    def __init__(self, days: Mapping[int, int], earlier: Mapping[int, int]) -> None:
        """Each day's labels. `earlier` are the reference's days, and serve while production has few."""
        self._starts, self._seam = [*earlier, *days], len(earlier)
        self._labels = np.array([*earlier.values(), *days.values()])
        self._served = np.arange(len(self._labels)) >= self._seam

    @property
    def is_thin(self) -> bool:
        """It has too few days, or labels a day, to show how days differ."""
        return len(self._labels) < FEWEST_DAYS or bool(np.median(self._labels) < _FEW_A_DAY)

    def days_to(self, horizon: Horizon) -> float:
        """A few stray labels do not bring the record up to date."""
        order = np.argsort(self._starts)[::-1]
        last = order[np.searchsorted(self._labels[order].cumsum()[:-1], MIN_EVENTS)]
        # A long window begins before the days that are kept, and that says nothing of its labels.
        return horizon.days_from(BEGINNING if self._served.any() else min(self._starts), self._starts[last])

    def _latest(self, *counts: int) -> Iterator[Flags]:
        """Of production's days. The calibration was fitted to the others."""
        for count in sorted({min(its, len(self._labels) - self._seam) for its in counts} - {0}):
            yield np.arange(len(self._labels)) >= len(self._labels) - count

    def _contradicting(self, days: Flags, put: str, gave: str) -> str:
        over = f" of {days.sum()} days" if days.sum() > 1 else ""
        return (
            f"the latest {self._labels[days].sum():,} labels{over} contradict the estimate: "
            f"it put {put}, and they gave {gave}"
        )


class Record(LabelledDays):
    def __init__(
        self, task: Task, calibration: Calibration, days: Mapping[int, Scored], earlier: Mapping[int, Scored]
    ) -> None:
        """All the days have labels."""
        super().__init__(*({at: its.labels for at, its in some.items()} for some in (days, earlier)))
        self._task, self._calibration, self._days = task, calibration, [*earlier.values(), *days.values()]
        self._errors = Errors(task, calibration, self._days)
        self._series = Series(self._errors.sums, seam=self._seam)

    def allowances(self, length: float, away: float) -> dict[str, Allowance]:
        """For a window of `length` days that lies `away` days from the labels."""
        errors = self._errors
        noisier = np.nan_to_num(errors.sums[SQUARES].sum(1) / errors.foreseen.sum(1), nan=1, posinf=1)
        own, level = (with_t(self._series.wander(its)) for its in (length, WEEKS))
        variance = reaching(own, level, away) * noisier
        # A metric that rests on a few rows a day cannot show the wander that the others do.
        variance = np.maximum(variance, np.median(variance) / 2)
        biases = [np.zeros(len(errors.names))]
        for days in self._latest(round(length), WEEKS, len(self._days)):
            error, chance, of_row = self._error(days)
            if days.sum() < WEEK:  # A bad day of the usual kind is in the wander already.
                chance = chance + of_row * self._series.wander(int(days.sum())).variance
            biases.append(error * belief(error, chance))
        found = np.array([variance, -np.min(biases, 0), np.max(biases, 0)]).T.tolist()
        return {name: Allowance(*its) for name, its in zip(errors.names, found, strict=True)}

    def contradiction(self, length: float) -> str | None:
        """An error beyond chance and beyond good and bad days, which most of those days share."""
        sums = self._errors.sums
        for days in self._latest(WEEK, WEEKS, max(round(length), WEEKS)):
            usual = np.median(sums[SUM][:, days] / sums[WEIGHT][:, days], 1)
            error, off = self._off(days, self._series.wander(int(days.sum())))
            lasting = off & (usual / error > 0.5)
            values = self._errors.values(days) if lasting.any() else {}
            for name in np.array(self._errors.names)[lasting]:
                if abs(np.subtract(*values[name])) > MATERIAL_ERROR:
                    return self._contradicting(
                        days, f"{name} at {values[name][0]:.3f}", f"{values[name][1]:.3f}"
                    )
        return None

    def summary(self, *, dated: bool) -> TrackRecord:
        days = self._served if self._served.any() else ~self._served
        (expected, actual), labels = self._errors.accuracy()[:, days], self._labels[days]
        sums, wander = self._errors.sums[..., days], self._series.wander(1)
        chance = sums[SQUARES] / sums[WEIGHT] ** 2 + self._of_reference(sums, days)
        off = self._beyond(sums[SUM] / sums[WEIGHT], chance, sums[SQUARES] / sums[SQUARED_WEIGHT], wander)
        return TrackRecord(
            metric=whole_metric(self._task),
            periods=len(labels),
            labels=int(labels.sum()),
            contradicted=int(off.any(0).sum()),
            mean_error=float(np.average(np.abs(actual - expected), weights=labels)),
            mean_error_assuming_no_change=float(
                np.average(np.abs(actual - self._calibration.accuracy), weights=labels)
            ),
            last=to_datetime(int(np.array(self._starts)[days].max())) if dated else None,
        )

    def _error(self, days: Flags) -> tuple[Floats, Floats, Floats]:
        """By metric: the mean error, its variance by chance, and that of one row."""
        sums = self._errors.sums[..., days].sum(-1)
        chance = sums[SQUARES] / sums[WEIGHT] ** 2 + self._of_reference(sums, days)
        shared = self._shared
        return sums[SUM] / sums[WEIGHT], chance * shared, sums[SQUARES] / sums[SQUARED_WEIGHT]

    @property
    def _shared(self) -> float:
        """A row's errors in several columns are not independent."""
        return 2 if self._task.per_class else 1

    def _of_reference(self, sums: Floats, days: Flags) -> Floats:
        return np.asarray(sums[SQUARES] / sums[SQUARED_WEIGHT] / self._errors.support(days))

    def _off(self, days: Flags, wander: Wander) -> tuple[Floats, Flags]:
        error, chance, of_row = self._error(days)
        return error, self._beyond(error[:, None], chance[:, None], of_row[:, None], wander)[:, 0]

    def _beyond(self, error: Floats, chance: Floats, of_row: Floats, wander: Wander) -> Flags:
        """By metric and span of days."""
        z = z_score(CONTRADICTION_ALPHA)
        reach = np.sqrt(z**2 * chance + of_row * (wander.variance * t_score(z, wander.freedom) ** 2)[:, None])
        checked = np.array([name.startswith(_CHECKED) for name in self._errors.names])
        return np.asarray(checked[:, None] & (np.abs(error) > np.maximum(reach, MATERIAL_ERROR)))


def fair_days(calibration: Calibration, days: Mapping[int, Scored]) -> dict[int, Scored]:
    """Those with labels, but for runs of days that got only one outcome, where others were to be expected."""
    fair: dict[int, Scored] = {}
    labelled = (entry for entry in days.items() if entry[1].labels)
    for only, run in groupby(labelled, lambda entry: _only_outcome(entry[1])):
        some = dict(run)
        if only is None or sum(_others(calibration, its, only) for its in some.values()) < _MISSED_EVENTS:
            fair |= some
    return fair


def _only_outcome(day: Scored) -> tuple[int, ...] | None:
    """The columns that are positive, if a day's few labels are all alike."""
    assert day.bins is not None and day.sums is not None
    if not day.partial:
        return None
    weight, positive = (np.bincount(day.bins // (2 * STRETCHES), day.sums[at]) for at in (0, 2))
    return None if (positive * (weight - positive)).any() else tuple(np.flatnonzero(positive).tolist())


def _others(calibration: Calibration, day: Scored, only: tuple[int, ...]) -> float:
    assert day.bins is not None and day.sums is not None
    bins, weight = day.bins.astype(np.int64), day.sums[0]
    chance = chances_at(calibration, bins, day.sums[4] / weight)
    missed = np.abs(np.isin(bins // (2 * STRETCHES), only) - chance)
    return float(day.labels * np.average(missed, weights=weight))
