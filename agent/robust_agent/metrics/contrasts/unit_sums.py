"""A metric's sums for each unit, and the confidence sequence for the difference between two arms."""

import math
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints, Rows
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import MIN_EVENTS
from robust_agent.metrics.contrasts.additive import Additive, Terms
from robust_agent.metrics.contrasts.period_sums import Dated, PeriodSums, Strays

_MAX_SUMS = 1 << 20
_FEWEST_SLOTS = 512
NOTHING_YET = "no row counts yet"
_UNDEFINED = "the rows so far give it no value"
_BURN_IN = f"an interval needs {MIN_EVENTS} units in each arm"


class UnitSums:
    """Past a cap, several units share a slot. Slots are as independent as units, so little is lost."""

    def __init__(self, metric: Additive) -> None:
        self.metric = metric
        self.rows = 0
        self.sums = np.zeros((max(_MAX_SUMS // metric.width, _FEWEST_SLOTS), metric.width))
        self.used = 0
        self.periods = PeriodSums(metric.width)
        self.weight = self.squared_weight = 0.0

    @np.errstate(all="ignore")
    def add(self, units: Ints, rows: Rows, times: Ints | None = None) -> None:
        """`units` numbers the rows' units from 0, without large gaps. Every row must be usable."""
        slots = units % len(self.sums)
        step = max(_MAX_SUMS // self.metric.width, _FEWEST_SLOTS)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        for start in range(0, len(rows), step):
            places, amounts = self.metric.terms(rows[start : start + step])
            flat = slots[start : start + step] * self.metric.width + places
            amounts = amounts * weight[start : start + step]
            np.add.at(self.sums.reshape(-1), flat.ravel(), amounts.ravel())
            if times is not None:
                self.periods.add(
                    times[start : start + step], Terms(places, amounts), weight[start : start + step]
                )
        self.rows += len(rows)
        self.weight += weight.sum()
        self.squared_weight += float(weight @ weight)
        self.used = max(self.used, int(slots.max(initial=-1)) + 1)


class Side(NamedTuple):
    """One arm's metric, linearised."""

    value: float
    units: int
    pulls: Floats
    """How far each slot moves the value. They sum to 0."""
    reach: float
    """The most that one unit is known to be able to move it, times the units."""
    dated: Dated | None = None


@np.errstate(all="ignore")
def side(arm: UnitSums, units: int) -> Side:
    if not arm.rows:
        return Side(math.nan, 0, np.zeros(0), 0)
    sums = arm.sums[: arm.used] * (arm.rows / arm.weight)
    value, slopes = arm.metric.linearise(sums.sum(0))
    pulls = sums @ slopes
    # A row that is not seen yet may be as heavy as the typical one (Kish).
    typical = arm.squared_weight * arm.rows / arm.weight**2
    one_kind_for_another = np.ptp(slopes) * typical * arm.rows if arm.metric.counts_rows else 0
    reach = max(np.abs(pulls).max() * units, one_kind_for_another)
    return Side(float(value), units, pulls, reach, arm.periods.linearised(slopes * (arm.rows / arm.weight)))


@np.errstate(all="ignore")
def strays(*arms: Side, paired: bool = False) -> Strays | None:
    """Of one arm, or of the second minus the first. None without dated rows."""
    if len(dated := [arm.dated for arm in arms if arm.dated]) < len(arms):
        return None
    pulls = [arms[1].pulls - arms[0].pulls] if paired else [arm.pulls for arm in arms]
    # Rows that have all agreed so far need not go on so.
    reach, units = max(arm.reach for arm in arms), min(arm.units for arm in arms)
    variances = [max(float(its @ its), (reach / units) ** 2) for its in pulls]
    return Strays(dated, variances)


def level(arm: Side, z: float, time: float = 0) -> Estimate:
    """`time` is the reach that it adds."""
    return _estimate(arm.value, arm.units, math.hypot(_half_width(arm.pulls, arm.units, arm.reach, z), time))


def contrast(control: Side, candidate: Side, z: float, time: float = 0, *, paired: bool) -> Estimate:
    """Candidate minus control, `z` standard errors to either side. Paired arms share their units' slots."""
    value, units = candidate.value - control.value, min(control.units, candidate.units)
    reach = max(control.reach, candidate.reach, abs(value))
    if paired and units:
        widths = [_half_width(candidate.pulls - control.pulls, units, reach, z)]
    else:
        widths = [_half_width(arm.pulls, arm.units, reach, z) for arm in (control, candidate)]
    return _estimate(value, units, math.hypot(*widths, time))


@np.errstate(all="ignore")
def _half_width(pulls: Floats, units: int, reach: float, z: float) -> float:
    """While a few units make up the variance, it is mostly too small: allow for those not seen yet.

    That covers rare events, heavy tails, and two versions that have hardly disagreed.
    """
    if units < MIN_EVENTS or not reach:
        return math.nan
    squares = (pulls * (units / reach)) ** 2
    total = squares.sum()
    events = total**2 / (squares @ squares) if total > 1e-9 else 0
    unseen = max(1 - events / MIN_EVENTS, 0) * z**2
    return math.hypot(z * math.sqrt(total * units / (units - 1)), unseen) * reach / units


def _estimate(value: float, units: int, half_width: float) -> Estimate:
    no_interval = _BURN_IN if units < MIN_EVENTS else "the values do not vary"
    undefined = _UNDEFINED if units else NOTHING_YET
    return finite_estimate(value, value - half_width, value + half_width, undefined, no_interval)
