"""A regression's metrics, estimated for rows without labels, and that estimate's record.

Errors are sizes, so all is done in logarithms: a day's labels give so many times what was expected.
"""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, reduce
from operator import add

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats
from robust_agent.core.estimates import Estimate, Estimated, TrackRecord, finite_estimate
from robust_agent.core.intervals import ALPHA, t_score, z_score
from robust_agent.core.times import DAY, to_datetime
from robust_agent.metrics.clustering import mean_effects
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.families.numbers import ABSOLUTE_ERROR
from robust_agent.metrics.means import TOO_LARGE
from robust_agent.metrics.summary import totals_of
from robust_agent.metrics.time.allan import SQUARED_SUM, SQUARED_WEIGHT, SQUARES, SUM, WEIGHT, Series
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.unlabelled.loss_model import ABSOLUTE, RELATIVE, SQUARED, LossModel, Sums
from robust_agent.metrics.unlabelled.record import (
    CONTRADICTION_ALPHA,
    FEWEST_DAYS,
    UNKNOWN_AGE,
    WEEK,
    WEEKS,
    Horizon,
    LabelledDays,
    belief,
    reaching,
    with_t,
)

MATERIAL_RATIO = 1.1
"""An estimate is not withdrawn for being off by a smaller factor."""
_MISJUDGED = 0.12
"""Of how far the estimate lies from the reference's figure: the trees are coarse where it had few rows."""
_FEW_ZEROS = 0.01
"""`mape` leaves out outcomes of 0, and there is no telling which rows will have one."""
_POWERS = np.array([1.0, 2, 1])
"""How each error follows the absolute one."""
_DAYS_DIFFER = 0.03
"""A variance between days, in squared means, that leaves no doubt of it."""
_DOUBLING_DAYS = 75
"""After so many without labels, errors may have doubled, as those of the bike log did."""


