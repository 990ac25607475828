"""Means of per-row values, with their intervals. `mean_metric` makes a whole metric of one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from robust_agent.core.arrays import Floats, Rows
from robust_agent.core.estimates import Estimate, finite_estimate
from robust_agent.core.intervals import MIN_EVENTS, Bounded, around, positive_mean, t_score
from robust_agent.metrics.accumulators.moments import Moments
from robust_agent.metrics.accumulators.totals import Batch, Totals, accumulator, named
from robust_agent.metrics.clustering import effective_rows, share_of_flags, widening
from robust_agent.metrics.metric import Direction, Measuring, Metric, register
from robust_agent.tasks import Task

PerRow: TypeAlias = Callable[[Task, Rows], NDArray[Any]]
LARGEST_NUMBER = 8e307
"""The difference of two such numbers is still finite."""
TOO_LARGE = "it is too large to hold"
FEWEST_WITH_OTHER_DAYS = 10
"""Labels. Other days have shown how far such a mean strays."""
_HEAVY_KURTOSIS = 5, 15
_UNSEEN_TAIL = 6
"""Between those kurtoses, the row that was not seen grows to so many times as far out as usual."""


class Means:
    """Works in each variable's own scale until the end, so that nothing overflows on the way."""

    def __init__(self, moments: Moments, z: float) -> None:
        self.moments, self.z = moments, z
        self.scale, self.mean, self.variance = moments.scale, moments.mean, moments.variance
        self.third, self.fourth = moments.third / moments.total, moments.fourth / moments.total
        self.low, self.high = moments.low / self.scale, moments.high / self.scale
        self.rows, self.widening = effective_rows(moments, z), widening(moments, z)
        self.means = positive_mean(self.mean, self.variance * self.widening, self.high, self.rows, z)

    def positive(self, variable: int) -> Bounded:
        return np.asarray(self.means[:, variable] * self.scale[variable])

    def signed(self, variable: int) -> Bounded:
        """Student's interval, longer on the side of the skew (Johnson 1978)."""
        rows, variance = self.rows[variable], self.variance[variable]
        reach = t_score(self.z, rows - 1) * np.sqrt(variance * self.widening[variable] / max(rows - 1, 1))
        skew = np.nan_to_num(self.third[variable] / variance) * (2 * self.z**2 + 1) / (6 * rows)
        bounded = around(self.mean[variable], reach + max(-skew, 0), reach + max(skew, 0))
        return np.asarray(bounded * self.scale[variable])

    def of_shares(self, variable: int) -> Bounded:
        """For values from 0 to 1. Each bound allows for one more row at its own end of that range."""
        scale, rows = self.scale[variable], self.rows[variable]
        mean = np.clip(self.mean[variable] * scale, 0, 1)
        variance = self.variance[variable] * scale**2 * self.widening[variable]
        sides = np.array([mean, 1 - mean])
        _, low, high = positive_mean(sides, variance, sides + (1 - sides) / 1.5, rows, self.z)
        return np.array([mean, min(low[0], 1 - high[1]), max(high[0], 1 - low[1])]).clip(0, 1)

    def with_tail(self, variable: int) -> Bounded:
        """For values such as ratios. Much of a heavy tail's mean lies in rows that a sample lacks."""
        mean, variance, rows = self.mean[variable], self.variance[variable], self.rows[variable]
        kurtosis = np.nan_to_num(self.fourth[variable] / variance**2)
        reach = np.array([self.low[variable], self.high[variable]]) - mean
        further = np.interp(kurtosis, _HEAVY_KURTOSIS, (1, _UNSEEN_TAIL))
        if self.low[variable] < 0:
            return np.asarray(
                self.signed(variable) + np.append(0, 4 * (further - 1) * reach / rows) * self.scale[variable]
            )
        bounded = positive_mean(
            mean, variance * self.widening[variable], mean + further * reach[1], rows, self.z
        )
        bounded *= self.scale[variable]
        bounded[2] = max(bounded[2], bounded[0] + self.moments.surge / self.moments.total)
        return bounded

    def estimate(self, bounded: Bounded, undefined: str = TOO_LARGE, fewest: int = 0) -> Estimate:
        value, low, high = bounded
        fewest = fewest or (MIN_EVENTS if self.moments.wander is None else FEWEST_WITH_OTHER_DAYS)
        if self.moments.events < fewest:
            return finite_estimate(value, np.nan, np.nan, undefined, needs(fewest))
        return finite_estimate(value, low, high, undefined, "a few rows or units dominate it")


def needs(labels: int) -> str:
    return f"an interval needs {labels} labels"


def are_flags(moments: Moments) -> bool:
    """Of one variable. Only zeros and ones vary so much."""
    mean, within = moments.mean[0], {moments.low[0], moments.high[0]} <= {0, 1}
    return within and bool(np.isclose(moments.variance[0], mean * (1 - mean), atol=0))


def one_row_dominates(moments: Moments | None, variable: int = 0, power: int = 1) -> bool:
    """It is nine tenths of the sum of a variable that is never negative, or of the sum of its squares."""
    if moments is None or moments.count < FEWEST_WITH_OTHER_DAYS or moments.low[variable] < 0:
        return False
    largest = (moments.high[variable] / moments.scale[variable]) ** power
    whole, under_squares = (
        (its.mean[variable] ** power + (power - 1) * its.variance[variable]) * its.total
        for its in (moments, moments.squared or moments)
    )
    # If it is, the ratio of the two sums is that row's weight.
    return bool(whole and largest * (under_squares / whole) > 0.9 * whole)


def mean_metric(
    name: str,
    clause: str,
    direction: Direction,
    explanation: str,
    *,
    applies: Callable[[Task], bool],
    weight_by: PerRow | None = None,
    left_out: str = "that it does not apply to",
    version: int = 1,
    setting: Callable[[Task], object] | None = None,
) -> Callable[[PerRow], PerRow]:
    """Registers the mean of a function's values, or flags, for labelled rows. NaN leaves a row out.

    `weight_by` makes it a ratio, sum(weight * value) / sum(weight). `left_out` completes "3 rows ...".
    Raise `version` whenever the values change, and give the task's `setting` if they depend on one.
    """

    def registered(values: PerRow) -> PerRow:
        @np.errstate(all="ignore")
        def per_row(task: Task, rows: Rows) -> tuple[Floats, Floats]:
            found = np.asarray(values(task, rows), float).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
            by = np.asarray(weight_by(task, rows), float) if weight_by else np.ones(len(rows))
            return np.where(by > 0, found, np.nan), by

        def terms(task: Task, rows: Rows) -> tuple[Floats, Floats]:
            found, by = per_row(task, rows)
            return found * by, by

        @accumulator(name, Moments, applies, version, setting=setting)
        def add(batch: Batch) -> Moments | None:
            batch, rows = batch.labelled, batch.labelled.rows
            if not len(rows):
                return None
            found, by = per_row(batch.task, rows)
            if weight_by:
                weighed = replace(rows, weight=by if rows.weight is None else by * rows.weight)
                batch = Batch(batch.task, weighed, batch.served, batch.design_effect)
            return batch.moments(found[None], ~np.isnan(found))

        def family(measuring: Measuring) -> dict[str, Estimate]:
            totals = measuring.totals
            labelled = int(totals.coverage.rows[1]) if totals.coverage else 0
            moments = getattr(totals, named(name).under(measuring.task).name)
            found = mean_estimate(moments, labelled, left_out, measuring.z)
            return {name: found} if found else {}

        def dominated(totals: Totals) -> bool:
            return one_row_dominates(getattr(totals, name))

        register(
            Metric(
                name, clause, direction, explanation, "numbers", applies, (name,), family, terms, dominated
            )
        )
        return values

    return registered


def mean_estimate(moments: Moments | None, rows: int, left_out: str, z: float) -> Estimate | None:
    """Of one variable. `rows` could have had a value."""
    if moments is None:
        return Estimate(None, reason=f"there are only rows {left_out}") if rows else None
    means, mean = Means(moments, z), moments.mean[0]
    if are_flags(moments):
        value, low, high = share_of_flags(moments, 0, z)
        estimate = finite_estimate(value, low, high, TOO_LARGE)
    else:
        estimate = means.estimate(means.with_tail(0))
    skipped = max(rows - moments.count, 0)
    notes = [f"without {skipped:,} row{'s' * (skipped > 1)} {left_out}"] if skipped else []
    if estimate.high is not None and moments.surge > 10 * moments.total * mean * moments.scale[0] > 0:
        notes.append("its interval allows for another day as extreme as a recent one")
    return structs.replace(estimate, note="; ".join(notes)) if notes else estimate