class _Record(LabelledDays):
    def __init__(self, model: LossModel, days: Mapping[int, Sums], earlier: Mapping[int, Sums], units: float):
        super().__init__(*({at: its.labels for at, its in some.items()} for some in (days, earlier)))
        assert model.whole is not None
        self._model, self._days, self._units = model, [*earlier.values(), *days.values()], units
        self._sums = np.stack([its.checked for its in self._days], -1)
        self._series = Series(self._sums, units, True, self._seam)
        whole = model.whole.checked
        self.noise = units * np.fmax(_noise(whole), _noise(self._sums.sum(-1)) * self._served.any())
        """By error: one row's variance, over the square of what is expected of it."""
        self.doubt = units * _noise(whole) * whole[SQUARED_WEIGHT] / whole[WEIGHT] ** 2
        """By error: the variance of the reference's own level."""

    def wander(self, length: float, away: float) -> Floats:
        """By error: the variance that time adds to its logarithm."""
        own, level = (self._variance(its) for its in (length, WEEKS))
        found = np.log1p(reaching(own, level, away))
        # Large errors hide the wander of squares and ratios in their noise.
        return np.asarray(np.maximum(found, found[ABSOLUTE] * _POWERS**2))

    def ageing(self, away: float) -> Floats:
        """Where days differ the world moves, and a model's errors grow in a way that no past months show."""
        moves = min(self._variance(1)[ABSOLUTE] / _DAYS_DIFFER, 1)
        return np.asarray(moves * np.log1p(away / _DOUBLING_DAYS) * _POWERS)

    def _variance(self, length: float) -> Floats:
        found = with_t(self._series.wander(length))
        # A few labels a day cannot show how days differ.
        return np.maximum(found, with_t(self._of_reference.wander(length))) if self.is_thin else found

    @cached_property
    def _of_reference(self) -> Series:
        return Series(np.stack([its.checked for its in self._model.days.values()], -1), self._units, True)

    def biases(self, length: float) -> Floats:
        """Below and above, by error."""
        found = [np.zeros(3)]
        for days in self._latest(round(length), WEEKS, len(self._days)):
            error, chance = self._error(days)
            if days.sum() < WEEK:  # A bad day of the usual kind is in the wander already.
                chance = chance + self._series.wander(int(days.sum())).variance
            found.append(error * belief(error, chance))
        found += [its[ABSOLUTE] * _POWERS for its in found]
        return np.array([np.min(found, 0), np.max(found, 0)])

    def contradiction(self, length: float) -> str | None:
        """An error beyond chance and beyond good and bad days, which most of those days share."""
        for days in self._latest(WEEK, WEEKS, max(round(length), WEEKS)):
            sums, error = self._sums[:, ABSOLUTE, days], self._error(days)[0][ABSOLUTE]
            if self._is_off(days) and np.log(np.median(sums[SUM] / sums[WEIGHT])) / error > 0.5:
                put, gave = sums[[WEIGHT, SUM]].sum(1) / self._weights[days].sum() * self._model.usual
                return self._contradicting(days, f"mae at {put:.4g}", f"{gave:.4g}")
        return None

    def summary(self, *, dated: bool) -> TrackRecord:
        days, usual = self._served, self._model.usual
        labels = self._labels[days]
        expected, actual = self._sums[[WEIGHT, SUM], ABSOLUTE][:, days] / self._weights[days] * usual
        each = np.eye(len(days), dtype=bool)[days]
        return TrackRecord(
            metric="mae",
            periods=len(labels),
            labels=int(labels.sum()),
            contradicted=sum(map(self._is_off, each)),
            mean_error=float(np.average(np.abs(actual - expected), weights=labels)),
            mean_error_assuming_no_change=float(np.average(np.abs(actual - usual), weights=labels)),
            last=to_datetime(max(self._starts[self._seam :])) if dated else None,
        )

    @cached_property
    def _weights(self) -> Floats:
        return np.array([its.rows[1, 1] for its in self._days])

    @cached_property
    def _wander_by_days(self) -> Callable[[int], float]:
        """Of the absolute error, as far as it reaches at the level of a contradiction."""
        z = z_score(CONTRADICTION_ALPHA)

        @cache
        def reach(days: int) -> float:
            wander = self._series.wander(days)
            if self.is_thin:
                wander = wander.at_least(self._of_reference.wander(days))
            return float(np.log1p(wander.variance * (t_score(z, wander.freedom) / z) ** 2)[ABSOLUTE])

        return reach

    def _error(self, days: Flags) -> tuple[Floats, Floats]:
        """By error: the logarithm of the labels over the estimate, and its variance by chance."""
        sums = self._sums[..., days].sum(-1)
        chance = np.log1p(self.noise * sums[SQUARED_WEIGHT] / sums[WEIGHT] ** 2)
        error = np.log((sums[SUM] / sums[WEIGHT]).clip(1e-6))
        return np.nan_to_num(error), chance + self.doubt

    def _is_off(self, days: Flags) -> bool:
        error, chance = (its[ABSOLUTE] for its in self._error(days))
        reach = z_score(CONTRADICTION_ALPHA) * np.sqrt(chance + self._wander_by_days(int(days.sum())))
        return bool(abs(error) > max(reach, np.log(MATERIAL_RATIO)))


def _noise(sums: Floats) -> Floats:
    ratio = sums[SUM] / sums[WEIGHT]
    return np.asarray((sums[SQUARES] / ratio**2 - 2 * sums[SQUARED_SUM] / ratio) / sums[SQUARED_WEIGHT] + 1)


@np.errstate(all="ignore")
def estimate_errors(
    model: LossModel, window: Evidence, periods: Mapping[int, Sums], days: Mapping[int, Sums]
) -> Estimated | None:
    """`periods` are the window's. `days` are those of production whose labels represent them.

    None when every row has its label.
    """
    before, selective = window.before, window.labels.selective
    if not periods or before is None or before.labels.selective:
        return None
    # Where labels are selective, so are the rows without one. Only all the rows together are a fair sample.
    sides = np.array([1, 0 if selective else -1])
    sizes, whole = (
        np.array([sides @ its.rows[:, 0] for its in periods.values()]),
        reduce(add, periods.values()),
    )
    if (rows := round(sizes.sum())) <= 0:
        return None
    dated = bool(window.strata.periods)
    horizon = Horizon(np.array(list(periods), float), sizes * dated, window.strata.period)
    checked = {at: its for at, its in days.items() if its.labels}
    # The reference's days serve while production has few.
    earlier = [(at, its) for at, its in model.days.items() if not (model.dated and at in checked)]
    room = days_needed(window.task, WEEK * DAY) if model.dated or len(checked) < FEWEST_DAYS else 0
    fitted = dict(earlier[max(len(earlier) + len(checked) - room, 0) :])
    numbers = totals_of(window.task, before.summary).numbers
    units = 1.0 if numbers is None else float(mean_effects(numbers, z_score(ALPHA))[ABSOLUTE_ERROR])
    record = _Record(model, checked, fitted, units)
    found = Estimated({}, rows, record=record.summary(dated=dated) if checked else None)
    if reason := record.contradiction(horizon.days):
        return replace(found, withdrawn=reason)
    ahead = record.days_to(horizon) if checked or model.dated else 0
    # A few labelled days say little of the level, and an undated reference may be old.
    known = len(checked) + len(fitted) * model.dated
    away = max(ahead, (WEEKS if model.dated else UNKNOWN_AGE) * (1 - known / FEWEST_DAYS))
    waiting = sides @ whole.rows, np.tensordot(sides, whole.expected, 1)
    return replace(
        found,
        metrics=_metrics(model, record, *waiting, horizon.days, away),
        reference_days=len(fitted) * model.dated,
        reference_in_order=bool(fitted) and not model.dated,
        days_ahead=round(ahead) if dated else 0,
    )


def _metrics(
    model: LossModel, record: _Record, rows: Floats, expected: Floats, length: float, away: float
) -> dict[str, Estimate]:
    assert model.whole is not None
    z, was = z_score(ALPHA), model.whole
    means, levels = expected[0] / rows[1], was.expected[0, 0] / was.rows[0, 1]
    chance = np.log1p(record.noise * expected[1] / expected[0] ** 2)
    doubt = 2 * record.doubt + (_MISJUDGED * np.log(means / levels)) ** 2
    wander = record.wander(length, away)
    # Bad days stray much further than good ones can.
    below = z * np.sqrt(chance + doubt + wander / (1 + np.sqrt(wander) / (2 * _POWERS)) ** 2) + chance / 2
    above = np.hypot(z * np.sqrt(chance + doubt + wander), record.ageing(away))
    ends = record.biases(length) + np.array([-below, above])
    bounded = means * np.exp(np.vstack([np.zeros(3), ends]))
    size = rows[2] / rows[1] * model.outcomes[0] / (was.rows[0, 2] / was.rows[0, 1])
    found = {
        "rmse": np.sqrt(bounded[:, SQUARED]) * model.usual,
        "mae": bounded[:, ABSOLUTE] * model.usual,
        "wape": bounded[:, ABSOLUTE] / size,
    }
    if model.zeros < _FEW_ZEROS:
        found["mape"] = bounded[:, RELATIVE]
    # The outcomes vary as the predictions do, and by the errors.
    explained = _spread(rows) * (model.outcomes[1] - levels[SQUARED]) / _spread(was.rows[0])
    if explained > 0:
        luck = z * 2 * np.sqrt(means[SQUARED] / explained * expected[1, ABSOLUTE]) / expected[0, ABSOLUTE]
        odds = np.hypot(np.log(bounded[[0, 2, 1], SQUARED] / means[SQUARED]), luck) * [0, 1, -1]
        found["r2"] = 1 - means[SQUARED] * np.exp(odds) / (explained + means[SQUARED])
    return {name: finite_estimate(its[0], its[1], its[2], TOO_LARGE) for name, its in found.items()}


def _spread(rows: Floats) -> float:
    return float(rows[4] / rows[1] - (rows[3] / rows[1]) ** 2)
